"""The index of a reader holds the selected rows of a dataset, with their small columns."""

from collections.abc import Iterator

import pyarrow as pa

from raydata.core.errors import UsageError
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.matches import condition
from raydata.store.reader import ROW, SHARD, index_columns
from raydata.store.scan import scan
from raydata.training.dataset.classes import renumbered
from raydata.training.dataset.notices import warn_once
from raydata.training.dataset.options import Filter
from raydata.training.dataset.split import Split, SplitAssignment, SplitInput


def selected_rows(
    folders: list[DatasetFolder],
    manifests: list[Manifest],
    number: int,
    kept: list[str],
    classes: list[str],
    filter: Filter,
    split: Split,
) -> Iterator[pa.Table]:
    """Yield a table for each shard of dataset `number`. Pickled datasets hold these arguments."""
    assignment = SplitAssignment(split, list(map(SplitInput.of, folders, manifests)))
    for notice in assignment.notices:
        warn_once(notice)
    folder, manifest = folders[number], manifests[number]
    job = manifest.job
    where = condition(filter, job.columns, classes) if isinstance(filter, str) else None
    looked_at = where.columns if where else () if filter is None else job.spec.small
    wanted = [*kept, *assignment.needs(number), *looked_at]
    final = [*index_columns(job.spec, kept), SHARD, ROW]
    index = {name: at for at, name in enumerate(classes)}
    labels = pa.array([index[name] for name in job.classes], pa.int64())

    def select(table: pa.Table) -> pa.Table:
        table = assignment.taken(number, table)
        if job.classes != classes[: len(job.classes)]:
            for at, name in enumerate(table.column_names):
                if kind := job.columns.get(name):
                    column = renumbered(folder.uri, kind, table[name], labels)
                    table = table.set_column(at, name, column)
        if where:
            table = where.rows(table)
        elif filter is not None:
            try:
                table = table.filter(filter)
            except pa.ArrowException as error:
                have = ", ".join(job.spec.small)
                why = str(error).splitlines()[0][:120]
                raise UsageError(f"The filter does not fit the columns {have} ({why}).") from error
        return table.select(final)

    return scan(folder, manifest, wanted, select)
