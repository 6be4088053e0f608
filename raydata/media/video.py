"""This module gives random access to a video's frames, equal to decoding it in order from its
start.

Headers lie about frame counts, so the packets are scanned first, which decodes nothing. A frame
is then found by its timestamp, from the keyframe before it. Where timestamps cannot be trusted,
or prove wrong, frames are counted from the start instead.
"""

import contextlib
import io
import itertools
import os
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import av
import numpy as np

from raydata.core.errors import BadInput, one_line
from raydata.core.limits import MAX_VIDEO_FRAMES
from raydata.media.containers import is_cut_off
from raydata.media.geometry import check_size
from raydata.media.settings import TemporarySetting

# Not playlists, with which a file could make FFmpeg open other files or URLs.
_CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,ivf,gif,apng,h264,hevc,m4v,mpegvideo,mp3,wav"
)
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own drop the alpha plane
# MPEG streams may set their clock anew, as where two recordings are joined. The ffmpeg command
# closes a step of more seconds than these. Timestamps then say nothing of the frames' order.
_JUMP_BACK, _JUMP_AHEAD = -0.1, 10
_LOG_ERRORS = TemporarySetting(av.logging.get_level, av.logging.set_level, av.logging.ERROR)
_LOG_REPEATS = TemporarySetting(av.logging.get_skip_repeated, av.logging.set_skip_repeated, False)


class Miscounted(Exception):
    """The video has fewer frames than packets. Its `times` are now right: choose frames again."""


class _Astray(Exception):
    """Seeking did not give the frames that the timestamps promised."""


class Scan(NamedTuple):
    """A scan holds what a video's packets say. It never changes, so readers of one file can share
    it."""

    pts: np.ndarray  # of every frame, rising
    keys: np.ndarray  # of the keyframes
    times: np.ndarray
    seekable: bool
    jumps: bool = False  # whether its clock is set anew on the way
    start: float = 0  # of the first frame, in seconds on the clock that the file's streams share


def open_container(file: str | bytes) -> Any:
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
    source = f"file:{file}" if isinstance(file, str) else io.BytesIO(file)
    with blaming_the_file("not_video"):
        return av.open(source, "r", container_options=options, metadata_errors="replace")


