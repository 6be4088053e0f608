"""Hugging Face's metadata tables describe the exported files."""

import uuid
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raydata.columns import ClassList, Columns, Label
from raydata.columns.boxes import ToOriginal
from raydata.columns.names import class_name
from raydata.columns.picture import Picture
from raydata.core import storage
from raydata.core.records import Row
from raydata.store.job import Job

METADATA, CLASSES = "metadata.parquet", "classes.json"
_GROUP_BYTES = 16 << 20


def table_names(columns: Columns, file_columns: list[str]) -> dict[str, str]:
    """Give each column that the files do not stand for its name in the table."""
    pictures = [kind for kind in columns.values() if isinstance(kind, Picture)]
    implied = {n for kind in pictures for n in (kind.width, kind.height, *kind.internal_columns)}
    implied |= {name for name, kind in columns.items() if isinstance(kind, ToOriginal)}
    names: dict[str, str] = {}
    for name, kind in columns.items():
        if not kind.is_encoded and name not in implied:
            new = name
            # Hugging Face would look for files in a user's own column of such a name.
            if name.endswith(("file_name", "file_names")) or name in file_columns:
                while new in columns or new in names.values():
                    new += "_"
            names[name] = new
    return names


class Metadata:
    """A folder's table holds each row's files, and every column that is not a picture."""

    def __init__(
        self, out: storage.Folder, job: Job, file_columns: pa.Schema, names: dict[str, str]
    ) -> None:
        self.draft = out.draft(uuid.uuid4().hex)
        self._job, self._file_columns, self._names = job, file_columns, names
        self._held: list[pa.Table] = []
        self._bytes = 0
        self._writer: pq.ParquetWriter | None = None

    def add(self, rows: list[Row], files: list[Row]) -> None:
        table = pa.Table.from_pylist(files, self._file_columns)
        for name, own in self._names.items():
            table = table.append_column(own, self._values(name, [row[name] for row in rows]))
        self._held.append(table)
        self._bytes += table.nbytes
        if self._bytes > _GROUP_BYTES:
            self._flush()

    def _values(self, name: str, values: list[Any]) -> pa.Array:
        kind, classes = self._job.columns[name], self._job.classes
        if classes and isinstance(kind, ClassList):
            names = [each and [class_name(classes, label) for label in each] for each in values]
            return pa.array(names, pa.list_(pa.string()))
        if classes and isinstance(kind, Label):
            return pa.array([class_name(classes, label) for label in values], pa.string())
        return kind.to_arrow(values)

    def _flush(self) -> None:
        if self._held:
            table = pa.concat_tables(self._held)
            self._writer = self._writer or pq.ParquetWriter(self.draft, table.schema)
            self._writer.write_table(table)
            self._held, self._bytes = [], 0

    def close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()
