"""`dedup`: mark the rows that are copies of others, and join their groups for splits."""

import dataclasses
import logging
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Clip, Image, Label, SplitName, first_of
from raydata.columns.conventions import KEY, ORIGINAL_SIZE
from raydata.columns.picture import Picture
from raydata.columns.roles import DuplicateGroup, DuplicateIn, DuplicateOf, PerceptualHash
from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import UsageError, opt
from raydata.core.options import Run
from raydata.curation.annotate.annotate import run_annotate
from raydata.curation.annotate.options import Annotating
from raydata.curation.dedup import vectors
from raydata.curation.dedup.matching import NONE, Embeddings, Hashes, Space, matches, originals
from raydata.curation.dedup.options import DISTANCE, SIMILARITY, Closeness
from raydata.curation.dedup.vectors import Dataset, Vectors
from raydata.stages.stats import Pictures, StatsStage
from raydata.store import plan
from raydata.store.annotations import commit_columns
from raydata.store.change import complete_commit
from raydata.store.folder import DatasetFolder
from raydata.store.job import Annotation
from raydata.training.dataset.split import group_columns, groups, joined

_MARKS = {kind.name: kind() for kind in (DuplicateOf, DuplicateIn, DuplicateGroup)}
_LARGE_GROUP = 0.05  # of the rows: half of the usual val
_FEW_ROWS = 50  # a group of this size is no surprise, however small the dataset


@public
def dedup(
    path: storage.PathLike,
    *,
    against: storage.PathLike | None = None,
    embeddings: bool | str = False,
    distance: int | None = None,
    similarity: float | None = None,
    workers: int | None = None,
    address: str | None = None,
    verbose: bool = False,
) -> dict[str, Any]:
    """Mark the exact and near duplicates in a finished dataset. Nothing is deleted.

    Of each set of copies, the one with the largest original is kept, and the others get its key
    in the column `duplicate_of`. Copies also come to share a side of every hashed split.

    Args:
        path: The dataset. Its hashes are computed first, if they are missing.
        against: Another dataset, such as a test set, which is only read. A row whose picture is
            there gets that row's key, and that dataset's path in `duplicate_in`.
        embeddings: Compare a column of embeddings, which also finds crops: its name, or True for
            the only one.
        distance: The most bits, of 256, in which the hashes of two copies differ. By default 24.
        similarity: The least cosine between the embeddings of two copies. By default 0.95.
        workers: As in `annotate`, for the missing hashes. So are `address` and `verbose`.

    Returns the counts `rows`, `duplicates`, `originals` (kept rows that have copies) and `against`
    (duplicates of the other dataset's rows), and the `warnings`, which are also logged.
    """
    run = Run(workers=workers, address=address, verbose=verbose)
    result = mark_duplicates(path, against, Closeness(embeddings, distance, similarity), run)
    for warning in result["warnings"]:
        logging.getLogger("raydata").warning("%s: %s.", path, warning)
    return result


def mark_duplicates(
    path: storage.PathLike, against: storage.PathLike | None, closeness: Closeness, run: Run
) -> dict[str, Any]:
    complete_commit(DatasetFolder.at(path))
    own, other = Dataset.at(path), None if against is None else Dataset.at(against)
    _check(own, other)
    if closeness.embeddings:
        column = vectors.embedding_column(own, closeness.embeddings)
        closeness = dataclasses.replace(closeness, embeddings=column)
        marks = _by_embeddings(own, other, column, closeness.similarity or SIMILARITY)
    else:
        column = Pictures.of(own.manifest.job).name
        distance = DISTANCE if closeness.distance is None else closeness.distance
        marks = _by_hashes(own, other, distance, run)
    table, command = marks.table(), _command(own, other, closeness)
    warnings = list(marks.warnings(table))
    annotations = {
        name: Annotation(
            _MARKS[name], "dedup", (column,), command, holds_keys=name == DuplicateOf.name
        )
        for name in table.column_names
    }
    commit_columns(own.folder, marks.own.manifest, table, annotations)
    return {"rows": own.rows, **marks.counts(), "warnings": warnings}


