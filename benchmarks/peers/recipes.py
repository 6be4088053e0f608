"""Normalised batches by the usual training recipes: `recipes.py CONTENDER PATH SECONDS RECIPE...`.

It prints the rate of each recipe that the contender can express.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
import training
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2
from training import BATCH, CORES, MEAN, STD, WORKERS

LEVELS = MEAN.flatten().tolist(), STD.flatten().tolist()
JITTER = 0.4, 0.4, 0.2, 0.1
DEIT = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic"}
DEIT |= {"re_prob": 0.25, "re_mode": "pixel"}
# A view is its side, its crop's share of the area, and the chances of blur and of solarising.
VIEWS = {
    "jitter": [(224, (0.08, 1), 0.5, 0)],
    "dino": [(224, (0.4, 1), 1, 0), (224, (0.4, 1), 0.1, 0.2), *[(96, (0.05, 0.4), 0.5, 0)] * 8],
}
PLAIN = [(224, (0.08, 1), 0, 0)]
Pass = Callable[[], Iterable[list[torch.Tensor]]]  # an epoch's batches, as a tensor for each view


def pipelines(recipe: str, finish: list[Any]) -> list[v2.Compose]:
    """Return torchvision's pipeline for each view. `finish` turns bytes into normalised floats."""
    made = []
    for side, scale, blur, solarise in VIEWS.get(recipe, PLAIN):
        steps = [v2.RandomResizedCrop(side, scale), v2.RandomHorizontalFlip()]
        if recipe in VIEWS:
            steps += [v2.RandomApply([v2.ColorJitter(*JITTER)], 0.8), v2.RandomGrayscale(0.2)]
            steps += [v2.RandomApply([v2.GaussianBlur(9, (0.1, 2))], blur)]
            steps += [v2.RandomSolarize(128, solarise)] if solarise else []
        policy = {"randaugment": v2.RandAugment, "trivial": v2.TrivialAugmentWide}.get(recipe)
        steps += [policy(interpolation=v2.InterpolationMode.BILINEAR)] if policy else []
        made.append(v2.Compose([*steps, *finish, *([v2.RandomErasing(0.25)] if policy else [])]))
    return made


def raydata(path: str, recipe: str) -> Pass:
    import raydata

    views = pipelines(recipe, [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*LEVELS)])
    transform = raydata.Views(large=views[:2], small=views[2:]) if recipe == "dino" else views[0]
    if recipe == "deit":
        import timm

        transform = timm.data.create_transform(224, **DEIT)
    data = raydata.open_dataset(path, columns=["image", "label"], transform=transform)
    loader = raydata.Loader(data, BATCH)
    if recipe == "dino":
        return lambda: ([*batch["large"].unbind(1), *batch["small"].unbind(1)] for batch in loader)
    return lambda: ([batch["image"]] for batch in loader)


class InMemory(torch.utils.data.Dataset):
    """This dataset holds the stored JPEGs, and decodes each once for all of its views."""

    def __init__(self, path: str, decode: Callable[[bytes], Any], transform: Any = None) -> None:
        self.files = pq.read_table(path, columns=["image"])["image"].to_pylist()
        self.decode, self.transform = decode, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, place: int) -> tuple[Any, int]:
        return self.transform(self.decode(self.files[place])), 0


def _from_memory(path: str, decode: Callable[[bytes], Any], views: list[Any]) -> Pass:
    data = InMemory(path, decode, lambda picture: [view(picture) for view in views])
    loader = torch.utils.data.DataLoader(data, BATCH, shuffle=True, **WORKERS)
    return lambda: (images for images, _ in loader)


def _by_pillow(data: bytes) -> Any:
    import io

    from PIL import Image

    return Image.open(io.BytesIO(data)).convert("RGB")


def torchvision(path: str, recipe: str) -> Pass:
    def decode(data: bytes) -> torch.Tensor:
        return decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)

    return _from_memory(path, decode, pipelines(recipe, [training.finished]))


def pillow(path: str, recipe: str) -> Pass:
    return _from_memory(path, _by_pillow, pipelines(recipe, [v2.PILToTensor(), training.finished]))


def timm(path: str, recipe: str) -> Pass:
    import timm

    place = {"device": torch.device("cpu"), "num_workers": CORES}
    loader = timm.data.create_loader(InMemory(path, _by_pillow), 224, BATCH, **DEIT, **place)
    return lambda: ([images] for images, _ in loader)


def _albumentations_policy(recipe: str) -> Any:
    """Albumentations has neither policy, so this one chooses among its nearest 14 steps."""
    import albumentations as a

    wide = recipe == "trivial"
    shear, shift, turn, change = (45, 32, 135, 0.99) if wide else (5, 30, 9, 0.27)
    factor = 1 - change, 1 + change
    steps = [a.NoOp(p=1), a.Rotate(turn, p=1), a.AutoContrast(p=1), a.Equalize(p=1)]
    for moved, still in ("xy", "yx"):
        steps.append(a.Affine(shear={moved: (-shear, shear), still: (0, 0)}, p=1))
        steps.append(a.Affine(translate_px={moved: (-shift, shift), still: (0, 0)}, p=1))
    steps += [a.RandomBrightnessContrast(*pair, p=1) for pair in ((change, 0), (0, change))]
    steps += [a.ColorJitter((1, 1), (1, 1), factor, (0, 0), p=1), a.Sharpen(p=1)]
    steps += [a.Posterize((2, 7) if wide else 7, p=1), a.Solarize((0.7, 0.7), p=1)]
    return a.SomeOf(steps, 1 if wide else 2, replace=True)


