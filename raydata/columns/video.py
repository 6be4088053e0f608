"""A video column holds a whole file as it came, of which each read takes some frames."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydata.columns.base import Viewport, described
from raydata.columns.clip import FileClip
from raydata.columns.picture import Encoding
from raydata.columns.planar import planar
from raydata.core.errors import UsageError
from raydata.core.options import Clips
from raydata.core.records import Row
from raydata.media import containers, geometry
from raydata.media.geometry import Size, Window
from raydata.media.pixels import packed

CHOSEN_TIMES = "__chosen_times"  # left in a reader's row, by which its sound is cut
_PAST = 1e-3  # seconds; it takes a span past its last frame


@dataclass(frozen=True)
class Video(FileClip):
    """A video's `timestamps` are those of the first and the last frame that readers may take."""

    name = "video"

    def takes_file(self, data: bytes) -> bool:
        return True

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        raise UsageError(f"This column takes the bytes of a video file, not {described(value)}.")

    def extension(self, stored: bytes) -> str:
        return containers.extension(stored)

    def _decoded(
        self, stored: bytes, row: Row, viewport: Viewport, window: Callable[[Size], Window]
    ) -> tuple[list[Any], np.ndarray]:
        from raydata.media import clips  # other columns are read without PyAV
        from raydata.media.footage import VideoFile

        first, last = row.get(self.timestamps) or (None, None)

        def plan(times: np.ndarray) -> list[clips.Choice]:
            span = clips.frames_in(times, (first, None if last is None else last + _PAST))
            moments = viewport.moments
            chosen = (
                moments(times[span.start : span.stop]) if moments else viewport.frames(len(span))
            )
            return [clips.Choice([span[at] for at in chosen], 1)]

        with contextlib.closing(VideoFile(stored, self.mode)) as footage:
            (clip,) = clips.decode(footage, plan, lambda _, size: window(size))
            row[CHOSEN_TIMES] = footage.times[clip.choice.frames].round(6)
        return clip.pixels(), row[CHOSEN_TIMES]

    def frames_and_times(
        self, stored: bytes, row: Row, viewport: Viewport
    ) -> tuple[list[Any], np.ndarray]:
        frames, times = self._decoded(stored, row, viewport, geometry.whole)
        return [np.ascontiguousarray(packed(frame)) for frame in frames], times

    def _frames(self, stored: bytes, row: Row, viewport: Viewport) -> list[Any]:
        return self.frames_and_times(stored, row, viewport)[0]

    def load(self, stored: bytes | None, row: Row) -> np.ndarray | None:
        """A stage gets frames from all over the video, since all of them would not fit."""
        if stored is None:
            return None
        middles = (np.arange(Clips.clip_len) + 0.5) / Clips.clip_len
        return self.decode(
            stored, row, Viewport(frames=lambda n: (middles * n).astype(int).tolist())
        )

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        samples = []
        for row, viewport in zip(rows, viewports, strict=True):
            frames, times = self._decoded(row[name], row, viewport, viewport.window)
            samples.append({name: planar(frames, viewport.affine), self.timestamps: times})
        return samples
