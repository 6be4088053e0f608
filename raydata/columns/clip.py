"""A clip is frames of one size, each stored like an image, end to end."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns.base import Allocate, Viewport, described
from raydata.columns.picture import Encoding, Picture, check_mode, checked_pixels
from raydata.columns.planar import Stored, empty, planar, render_into, rendered
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media.geometry import Size
from raydata.media.pixels import CHANNELS, packed


@dataclass(frozen=True)
class Clip(Picture):
    """A clip loads as uint8 (T, H, W, C). The column `frame_bytes` holds the length of each
    frame."""

    name = "clip"
    cost = 16
    mode: str = "RGB"
    frame_bytes: str = "frame_bytes"
    timestamps: str = "timestamps"  # optional; readers cut it as they cut the frames

    def __post_init__(self) -> None:
        check_mode(self.mode)

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return super().companions if self.raw else {self.frame_bytes: pa.list_(pa.int32())}

    @property
    def index_columns(self) -> list[str]:
        return [*self.companions, self.timestamps]

    @property
    def internal_columns(self) -> list[str]:
        return [self.frame_bytes]

    def takes_file(self, data: bytes) -> bool:
        return False

    def extension(self, stored: bytes) -> str:
        return "bin"

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        frames = self._checked_frames(value)
        files = [self._encoded(frame, encoding) for frame in frames]
        lengths = {self.frame_bytes: list(map(len, files))}
        return {name: b"".join(files), **lengths, **self.size_cells(frames[0])}

    def _checked_frames(self, value: Any) -> list[np.ndarray]:
        frames = []
        if isinstance(value, list | tuple) or np.ndim(value):
            frames = [checked_pixels(frame, self.mode) for frame in value]
        if len({frame.shape for frame in frames}) != 1:
            raise UsageError(f"A clip must be frames of one size, not {described(value)}.")
        return frames

    def fits(self, length: int, row: Row) -> bool:
        if not self.raw:
            return length == sum(row.get(self.frame_bytes) or ())
        frame, times = self.area(row) * CHANNELS[self.mode], row.get(self.timestamps)
        if not frame or not length or length % frame:
            return False
        return length == frame * len(times) if isinstance(times, list) else True

    def array_shape(self, size: Size, frames: int) -> tuple[int, ...]:
        return frames, size[1], size[0], CHANNELS[self.mode]

    def as_array(self, stored: bytes, row: Row) -> np.ndarray | None:
        if not self.raw:
            return None
        return np.frombuffer(stored, np.uint8).reshape(-1, *self.shape(row), CHANNELS[self.mode])

    def _count(self, stored: bytes, row: Row) -> int:
        raw = self.as_array(stored, row)
        return len(row[self.frame_bytes] if raw is None else raw)

    def _frames(self, stored: bytes, row: Row, viewport: Viewport) -> list[Stored]:
        """Return the files, or the raw pixels, of the frames that the viewport chooses."""
        chosen = viewport.frames(self._count(stored, row))
        if (raw := self.as_array(stored, row)) is not None:
            return [raw[at] for at in chosen]
        ends = [0, *itertools.accumulate(row[self.frame_bytes])]
        return [stored[ends[at] : ends[at + 1]] for at in chosen]

    def frames_and_times(
        self, stored: bytes, row: Row, viewport: Viewport
    ) -> tuple[list[Stored], np.ndarray | None]:
        """Return the frames that the viewport chooses, whole, and their timestamps."""
        times = self._times(row, self._count(stored, row), viewport)
        return self._frames(stored, row, viewport), times

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        frames = self._frames(stored, row, viewport)
        return np.stack([packed(rendered(frame, viewport, self.mode)) for frame in frames])

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        """Give each clip as (C, T, H, W), with the timestamps of those frames."""
        samples = []
        for row, viewport in zip(rows, viewports, strict=True):
            cells = {name: self._planar(row[name], row, viewport)}
            if (times := self._times(row, self._count(row[name], row), viewport)) is not None:
                cells[self.timestamps] = times
            samples.append(cells)
        return samples

    def for_batch(
        self, name: str, rows: list[Row], viewports: list[Viewport], allocate: Allocate
    ) -> Row | None:
        pairs = list(zip(rows, viewports, strict=True))
        clips = [self._frames(row[name], row, viewport) for row, viewport in pairs]
        times = [self._times(row, self._count(row[name], row), viewport) for row, viewport in pairs]
        size, affine = viewports[0].size, viewports[0].affine
        if size is None or len({*map(len, clips)}) > 1 or len({t is None for t in times}) > 1:
            return None
        shape = len(rows), CHANNELS[self.mode], len(clips[0]), size[1], size[0]
        out = empty(shape, affine, allocate)
        for frames, viewport, planes in zip(clips, viewports, out, strict=True):
            viewport = replace(viewport, window=functools.cache(viewport.window))
            render_into(frames, [viewport] * len(frames), self.mode, planes.swapaxes(0, 1))
        return {name: out} if times[0] is None else {name: out, self.timestamps: times}

    def _times(self, row: Row, count: int, viewport: Viewport) -> np.ndarray | None:
        times = row.get(self.timestamps)
        if isinstance(times, list) and len(times) == count:
            return np.array([times[at] for at in viewport.frames(count)])
        return None

    def _planar(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        frames = self._frames(stored, row, viewport)
        viewport = replace(viewport, window=functools.cache(viewport.window))
        first = planar([rendered(frames[0], viewport, self.mode)], viewport.affine)
        out = empty((len(first), len(frames), *first.shape[2:]), viewport.affine)
        out[:, :1] = first
        if rest := frames[1:]:
            render_into(rest, [viewport] * len(rest), self.mode, out.swapaxes(0, 1)[1:])
        return out

    def shown(
        self, stored: bytes, row: Row, viewport: Viewport, panels: list[np.ndarray]
    ) -> list[np.ndarray]:
        frames = self._frames(stored, row, viewport)
        return [*panels, *(rendered(frame, viewport, "RGB") for frame in frames)]


@dataclass(frozen=True)
class FileClip(Clip):
    """This clip is one video file, which needs no column beside it to be decoded."""

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return {}

    @property
    def internal_columns(self) -> list[str]:
        return []

    def fits(self, length: int, row: Row) -> bool:
        return length > 0
