"""Classes, splits, sizes and timings come from the index and the receipts. No shard is opened."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import ClassList, Label, SplitName, first_of
from raydata.columns.conventions import ORIGINAL_SIZE
from raydata.columns.names import class_name
from raydata.store.folder import DatasetFolder
from raydata.store.job import Job, Manifest
from raydata.store.reader import ROW
from raydata.training.dataset.split import Split, SplitAssignment, SplitInput

Bars = list[tuple[str, float]]
_EDGES = (0, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_SIDES = {low: f"{low} to {high - 1}" for low, high in zip(_EDGES, _EDGES[1:], strict=False)}
_SIDES |= {_EDGES[-1]: f"{_EDGES[-1]} and more"}
_RATIOS = {0: "under 1:2", 0.5: "1:2 to 3:4", 0.75: "3:4 to square", 0.99: "square"}
_RATIOS |= {1.01: "square to 4:3", 1.34: "4:3 to 2:1", 2.01: "over 2:1"}
_MOST_CLASSES = 30
_MOST_SPLITS = 8


class Splits:
    """The splits are the stored ones, or else the sides that readers make by default."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest) -> None:
        self._column = first_of(manifest.job.columns, SplitName)
        self.are_stored = self._column is not None
        val = Split(None if self.are_stored else "val")
        self._sides = SplitAssignment(val, [SplitInput.of(folder, manifest)])
        self.columns = [self._column] if self._column else self._sides.needs(0)
        self.numbers: dict[str, int] = {} if self.are_stored else {"train": 0, "val": 1}
        self.rows: Counter[int] = Counter()

    def survey(self, table: pa.Table) -> np.ndarray:
        """Count a table's rows, and return the number of each row's split."""
        if self._column:
            names = table[self._column].fill_null("(none)").combine_chunks().dictionary_encode()
            known = self.numbers
            numbers = [known.setdefault(name, len(known)) for name in names.dictionary.to_pylist()]
            found = np.array(numbers)[names.indices.to_numpy()]
        else:
            in_val = self._sides.taken(0, table.select([*self.columns, ROW]))[ROW]
            found = np.isin(table[ROW].to_numpy(), in_val.to_numpy()).astype(int)
        self.rows.update(dict(enumerate(np.bincount(found).tolist())))
        return found

    def largest(self) -> dict[str, int]:
        """Return the name and the number of each of the largest splits."""
        return dict(sorted(self.numbers.items(), key=lambda s: -self.rows[s[1]])[:_MOST_SPLITS])

    def bars(self) -> Bars:
        return [(name, self.rows[number]) for name, number in self.largest().items()]


@dataclass(frozen=True)
class ClassRow:
    name: str
    examples: int
    by_split: list[int]

    @property
    def bar(self) -> tuple[str, int]:
        return self.name, self.examples


class Classes:
    """This counts the examples of each class in each split: rows, or else boxes."""

    def __init__(self, job: Job) -> None:
        name = first_of(job.columns, ClassList, Label)
        kind = job.schema.field(name).type if name else pa.null()
        # A user's own column may have the name of the label.
        self.columns = (
            [name] if name and (pa.types.is_integer(kind) or pa.types.is_list(kind)) else []
        )
        self._names = job.classes
        self._counts: Counter[tuple[int | None, int]] = Counter()

    def survey(self, table: pa.Table, splits: np.ndarray) -> None:
        if not self.columns:
            return
        labels = table[self.columns[0]].combine_chunks()
        if pa.types.is_list(labels.type):
            self._counts.update((None, split) for split in splits[np.asarray(labels.is_null())])
            labels, splits = labels.flatten(), splits[pc.list_parent_indices(labels).to_numpy()]
        pairs = pa.table({"label": labels, "split": splits})
        counted = pairs.group_by(["label", "split"], use_threads=False).aggregate(
            [([], "count_all")]
        )
        for label, split, count in zip(*counted.to_pydict().values(), strict=True):
            self._counts[label, split] += count

    def rows(self, splits: Sequence[int]) -> list[ClassRow]:
        """Return a row for each class, or of many classes for the largest and the smallest."""
        totals = Counter[int | None](dict.fromkeys(range(len(self._names)), 0))
        for (label, _), count in self._counts.items():
            totals[label] += count
        if not self.columns or not totals.keys() - {None}:
            return []
        ranked, half = totals.most_common(), _MOST_CLASSES // 2
        return [
            ClassRow(
                class_name(self._names, label) or "(no label)",
                count,
                [self._counts[label, split] for split in splits],
            )
            for label, count in (ranked[:half] + ranked[half:][-half:])
        ]


class Sizes:
    """This counts the originals' shorter sides, and their shapes."""

    def __init__(self, job: Job) -> None:
        whole = {field.name for field in job.schema if pa.types.is_integer(field.type)}
        self.columns = list(ORIGINAL_SIZE) if whole >= set(ORIGINAL_SIZE) else []
        self._sides, self._shapes = np.zeros(len(_SIDES), int), np.zeros(len(_RATIOS), int)

    def survey(self, table: pa.Table) -> None:
        if self.columns:
            sizes = table.select(self.columns).drop_null()
            width, height = (column.to_numpy().clip(1) for column in sizes.columns)
            self._sides += _binned(np.minimum(width, height), list(_SIDES))
            self._shapes += _binned(width / height, list(_RATIOS))

    def sides(self) -> Bars:
        return [bar for bar in zip(_SIDES.values(), self._sides.tolist(), strict=True) if bar[1]]

    def shapes(self) -> Bars:
        return [bar for bar in zip(_RATIOS.values(), self._shapes.tolist(), strict=True) if bar[1]]


def _binned(values: np.ndarray, edges: list[float]) -> np.ndarray:
    return np.bincount(np.searchsorted(edges, values, "right") - 1, minlength=len(edges))


def time_bars(folder: DatasetFolder) -> Bars:
    """Return seconds, summed over all actors."""
    seconds: Counter[str] = Counter()
    for receipt in folder.receipts():
        seconds.update(receipt.seconds)
    stages = ("read", "decode", "encode", "embed", "stages", "write")
    return [(stage, round(seconds[stage], 2)) for stage in stages if stage in seconds]
