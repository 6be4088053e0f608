"""Which rows `split=` means: those of a stored split, or one side of a hash of their groups."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import ClassList, Columns, Group, Label, SplitName, first_of
from raydata.columns.conventions import KEY, origin_column
from raydata.columns.roles import DuplicateGroup
from raydata.core import seeds, storage
from raydata.core.errors import UsageError
from raydata.core.options import Options, option
from raydata.sources import splits
from raydata.sources.tables.cells import cell_text
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.reader import read_index

T = TypeVar("T", int, str)
_VAL_FRACTION = 0.1
_REPEAT = re.compile(r"(\.\w+)~[0-9]+$")  # ends the key of a file that a list names again


@dataclass(frozen=True)
class Split(Options):
    split: str | None = option(None, "a stored split, or train or val", str)
    val_fraction: float | None = option(None, "share of the groups in val", float, low=0, high=1)
    split_seed: int = option(0, "decides the side of each group")
    stratify: bool = option(False, "put that share of each class in val")

    def draw(self, group: object) -> int:
        return seeds.hashed("split", self.split_seed, group)


@dataclass(frozen=True)
class Part:
    """A dataset, or a listing of videos."""

    name: str
    columns: Columns
    classes: list[str]
    read: Callable[[list[str]], pa.Table]  # these small columns of all its rows
    unchecked: int = 0  # rows that have come or changed since `dedup` ran

    @classmethod
    def of(cls, folder: DatasetFolder, manifest: Manifest) -> Self:
        def read(names: list[str]) -> pa.Table:
            shards = [shard.number for shard in manifest.shards if shard.rows] or [0]
            tables = storage.in_parallel(lambda n: read_index(folder, manifest, n, names), shards)
            return pa.concat_tables(tables, promote_options="permissive")

        marks = first_of(manifest.job.columns, DuplicateGroup)
        unchecked = manifest.missing(marks) if marks and marks in manifest.annotations else 0
        return cls(folder.uri, manifest.job.columns, manifest.job.classes, read, unchecked)


@dataclass(frozen=True)
class _Rule:
    stored: list[str] | None  # the stored splits to take rows from; None is all rows
    fraction: float | None = None  # of their groups that are in val; None takes them whole


class Sides:
    """Chooses the rows of each part. A group is on one side in all the parts of a mixture."""

    def __init__(self, split: Split, parts: Sequence[Part]) -> None:
        self._split, self._parts = split, parts
        self._wants_val = splits.usual_name(split.split or "") == "val"
        self._rules = [self._rule(part) for part in parts] if split.split else []
        self._joined = joined(self._links())
        self._val_groups = self._stratified() if split.stratify else None

    def needs(self, number: int) -> list[str]:
        """The columns that `taken` looks at."""
        if not self._rules:
            return []
        columns, rule = self._parts[number].columns, self._rules[number]
        stored = [] if rule.stored is None else [_split_column(columns)]
        return stored + ([] if rule.fraction is None else group_columns(columns))

    def taken(self, number: int, table: pa.Table) -> pa.Table:
        """Of any of a part's rows, those that the split has."""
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
        """Each group that `dedup` has joined to another, and that other. All the group's rows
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

    def _rule(self, part: Part) -> _Rule:
        wanted, fraction = self._split.split or "", self._split.val_fraction
        stored: list[str] = []
        if column := first_of(part.columns, SplitName):
            stored = sorted(pc.unique(part.read([column])[column]).drop_null().to_pylist())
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
        """The groups in val: of each class, those with the lowest draws. A group with several
        classes counts for its rarest."""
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


def group_columns(columns: Columns) -> list[str]:
    """A row's group is the first of these that it has a value in."""
    origin = origin_column(columns)
    # An image that lies in a table has no URL, and the same bytes are the same picture.
    digest = ["sha256"] if origin == "url" and "sha256" in columns else []
    return list(dict.fromkeys(filter(None, [first_of(columns, Group), origin, *digest, KEY])))


def groups(table: pa.Table, columns: Columns) -> list[Any]:
    found: list[Any] = [None] * len(table)
    for name in group_columns(columns):
        values = table[name].to_pylist()
        if isinstance(columns[name], Group):
            values = list(map(cell_text, values))
        elif name == KEY:
            values = [_REPEAT.sub(r"\1", key) if "~" in key else key for key in values]
        pairs = zip(found, values, strict=True)
        found = [(None if new == "" else new) if old is None else old for old, new in pairs]
        if None not in found:
            break
    return found


def joined(links: Iterable[tuple[T, T]]) -> dict[T, T]:
    """For all that `links` connect, directly or through others, one of them that stands for all:
    the least of those that a link leads to, whatever the order of the links."""
    parent: dict[T, T] = {}
    targets: set[T] = set()

    def root(member: T) -> T:
        while (above := parent.setdefault(member, member)) != member:
            parent[member] = parent[above]
            member = parent[above]
        return member

    for member, target in links:
        targets.add(target)
        parent[root(member)] = root(target)
    least: dict[T, T] = {}
    for target in sorted(targets):
        least.setdefault(root(target), target)
    return {member: least[root(member)] for member in parent}
