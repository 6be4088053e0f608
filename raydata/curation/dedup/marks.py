"""The marks are what `dedup` found: they give its columns, its counts and its warnings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Caption, Label, SplitName, first_of
from raydata.columns.conventions import KEY
from raydata.columns.roles import DuplicateGroup, DuplicateIn, DuplicateOf
from raydata.core import storage
from raydata.curation.dedup.matching import NONE
from raydata.curation.dedup.vectors import Dataset
from raydata.training.dataset.groups import group_columns, groups, joined

_LARGE_GROUP = 0.05  # of the rows: half of the usual val
_FEW_ROWS = 50  # a group of this size is no surprise, however small the dataset


@dataclass(frozen=True)
class Marks:
    own: Dataset
    other: Dataset | None
    kept: np.ndarray  # for each row, the row of `own` that is kept in its place
    compared: np.ndarray  # False where a row has no hash or embedding
    in_other: np.ndarray  # for each row, NONE or the row of `other` that shows its picture
    doubts: list[str]  # warnings of the search

    @property
    def _is_copy(self) -> np.ndarray:
        return self.kept != np.arange(len(self.kept))

    def counts(self) -> dict[str, int]:
        elsewhere = self.in_other != NONE
        return {
            "duplicates": int((self._is_copy | elsewhere).sum()),
            "originals": len(np.unique(self.kept[self._is_copy & ~elsewhere])),
            "against": int(elsewhere.sum()),
        }

    def table(self) -> pa.Table:
        index = self.own.read([KEY, *group_columns(self.own.columns)])
        elsewhere = self.in_other != NONE
        keys = index[KEY].cast(pa.string()).take(pa.array(self.kept, mask=~self._is_copy))
        marks = {DuplicateOf.name: keys}
        if self.other:
            theirs = self.other.read([KEY])[KEY].take(pa.array(self.in_other, mask=~elsewhere))
            marks[DuplicateOf.name] = pc.coalesce(theirs.cast(pa.string()), keys)
        if self.other or DuplicateIn.name in self.own.columns:
            where = pa.array([storage.printable(self.other.folder.uri) if self.other else ""])
            marks[DuplicateIn.name] = where.take(
                pa.array(np.zeros_like(self.kept), mask=~elsewhere)
            )
        return pa.table({**marks, DuplicateGroup.name: self._joined_groups(index)})

    def _joined_groups(self, index: pa.Table) -> pa.Array:
        """Groups that share a picture take the name of the earliest of them. So a copy that is
        appended joins the side on which its picture already is."""
        texts = pa.array(map(str, groups(index, self.own.columns)), pa.large_string())
        encoded = texts.dictionary_encode()  # numbers them in the order of their first rows
        numbers, copies = encoded.indices.to_numpy(), self._is_copy
        pairs = np.unique(np.sort([numbers[copies], numbers[self.kept[copies]]], 0), axis=1)
        earliest = np.full(len(encoded.dictionary), NONE)
        links = joined(zip(pairs[1].tolist(), pairs[0].tolist(), strict=True))
        earliest[list(links)] = list(links.values())
        return encoded.dictionary.take(pa.array(earliest[numbers], mask=earliest[numbers] == NONE))

    def warnings(self, marks: pa.Table) -> Iterator[str]:
        own, columns = self.own, self.own.columns
        yield from self.doubts
        if len(rows := np.flatnonzero(~self.compared)):
            key = own.read([KEY])[KEY][rows[0]]
            yield f"{len(rows):,} of the rows had nothing to compare, such as {key}"
        if split := first_of(columns, SplitName):
            yield from self._differing(split, "in another stored split than")
        if (label := first_of(columns, Label)) and own.manifest.job.classes:
            yield from self._differing(label, "of another class than")
        if caption := first_of(columns, Caption):
            yield from self._differing(caption, "captioned differently from")
        sizes = pc.value_counts(marks[DuplicateGroup.name].drop_null())
        if len(sizes):
            name, rows = sizes[int(np.argmax(sizes.field("counts")))].as_py().values()
            if rows > max(_FEW_ROWS, _LARGE_GROUP * own.rows):
                yield (
                    f"{rows:,} of the {own.rows:,} rows now share the group {name}, and so one "
                    "side of a hashed split: look for a placeholder picture"
                )
        if not self.other and DuplicateIn.name in columns:
            earlier = own.read([DuplicateIn.name])[DuplicateIn.name].drop_null()
            if len(earlier):
                yield f"this run was not against {earlier[0]}, so its pictures are no longer marked"

    def _differing(self, column: str, how: str) -> Iterator[str]:
        table = self.own.read([KEY, column])
        if pa.types.is_null(kind := table[column].type) or pa.types.is_nested(kind):
            return
        differs = pc.not_equal(table[column], table[column].take(self.kept)).fill_null(False)
        if len(rows := np.flatnonzero(differs)):
            some = "1 duplicate is" if len(rows) == 1 else f"{len(rows):,} duplicates are"
            copy, original = table[KEY].take([rows[0], self.kept[rows[0]]]).to_pylist()
            yield f"{some} {how} the original, such as {copy}, a copy of {original}"
