"""Footage gives frames as pixels, from a video file or from a folder of numbered images."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from raydata.core.errors import BadInput
from raydata.core.ledger import Entry
from raydata.media import image, losses, pixels
from raydata.media.geometry import UPRIGHT, Size, Turn, Window, check_size
from raydata.media.video import Scan, Video

_FORMATS = {"RGB": "rgb24", "RGBA": "rgba", "L": "gray"}
_HDR_CURVES = 16, 18  # PQ and HLG, by their numbers in ITU-T H.273
SOUND = Entry("sound_dropped", "videos whose sound was left out", remedy="--audio keeps it")
_STREAMS = Entry("streams_dropped", "videos whose subtitles or further video streams were left out")
_BITS = Entry("bits_dropped", "videos of more than 8 bits, cut to 256 levels")
_HDR = Entry("hdr_ignored", "HDR videos, which look dull since they are not tone-mapped")
_ALPHA = Entry(
    "alpha_dropped", "videos whose transparency was left out", 1, (), losses.ALPHA.remedy
)
_INTERLACED = Entry("interlaced", "interlaced videos, each of whose frames mixes two moments")
_JUMPS = Entry("timestamps_jump", "videos whose timestamps jump, and were replaced by even steps")


class Footage(Protocol):
    intra_frames: list[int]  # where the errors of rough thumbnails were seen to start anew
    losses: set[Entry]  # what the frames that were rendered so far do not show

    @property
    def times(self) -> np.ndarray:
        """Return each frame's seconds from the first."""

    def frames(self, wanted: Sequence[int]) -> Iterator[Any]: ...

    def size(self, frame: Any) -> Size:
        """Return a frame's size as it is shown: turned, and in square pixels."""

    def render(self, frame: Any, window: Window) -> np.ndarray: ...

    def thumbnails(
        self, wanted: Sequence[int], size: Size, rough: bool = False
    ) -> Iterator[np.ndarray]:
        """Yield whole frames in RGB. `rough` ones come sooner, but may be a few levels off."""

    def close(self) -> None: ...


class VideoFile(Video):
    def __init__(self, path: str | bytes, mode: str, scan: Scan | None = None) -> None:
        super().__init__(path, mode == "RGBA", scan)
        self._mode = mode
        self._reformatter = VideoReformatter()  # its filter tables are kept from frame to frame
        self._turn: Turn | None = None
        self.losses: set[Entry] = set()
        self._examined = False

    def _examine(self, frame: av.VideoFrame) -> None:
        """Find what the clips will lack, from the file's streams and its first frame."""
        streams, parts = self._container.streams, frame.format.components
        transparent = self._mode != "RGBA" and self._alpha_apart
        if self._mode != "RGBA" and any(part.is_alpha for part in parts):
            transparent = self.converted(frame, (32, 32), "RGBA", "POINT")[..., 3].min() < 255
        found = {
            SOUND: bool(streams.audio),
            _STREAMS: bool(self._further_streams or streams.subtitles),
            _BITS: any(part.bits > 8 for part in parts),
            _HDR: frame.color_trc in _HDR_CURVES,
            _ALPHA: transparent,
            _INTERLACED: frame.interlaced_frame,
            _JUMPS: self.scan.jumps,
        }
        self.losses, self._examined = {entry for entry in found if found[entry]}, True

    def size(self, frame: av.VideoFrame) -> Size:
        if self._turn is None:
            self._turn = _display_turn(frame)
        size = self._turn.size((max(1, int(frame.width * self.pixel_aspect + 1e-6)), frame.height))
        check_size(size)
        return size

    def render(self, frame: av.VideoFrame, window: Window) -> np.ndarray:
        """FFmpeg scales the whole frame as it converts the colours, and the crop is a slice."""
        if not self._examined:
            self._examine(frame)
        shown = self.size(frame)
        turn = self._turn or UPRIGHT
        left, top, right, bottom = window.box
        x, y = window.size[0] / (right - left), window.size[1] / (bottom - top)
        edges = left * x, top * y, shown[0] * x, shown[1] * y
        wasteful = (right - left) * (bottom - top) * 4 < shown[0] * shown[1]
        # FFmpeg would scale each field of an interlaced frame alone, which leaves stripes.
        if wasteful or frame.interlaced_frame or any(abs(e - round(e)) > 1e-6 for e in edges):
            whole = np.ascontiguousarray(self.converted(frame, turn.size(shown)))
            return pixels.render(whole, shown, window, self._mode, turn)
        left, top, width, height = map(round, edges)
        box = left, top, left + window.size[0], top + window.size[1]
        left, top, right, bottom = map(int, turn.stored_box(box, (width, height)))
        scaled = turn.size((width, height))
        if self._mode == "RGB" and scaled != (frame.width, frame.height):
            # The scaler writes four bytes a pixel over twice as fast as three.
            crop = self.converted(frame, scaled, "RGBA")[top:bottom, left:right].copy()[..., :3]
        else:
            crop = self.converted(frame, scaled)[top:bottom, left:right]
        crop = pixels.turned(crop, turn._replace(across=turn.across != window.flip))
        return pixels.on_canvas(crop, window.canvas)

    def thumbnails(
        self, wanted: Sequence[int], size: Size, rough: bool = False
    ) -> Iterator[np.ndarray]:
        frames = self.rough_frames(wanted) if rough else self.frames(wanted)
        return (self.converted(frame, size, "RGB", "AREA") for frame in frames)

    def converted(
        self, frame: av.VideoFrame, size: Size, mode: str = "", filter: str = "BILINEAR"
    ) -> np.ndarray:
        mode, own_matrix = mode or self._mode, _OWN_MATRICES.get(frame.colorspace)
        any_matrix = Colorspace.ITU601 if own_matrix else None  # the same in and out applies none
        try:
            converted = self._reformatter.reformat(
                frame,
                *size,
                "yuv444p16le" if own_matrix else _FORMATS[mode],
                src_colorspace=any_matrix,
                dst_colorspace=any_matrix,
                interpolation=filter,
                dst_color_range="JPEG",
                threads=1,
            )
        except av.FFmpegError as error:
            raise BadInput("unsupported", f"cannot convert its colours: {error.strerror}") from None
        if own_matrix:
            y, u, v = converted.to_ndarray().transpose(2, 0, 1) / np.float32(65535)
            rgb = np.dstack(own_matrix(y, u - 0.5, v - 0.5)).clip(0, 1)
            return pixels.in_mode((rgb * 255 + 0.5).astype(np.uint8), mode)
        return converted.to_ndarray().reshape(size[1], size[0], -1)


