"""A WebDataset shard is a tar file in which a sample's members share a stem.

The `webdataset` library cuts a name at its first dot, so stems are numbers and the key is in
the sample's JSON. It and Hugging Face expect all samples to have the same members.
"""

import contextlib
import gzip
import io
import tarfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from raydata.columns import ColumnType, Image, Label, Mask, Tensor
from raydata.columns.picture import Picture
from raydata.columns.raster import Raster
from raydata.columns.targets import Depth, TargetImage
from raydata.columns.video import Video
from raydata.core.errors import BadInput
from raydata.store.formats import json_rows
from raydata.store.formats.base import RangeReader, Row, ShardSpec, Writer

_VALUES = ".npy.gz"
_NULL = "null"  # the owner of a member that stands for a null


def is_array(kind: ColumnType) -> bool:
    return isinstance(kind, Tensor) or (isinstance(kind, Picture) and kind.raw)


def _member_name(spec: ShardSpec, column: str) -> str:
    """`webdataset` puts names in lower case, so capitals are encoded where two would then meet."""
    if column.islower() or sum(name.lower() == column.lower() for name in spec.blobs) < 2:
        return quote(column, safe="")
    return "".join(f"%{ord(c):02X}" if "A" <= c <= "Z" else quote(c, safe="") for c in column)


def blob_ending(spec: ShardSpec, column: str, stored: bytes = b"") -> str:
    """Return what follows the stem in a blob's name. With `spec.encode` the content plays no part:
    decoders tell a picture's format from its bytes, so kept originals are all .jpg or .mp4."""
    kind = spec.columns[column]
    if is_array(kind):
        extension = "npy"
    elif isinstance(kind, Raster):
        extension = "tiff"
    elif isinstance(kind, Video):
        extension = "mp4"
    elif spec.encode is None or not isinstance(kind, Image | Mask | Depth):
        extension = kind.extension(stored)
    elif column == spec.image or isinstance(kind, TargetImage):
        extension = spec.encode if spec.encode in ("png", "webp", "tiff") else "jpg"
    else:
        extension = "tiff" if isinstance(kind, Depth) else "png"
    is_main = column == spec.image or (column == spec.picture and extension == "mp4")
    return extension if is_main else f"{_member_name(spec, column)}.{extension}"


def _sidecar_columns(spec: ShardSpec) -> dict[str, str]:
    """Name the column that fills each sidecar member, which is the first of its kind."""
    kinds = ((name, spec.columns[name]) for name in reversed(spec.small))
    found = {member[0]: name for name, kind in kinds if (member := kind.sidecar(kind.blank or ""))}
    return dict(sorted(found.items()))


def _values(spec: ShardSpec, row: Row) -> dict[str, bytes]:
    """Repeat masks and depth maps as arrays, since `webdataset` decodes images to 8-bit RGB."""
    members = {}
    for name in spec.blobs:
        kind = spec.columns[name]
        if isinstance(kind, Mask | Depth) and not kind.raw and row[name]:
            with contextlib.suppress(BadInput):  # a user's own bytes are stored unread
                np.save(file := io.BytesIO(), np.asarray(kind.load(row[name], row)))
                data = gzip.compress(file.getvalue(), 1, mtime=0)
                members[_member_name(spec, name) + _VALUES] = data
    return members


class TarWriter(Writer):
    def __init__(self, path: Path, spec: ShardSpec, number: int) -> None:
        super().__init__(path, spec, number)
        self._file = open(path, "wb")  # noqa: SIM115
        self.offsets = {name: [] for name in spec.blobs}
        self._sidecars = _sidecar_columns(spec)

    def _add(self, row: Row) -> None:
        for column in self.spec.blobs:
            self.offsets[column].append(0 if row[column] is None else self._blob(column, row))
        for ending, data in _values(self.spec, row).items():
            self._member(ending, data)
        for name in self._sidecars.values():
            kind, is_null = self.spec.columns[name], row[name] is None
            # As readers give it. Hugging Face takes a column's type from its first few values.
            if is_null and (self.spec.has_classes or not isinstance(kind, Label)):
                row = {**row, name: kind.blank}
            if member := kind.sidecar(row[name]):
                self._member(*member, owner=_NULL if is_null else "")
        self._member("json", json_rows.dumps(self.spec, row))

    def _blob(self, column: str, row: Row) -> int:
        header = io.BytesIO()
        array = self.spec.columns[column].as_array(row[column], row)
        if array is not None:
            np.lib.format.write_array_header_1_0(
                header, np.lib.format.header_data_from_array_1_0(array)
            )
        ending = blob_ending(self.spec, column, row[column])
        return self._member(ending, header.getvalue() + row[column]) + header.tell()

    def _member(self, ending: str, data: bytes, owner: str = "") -> int:
        """Append a member, and say where its content starts."""
        info = tarfile.TarInfo(f"{self.number:05d}{self.rows:07d}.{ending}")
        info.size, info.uname = len(data), owner
        self._file.write(info.tobuf())
        offset = self._file.tell()
        self._file.write(data)
        self._file.write(bytes(-len(data) % tarfile.BLOCKSIZE))
        return offset

    def close(self) -> None:
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))
        self._file.close()


class TarReader(RangeReader):
    def rows(self) -> Iterator[Row]:
        members: dict[str, bytes] = {}
        sidecars, nulls = _sidecar_columns(self.spec), []
        with tarfile.open(fileobj=self._file, mode="r:") as tar:
            for member in tar:
                ending = member.name.partition(".")[2]
                self._file.seek(member.offset_data)
                if ending in sidecars:
                    nulls += [sidecars[ending]] * (member.uname == _NULL)
                elif not ending.endswith(_VALUES):
                    members[ending] = self._file.read(member.size)
                if ending == "json":  # a sample's last
                    yield self._row(members) | dict.fromkeys(nulls)
                    members, nulls = {}, []

    def _row(self, members: dict[str, bytes]) -> Row:
        row = json_rows.loads(self.spec, members.pop("json")) | dict.fromkeys(self.spec.blobs)
        for ending in members:
            column = unquote(ending.rpartition(".")[0]) or self.spec.picture or ""
            data = io.BytesIO(members[ending])
            if is_array(self.spec.columns[column]):
                np.lib.format.read_magic(data)
                np.lib.format.read_array_header_1_0(data)
            row[column] = data.read()
        return row


WRITER, READER = TarWriter, TarReader