def _check(own: Dataset, other: Dataset | None) -> None:
    for name, kind in _MARKS.items():
        if own.columns.get(name, kind) != kind:
            raise UsageError(f"{own.folder.uri} has a column {name} of its own, which dedup needs.")
    if other and os.path.realpath(own.folder.uri) == os.path.realpath(other.folder.uri):
        raise UsageError(
            f"{opt('against')} names the dataset itself: leave it out to find its own copies."
        )


def _by_hashes(own: Dataset, other: Dataset | None, distance: int, run: Run) -> "_Marks":
    our_crop = vectors.crop_to_match(own, other) if other else None
    own, space = _with_hashes(own, run), Hashes(distance + 1)
    # What `annotate` has just left out cannot be decoded, and may crash a process that tries.
    annotated = first_of(own.columns, PerceptualHash) in own.manifest.annotations
    ours = vectors.hashes(own, only_stored=annotated)
    kept = _kept(space, ours, _best_first(own))
    if not other:
        return _Marks(own, None, kept, ours.present, np.full(own.rows, NONE))
    ours = vectors.hashes(own, our_crop) if our_crop else ours
    theirs = vectors.hashes(other, vectors.crop_to_match(other, own))
    found = _found_in(space, ours, kept, theirs, _best_first(other))
    return _Marks(own, other, kept, ours.present, found)


def _by_embeddings(own: Dataset, other: Dataset | None, name: str, similarity: float) -> "_Marks":
    if other:
        vectors.check_comparable(own, other, vectors.embedding_column(other, name))
    space = Embeddings(2 - 2 * similarity + 1e-5)  # with room for rounding at a similarity of 1
    ours = vectors.embeddings(own, name)
    kept = _kept(space, ours, _best_first(own))
    if not other:
        return _Marks(own, None, kept, ours.present, np.full(own.rows, NONE))
    theirs = vectors.embeddings(other, name)
    found = _found_in(space, ours, kept, theirs, _best_first(other))
    return _Marks(own, other, kept, ours.present, found)


def _with_hashes(dataset: Dataset, run: Run) -> Dataset:
    """Store the statistics that are missing, unless that would replace a column of the user's."""
    stage, manifest = StatsStage(dataset.manifest.job), dataset.manifest
    hashed = first_of(dataset.columns, PerceptualHash)
    if hashed and (hashed not in manifest.annotations or not manifest.missing(hashed)):
        return dataset
    added = manifest.annotations.items()
    ours = {name for name, each in added if each.made_by == stage.identity()}
    if set(stage.columns) & set(dataset.columns) - ours:
        return dataset
    done = run_annotate(dataset.folder, Annotating(stats=True), run)
    return Dataset(dataset.folder, done.manifest)


def _best_first(dataset: Dataset) -> np.ndarray:
    """The rows by their original's pixels, then by its file's bytes, then in their own order."""
    job, columns = dataset.manifest.job, dataset.columns
    picture = columns.get(first_of(columns, Image, Clip) or "")
    sizes = [
        ORIGINAL_SIZE,
        *([(picture.width, picture.height)] if isinstance(picture, Picture) else []),
    ]
    numbers = {field.name for field in job.schema if pa.types.is_integer(field.type)}
    sides = next((size for size in sizes if set(size) <= numbers), ())
    table = dataset.read([KEY, *sides])
    area = np.ones(len(table))
    for side in sides:
        area *= table[side].fill_null(0).to_numpy()
    file_bytes = np.zeros(len(table))
    if job.plan:
        inputs = pa.concat_tables(plan.files(dataset.folder, job, [KEY, plan.SHARD, "size"]))
        places = pc.index_in(table[KEY], inputs[KEY])
        file_bytes = inputs["size"].take(places).fill_null(0).to_numpy()
    return np.lexsort((-file_bytes, -area))