class Video:
    """A video is a file's path, or the bytes of a file that has been read as one before."""

    def __init__(self, path: str | bytes, alpha: bool = False, scan: Scan | None = None) -> None:
        self._path, self._alpha, self._rough = path, alpha, False
        self.intra_frames: list[int] = []  # those that `rough_frames` has met
        if isinstance(path, str) and not os.path.getsize(path):
            raise BadInput("empty", "the file has no bytes")
        if isinstance(path, str) and is_cut_off(path):
            raise BadInput("truncated", "the file is shorter than its header says")
        self._open()
        try:
            with blaming_the_file():
                self.scan = scan or self._scan()
        except BaseException:
            self.close()
            raise
        self._pts, self._keys, self.times, self._seekable, *_ = self.scan

    def _open(self) -> None:
        self._container = open_container(self._path)
        cover = av.stream.Disposition.attached_pic
        streams = [s for s in self._container.streams.video if not s.disposition & cover]
        streams.sort(key=_merit, reverse=True)
        if not streams or streams[0].codec_context is None:
            self.close()
            if streams:
                raise BadInput("unsupported", "FFmpeg has no decoder for this video")
            raise BadInput("no_video_stream", "the file has no video stream")
        self._stream, self._further_streams = streams[0], len(streams) - 1
        self._codec: Any = self._stream.codec_context
        check_size((self._codec.width, self._codec.height))
        self.pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        tags = {name.lower(): value for name, value in self._stream.metadata.items()}
        self._alpha_apart = tags.get("alpha_mode") == "1" and self._codec.name in _ALPHA_DECODERS
        if self._alpha and self._alpha_apart:
            self._codec = av.VideoCodecContext.create(_ALPHA_DECODERS[self._codec.name], "r")
        self._codec.thread_count = 1  # one video on each core is faster than threads
        # Damage must be an error, not a concealed picture. H.264 marks such frames itself, and
        # would take the references that an open GOP lacks after a seek for damage.
        if self._codec.name != "h264":
            self._codec.options = {"err_detect": "explode"}
        if self._rough:
            self._codec.options = {**self._codec.options, "skip_loop_filter": "all"}

    def close(self) -> None:
        self._container.close()

    def _reopen(self) -> None:
        self.close()
        self._open()

    def _scan(self) -> Scan:
        stream, is_avi = self._stream, self._container.format.name == "avi"
        _check_length(len(stream.index_entries))  # an MP4's index lists every frame
        indexed = sum(entry.size > 0 for entry in stream.index_entries) if is_avi else 0
        shown, keys, decoded, packets, timed = array("q"), array("q"), array("q"), 0, True
        may_jump = self._container.format.name in ("mpeg", "mpegts")
        with _LOG_ERRORS, _LOG_REPEATS, av.logging.Capture() as log:
            for packet in self._container.demux(stream):
                if not packet.size:
                    continue
                if packet.is_corrupt:
                    raise BadInput("corrupt", f"packet {packets} is damaged")
                pts = packet.pts
                if pts is None or (not packets and not packet.is_keyframe):
                    timed, pts = False, pts or 0
                if packet.is_keyframe:
                    keys.append(pts)
                if may_jump and packet.dts is not None:
                    decoded.append(packet.dts)
                if not packet.is_discard:
                    shown.append(pts)
                _check_length(packets := packets + 1)
        # Demuxers step over damage, which would leave a silent jump in time.
        if complaints := [text for _, name, text in log if name == self._container.format.name]:
            raise BadInput("corrupt", " ".join(complaints[0].split()))
        if packets < indexed:
            raise BadInput("corrupt", f"only {packets} of its {indexed} frames can be found")
        if not shown:
            raise BadInput("no_video_stream", "the video stream has no frames")
        ordered = np.sort(shown)
        # AVI has no timestamps of its own: with B-frames, FFmpeg's guesses come out of order.
        guessed = is_avi and (self._codec.has_b_frames or self._codec.name in ("h264", "hevc"))
        timed = timed and not guessed and bool(np.diff(ordered).all())
        steps = np.diff(decoded) * float(stream.time_base or 0)
        if jumps := bool(((steps < _JUMP_BACK) | (steps > _JUMP_AHEAD)).any()):
            usual = np.median(steps[steps > 0]) if (steps > 0).any() else 1 / 25
            if len(decoded) < packets:  # a step may then span several frames
                usual = 1 / float(stream.average_rate or stream.guessed_rate or 25)
            times, timed = np.arange(len(shown)) * usual, False
        elif timed and stream.time_base:
            times = (ordered - ordered[0]) * float(stream.time_base)
        else:
            times = np.arange(len(shown)) / float(stream.average_rate or 25)
        start = (ordered[0] if timed else stream.start_time or 0) * float(stream.time_base or 0)
        return Scan(ordered, np.sort(keys), times, timed and keys[0] <= ordered[0], jumps, start)

    def frames(self, wanted: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield the frames with these indices, which must rise."""
        given = 0
        if self._seekable:
            with contextlib.suppress(_Astray, av.FFmpegError):
                for frame in self._sought(self._pts[np.asarray(wanted)].tolist()):
                    yield frame
                    given += 1
        if given < len(wanted):
            self._seekable = False
            with blaming_the_file():
                yield from self._counted(wanted[given:])

    def rough_frames(self, wanted: Sequence[int]) -> Iterator[av.VideoFrame]:
        """Yield the same frames with their blocks' edges left in, which takes up to a third less
        time."""
        self._rough = True
        self._reopen()
        for index, frame in zip(wanted, self.frames(wanted), strict=True):
            if frame.pict_type == av.video.frame.PictureType.I:
                self.intra_frames.append(index)
            yield frame
        self._rough = False
        self._reopen()

    def _sought(self, wanted: list[int]) -> Iterator[av.VideoFrame]:
        keys = self._keys[np.searchsorted(self._keys, wanted, "right") - 1].tolist()
        needed = set(wanted)
        # In other codecs, frames that are marked as unreferenced may still be needed.
        may_skip = self._codec.name == "h264"
        at = 0
        while at < len(wanted):
            start = reached = keys[at]
            for packet in self._packets_from(reached):
                if packet.is_keyframe and packet.pts is not None:
                    reached = packet.pts
                if may_skip:
                    self._codec.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
                for frame in self._codec.decode(packet):
                    if frame.pts is not None and frame.pts < start:  # it needs the GOP before
                        continue
                    if frame.pts is None or frame.pts > wanted[at] or frame.is_corrupt:
                        raise _Astray
                    if frame.pts == wanted[at]:
                        yield frame
                        if (at := at + 1) == len(wanted):
                            return
                if keys[at] > reached:  # a later keyframe is a shorter way
                    break
            else:
                raise _Astray

    def _packets_from(self, key: int) -> Iterator[av.Packet]:
        """A seek may land after its target, so step further back until the keyframe shows."""
        place = int(np.searchsorted(self._keys, key))
        for target in (*self._keys[max(0, place - 1) : place + 1][::-1].tolist(), None):
            if target is None:
                self._reopen()
            else:
                self._container.seek(target, stream=self._stream)
                self._codec.flush_buffers()
            packets = self._container.demux(self._stream)
            first = next((p for p in packets if p.is_keyframe and (p.pts or 0) >= key), None)
            if first is not None and first.pts == key:
                return itertools.chain([first], packets)
        raise _Astray

    def _counted(self, wanted: Sequence[int]) -> Iterator[av.VideoFrame]:
        self._reopen()
        count = at = 0
        for packet in self._container.demux(self._stream):
            for frame in self._codec.decode(packet):
                if frame.is_corrupt:
                    raise BadInput("corrupt", f"frame {count} is damaged")
                if count == wanted[at]:
                    yield frame
                    if (at := at + 1) == len(wanted):
                        return
                count += 1
        if not count:
            raise BadInput("corrupt", "no frame can be decoded")
        self.times = self.times[:count]
        raise Miscounted


def _check_length(frames: int) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise BadInput("too_large", f"past the limit of {MAX_VIDEO_FRAMES:,} frames")


def _merit(stream: av.VideoStream) -> tuple[bool, int]:
    """Of several streams, the ffmpeg command takes the default one, and else the largest."""
    codec = stream.codec_context
    default = bool(stream.disposition & av.stream.Disposition.default)
    return default, codec.width * codec.height if codec else 0


@contextlib.contextmanager
def blaming_the_file(reason: str = "corrupt") -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        # EIO is also how some demuxers report bad bytes; the other system errors are real.
        if isinstance(error, MemoryError | FileNotFoundError | PermissionError):
            raise
        raise BadInput(reason, error.strerror or one_line(error)) from None
