"""`split=` means the rows of a stored split, or one side of a hash of the rows' groups."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import ClassList, Columns, Label, SplitName, first_of
from raydata.columns.roles import DuplicateGroup
from raydata.core import seeds
from raydata.core.errors import UsageError
from raydata.core.options import Options, option
from raydata.sources import splits
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.scan import read_columns
from raydata.training.dataset.groups import group_columns, groups, joined

_VAL_FRACTION = 0.1


@dataclass(frozen=True)
class Split(Options):
    """These options choose a split. `open_dataset` documents them."""

    split: str | None = option(None, "a stored split, or train or val", str)
    val_fraction: float | None = option(None, "share of the groups in val", float, low=0, high=1)
    split_seed: int = option(0, "decides the side of each group")
    stratify: bool = option(False, "put that share of each class in val")

    def draw(self, group: object) -> int:
        return seeds.hashed("split", self.split_seed, group)


@dataclass(frozen=True)
class SplitInput:
    """This is what a split needs to know of a dataset, or of a listing of videos."""

    name: str
    columns: Columns
    classes: list[str]
    read: Callable[[list[str]], pa.Table]  # these small columns of all its rows
    unchecked: int = 0  # rows that have come or changed since `dedup` ran

    @classmethod
    def of(cls, folder: DatasetFolder, manifest: Manifest) -> Self:
        read = functools.partial(read_columns, folder, manifest)
        marks = first_of(manifest.job.columns, DuplicateGroup)
        unchecked = manifest.missing(marks) if marks and marks in manifest.annotations else 0
        return cls(folder.uri, manifest.job.columns, manifest.job.classes, read, unchecked)


@dataclass(frozen=True)
class _Rule:
    stored: list[str] | None  # the stored splits to take rows from; None is all rows
    fraction: float | None = None  # of their groups that are in val; None takes them whole


class SplitAssignment:
    """This chooses the rows of each part of a mixture. A group is on one side in all of them."""

    def __init__(self, split: Split, parts: Sequence[SplitInput]) -> None:
        self._split, self._parts = split, parts
        self._wants_val = splits.usual_name(split.split or "") == "val"
        self.notices: list[str] = []  # what a reader should tell its user
        self._rules = [self._rule(part) for part in parts] if split.split else []
        self._note_unused_options()
        self._joined = joined(self._links())
        self._val_groups = self._stratified() if split.stratify else None

    def _note_unused_options(self) -> None:
        split = self._split
        given = ["val_fraction"] * (split.val_fraction is not None) + ["stratify"] * split.stratify
        if given and all(rule.fraction is None for rule in self._rules):
            why = f"the splits that {self._parts[0].name} stores" if self._rules else ""
            outcome = (
                f"The reader takes {why}" if why else "Without split the reader takes all rows"
            )
            self.notices.append(f"{outcome}, and ignores {' and '.join(given)}.")

    def needs(self, number: int) -> list[str]:
        """Return the columns that `taken` looks at."""
        if not self._rules:
            return []
        columns, rule = self._parts[number].columns, self._rules[number]
        stored = [] if rule.stored is None else [_split_column(columns)]
        return stored + ([] if rule.fraction is None else group_columns(columns))

    def taken(self, number: int, table: pa.Table) -> pa.Table:
        """Keep those of a part's rows that the split has."""
        if not self._rules:
            return table
        rule, table = self._rules[number], self._candidates(number, table)
        if rule.fraction is None:
            return table
        found = self._groups(number, table)
        if self._val_groups is None:
            in_val = (self._split.draw(group) < rule.fraction * 2**64 for group in found)
        else:
            in_val = (str(group) in self._val_groups for group in found)
        return table.filter(pa.array([side == self._wants_val for side in in_val], pa.bool_()))

    def _groups(self, number: int, table: pa.Table) -> list[Any]:
        found = groups(table, self._parts[number].columns)
        return [self._joined.get(str(group), group) for group in found] if self._joined else found

    def _links(self) -> Iterator[tuple[str, str]]:
        """Yield each group that `dedup` has joined to another, with that other. All its rows
        follow it, also those that were added later or lie in another part."""
        for part, rule in zip(self._parts, self._rules, strict=False):
            if rule.fraction is None or not (marks := first_of(part.columns, DuplicateGroup)):
                continue
            if part.unchecked:
                logging.getLogger("raydata").warning(
                    "%s has changed since `raydata dedup` ran: run it again, or copies of one "
                    "picture may be in both train and val.",
                    part.name,
                )
            table = part.read([*group_columns(part.columns), marks])
            table = table.filter(table[marks].is_valid())
            own = map(str, groups(table, part.columns))
            yield from zip(own, table[marks].to_pylist(), strict=True)

    def _candidates(self, number: int, table: pa.Table) -> pa.Table:
        if (stored := self._rules[number].stored) is None:
            return table
        column = table[_split_column(self._parts[number].columns)]
        return table.filter(pc.is_in(column, pa.array(stored, pa.string())))

    def _rule(self, part: SplitInput) -> _Rule:
        wanted, fraction = self._split.split or "", self._split.val_fraction
        stored: list[str] = []
        if column := first_of(part.columns, SplitName):
            names = part.read([column])[column]
            stored = sorted(pc.unique(names).drop_null().to_pylist())
            if stored and names.null_count:
                self.notices.append(
                    f"No split has {names.null_count:,} of the rows of {part.name}: "
                    f'filter="{column} is null" reads them.'
                )
        train, is_side = splits.matching("train", stored), wanted.lower() in ("train", "val")
        if is_side and stored == train:  # nothing is held out yet
            return _Rule(train or None, _VAL_FRACTION if fraction is None else fraction)
        lacks_val = bool(train) and not splits.matching("val", stored)
        if is_side and lacks_val and fraction is not None:
            return _Rule(train, fraction)
        if found := splits.matching(wanted, stored):
            return _Rule(found)
        if not stored:
            raise UsageError(
                f"{part.name} stores no splits, so split must be one of train, val, not {wanted!r}."
            )
        advice = (
            ' Give val_fraction to both "train" and "val" to hold out a share of train.'
            if is_side and lacks_val
            else ""
        )
        raise UsageError(f"{part.name} has no split {wanted!r}, only {', '.join(stored)}.{advice}")

    def _stratified(self) -> set[str]:
        """Return the groups in val: of each class, those with the lowest draws. A group with
        several classes counts for its rarest."""
        classes_of: defaultdict[str, set[str]] = defaultdict(set)
        fraction = 0.0
        for number, rule in enumerate(self._rules):
            if rule.fraction is not None:
                fraction = rule.fraction
                for group, of_row in self._classes_by_row(number):
                    classes_of[str(group)].update(of_row)
        sizes = Counter(name for names in classes_of.values() for name in names)
        strata: defaultdict[str | None, list[str]] = defaultdict(list)
        for group, names in classes_of.items():
            strata[min(names, key=lambda name: (sizes[name], name), default=None)].append(group)
        chosen: set[str] = set()
        for members in strata.values():
            count = round(len(members) * fraction)
            if 0 < fraction < 1:  # a class is always in train, and in val if it can be
                count = min(max(count, 1), len(members) - 1)
            chosen.update(sorted(members, key=self._split.draw)[:count])
        return chosen

    def _classes_by_row(self, number: int) -> Iterator[tuple[Any, list[str]]]:
        part = self._parts[number]
        label = first_of(part.columns, ClassList, Label)
        if not label or not part.classes:
            raise UsageError(f"stratify needs classes, and {part.name} has none.")
        table = self._candidates(number, part.read([*self.needs(number), label]))
        found = self._groups(number, table)
        for group, labels in zip(found, table[label].to_pylist(), strict=True):
            indices = labels if isinstance(labels, list) else [labels]
            yield group, [part.classes[i] for i in indices if i is not None and i >= 0]


def _split_column(columns: Columns) -> str:
    return first_of(columns, SplitName) or splits.SPLIT
