"""A video is brought to a local file, and opened. All its spans share that copy and one scan."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.core import storage
from raydata.core.errors import BadInput, OutageError, one_line
from raydata.core.options import Clips, Options, Pixels
from raydata.core.records import Reference, Row
from raydata.core.storage.scratch import ScratchFile
from raydata.decoders.decoder import Decoder, add_caption
from raydata.decoders.fetch import Fetched
from raydata.media.footage import Footage, FrameFolder, VideoFile
from raydata.media.video import Scan
from raydata.sources.listing import CAPTION_FILE, NAME, video_numbers
from raydata.sources.tables.roles import END, START
from raydata.sources.videos import FRAMES

_USUAL_BYTES = 5_000_000  # of a video whose size is not known until it is downloaded
# Rough seconds of work, where every frame is decoded:
_PER_MEGABYTE, _PER_SECOND_OF_VIDEO = 0.5, 0.1


@dataclass
class LocalFile:
    """This holds what is fetched of a video, and what has been learnt of it since."""

    path: str | None  # which FFmpeg can open; None for a folder of frames
    copy: ScratchFile | None = None  # keeps `path` alive, if that is not the original
    caption: bytes | None = None  # from a file beside it
    scan: Scan | BadInput | None = None
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    digests: dict[str, str] = field(default_factory=dict)

    def digest(self, algorithm: str) -> str:
        if algorithm not in self.digests:
            with open(self.path or "", "rb") as file:
                self.digests[algorithm] = hashlib.file_digest(file, algorithm).hexdigest()
        return self.digests[algorithm]

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.token, self.path, self.caption)


@functools.lru_cache(1)
def _received(token: uuid.UUID, path: str | None, caption: bytes | None) -> LocalFile:
    """A child process is sent the file again with each span, and keeps its scan."""
    return LocalFile(path, None, caption, None, token)


class VideoDecoder(Decoder):
    """This is the half of a decoder that ends with open footage."""

    option_groups: ClassVar[tuple[type[Options], ...]] = (Pixels, Clips)
    hung_after = 1800
    shard_sizes = (1, 512)
    uneven = True
    tick = 16
    seconds_per_input, seconds_per_megabyte = 0.05, 0.05  # for each clip, and for the scan

    def configure(self, options: Mapping[str, Any]) -> None:
        self.pixels, self.clips = Pixels.pick(options), Clips.pick(options)

    def seconds(self, references: pa.Table) -> np.ndarray:
        """A video's scan counts for the first of its spans."""
        megabytes = references["size"].fill_null(_USUAL_BYTES).to_numpy() / 1e6
        start, end = (
            references[name].to_numpy() if name in references.column_names else np.nan
            for name in (START, END)
        )
        lengths = np.maximum(end - np.nan_to_num(start), 0)
        whole = np.where(np.isnan(end), _PER_MEGABYTE * megabytes, _PER_SECOND_OF_VIDEO * lengths)
        clips = self.clips.clips_per_video or (math.inf if self.clips.sample == "all" else 1)
        further = math.inf if self.clips.scenes else self.seconds_per_input * (clips - 1)
        seconds = self.seconds_per_input + np.minimum(whole, further)
        firsts = np.unique(video_numbers(references), return_index=True)[1]
        seconds[firsts] += self.seconds_per_megabyte * megabytes[firsts]
        return np.where(references["failure_reason"].is_valid().to_numpy(), 0.001, seconds)

    def fetch(self, references: list[Reference]) -> Fetched:
        """Fetch each video once, for all the spans of it that stand side by side."""
        yield from ((at, each.problem) for at, each in enumerate(references) if each.problem)
        usable = (at for at, reference in enumerate(references) if not reference.problem)
        videos = [
            list(spans)
            for _, spans in itertools.groupby(
                usable, lambda at: (references[at].details.get(NAME), references[at].file)
            )
        ]
        for number, file in self.fetch_videos([references[spans[0]] for spans in videos]):
            yield from ((at, file) for at in videos[number])

    def fetch_videos(self, references: list[Reference]) -> Fetched:
        return self.files.fetch(references, self.load)

    def load(self, reference: Reference) -> LocalFile:
        file, beside = reference.file, reference.companion(CAPTION_FILE)
        caption = self.files.read(beside) if beside else None
        if reference.details[FRAMES]:
            return LocalFile(None, None, caption)
        if file.member or storage.is_remote(file.source):
            # The scan of its packets reads a whole video anyway, and seeks are cheap on a copy.
            copy = self.files.copy(file)
            return LocalFile(copy.path, copy, caption)
        try:
            with open(path := storage.local_path(file.source), "rb") as stream:
                self.files.check_unchanged(file, os.fstat(stream.fileno()))
        except OSError as error:
            raise self.files.failure_or_outage(file.source, error) from error
        return LocalFile(path, None, caption)

    def carried(self, reference: Reference, file: LocalFile) -> Row:
        """Return the reference's columns, with the caption of the file beside the video."""
        values = dict(reference.values)
        if file.caption is not None:
            add_caption(values, reference, file.caption)
        return values

    def rows(self, reference: Reference, payload: LocalFile) -> Iterator[Row]:
        values = self.carried(reference, payload)
        yield from super().rows(dataclasses.replace(reference, values=values), payload)

    @contextlib.contextmanager
    def footage(self, reference: Reference, file: LocalFile) -> Iterator[Footage]:
        frames = reference.companions(FRAMES)

        def read(wanted: Sequence[int]) -> Iterator[bytes]:
            chosen = [Reference(reference.key, frames[index]) for index in wanted]
            for _, data in self.files.fetch(chosen, lambda frame: self.files.read(frame.file)):
                if isinstance(data, BadInput):
                    raise data
                yield data

        mode = self.pixels.mode
        try:
            if file.path is None:
                yield FrameFolder(len(frames), self.clips.folder_fps, read, mode, self.native)
            else:
                with contextlib.closing(self._open(file.path, file)) as footage:
                    yield footage
        except BadInput:
            if file.path:  # FFmpeg reports a disk that went away as bad data
                self._check_readable(reference, file.path)
            raise
        except OSError as error:
            raise OutageError(
                f"Cannot read {reference.file.source} ({one_line(error)})."
            ) from error

    def _open(self, path: str, file: LocalFile) -> VideoFile:
        if isinstance(file.scan, BadInput):
            raise BadInput(*file.scan.args)
        try:
            footage = VideoFile(path, self.pixels.mode, file.scan)
        except BadInput as failure:
            file.scan = BadInput(*failure.args)  # without its traceback, which holds `file`
            raise
        file.scan = footage.scan
        return footage

    def _check_readable(self, reference: Reference, path: str) -> None:
        try:
            with open(path, "rb") as stream:
                stream.read(1)
        except OSError as error:
            raise self.files.failure_or_outage(reference.file.source, error) from error
