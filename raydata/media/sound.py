"""A sound track gives the samples of any stretch of its video, placed by their timestamps."""

from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from raydata.core.errors import BadInput
from raydata.core.ledger import Entry
from raydata.core.limits import MAX_ROW_BYTES
from raydata.media.video import Scan, blaming_the_file, open_container

_LEAD = 0.5  # seconds that are decoded before a stretch, since codecs need what came before
_SLIP = 0.015  # seconds; Matroska rounds its timestamps, and a larger step is a gap
_TRACKS = Entry("streams_dropped", "videos whose further sound tracks were left out")


class SoundTrack:
    """Times count from the video's first frame, wherever the sound itself begins."""

    def __init__(self, path: str, scan: Scan, rate: int, channels: int) -> None:
        self._path, self._scan, self._rate, self._channels = path, scan, rate, channels
        self._open()
        self.losses = [_TRACKS] if len(self._container.streams.audio) > 1 else []

    def _open(self) -> None:
        self._container = open_container(self._path)
        default = av.stream.Disposition.default
        tracks = self._container.streams.audio
        self._stream: Any = min(tracks, key=lambda s: not s.disposition & default, default=None)

    def close(self) -> None:
        self._container.close()

    def samples(self, start: float, end: float) -> np.ndarray:
        """Return float32 (channels, samples), with silence where the track has nothing. A file
        with no track gives no samples."""
        if self._stream is None:
            return np.zeros((self._channels, 0), np.float32)
        if self._stream.codec_context is None:
            raise BadInput("unsupported", "FFmpeg has no decoder for its sound")
        if self._scan.jumps:
            raise BadInput("unsupported", "its timestamps jump, so its sound cannot be placed")
        count = round((end - start) * self._rate)
        if 2 * count * self._channels > MAX_ROW_BYTES:
            raise BadInput("too_large", f"its sound is past {MAX_ROW_BYTES:,} bytes")
        out, start = np.zeros((count, self._channels), np.int16), start + self._scan.start
        with blaming_the_file():
            for time, values in self._resampled(self._frames_from(start)):
                if (at := round((time - start) * self._rate)) >= count:
                    break
                values = values[max(0, -at) : count - at]
                out[max(0, at) :][: len(values)] = values
        return out.T / np.float32(32768)

    def _frames_from(self, start: float) -> Iterator[av.AudioFrame]:
        """A seek may land late, and then the track is read from its beginning."""
        stream = self._stream
        if start - _LEAD > (stream.start_time or 0) * stream.time_base:
            self._container.seek(int((start - _LEAD) / stream.time_base), stream=stream)
            frames = self._container.decode(stream)
            first = next(frames, None)
            if first is not None and first.time is not None and first.time <= start - _LEAD / 4:
                yield first
                yield from frames
                return
        self.close()
        self._open()
        yield from self._container.decode(self._stream)

    def _resampled(self, frames: Iterator[av.AudioFrame]) -> Iterator[tuple[float, np.ndarray]]:
        """Yield (samples, channels) with their time. A gap or another format begins a new run."""
        resampler: Any = None
        run: tuple[Any, ...] = ()
        expected = time = self._scan.start

        def converted(frame: av.AudioFrame | None) -> Iterator[tuple[float, np.ndarray]]:
            nonlocal time
            for each in resampler.resample(frame) if resampler else ():
                yield time, each.to_ndarray().reshape(-1, self._channels)
                time += each.samples / self._rate

        for frame in frames:
            now = expected if frame.time is None else frame.time
            form = frame.format.name, frame.layout.name, frame.sample_rate
            if form != run or abs(now - expected) > _SLIP:
                yield from converted(None)
                resampler = av.AudioResampler("s16", f"{self._channels}c", self._rate)
                run, expected, time = form, now, now
            expected += frame.samples / frame.sample_rate
            frame.pts = None
            yield from converted(frame)
        yield from converted(None)
