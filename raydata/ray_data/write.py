"""`write` turns any Ray Dataset into whole shards and a manifest.

Ray's blocks have no fixed size, so the driver cuts their stream into shards, and starts a task for
each. It sees only references to the blocks.
"""

import contextlib
import dataclasses
import uuid
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import ray
import ray.data

from raydata.columns import Label
from raydata.columns.picture import check_mode
from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import RaydataError, UsageError
from raydata.pipeline.ray import cluster
from raydata.pipeline.tracker import Tracker
from raydata.pipeline.workers.runner import Progress
from raydata.ray_data.blocks import USUAL_VALUES, Origin
from raydata.ray_data.type_merging import merged
from raydata.ray_data.write_shard import Piece, Target, WrittenShard, retype_shard, write_shard
from raydata.store.census import logged_summary
from raydata.store.change import Change, transaction
from raydata.store.folder import CHANGES, TEMP, DatasetFolder
from raydata.store.job import Job, Manifest
from raydata.store.layout import Layout

_SHARD_ROWS = 4096
_SHARD_BYTES = 256 << 20
_HELD_BYTES = 1 << 30  # of blocks that wait for their tasks, on each node
_CHANGE = "write-"


@public
def write(
    dataset: ray.data.Dataset,
    out: storage.PathLike,
    *,
    format: str = Layout.format,
    shard_size: int | None = None,
    lmdb_key: str = Layout.lmdb_key,
    classes: Iterable[str] | None = None,
    mode: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write `dataset` as shards that raydata's readers open. There is no plan, and so no resume.

    Args:
        dataset: Any Ray Dataset. Rows with a `failure_reason` are recorded as failures.
        out: A new or empty folder, local or in a bucket.
        format: parquet, lmdb, hdf5 or webdataset.
        shard_size: Rows in each shard but the last, counting failures. By default a shard ends
            at 4,096 rows or 256 MiB.
        lmdb_key: An LMDB image key, from its index.
        classes: The labels' names; by default those of the reader that began the pipeline.
        mode: RGB, RGBA or L: how readers decode pictures that are files. By default it is the
            mode of the decoder or reader that gave them, or else RGB.
        overwrite: Replace a dataset at `out`, which stays whole until all the new shards exist.

    Returns:
        What `raydata inspect --json` prints.
    """
    layout = Layout(format=format, shard_size=shard_size, lmdb_key=lmdb_key)
    if mode is not None:
        check_mode(mode)
    origin = Origin.of(dataset)
    if classes is not None:
        labels = {name: kind for name, kind in USUAL_VALUES.items() if isinstance(kind, Label)}
        origin = dataclasses.replace(origin, classes=list(classes), columns=labels | origin.columns)
    folder = DatasetFolder.at(out)
    folder.check_ours()
    cluster.connect()
    with transaction(folder) as folder:
        if not overwrite and (folder.manifest() or ((job := folder.job()) and job.kind != "write")):
            raise UsageError(f"{folder.uri} holds a dataset; pass overwrite=True to replace it.")
        for name in folder.names(CHANGES):
            if name.startswith(_CHANGE):  # left by a killed run, which cannot resume
                Change(folder, name).discard()
        folder.write(f"{TEMP}/visible", b"")
        cluster.check_visible([folder.path(f"{TEMP}/visible")])
        change = Change(folder, _CHANGE + uuid.uuid4().hex, replaces=True)
        with change.preparing(), cluster.plain_errors():
            manifest = _written(dataset, Target(change.folder, layout, origin, mode))
        change.commit(manifest)
        return logged_summary(folder, manifest)


def _written(dataset: ray.data.Dataset, target: Target) -> Manifest:
    with (
        Tracker(target.folder, None, None, unit="rows") as tracker,
        _Tasks(tracker) as tasks,
        contextlib.closing(_blocks(dataset)) as blocks,
    ):
        for number, pieces in enumerate(_cut(blocks, target.layout.shard_size)):
            tasks.start(sum(piece.bytes for piece in pieces), write_shard, target, number, pieces)
        if not (shards := tasks.results()):
            raise RaydataError("The dataset has no rows, so nothing was written.")
        columns = merged(shard.inferred for shard in shards).columns
        for shard in shards:
            if list(shard.inferred.columns.items()) != list(columns.items()):
                tasks.start(0, retype_shard, target, shard, columns)
        for shard in tasks.results():
            shards[shard.receipt.number] = shard
    receipts = [shard.receipt for shard in shards]
    job = Job(
        kind="write",
        options=target.layout.recorded(),
        columns=columns,
        classes=target.origin.classes,
        inputs=sum(receipt.written + receipt.failed for receipt in receipts),
        shard_count=len(receipts),
        ledger=target.origin.ledger,
    )
    return Manifest(job.signed(), receipts)


def _blocks(dataset: ray.data.Dataset) -> Generator[Piece, None, None]:
    """Yield the blocks in the dataset's order."""
    options = dataset.context.execution_options
    before, options.preserve_order = options.preserve_order, True
    position = 0
    try:
        for bundle in dataset.iter_internal_ref_bundles():
            for block, facts in zip(bundle.block_refs, bundle.metadata, strict=True):
                if facts.num_rows:
                    yield Piece(block, 0, facts.num_rows, position, facts.size_bytes or 0)
                    position += facts.num_rows
    finally:
        options.preserve_order = before


def _cut(blocks: Iterable[Piece], shard_size: int | None) -> Iterator[list[Piece]]:
    """Yield the pieces of each shard."""
    pieces: list[Piece] = []
    rows = size = 0
    for block in blocks:
        row_bytes, start = max(1, block.bytes // block.rows), 0
        while start < block.rows:
            room = (shard_size or _SHARD_ROWS) - rows
            if shard_size is None:
                room = min(room, max(1, (_SHARD_BYTES - size) // row_bytes))
            taken = min(room, block.rows - start)
            pieces.append(
                Piece(block.block, start, taken, block.position + start, taken * row_bytes)
            )
            start, rows, size = start + taken, rows + taken, size + taken * row_bytes
            if taken == room:
                yield pieces
                pieces, rows, size = [], 0, 0
    if pieces:
        yield pieces


class _Tasks(contextlib.AbstractContextManager["_Tasks"]):
    """As many tasks run as the cluster has CPUs, while the blocks that they hold stay bounded."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._running: dict[ray.ObjectRef, int] = {}  # with the bytes that each holds
        self._done: list[WrittenShard] = []
        # With CPUs of their own, these tasks would wait until an actor pool let go of them.
        remote = ray.remote(num_cpus=0, scheduling_strategy="SPREAD", **cluster.worker_settings())
        self._remote = {task: remote(task) for task in (write_shard, retype_shard)}

    def start(self, size: int, task: Any, *arguments: Any) -> None:
        while self._running and (
            not self._has_room(size) or ray.wait(list(self._running), timeout=0)[0]
        ):
            self._wait()
        self._running[self._remote[task].remote(*arguments)] = size

    def _has_room(self, size: int) -> bool:
        resources = ray.cluster_resources()
        memory = min(resources.get("object_store_memory", 0) / 2, _HELD_BYTES * len(ray.nodes()))
        fits = size + sum(self._running.values()) <= memory
        return fits and len(self._running) < resources.get("CPU", 1)

    def _wait(self) -> None:
        (task,), _ = ray.wait(list(self._running))
        del self._running[task]
        self._done.append(shard := ray.get(task))
        self._tracker.update(Progress.published(shard.receipt))

    def results(self) -> list[WrittenShard]:
        """Wait for the tasks since the last call, and return their shards in order."""
        while self._running:
            self._wait()
        done, self._done = self._done, []
        return sorted(done, key=lambda shard: shard.receipt.number)

    def __exit__(self, *_: object) -> None:
        """No task may write to the folder after its run has cleared it."""
        for task in self._running:
            ray.cancel(task)
        ray.wait(list(self._running), num_returns=len(self._running), timeout=60)
