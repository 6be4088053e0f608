"""`dedup` marks the rows that are copies of others, and joins their groups for splits."""

import logging
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Clip, Image, first_of
from raydata.columns.conventions import KEY, ORIGINAL_SIZE
from raydata.columns.picture import Picture
from raydata.columns.roles import DuplicateGroup, DuplicateIn, DuplicateOf, PerceptualHash
from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError, flag, opt
from raydata.core.options import Run
from raydata.curation.annotate.annotate import run_annotate
from raydata.curation.annotate.options import AnnotateOptions
from raydata.curation.dedup import vectors
from raydata.curation.dedup.marks import Marks
from raydata.curation.dedup.matching import NONE, Embeddings, Hashes, Space, kept_rows, matches_in
from raydata.curation.dedup.options import DISTANCE, SIMILARITY, DedupOptions
from raydata.curation.dedup.vectors import Dataset, Vectors
from raydata.stages.stats import Pictures, StatsStage
from raydata.store import plan
from raydata.store.annotations import commit_columns
from raydata.store.change import complete_commit
from raydata.store.folder import DatasetFolder
from raydata.store.job import Annotation

_MARKS = {kind.name: kind() for kind in (DuplicateOf, DuplicateIn, DuplicateGroup)}


def _dedup(path: storage.PathLike, **options: Any) -> dict[str, Any]:
    result = mark_duplicates(path, DedupOptions.pick(options), Run.pick(options))
    for warning in result["warnings"]:
        logging.getLogger("raydata").warning("%s: %s.", path, warning)
    return result


@implemented_by(_dedup)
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


def mark_duplicates(path: storage.PathLike, options: DedupOptions, run: Run) -> dict[str, Any]:
    complete_commit(DatasetFolder.at(path))
    own, other = Dataset.at(path), None if options.against is None else Dataset.at(options.against)
    _check(own, other, options)
    if options.embeddings:
        column = vectors.embedding_column(own, options.embeddings)
        options = replace(options, embeddings=column)
    else:
        column, own = Pictures.of(own.manifest.job).name, _with_hashes(own, run)
    marks = _compare(own, other, options)
    table = marks.table()
    warnings = list(marks.warnings(table))
    if hidden := [n for n in table.column_names if own.columns.get(n, _MARKS[n]) != _MARKS[n]]:
        warnings.append(
            f"the new marks hide the stored {', '.join(hidden)}; "
            f"`raydata annotate DIR --drop {','.join(hidden)}` shows them again"
        )
    command = _command(own, replace(options, against=other and other.folder.uri))
    annotations = {
        name: Annotation(
            _MARKS[name], "dedup", (column,), command, holds_keys=name == DuplicateOf.name
        )
        for name in table.column_names
    }
    commit_columns(own.folder, own.manifest, table, annotations)
    return {"rows": own.rows, **marks.counts(), "warnings": warnings}


def _check(own: Dataset, other: Dataset | None, options: DedupOptions) -> None:
    for name, kind in _MARKS.items():
        if own.columns.get(name, kind) == kind:
            continue
        if name in own.manifest.annotations:
            raise UsageError(
                f"{own.folder.uri} has a column {name} of its own, which dedup needs; "
                f"`raydata annotate DIR --drop {name}` removes it."
            )
        if own.columns[name].is_blob:
            raise UsageError(f"{own.folder.uri} has a column {name} of its own, which dedup needs.")
    if other and os.path.realpath(own.folder.uri) == os.path.realpath(other.folder.uri):
        raise UsageError(
            f"{opt('against')} names the dataset itself: leave it out to find its own copies."
        )
    if other and not options.embeddings:
        Pictures.of(other.manifest.job)  # refuses a dataset without any, before hashes are stored


def _compare(own: Dataset, other: Dataset | None, options: DedupOptions) -> Marks:
    space: Space
    doubts: list[str] = []
    if column := options.embeddings:
        if other:
            doubts += vectors.check_comparable(own, other, vectors.embedding_column(other, column))
        # The margin leaves room for rounding at a similarity of 1.
        space = Embeddings(2 - 2 * (options.similarity or SIMILARITY) + 1e-5)
        ours = vectors.embeddings(own, column)
    else:
        space = Hashes((DISTANCE if options.distance is None else options.distance) + 1)
        # What `annotate` has just left out cannot be decoded, and may crash a process that tries.
        annotated = first_of(own.columns, PerceptualHash) in own.manifest.annotations
        ours = vectors.hashes(own, only_stored=annotated)
    kept, compared = kept_rows(space, ours, _best_first(own)), ours.present
    if not other:
        doubts += _missed(space, ours)
        return Marks(own, None, kept, compared, np.full(own.rows, NONE), doubts)
    if column:
        theirs = vectors.embeddings(other, column)
    else:
        if crop := vectors.crop_to_match(own, other):
            ours = vectors.hashes(own, crop)
        theirs = vectors.hashes(other, vectors.crop_to_match(other, own))
    found = matches_in(space, ours, kept, theirs, _best_first(other))
    if lacking := int((~theirs.present).sum()):
        doubts.append(f"{lacking:,} of the rows of {other.folder.uri} had nothing to compare")
    return Marks(own, other, kept, compared, found, [*doubts, *_missed(space, ours, theirs)])


def _missed(space: Space, *searched: Vectors) -> Iterator[str]:
    if any(len(np.unique(each.identity[each.present])) > space.exact_up_to for each in searched):
        yield (
            f"among more than {space.exact_up_to:,} different pictures not every pair is compared, "
            "so a few near copies may be missed"
        )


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
    done = run_annotate(dataset.folder, AnnotateOptions(stats=True), run)
    return Dataset(dataset.folder, done.manifest)


def _best_first(dataset: Dataset) -> np.ndarray:
    """Order the rows by their original's pixels, then by its file's bytes, then as they are."""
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


def _command(own: Dataset, options: DedupOptions) -> str:
    words = ["raydata", "dedup", own.folder.uri]
    for name, value in options.recorded().items():
        words += [] if value is None or value is False else [flag(name), str(value)]
    return storage.printable(shlex.join(words))
