"""The steps that are left to Python run with their random numbers seeded by sample and epoch."""

import contextlib
import functools
import logging
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image as Pillow
from torchvision import tv_tensors

from raydata.columns import Clip, Columns, Image
from raydata.columns.images import Images
from raydata.core import seeds
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import steps
from raydata.training.augment import libraries, objects, tensors
from raydata.training.augment.deep import DeepPictures
from raydata.training.augment.libraries import Takes
from raydata.training.augment.recipe import Chain, Recipe
from raydata.training.augment.views import stacked
from raydata.training.compat.object_search import albumentations_pipelines

_EXAMPLE = 'lambda sample: {**sample, "image": f(sample["image"])}'
_seeding = threading.RLock()  # the generators belong to the whole process


def transformed(
    samples: list[Row], rows: list[Row], keys: Sequence[str], epoch: int, recipe: Recipe
) -> list[Row]:
    """Finish samples whose native steps are done, and then normalise them. The program's own
    random numbers are left as they were."""
    seeder = functools.partial(_seed, albumentations_pipelines(recipe.view.transform))
    tails = {n: [_Tail(c, recipe, seeder) for c in own] for n, own in recipe.outputs.items()}
    results = []
    with _seeding, _generators_restored():
        for sample, row, key in zip(samples, rows, keys, strict=True):
            seed = seeds.hashed("transform", recipe.view.seed, epoch, key)
            if recipe.has_views:
                results.append(_with_views(sample, row, seed, tails, recipe))
            else:
                result = tails[recipe.picture or ""][0].run(sample, seed, sample.get("key"))
                results.append(
                    tensors.finished(result, recipe.columns, recipe.picture, recipe.view, row)
                )
    return results


def _with_views(
    sample: Row, row: Row, seed: int, tails: dict[str, list["_Tail"]], recipe: Recipe
) -> Row:
    main, view = recipe.picture or "", recipe.view
    others = {name: value for name, value in sample.items() if name != main and name not in tails}
    made = tensors.finished(others, recipe.columns, main, view, row)
    for name, own in tails.items():
        pictures = sample[name if recipe.is_compiled else main]
        if pictures is None:
            made[name] = None
            continue
        if not recipe.is_compiled:
            pictures = [pictures.copy() for _ in own]
        views = []
        for at, picture in enumerate(pictures if isinstance(pictures, list) else [pictures]):
            if own[at].steps or not recipe.is_compiled:
                result = own[at].run({main: picture}, seeds.hashed(seed, name, at), made.get("key"))
                kind = recipe.columns[main]
                nodata = tensors.nodata_of(kind, row)
                picture = tensors.finished_picture(name, result[main], kind, view, nodata)
            views.append(tensors.as_tensor(picture))
        made[name] = stacked(name, views) if name in recipe.stacked else views[0]
    return made