def albumentations(path: str, recipe: str) -> Pass:
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)

    def view(side: int, scale: tuple[float, float], blur: float, solarise: float) -> Any:
        steps = [a.RandomResizedCrop((side, side), scale), a.HorizontalFlip()]
        if recipe in VIEWS:
            steps += [a.ColorJitter(*JITTER, p=0.8), a.ToGray(p=0.2)]
            steps += [a.GaussianBlur((9, 9), (0.1, 2), p=blur), a.Solarize(p=solarise)]
        elif recipe != "crop":
            steps += [_albumentations_policy(recipe), a.Erasing(p=0.25)]
        chain = a.Compose([*steps, a.Normalize(*LEVELS), a.ToTensorV2()])
        return lambda picture: chain(image=picture)["image"]

    def decode(data: bytes) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)

    return _from_memory(path, decode, [view(*each) for each in VIEWS.get(recipe, PLAIN)])


def ffcv(path: str, recipe: str) -> Pass:
    epoch = training.ffcv(path)
    return lambda: ([images] for images in epoch(0))


def dali(path: str, recipe: str) -> Pass:
    """DALI jitters with one colour matrix, and its erased box has one size."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug import rand_augment, trivial_augment

    files, views = list(map(str, training.loose_files(path))), VIEWS.get(recipe, PLAIN)

    def chance(share: float) -> Any:
        return fn.random.coin_flip(probability=share, dtype=types.BOOL)

    def about(middle: float, reach: float) -> Any:
        return fn.random.uniform(range=(middle - reach, middle + reach))

    def jittered(image: Any, blur: float, solarise: float) -> Any:
        if chance(0.8):
            factors = {"brightness": about(1, JITTER[0]), "contrast": about(1, JITTER[1])}
            factors |= {"saturation": about(1, JITTER[2]), "hue": about(0, 360 * JITTER[3])}
            image = fn.color_twist(image, **factors)
        if chance(0.2):
            image = fn.saturation(image, saturation=0)
        if chance(blur):
            image = fn.gaussian_blur(image, window_size=9, sigma=about(1.05, 0.95))
        if chance(solarise):
            levels = [float(min(level, 255 - level)) for level in range(256)]
            image = fn.lookup_table(image, keys=[*range(256)], values=levels, dtype=types.UINT8)
        return image

    def by_policy(image: Any) -> Any:
        if recipe == "trivial":
            image = trivial_augment.trivial_augment_wide(image, max_translate_abs=32)
        else:
            image = rand_augment.rand_augment(image, 2, 9, max_translate_abs=100)
        if chance(0.25):
            corner = fn.random.uniform(range=(0, 130), shape=[2])
            image = fn.erase(image, anchor=corner, shape=[94, 94])
        return image

    def finished(image: Any, blur: float, solarise: float) -> Any:
        if recipe != "crop":
            image = jittered(image, blur, solarise) if recipe in VIEWS else by_policy(image)
        levels = {"mean": [255 * v for v in LEVELS[0]], "std": [255 * v for v in LEVELS[1]]}
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), **levels)

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None, enable_conditionals=True)
    def graph() -> Any:
        data, _ = fn.readers.file(files=files, shuffle_after_epoch=True)
        if len(views) == 1:
            crops = [fn.resize(fn.decoders.image_random_crop(data), size=[224, 224])]
        else:
            whole = fn.decoders.image(data)
            crops = [fn.random_resized_crop(whole, size=v[0], random_area=v[1]) for v in views]
        return tuple([finished(crops[at], *view[2:]) for at, view in enumerate(views)])

    pipeline = graph()
    pipeline.build()
    steps = range(len(files) // BATCH)
    return lambda: ([torch.from_dlpack(v.as_tensor()) for v in pipeline.run()] for _ in steps)


def rate(read: Pass, recipe: str, seconds: float) -> float:
    """Time whole rounds of a batch from each worker, after a warm-up of a third as long."""
    shapes = [(3, side, side) for side, *_ in VIEWS.get(recipe, PLAIN)]
    batches: Iterator[list[torch.Tensor]] = (batch for _ in itertools.count() for batch in read())
    next(batches)
    for span, first in ((seconds / 3, 1), (seconds, 0)):
        start, count = time.perf_counter(), 0
        for number, views in enumerate(batches, first + 1):
            assert [v.shape[1:] for v in views] == shapes and views[0].dtype == torch.float32
            count += len(views[0])
            if number % CORES == 0 and time.perf_counter() - start > span:
                break
    return count / (time.perf_counter() - start)


if __name__ == "__main__":
    training.NORMALISE = True
    contender, shards, seconds, *recipes = sys.argv[1:]
    make = globals()[contender]
    print(json.dumps({name: rate(make(shards, name), name, float(seconds)) for name in recipes}))
