"""This module finds placeholders: the one picture or video with which a site answers all of its
dead links. It compares the digests in a dataset's index, so it sees across shards."""

import math
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.ledger import Entry
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.reader import read_index
from raydata.store.scan import scan

_LEAST_LINKS = 5  # different ones, as a table may repeat a link for each caption or span
_MOST_FILES = 5  # that are reported
_SEARCHED_ROWS = 500_000
_SHOWN_DIGITS = 16


def suspected_placeholders(folder: DatasetFolder, manifest: Manifest) -> Iterator[Entry]:
    """Yield an entry for each of the files that the most links gave, with all its rows counted."""
    job = manifest.built
    has_digests = job.kind in ("urls", "url-boxes", "video-urls") and "sha256" in job.columns
    if not (digests := has_digests and _most_linked(folder, manifest)):
        return

    def matching(table: pa.Table) -> list[tuple[str, str, int]]:
        found = table.filter(pc.is_in(table["sha256"], pa.array(digests)))
        groups = found.group_by("sha256").aggregate([("key", "min"), ("key", "count")])
        return [(g["sha256"], g["key_min"], g["key_count"]) for g in groups.to_pylist()]

    for groups in scan(folder, manifest, ["key", "sha256"], matching):
        for digest, key, count in groups:
            yield Entry(
                "same_download",
                "rows whose different links gave the very same file, as dead links often do",
                count,
                (key,),
                f"--placeholders {digest[:_SHOWN_DIGITS]} fails them",
            )


def _most_linked(folder: DatasetFolder, manifest: Manifest) -> list[str]:
    """Return the digests that the most different links gave. To bound time and memory, a large
    dataset is judged by shards that are spread evenly over it."""
    shards = [shard for shard in manifest.shards if shard.rows]
    if not shards:
        return []
    step = math.ceil(sum(shard.rows for shard in shards) / _SEARCHED_ROWS)

    def read(number: int) -> pa.Table:
        return read_index(folder, manifest, number, ["url", "sha256"])

    tables = storage.in_parallel(read, [shard.number for shard in shards[::step]])
    links = pa.concat_tables(tables).group_by("sha256").aggregate([("url", "count_distinct")])
    many = links.filter(pc.field("url_count_distinct") >= _LEAST_LINKS).drop_null()
    ranked = many.sort_by([("url_count_distinct", "descending"), ("sha256", "ascending")])
    return ranked["sha256"][:_MOST_FILES].to_pylist()
