"""A tracker adds up the workers' reports, for the progress bar, `raydata status` and Ray."""

import contextlib
import dataclasses
import functools
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from raydata.core import storage
from raydata.core.errors import RaydataError
from raydata.pipeline.progress_bar import ProgressBar
from raydata.pipeline.ray import cluster
from raydata.pipeline.workers.runner import Progress
from raydata.store.folder import DatasetFolder
from raydata.store.job import Receipt
from raydata.store.status import NOTE, Figures, write_note

_NOTE_SECONDS = 2
_RATE_SECONDS = 300  # the rate is that of about this much of the latest work


class Tracker(contextlib.AbstractContextManager["Tracker"]):
    """It has no thread, which would keep a small job from forking its workers. So the note gets
    older only while no worker reports, which is what makes a job stalled."""

    def __init__(
        self,
        folder: DatasetFolder,
        shards: int | None,
        total: int | None,
        earlier: Iterable[Progress] = (),
        unit: str = "inputs",
    ) -> None:
        self.receipts: dict[int, Receipt] = {}
        self.failures: Counter[str] = Counter()
        self._dataset, self._latest = folder.dataset, dict[int, Progress]()
        self._planned = Figures(planned_shards=shards, total=total, unit=unit)
        self._done = self._rows = self._bytes = 0
        self._longest_gap = 0.0
        for progress in earlier:
            self._add(progress)

    def __enter__(self) -> "Tracker":
        total, unit = self._planned.total, self._planned.unit
        self._bar = ProgressBar(total, self._done, unit) if total else None
        self._reported = time.monotonic()
        self._noted = deque([(self._reported, self._done)])
        self._note(None)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        with contextlib.suppress(OSError, RaydataError), storage.single_try():
            self._dataset.delete(NOTE)

    def update(self, progress: Progress) -> None:
        if progress.receipt and progress.shard not in self.receipts and cluster.is_connected():
            self._metrics.count(progress.receipt)
        step, now = self._add(progress), time.monotonic()
        if self._bar is not None:
            self._bar.advance(step, self.failures.total())
        self._longest_gap, self._reported = max(self._longest_gap, now - self._reported), now
        if now - self._noted[-1][0] >= _NOTE_SECONDS:
            while len(self._noted) > 1 and now - self._noted[1][0] >= _RATE_SECONDS:
                self._noted.popleft()
            since, had = self._noted[0]
            self._noted.append((now, self._done))
            self._note(round(max(0, self._done - had) / (now - since), 3))

    def _add(self, now: Progress) -> int:
        """Count a report, and return how far it has taken the job."""
        before, self._latest[now.shard] = self._latest.get(now.shard, Progress(now.shard, 0)), now
        self.failures += Counter(now.failures)
        self.failures -= Counter(before.failures)
        self._done += now.done - before.done
        if now.receipt:
            if now.shard not in self.receipts:
                self._rows += now.receipt.rows
                self._bytes += now.receipt.bytes
            self.receipts[now.shard] = now.receipt
        return now.done - before.done

    def _note(self, rate: float | None) -> None:
        figures = dataclasses.replace(
            self._planned,
            shards=len(self.receipts),
            done=self._done,
            rows=self._rows,
            bytes=self._bytes,
            failures=dict(sorted(self.failures.items())),
            per_second=rate,
        )
        with contextlib.suppress(OSError, RaydataError), storage.single_try():  # work goes on
            write_note(self._dataset, figures, self._longest_gap)

    @functools.cached_property
    def _metrics(self) -> Any:
        from raydata.pipeline.ray.metrics import Metrics

        return Metrics(storage.printable(self._dataset.uri))
