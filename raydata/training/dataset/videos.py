"""`VideoFiles` trains straight from video files, with no shards."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Clip, ColumnType, Key, Value
from raydata.core import seeds
from raydata.core.errors import BadInput, UsageError
from raydata.core.ledger import escaped
from raydata.core.log import warn_once
from raydata.core.records import Reference, Row
from raydata.decoders.clips import ClipDecoder
from raydata.decoders.fetch import attempt
from raydata.media import clips
from raydata.sources.listing import NAME, Source, as_records, carried_columns, labelled
from raydata.sources.tables.cells import with_column
from raydata.sources.tables.roles import END, START
from raydata.store.layout import Layout
from raydata.training.augment.view import View
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.classes import check_listed, holds_classes, numbering
from raydata.training.dataset.options import Query
from raydata.training.dataset.samples import finished, recipe_of
from raydata.training.dataset.split import Split, SplitAssignment, SplitInput
from raydata.training.dataset.video_fallback import VideoFallback
from raydata.training.epoch.batch_request import BatchRequest

if TYPE_CHECKING:
    from raydata.training.augment.recipe import Recipe


class VideoFiles(EpochDataset):
    """A sample is one clip of a video: from its middle, or with `augment` from anywhere in it."""

    def __init__(self, source: Source, query: Query, split: Split, view: View) -> None:
        listing, where = source.scan(Layout()), source.paths[0]
        classes, unlisted = numbering({where: listing.classes}, query.classes)
        table = labelled(next(listing.references()), classes + unlisted)
        self._label = carried_columns(table.schema)["label"].with_classes(len(classes))
        carried = self._carried = listing.typed(carried_columns(table.schema))
        rows = with_column(table, "source", table[NAME])  # as in a dataset of their clips
        types = {"key": Key(), "source": Value(pa.string()), **carried}
        videos = SplitInput(where, types, classes + unlisted, rows.select)
        assignment = SplitAssignment(split, [videos])
        table = table.filter(pc.is_in(table["key"], assignment.taken(0, rows)["key"]))
        # No build shows this listing's ledger.
        for notice in [*(f"In {where}, {each}." for each in listing.ledger), *assignment.notices]:
            warn_once(escaped(notice))
        known = ["key", "clip", "timestamps", *carried]
        if unknown := set(query.columns or ()) - set(known):
            raise UsageError(f"There is no column {unknown.pop()!r}; there are {', '.join(known)}.")
        self._table, self._columns = table, query.columns or known
        if unlisted and "label" in self._columns and holds_classes(self._label):
            check_listed(where, table["label"], classes, classes + unlisted)
        self._decoder = ClipDecoder(view.clip_options, source.paths)
        self._fallback = VideoFallback(len(table))
        super().__init__(view, classes, view.varies)
        self._recipe()  # which refuses a transform that does not fit

    def __len__(self) -> int:
        return len(self._table)

    @functools.cached_property
    def fingerprint(self) -> str:
        return f"{seeds.hashed(*self._keys().to_pylist()):016x}"

    def _keys(self) -> pa.ChunkedArray:
        return self._table["key"]

    def _column(self, name: str) -> tuple[ColumnType, pa.ChunkedArray]:
        if name not in (have := self._carried):
            raise UsageError(f"There is no small column {name!r}; there are {', '.join(have)}.")
        return have[name], self._table[name]

    def samples(self, request: BatchRequest) -> list[Row]:
        def key(at: int) -> str:
            return self._table["key"][at].as_py()

        def load(at: int, repeat: int) -> Row:
            (seed,) = BatchRequest([at], request.epoch, [repeat]).seed_keys([key(at)])
            return self._sample(as_records(self._table.slice(at, 1))[0], request.epoch, seed)

        samples = [
            self._fallback.first_usable(at.place, functools.partial(load, repeat=at.repeat), key)
            for at in request.indices()
        ]
        keys = request.seed_keys([key(place) for place in request.places])
        recipe = self._recipe()
        if recipe is not None and recipe.is_compiled:
            samples = [
                _rendered(recipe, sample, key, request.epoch)
                for sample, key in zip(samples, keys, strict=True)
            ]
        return finished(samples, [{}] * len(samples), keys, request.epoch, recipe)

    def _recipe(self) -> "Recipe | None":
        types = {"key": Key(), "clip": Clip(), "timestamps": Value(pa.float64()), **self._carried}
        return recipe_of(self.view, {name: types[name] for name in self._columns})

    def _sample(self, reference: Reference, epoch: int, key: str) -> Row:
        view, decoder = self.view, self._decoder
        span = reference.details.get(START), reference.details.get(END)
        file = attempt(decoder.load, reference)
        if isinstance(file, BadInput):
            raise file

        def plan(times: np.ndarray) -> list[clips.Choice]:
            draws = view.draws(epoch if view.augment else 0, key, "start")
            return clips.choose(times, decoder.clips, draws, span, jitter=view.augment)

        with decoder.footage(reference, file) as footage:
            (clip,) = clips.decode(footage, plan, lambda _, size: view.window(size, epoch, key))
            made = {
                "clip": view.planar(clip.pixels()),
                "timestamps": footage.times[clip.choice.frames],
            }
        sample = {
            "key": reference.key,
            **decoder.carried(reference, file),
            **made,
            "label": self._label.for_sample(reference.values["label"]),
        }
        return {name: sample[name] for name in self._columns}


def _rendered(recipe: "Recipe", sample: Row, key: str, epoch: int) -> Row:
    """Run a recipe's native steps on a sample's clip."""
    from raydata.training.augment.rendering import Renderer

    renderer, frames = Renderer(recipe, epoch, 1, np.empty), sample["clip"].transpose(1, 2, 3, 0)
    renderer.add(key, list(frames), (frames.shape[2], frames.shape[1]), None)
    made = {name: values[0] for name, values in renderer.finish().items()}
    return {name: value for name, value in sample.items() if name != "clip" or name in made} | made
