"""This module writes a clip as an H.264 MP4 file, and reads its frames back."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, VideoReformatter

from raydata.core.errors import BadInput, UsageError, one_line, opt
from raydata.media.geometry import check_size
from raydata.media.pixels import packed, padded

_ENCODER = "libx264"
_MAX_SIDE = 16384
# One thread and a constant quantiser make the bytes depend on the pixels alone. CAVLC costs 5%
# in size, and decodes a third faster than CABAC. A reader starts at most 31 frames early.
_SETTINGS = "threads=1:cpu-independent=1:cabac=0:keyint=32:scenecut=0"
_SMPTE170M, _LIMITED = 6, 1  # FFmpeg's numbers for BT.601's matrix, and for levels of 16 to 235
_OWN_SIZE = re.compile(r"raydata (\d+)x(\d+)")  # in the file's comment


def check_encoder() -> None:
    if _ENCODER not in av.codecs_available:
        raise UsageError(
            f"{opt('encode')} h264 needs a PyAV that has {_ENCODER}, as its wheels do."
        )


def frame_rate(times: Sequence[float]) -> float:
    """Return the mean rate of frames with these timestamps, leaving out repeats and jumps back."""
    steps = np.diff(times)
    return float(1 / steps[steps > 0].mean()) if (steps > 0).any() else 25.0


def encode(frames: Sequence[np.ndarray], rate: float, quality: int) -> bytes:
    """Encode RGB or grey (H, W, C) frames, to be shown at a constant rate.

    Players want 4:2:0, whose sides are even. An odd side gets its last line twice, and the
    file's comment holds the true size.
    """
    height, width = frames[0].shape[:2]
    if max(width, height) > _MAX_SIDE:
        raise BadInput("too_large", f"{width}x{height} has a side past H.264's {_MAX_SIDE} pixels")
    quantiser = round(np.interp(quality, (1, 95, 100), (51, 23, 12)))
    exact_rate = Fraction(min(max(rate, 0.001), 1000)).limit_denominator(1001)
    buffer, reformatter = io.BytesIO(), VideoReformatter()
    # Room for the index at the front, so that the file plays from a pipe or as it downloads.
    layout = {"moov_size": str(1280 + 16 * len(frames)), "fflags": "bitexact"}
    with av.open(buffer, "w", "mp4", container_options=layout) as file:
        file.metadata["comment"] = f"raydata {width}x{height}"
        options = {"preset": "superfast", "qp": str(quantiser), "x264-params": _SETTINGS}
        stream: Any = file.add_stream(_ENCODER, exact_rate, options)
        stream.width, stream.height = width + width % 2, height + height % 2
        # Tools that ignore these tags assume this matrix and range, so they are right too.
        stream.colorspace, stream.color_range = _SMPTE170M, _LIMITED
        stream.color_primaries, stream.color_trc = ColorPrimaries.BT709, ColorTrc.IEC61966_2_1
        for number, pixels in enumerate(frames):
            frame = reformatter.reformat(
                _even_frame(pixels),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU601,
                src_color_range="JPEG",
                dst_color_range="MPEG",
                threads=1,
            )
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return buffer.getvalue()


def _even_frame(pixels: np.ndarray) -> av.VideoFrame:
    height, width, channels = pixels.shape
    if height % 2 or width % 2:
        pixels = np.pad(packed(pixels), ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    if (base := padded(pixels)) is not None:
        return av.VideoFrame.from_numpy_buffer(base, "rgba")
    if channels == 1:
        return av.VideoFrame.from_numpy_buffer(packed(pixels)[..., 0], "gray")
    return av.VideoFrame.from_numpy_buffer(packed(pixels), "rgb24")


class Mp4:
    """This is a file that `encode` wrote, open for one call of `frames`. It raises BadInput if
    damaged."""

    def __init__(self, data: bytes) -> None:
        # With no decoder allowed, opening does not decode frames to learn what the header says.
        with (
            _as_damage(),
            av.open(
                io.BytesIO(data),
                "r",
                format="mp4",
                container_options={"codec_whitelist": "none"},
                metadata_errors="replace",
            ) as file,
        ):
            own = _OWN_SIZE.fullmatch(file.metadata.get("comment", ""))
            stream = next(iter(file.streams.video), None)
            if not own or stream is None or stream.codec_context is None:
                raise BadInput("corrupt", "not a clip that raydata wrote")
            self.size = int(own[1]), int(own[2])
            check_size(self.size)
            self._codec: Any = av.CodecContext.create("h264", "r")
            self._codec.extradata, self._codec.thread_count = stream.codec_context.extradata, 1
            self._packets: list[Any] = [packet for packet in file.demux(stream) if packet.size]
            if not 0 < len(self._packets) == stream.frames or self._packets[-1].is_corrupt:
                raise BadInput("truncated", "the clip lacks some of its frames")
        self._pts = sorted(packet.pts or 0 for packet in self._packets)
        self._reformatter = VideoReformatter()

    def __len__(self) -> int:
        return len(self._pts)

    def frames(self, wanted: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield the frames with these indices, which must rise. Others are decoded only if
        needed."""
        times = [self._pts[index] for index in wanted]
        needed, at = set(times), 0
        keys = (n for n, p in enumerate(self._packets) if p.is_keyframe and p.pts <= times[0])
        with _as_damage():
            for packet in (*self._packets[max(keys, default=0) :], None):
                if packet is not None and len(needed) < len(self):
                    self._codec.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
                for frame in self._codec.decode(packet):
                    spare = frame.width - self.size[0], frame.height - self.size[1]
                    if frame.is_corrupt or not {*spare} <= {0, 1}:
                        raise BadInput("corrupt", "a frame of the clip is damaged")
                    while frame.pts == times[at]:
                        yield frame
                        if (at := at + 1) == len(times):
                            return
        raise BadInput("corrupt", "a frame of the clip cannot be decoded")

    def pixels(self, frame: av.VideoFrame, mode: str) -> np.ndarray:
        """Return a frame as (H, W, C), with RGB in the four-byte layout of `media.pixels`."""
        (rows,) = self._converted(frame, "gray" if mode == "L" else "rgba")
        whole = rows.reshape(len(rows), -1, 1 if mode == "L" else 4)
        return whole[: self.size[1], : self.size[0]].copy()[..., :3]

    def planes(self, frame: av.VideoFrame, mode: str) -> list[np.ndarray]:
        """Return the same values, as an (H, W) array for each channel."""
        found = self._converted(frame, "gray" if mode == "L" else "gbrp")
        return [rows[: self.size[1], : self.size[0]] for rows in (found[-1], *found[:-1])]

    def _converted(self, frame: av.VideoFrame, format: str) -> list[np.ndarray]:
        made: Any = self._reformatter.reformat(
            frame, format=format, dst_color_range="JPEG", threads=1
        )
        return [np.frombuffer(p, np.uint8).reshape(-1, p.line_size) for p in made.planes]


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise BadInput("corrupt", error.strerror or one_line(error)) from None
