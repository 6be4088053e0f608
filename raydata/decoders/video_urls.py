"""This decoder turns a table of video URLs into rows of clips."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raydata.columns import Columns, Value
from raydata.core.errors import BadInput
from raydata.core.ledger import note
from raydata.core.limits import MAX_VIDEO_BYTES
from raydata.core.options import Download, option
from raydata.core.records import Reference, Row
from raydata.decoders.clips import ClipDecoder
from raydata.decoders.fetch import Fetched
from raydata.decoders.urls import LazyDownloader, checked_download, download_notes
from raydata.decoders.video_files import LocalFile

_MANY_SHARDS = 256


@dataclass(frozen=True)
class VideoDownload(Download):
    """Videos are larger and fewer than images, and wait on disk."""

    max_bytes: int = option(1 << 30, "of one body", low=1, high=MAX_VIDEO_BYTES, tuning=True)
    connections: int = option(8, "requests at once, per actor", low=1, high=10_000, tuning=True)


class VideoUrlDecoder(ClipDecoder):
    option_groups = (*ClipDecoder.option_groups, VideoDownload)
    downloads = True

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        self._downloads = LazyDownloader(VideoDownload.pick(options), to_disk=True)
        # While one shard waits for its last link, another decodes. In a short job, that could
        # give one actor two long videos while others have none.
        self.shards_at_once = 2 if options.get("shards", 0) > _MANY_SHARDS else 1

    def own_columns(self) -> Columns:
        return {**super().own_columns(), **dict.fromkeys(("url", "sha256"), Value(pa.string()))}

    def fetch_videos(self, references: list[Reference]) -> Fetched:
        for at, body in self._downloads.fetch(references):
            yield at, body if isinstance(body, BadInput) else LocalFile(body.path, body)

    def rows(self, reference: Reference, payload: LocalFile) -> Iterator[Row]:
        for number, row in enumerate(super().rows(reference, payload)):
            yield row if number else note(row, *download_notes(reference))

    def carried(self, reference: Reference, file: LocalFile) -> Row:
        return reference.values | checked_download(reference, file.digest, self._downloads.options)
