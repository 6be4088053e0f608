"""`annotate --stats` adds sharpness, brightness, contrast and a perceptual hash."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Clip, ColumnType, Image, Viewport, first_of
from raydata.columns.conventions import ORIGINAL_SIZE
from raydata.columns.roles import PerceptualHash
from raydata.core.errors import UsageError
from raydata.core.ledger import NOTES
from raydata.core.options import Pixels
from raydata.core.records import Row
from raydata.media import geometry
from raydata.media.geometry import Size, Window
from raydata.media.losses import STRETCHED
from raydata.media.measures import Measures, Sums, measure, opaque, sums_of
from raydata.media.phash import colour_hash, phash
from raydata.stages.stage import Batch, Stage
from raydata.store.job import Job

PHASH = "phash"
COLUMNS = {**dict.fromkeys(Measures._fields, pa.float32()), PHASH: pa.string()}
_FRAMES = 4  # of a clip


class StatsStage(Stage):
    """This stage measures a dataset's first image, or else its first clip."""

    def __init__(self, job: Job) -> None:
        self.pictures = Pictures.of(job)
        self.seconds_per_row = 0.0005 * self.pictures.kind.cost
        transpose = functools.partial(_as_columns, self.pictures.name, self.pictures.kind)
        super().__init__(transpose, columns=COLUMNS, inputs=self.pictures.inputs)
        self.name, self.columns[PHASH] = "stats", PerceptualHash()

    def identity(self) -> str:
        return f"{self.name} version {self.version}"

    def load(self, name: str, kind: ColumnType, rows: list[Row]) -> list[Any]:
        """Each picture is measured as soon as it is decoded, while it is in the CPU's cache."""
        return list(map(self._measured, rows)) if name == self.pictures.name else rows

    def _measured(self, row: Row) -> list[Any]:
        if not row[self.pictures.name]:
            return [None] * len(COLUMNS)
        frames = self.pictures.frames(row)
        sums = list(map(sums_of, frames))
        measures = zip(*map(measure, frames, sums), strict=True)
        return [*(sum(each) / len(each) for each in measures), self.pictures.hash(row, sums).hex()]


def _as_columns(picture: str, kind: ColumnType, batch: Batch) -> dict[str, list[Any]]:
    columns = {name: [cells[at] for cells in batch[picture]] for at, name in enumerate(COLUMNS)}
    return columns | stretch_notes(kind, len(batch[picture]))


def stretch_notes(kind: ColumnType, rows: int) -> dict[str, list[Any]]:
    """Return what a stage adds to its result, if it has seen rasters as 8-bit photos."""
    return {NOTES: [(STRETCHED,)] * rows} if isinstance(kind, Image) and not kind.is_photo else {}


@dataclass(frozen=True)
class Pictures:
    """These are a dataset's main pictures, without the padding that its build gave them."""

    name: str
    kind: Image | Clip
    pixels: Pixels | None  # how they were made from their originals, if that is known
    also_seen_as: Pixels | None = None  # leave out what a build with these options crops away

    @classmethod
    def of(cls, job: Job) -> "Pictures":
        name = first_of(job.columns, Image, Clip)
        if not name or not isinstance(kind := job.columns[name], Image | Clip):
            raise UsageError("This dataset has no column of images or clips to measure.")
        known = "fit" in job.options and set(ORIGINAL_SIZE) <= set(job.columns)
        return cls(name, kind, Pixels.pick(job.options) if known else None)

    @property
    def inputs(self) -> list[str]:
        return [self.name, *(ORIGINAL_SIZE if self.pixels else ())]

    @functools.cached_property
    def _grey(self) -> Image | Clip:
        kind = self.kind
        return replace(kind, mode="L") if kind.mode == "RGB" and not kind.raw else kind

    def frames(self, row: Row, grey: bool = True) -> Sequence[np.ndarray]:
        """Decode the picture, or some frames of the clip; with `grey`, as luma if quicker."""
        kind = self._grey if grey else self.kind
        viewport = Viewport(lambda size: self.window(size, row), _spread)
        if isinstance(kind, Clip):
            return list(kind.decode(row[self.name], row, viewport))
        return [kind.photo(row[self.name], row, viewport)]

    def hash(self, row: Row, sums: Sequence[Sums] | None = None) -> bytes:
        """Hash a row's picture. `sums` are those of its `frames`, if the caller has them."""
        if found := phash(sums or [sums_of(frame) for frame in self.frames(row)]):
            return found
        colours = [opaque(frame).mean((0, 1)) for frame in self.frames(row, grey=False)]
        return colour_hash(np.resize(np.mean(colours, 0), 3).tolist())

    def made_from(self, stored: Size, row: Row) -> tuple[Size, Window]:
        """Return the size of a row's original, and the window that made the stored picture of it.
        Where that is not known, as after a transform, it is taken to show the whole."""
        original: Any = tuple(map(row.get, ORIGINAL_SIZE))
        original = original if self.pixels and all(original) else stored
        if self.pixels and (made := geometry.fit(original, self.pixels)).output_size == stored:
            return original, made
        return original, geometry.whole(original)._replace(size=stored)

    def window(self, stored: Size, row: Row) -> Window:
        """Return the part of a stored picture that is looked at."""
        original, made = self.made_from(stored, row)
        (width, height), shown = made.size, _extent(made)
        if self.also_seen_as:
            other = _extent(geometry.fit(original, self.also_seen_as))
            width = max(1, round(width * min(1, other[0] / shown[0])))
            height = max(1, round(height * min(1, other[1] / shown[1])))
        left, top = (stored[0] - width) // 2, (stored[1] - height) // 2
        return Window((left, top, left + width, top + height), (width, height))


def _extent(window: Window) -> tuple[float, float]:
    left, top, right, bottom = window.box
    return right - left, bottom - top


def _spread(length: int) -> list[int]:
    """Return the middle frame of each of a clip's equal parts."""
    return [(2 * part + 1) * length // (2 * _FRAMES) for part in range(_FRAMES)]