class _Tail:
    """A tail calls each step with what it takes: the sample, or its picture alone.

    A step of the user's own is given the sample first. If that fails it is given the picture, with
    the same random numbers.
    """

    def __init__(self, chain: Chain, recipe: Recipe, seeder: Callable[[int], None]) -> None:
        self._recipe, self._name, self._seed = recipe, recipe.picture or "", seeder
        self.steps = [(step, libraries.takes(step)) for step in chain.rest]
        kind = recipe.columns.get(self._name)
        self._is_clip, self._is_photo = isinstance(kind, Clip), tensors.is_photo(kind)
        self._is_list = isinstance(kind, Images)
        self._starts_as_pillow = self._is_photo and chain.format.flavour == steps.PILLOW
        self._was_converted = any(type(step).__name__ == "ToPILImage" for step in chain.native)
        self._prefers_pillow = self._is_photo and libraries.has_to_image(chain.rest)
        self._is_bare = any(libraries.takes(step) is Takes.PICTURE for step in chain.native)
        # A user's own step may swap a clip's axes for the library's.
        self._as_video = self._is_clip and all(map(libraries.is_stock, chain.rest))

    def run(self, sample: Row, seed: int, key: Any) -> Row:
        columns = self._recipe.columns
        deep = DeepPictures(sample, columns)
        given = objects.as_tv_tensors(_as_tv_tensors(deep.widened(sample), columns), columns)
        value: Any = dict(given)
        # The picture is a tensor until a step is found to want the PIL image that it stands for.
        self._is_pillow = self._starts_as_pillow
        if self._was_converted:
            value = self._with_pillow(value)
        try:
            for at, (step, takes) in enumerate(self.steps):
                own = seeds.hashed(seed, at) if at else seed
                if not at or takes is Takes.EITHER:
                    self._seed(own)
                if isinstance(value, Mapping):
                    value = deep.around(step, value, functools.partial(self._step, takes, own))
                else:  # an earlier step has taken the sample apart, for a later one to put together
                    value = step(value)
        except Exception as error:
            error.add_note(
                f"transform failed on {'a sample' if key is None else repr(key)}. It takes and "
                f"gives a picture, or a dict as in {_EXAMPLE}"
            )
            raise
        if not isinstance(value, Mapping):
            got = type(value).__name__
            raise UsageError(f"transform must return a dict, as in {_EXAMPLE}, not a {got}.")
        return objects.checked(value, given, columns)

    def _step(self, takes: Takes, seed: int, step: Any, sample: Row) -> Any:
        if self._name not in sample:
            return step(sample)
        if (
            self._is_list and takes is not Takes.EITHER
        ):  # version 2 would find one picture in a list
            return self._on_picture(step, sample, seed, self._is_pillow)
        if takes is Takes.EITHER:
            return self._by_trial(step, sample, seed)
        if takes is Takes.PICTURE:
            return self._on_picture(step, sample, seed, self._is_pillow)
        if self._is_clip and self._is_pillow and self._as_video:
            return self._on_picture(step, sample, seed, True)
        if self._as_video and isinstance(clip := sample[self._name], torch.Tensor):
            result = step({**sample, self._name: tv_tensors.Video(clip.transpose(0, 1))})
            clip = tensors.as_tensor(result[self._name]).transpose(0, 1).contiguous()
            return {**result, self._name: clip}
        return step(self._with_pillow(sample))

    def _with_pillow(self, sample: Row) -> Row:
        if not self._is_pillow or self._is_clip:
            return sample
        self._is_pillow = False
        return {**sample, self._name: tensors.as_pillow(sample[self._name])}

    def _by_trial(self, step: Any, sample: Row, seed: int) -> Any:
        errors: list[Exception] = []
        results = []
        if not self._is_bare:
            try:
                results.append(step(dict(sample)))
                if isinstance(results[0], Mapping):
                    return results[0]
            except Exception as error:
                errors.append(error)
        first = self._is_pillow or self._prefers_pillow
        for as_pillow in (first, not first) if self._is_photo else (False,):
            self._seed(seed)
            try:
                return self._on_picture(step, sample, seed, as_pillow)
            except _LeftBehind:
                raise
            except Exception as error:
                errors.append(error)
        if results:
            return results[0]
        for later in errors[1:]:
            errors[0].add_note(f"Given the picture alone, it raised {later!r:.200}")
        raise errors[0]

    def _on_picture(self, step: Any, sample: Row, seed: int, as_pillow: bool) -> Row:
        def called(picture: Any) -> Any:
            if isinstance(picture, tv_tensors.TVTensor):
                picture = picture.as_subclass(torch.Tensor)
            result = step(tensors.as_pillow(picture) if as_pillow else picture)
            if result is None:
                raise UsageError(f"{libraries.name_of(step)} returned None.")
            return result

        before = sample[self._name]
        after: Any
        if self._is_clip and isinstance(before, torch.Tensor):
            frames = []
            for frame in before.unbind(1):
                self._seed(seed)
                frames.append(called(frame))
            after = torch.stack([tensors.as_tensor(frame) for frame in frames], 1)
            self._is_pillow = isinstance(frames[0], Pillow.Image)
        elif self._is_list:
            after = []
            for picture in before or ():
                self._seed(seed)
                after.append(called(picture))
            self._is_pillow = False
        else:
            after, self._is_pillow = called(before), False
        self._check_followers(step, sample, before, after)
        if isinstance(after, Mapping):
            return {name: value for name, value in sample.items() if name != self._name} | {**after}
        if type(after) is torch.Tensor and after.ndim > 2 and not self._is_clip:
            after = tv_tensors.Image(after)
        return {**sample, self._name: after}

    def _check_followers(self, step: Any, sample: Row, before: Any, after: Any) -> None:
        names = " and ".join(name for name in self._recipe.followers if name in sample)
        if not names:
            return
        if libraries.moves_pixels(step) or _size(before) != _size(after):
            raise _LeftBehind(
                f"{libraries.name_of(step)} runs in Python and moves {self._name} without {names}. "
                "Use torchvision's v2, or a function of the whole sample; explain() says why it "
                "is not native."
            )
        if not libraries.is_stock(step):
            _warn_once(
                f"{libraries.name_of(step)} is given {self._name} alone. If it moves pixels, "
                f"{names} will not follow."
            )


class _LeftBehind(UsageError):
    """A step has moved the picture, but not what lies on it."""


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("raydata").warning("%s", message)


def _size(picture: Any) -> tuple[int, ...] | None:
    if isinstance(picture, Pillow.Image):
        return picture.size[::-1]
    shape = tuple(getattr(picture, "shape", ()))
    is_channels_last = isinstance(picture, np.ndarray) and len(shape) == 3 and shape[2] <= 4
    return shape[:2] if is_channels_last else shape[-2:]


def _as_tv_tensors(sample: Row, columns: Columns) -> Row:
    """Give tensors the classes by which torchvision's v2 moves masks with the image."""
    marked = {n: torch.from_numpy(v) if type(v) is np.ndarray else v for n, v in sample.items()}
    for name, kind in columns.items():
        if isinstance(kind, Images) and marked.get(name):
            marked[name] = list(map(tensors.as_tensor, marked[name]))
        if not isinstance(tensor := marked.get(name), torch.Tensor):
            continue
        if isinstance(kind, Image):
            marked[name] = tv_tensors.Image(tensor)
        elif kind.name in ("mask", "depth"):
            marked[name] = tv_tensors.Mask(tensor)
    return marked


def _seed(pipelines: Sequence[Any], seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % (1 << 32))
    torch.default_generator.manual_seed(seed)
    for number, pipeline in enumerate(pipelines):
        pipeline.set_random_seed((seed + number) % (1 << 32))


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
