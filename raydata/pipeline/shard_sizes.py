"""Inputs that differ as widely as videos do are cut into shards of about equal work.

Work is estimated from the listing and the options alone, so any cluster cuts the same shards.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from raydata.decoders.decoder import Decoder
from raydata.sources.listing import video_numbers
from raydata.store import plan
from raydata.store.folder import DatasetFolder
from raydata.store.job import Job

SHARDS_WANTED = 64  # enough to keep many cores busy to the end
_SECONDS_PER_SHARD = 60  # bounds the work that a crash can undo
_WINDOW = 1 << 18  # inputs that are searched for the spans of one video
_RANKED_SHARDS = 256  # in a longer job, the last shard to end hardly counts


def cut(
    tables: Iterable[pa.Table], decoder: Decoder, size: int | None = None
) -> Iterator[pa.Table]:
    """Yield the references of each shard, with a video's spans side by side. They share a shard
    too, unless the user fixes its `size`."""
    windows = map(_by_video, plan.regrouped(tables, _WINDOW))
    if size:
        return plan.regrouped(windows, size)
    return (shard for window in windows for shard in _balanced(window, decoder))


def _by_video(table: pa.Table) -> pa.Table:
    return table.take(np.argsort(video_numbers(table), kind="stable"))


def _balanced(table: pa.Table, decoder: Decoder) -> Iterator[pa.Table]:
    most, seconds = decoder.shard_sizes[1], decoder.seconds(table)
    target = min(seconds.sum() / SHARDS_WANTED, _SECONDS_PER_SHARD)
    videos = video_numbers(table)
    is_first = (np.arange(len(table)) - np.searchsorted(videos, videos)) % most == 0
    firsts = np.flatnonzero(is_first).tolist()
    pieces = zip(firsts, [*firsts[1:], len(table)], np.add.reduceat(seconds, firsts), strict=True)
    start, held = 0, 0.0
    for first, end, work in pieces:
        if first > start and (held + work > target or end - start > most):
            yield table.slice(start, first - start)
            start, held = first, 0.0
        held += work
    yield table.slice(start)


def seconds(folder: DatasetFolder, job: Job, decoder: Decoder, shards: list[int]) -> list[float]:
    """Estimate the work of each of the first shards. For even inputs, one stands for all."""
    first = shards[: _RANKED_SHARDS if decoder.uneven else 1]
    return [float(decoder.seconds(table).sum()) for table in plan.of_shards(folder, job, first)]


def longest_first(
    folder: DatasetFolder, job: Job, decoder: Decoder, shards: list[int]
) -> list[int]:
    """Order the shards so that no long one is left to run alone at the end."""
    if not decoder.uneven or len(shards) > _RANKED_SHARDS:
        return shards
    work = dict(zip(shards, seconds(folder, job, decoder, shards), strict=True))
    return sorted(shards, key=lambda number: -work[number])
