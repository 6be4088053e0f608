"""A Parquet shard is a plain table with a row for each sample.

Blobs are PLAIN-encoded and uncompressed, one page per row group, so each lies verbatim in the
file and readers fetch it by its byte range. They are compressed already, or wanted raw.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raydata.columns import ColumnType, Key, Label, Tensor, rows_to_table, table_to_rows
from raydata.store.formats.base import RangeReader, Row, ShardSpec, Writer

# Small row groups keep random access cheap for other programs too.
_GROUP_BYTES = 2 << 20
_GROUP_ROWS = 1024


def _widened_dtype(kind: ColumnType) -> np.dtype | None:
    """Parquet holds integers of 8 and 16 bits as 32."""
    if isinstance(kind, Tensor) and kind.dtype.kind in "iu" and kind.dtype.itemsize < 4:
        return kind.dtype
    return None


def _on_disk(kind: ColumnType, value: bytes | None) -> bytes | None:
    if value and (dtype := _widened_dtype(kind)) is not None:
        return np.frombuffer(value, dtype).astype("<i4").tobytes()
    return value


class ParquetWriter(Writer):
    def __init__(self, path: Path, spec: ShardSpec, number: int) -> None:
        super().__init__(path, spec, number)
        self._writer = pq.ParquetWriter(
            path,
            spec.schema,
            compression="none",
            use_dictionary=False,
            write_statistics=[
                n for n, kind in spec.columns.items() if isinstance(kind, Key | Label)
            ],
            data_page_size=(1 << 31) - 1,
        )
        self._group: list[Row] = []
        self._bytes = 0
        # For each row group and blob: the values' lengths, and the first bytes of the first one.
        self._written: list[dict[str, tuple[list[int | None], bytes]]] = []

    def _add(self, row: Row) -> None:
        self._group.append(row)
        self._bytes += sum(len(row[name] or b"") for name in self.spec.blobs)
        if self._bytes >= _GROUP_BYTES or len(self._group) >= _GROUP_ROWS:
            self._flush()

    def _flush(self) -> None:
        if not self._group:
            return
        self._writer.write_table(rows_to_table(self._group, self.spec.columns))
        self._written.append({})
        for name in self.spec.blobs:
            values = [_on_disk(self.spec.columns[name], row[name]) for row in self._group]
            lengths = [None if value is None else len(value) for value in values]
            self._written[-1][name] = lengths, next((v[:64] for v in values if v), b"")
        self._group, self._bytes = [], 0

    def close(self) -> None:
        self._flush()
        self._writer.close()
        metadata = pq.read_metadata(self.path)
        ends = np.cumsum([_leaves(field.type) for field in self.spec.schema])
        with pa.OSFile(str(self.path)) as file:
            for name in self.spec.blobs:
                binary = self.spec.schema.field(name).type == pa.binary()
                leaf = int(ends[self.spec.schema.names.index(name)]) - 1
                self.offsets[name] = []
                for number, group in enumerate(self._written):
                    chunk = metadata.row_group(number).column(leaf)
                    self.offsets[name] += _offsets(file, chunk, *group[name], 4 if binary else 0)


def _leaves(kind: pa.DataType) -> int:
    """Count the columns of a Parquet file that one of Arrow's becomes."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return sum(_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _offsets(
    file: pa.NativeFile,
    chunk: pq.ColumnChunkMetaData,
    lengths: list[int | None],
    first: bytes,
    prefix: int,
) -> list[int]:
    """Values end where their column chunk ends, each after `prefix` bytes that give its length."""
    sizes = np.array([0 if length is None else prefix + length for length in lengths])
    end = chunk.data_page_offset + chunk.total_compressed_size
    offsets = (end - sizes[::-1].cumsum()[::-1] + prefix).tolist()
    at = next((offset for offset, length in zip(offsets, lengths, strict=True) if length), 0)
    if file.read_at(len(first), at) != first:
        raise AssertionError(
            f"pyarrow {pa.__version__} laid out {chunk.path_in_schema} differently"
        )
    return offsets


class ParquetReader(RangeReader):
    def __init__(self, uri: str, spec: ShardSpec) -> None:
        super().__init__(uri, spec)
        self._widened = {name: _widened_dtype(spec.columns[name]) for name in spec.blobs}

    def read(self, column: str, row: int, offset: int, length: int) -> bytes:
        if (dtype := self._widened[column]) is None:
            return super().read(column, row, offset, length)
        data = super().read(column, row, offset, length * 4 // dtype.itemsize)
        return np.frombuffer(data, "<i4", len(data) // 4).astype(dtype).tobytes()

    def rows(self) -> Iterator[Row]:
        file = pq.ParquetFile(self._file)
        for group in range(file.num_row_groups):
            # Parquet has no type for some of Arrow's, such as times in seconds.
            table = file.read_row_group(group, use_threads=False).cast(self.spec.schema)
            yield from table_to_rows(table, self.spec.columns)


WRITER, READER = ParquetWriter, ParquetReader
