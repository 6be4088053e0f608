"""Rows, bytes and failures are counted in Ray's metrics, as each shard is published."""

from ray.util.metrics import Counter

from raydata.store.job import Receipt


class Metrics:
    def __init__(self, dataset: str) -> None:
        self._tags = {"dataset": dataset}
        self._rows = Counter("raydata_rows", "Rows written", ("dataset",))
        self._bytes = Counter("raydata_bytes", "Bytes written", ("dataset",))
        self._failures = Counter("raydata_failures", "Inputs that failed", ("dataset", "reason"))

    def count(self, receipt: Receipt) -> None:
        for counter, value in ((self._rows, receipt.rows), (self._bytes, receipt.bytes)):
            if value:  # Ray refuses to add 0
                counter.inc(value, self._tags)
        for reason, count in receipt.failures.items():
            self._failures.inc(count, self._tags | {"reason": reason})
