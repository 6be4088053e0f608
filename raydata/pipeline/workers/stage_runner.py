"""A stage runs over a shard's entries, in batches that depend on the shard alone."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from raydata.columns import Columns
from raydata.columns.array import Array
from raydata.core.errors import BadInput, RaydataError, UsageError
from raydata.core.ledger import NOTES
from raydata.core.records import Row
from raydata.pipeline.workers.child import Child, ChildDied
from raydata.pipeline.workers.entries import ShardEntry
from raydata.stages.stage import KEEP, Stage, StageFunction

Compute = Callable[[list[Row]], Iterator[list[Row | None]]]
UNWANTED = "__unwanted"


class StageRunner:
    """Each actor has one stage runner, which makes the stage's model when the first batch comes.

    Unless it `drops`, a row whose `keep` is False gets its values, and the cell UNWANTED.
    """

    def __init__(self, stage: Stage, columns: Columns, drops: bool = True) -> None:
        self.stage, self._columns, self._drops = stage, columns, drops
        self._function: StageFunction | None = None

    def run(
        self, entries: Iterable[ShardEntry], seconds: defaultdict[str, float], isolate: bool
    ) -> Iterator[ShardEntry]:
        """Yield the entries with the stage's columns. With `isolate`, the stage runs in a child
        process, and a row that kills it becomes a failure."""
        if isolate:
            yield from self._isolated(list(entries))
            return
        for held in self._batches(entries):
            start = time.perf_counter()
            done = self._applied(held, self.compute)
            seconds["stages"] += time.perf_counter() - start
            yield from done

    def _batches(self, entries: Iterable[ShardEntry]) -> Iterator[list[ShardEntry]]:
        held: list[ShardEntry] = []
        count = 0
        for entry in entries:
            held.append(entry)
            count += _needs_values(entry)
            if count in (0, self.stage.settings.batch_size):
                yield held
                held, count = [], 0
        yield held

    def _applied(self, entries: list[ShardEntry], compute: Compute) -> list[ShardEntry]:
        rows = {
            at: entry.row for at, entry in enumerate(entries) if entry.row and _needs_values(entry)
        }
        try:
            (results,) = compute(list(rows.values())) if rows else [[]]
        except BadInput as bad:  # a stored picture that does not decode
            if len(entries) == 1:
                return [entries[0].failed(bad.reason, bad.message)]
            halves = entries[: len(entries) // 2], entries[len(entries) // 2 :]
            return [entry for half in halves for entry in self._applied(half, compute)]
        done = list(entries)
        for (at, row), cells in zip(rows.items(), results, strict=True):
            if cells is None:
                done[at] = done[at].failed("filtered", f"dropped by the stage {self.stage.name}")
            else:
                done[at].notes += tuple(cells.pop(NOTES, ()))
                row.update(cells)
        return done

    def _isolated(self, entries: list[ShardEntry]) -> list[ShardEntry]:
        done: list[ShardEntry] = []
        crashed: dict[int, ShardEntry] = {}
        fresh = StageRunner(self.stage, self._columns, self._drops)
        with contextlib.closing(Child(fresh.compute)) as child:

            def attempt(held: list[ShardEntry], tries: int) -> None:
                try:
                    done.extend(self._applied(held, child.call))
                except ChildDied as death:
                    if tries > 1:  # one death may be chance
                        attempt(held, tries - 1)
                    elif len(held) > 1:
                        attempt(held[: len(held) // 2], 1)
                        attempt(held[len(held) // 2 :], 1)
                    else:
                        message = f"the stage {self.stage.name} died with {death}"
                        crashed[held[0].input] = held[0].failed("crashed", message)
                        done.extend(held)

            try:
                list(child.call([]))
            except ChildDied as death:  # with no row at all, so none is to blame
                raise RaydataError(
                    f"The stage {self.stage.name} dies as it starts ({death})."
                ) from None
            for held in self._batches(entries):
                attempt(held, 2)
        return [crashed.get(entry.input, entry) for entry in done]  # all its rows, or none

    def compute(self, rows: list[Row]) -> Iterator[list[Row | None]]:
        """Yield one list, as a Child needs: each row's new cells, or None for a row to drop."""
        self._function = self._function or self.stage.start()
        if not rows:
            return
        batch = {
            name: self.stage.load(name, self._columns[name], rows) for name in self.stage.inputs
        }
        result = self._checked(self._function(batch), len(rows))
        cells: list[Row | None] = []
        returned = self.stage.returned
        for at in range(len(rows)):
            kept = KEEP not in result or bool(result[KEEP][at])
            if kept or not self._drops:
                own = {
                    n: c
                    for name in returned
                    for n, c in self._stored(name, result[name][at]).items()
                }
                if NOTES in result:
                    own[NOTES] = result[NOTES][at]
                cells.append(own if kept else own | {UNWANTED: True})
            else:
                cells.append(None)
        yield cells

    def _checked(self, result: Any, count: int) -> dict[str, list[Any]]:
        stage = self.stage
        if not isinstance(result, Mapping) or set(result) - {KEEP, NOTES} != set(stage.returned):
            got = sorted(result) if isinstance(result, Mapping) else type(result).__name__
            raise UsageError(
                f"The stage {stage.name} must return a dict of {stage.returned}, and perhaps "
                f"{KEEP}, not {got}."
            )
        checked = {}
        for name, values in result.items():
            values = values.cpu() if hasattr(values, "cpu") else values  # one copy from a GPU
            values = values.to_pylist() if hasattr(values, "to_pylist") else values
            listed = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
            checked[name] = list(values) if listed and getattr(values, "ndim", 1) != 0 else [values]
            if len(checked[name]) != count or not listed:
                raise UsageError(
                    f"The stage {stage.name} must return a list of {count} values of {name}, one "
                    f"for each row, and returned {len(checked[name])}."
                )
        return checked

    def _stored(self, name: str, value: Any) -> Row:
        kind = self._columns[name]
        try:
            return (
                kind.store_cells(name, value)
                if isinstance(kind, Array)
                else {name: kind.store(value)}
            )
        except UsageError as error:
            raise UsageError(
                f"The stage {self.stage.name} returned a wrong {name}. {error.template}"
            ) from None


def _needs_values(entry: ShardEntry) -> bool:
    return entry.row is not None and not entry.complete
