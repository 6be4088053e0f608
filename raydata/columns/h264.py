"""An H.264 clip holds frames of one size as an MP4 file."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from raydata.columns.base import Allocate, Viewport
from raydata.columns.clip import FileClip
from raydata.columns.picture import Encoding
from raydata.columns.planar import empty, put
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import pixels
from raydata.media.geometry import Window

if TYPE_CHECKING:
    from raydata.media.h264 import Mp4


def _opened(stored: bytes) -> "Mp4":
    from raydata.media.h264 import Mp4  # other columns are read without PyAV

    return Mp4(stored)


@dataclass(frozen=True)
class H264Clip(FileClip):
    """An H.264 clip loads as uint8 (T, H, W, C). The file says all that it takes to decode it."""

    name = "h264_clip"

    def __post_init__(self) -> None:
        if self.raw or self.mode not in ("RGB", "L"):
            raise UsageError("An H.264 clip is RGB or L, and is never raw.")

    @staticmethod
    def recognises(data: bytes) -> bool:
        """Say whether these bytes are an MP4 file with the comment that raydata gives its own."""
        return data[4:8] == b"ftyp" and b"raydata " in data.partition(b"mdat")[0]

    def takes_file(self, data: bytes) -> bool:
        return self.recognises(data)

    def encode(self, name: str, value: Any, encoding: Encoding) -> Row:
        from raydata.media import h264

        frames, rate = self._checked_frames(value), encoding.fps or h264.frame_rate([])
        return {name: h264.encode(frames, rate, encoding.quality), **self.size_cells(frames[0])}

    def extension(self, stored: bytes) -> str:
        return "mp4"

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "frame_bytes"}

    def _count(self, stored: bytes, row: Row) -> int:
        return len(_opened(stored))

    def _frames(self, stored: bytes, row: Row, viewport: Viewport) -> list[Any]:
        file = _opened(stored)
        return [file.pixels(frame, self.mode) for frame in file.frames(viewport.frames(len(file)))]

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        samples = []
        for row, viewport in zip(rows, viewports, strict=True):
            file = _opened(row[name])
            out = empty(self._planar_shape(file, viewport), viewport.affine)
            self._fill(file, viewport, out)
            times = self._times(row, len(file), viewport)
            samples.append({name: out} if times is None else {name: out, self.timestamps: times})
        return samples

    def for_batch(
        self, name: str, rows: list[Row], viewports: list[Viewport], allocate: Allocate
    ) -> Row | None:
        files = [_opened(row[name]) for row in rows]
        shapes = set(map(self._planar_shape, files, viewports))
        times = list(map(self._times, rows, map(len, files), viewports))
        if len(shapes) > 1 or len({t is None for t in times}) > 1:
            return None
        out = empty((len(rows), *shapes.pop()), viewports[0].affine, allocate)
        for viewport, planes in zip(viewports, out, strict=True):
            self._fill(files.pop(0), viewport, planes)  # its decoder's memory goes with it
        return {name: out} if times[0] is None else {name: out, self.timestamps: times}

    def _planar_shape(self, file: "Mp4", viewport: Viewport) -> tuple[int, ...]:
        width, height = viewport.window(file.size).output_size
        return pixels.CHANNELS[self.mode], len(viewport.frames(len(file))), height, width

    def _fill(self, file: "Mp4", viewport: Viewport, out: np.ndarray) -> None:
        """Decode into (C, T, H, W), a frame at a time."""
        window = viewport.window(file.size)
        crop = _plain_crop(window)
        for at, frame in enumerate(file.frames(viewport.frames(len(file)))):
            if crop is None:
                made = pixels.render(file.pixels(frame, self.mode), file.size, window, self.mode)
            else:  # FFmpeg writes planes, so the channels need no sorting out
                made = np.stack([p[crop] for p in file.planes(frame, self.mode)]).transpose(1, 2, 0)
                made = made[:, ::-1] if window.flip else made
            put(made, out[:, at], viewport.affine)


def _plain_crop(window: Window) -> tuple[slice, slice] | None:
    """Return the rows and columns that a window takes, if it scales and pads nothing."""
    left, top = round(window.box[0]), round(window.box[1])
    right, bottom = left + window.size[0], top + window.size[1]
    if window.canvas or window.box != (left, top, right, bottom):
        return None
    return slice(top, bottom), slice(left, right)
