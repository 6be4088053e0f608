"""A shard format is a module with a `Writer` and a `Reader`, and a line in `FORMATS`."""

from dataclasses import dataclass
from pkgutil import resolve_name

from raydata.store.formats.base import Reader, Writer


@dataclass(frozen=True)
class Format:
    """This much is known of a format without importing its library."""

    module: str  # defines WRITER and READER
    suffix: str  # follows "part-00000" in the path of a shard's file
    # It holds a column's pixels as one array, so they are raw by default, and need one size.
    stacks_pixels: bool = False

    @property
    def ending(self) -> str:
        """This ends a shard's name in the dataset's folder, where it may be a folder itself."""
        return self.suffix.split("/")[0]


FORMATS = {
    "parquet": Format(f"{__name__}.parquet", ".parquet"),
    "lmdb": Format(f"{__name__}.lmdb", ".lmdb/data.mdb"),
    "hdf5": Format(f"{__name__}.hdf5", ".h5", stacks_pixels=True),
    "webdataset": Format(f"{__name__}.webdataset", ".tar"),
}


def writer_for(format: str) -> type[Writer]:
    return resolve_name(f"{FORMATS[format].module}:WRITER")


def reader_for(format: str) -> type[Reader]:
    return resolve_name(f"{FORMATS[format].module}:READER")


def shard_endings() -> tuple[str, ...]:
    return tuple(format.ending for format in FORMATS.values())