def _distinct(vectors: Vectors, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the rows in `order` that have a vector, the first of each identity; and for every row of
    the dataset, that first one."""
    order = order[vectors.present[order]]
    _, firsts, inverse = np.unique(vectors.identity[order], return_index=True, return_inverse=True)
    first = np.arange(len(vectors.present))
    first[order] = order[firsts][inverse]
    return order[np.sort(firsts)], first


def _kept(space: Space, vectors: Vectors, best_first: np.ndarray) -> np.ndarray:
    """For each row, the row that is kept in its place, which may be itself."""
    rows, first = _distinct(vectors, best_first)
    kept = np.arange(len(first))
    kept[rows] = originals(space, vectors.values, rows)
    return kept[first]


def _found_in(
    space: Space, ours: Vectors, kept: np.ndarray, theirs: Vectors, best_first: np.ndarray
) -> np.ndarray:
    """For each of our rows, one of theirs that is near it or near its `kept` row, or NONE."""
    asked, first = _distinct(ours, np.arange(len(ours.present)))
    found = np.full(len(first), NONE)
    rows = _distinct(theirs, best_first)[0]
    is_kept = originals(space, theirs.values, rows) == rows
    # Their originals come first, which spares a placeholder the search among its many copies.
    for some in (rows[is_kept], rows[~is_kept]):
        asked = asked[found[asked] == NONE]
        found[asked] = matches(space, ours.values, asked, theirs.values, some)
    found = found[first]
    return np.where(found == NONE, found[kept], found)


def _command(own: Dataset, other: Dataset | None, closeness: Closeness) -> str:
    words = ["raydata", "dedup", own.folder.uri]
    for name, value in {"against": other and other.folder.uri, **closeness.recorded()}.items():
        words += [] if value is None or value is False else [f"--{name}", str(value)]
    return storage.printable(shlex.join(words))


@dataclass(frozen=True)
class _Marks:
    own: Dataset
    other: Dataset | None
    kept: np.ndarray  # for each row, the row of `own` that is kept in its place
    compared: np.ndarray  # False where a row has no hash or embedding
    found: np.ndarray  # for each row, NONE or the row of `other` that shows its picture

    @property
    def _is_copy(self) -> np.ndarray:
        return self.kept != np.arange(len(self.kept))

    def counts(self) -> dict[str, int]:
        elsewhere = self.found != NONE
        return {
            "duplicates": int((self._is_copy | elsewhere).sum()),
            "originals": len(np.unique(self.kept[self._is_copy & ~elsewhere])),
            "against": int(elsewhere.sum()),
        }

    def table(self) -> pa.Table:
        index, elsewhere = (
            self.own.read([KEY, *group_columns(self.own.columns)]),
            self.found != NONE,
        )
        keys = index[KEY].cast(pa.string()).take(pa.array(self.kept, mask=~self._is_copy))
        marks = {DuplicateOf.name: keys}
        if self.other:
            theirs = self.other.read([KEY])[KEY].take(pa.array(self.found, mask=~elsewhere))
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
        if len(rows := np.flatnonzero(~self.compared)):
            key = own.read([KEY])[KEY][rows[0]]
            yield f"{len(rows):,} of the rows had nothing to compare, such as {key}"
        if split := first_of(columns, SplitName):
            yield from self._differing(split, "in another stored split than")
        if (label := first_of(columns, Label)) and own.manifest.job.classes:
            yield from self._differing(label, "of another class than")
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
        differs = pc.not_equal(table[column], table[column].take(self.kept)).fill_null(False)
        if len(rows := np.flatnonzero(differs)):
            some = "1 duplicate is" if len(rows) == 1 else f"{len(rows):,} duplicates are"
            copy, original = table[KEY].take([rows[0], self.kept[rows[0]]]).to_pylist()
            yield f"{some} {how} the original, such as {copy}, a copy of {original}"