def _from_ycgco(y: np.ndarray, cg: np.ndarray, co: np.ndarray) -> tuple[np.ndarray, ...]:
    return y - cg + co, y + cg, y - cg - co


def _from_constant_luminance(y: np.ndarray, cb: np.ndarray, cr: np.ndarray) -> tuple[Any, ...]:
    """Convert from BT.2020's second system, in which green is found in linear light."""
    blue, red = y + cb * np.where(cb < 0, 1.9404, 1.5816), y + cr * np.where(cr < 0, 1.7184, 0.9936)
    linear_y, linear_red, linear_blue = (
        np.where(v < 0.081, v / 4.5, ((v.clip(min=0) + 0.099) / 1.099) ** (1 / 0.45))
        for v in (y, red, blue)
    )
    green = ((linear_y - 0.2627 * linear_red - 0.0593 * linear_blue) / 0.678).clip(min=0)
    return red, np.where(green < 0.018, 4.5 * green, 1.099 * green**0.45 - 0.099), blue


# The matrices that FFmpeg's scaler lacks, by their numbers in ITU-T H.273.
_OWN_MATRICES = {8: _from_ycgco, 10: _from_constant_luminance}


def _display_turn(frame: av.VideoFrame) -> Turn:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return UPRIGHT
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Turn(True, c < 0, b < 0) if abs(b) > abs(a) else Turn(False, a < 0, d < 0)


class FrameFolder:
    """This footage is a folder of images. `read` gives the bytes of the frames with the given
    indices."""

    def __init__(
        self,
        count: int,
        fps: float,
        read: Callable[[Sequence[int]], Iterator[bytes]],
        mode: str,
        native: bool = True,
    ) -> None:
        self.times = np.arange(count) / fps
        self.intra_frames: list[int] = []
        self.losses: set[Entry] = set()
        self._read, self._mode, self._native = read, mode, native

    def frames(self, wanted: Sequence[int]) -> Iterator[bytes]:
        return self._read(wanted)

    def size(self, frame: bytes) -> Size:
        return image.upright_size(frame)

    def render(self, frame: bytes, window: Window) -> np.ndarray:
        decoded = image.decode(frame, lambda _: window, self._mode, native=self._native)
        for entry in decoded.losses:  # the flags that keep the others are not for videos
            remedy = losses.ALPHA.remedy if entry in (losses.ALPHA, losses.BAND_AS_ALPHA) else ""
            self.losses.add(
                Entry(entry.kind, f"folders of frames with {entry.text}", 1, (), remedy)
            )
        return decoded.pixels

    def thumbnails(
        self, wanted: Sequence[int], size: Size, rough: bool = False
    ) -> Iterator[np.ndarray]:
        for frame in self._read(wanted):
            yield image.decode(
                frame, lambda own: Window((0, 0, *own), size), native=self._native
            ).pixels

    def close(self) -> None:
        pass
