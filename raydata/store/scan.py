"""A scan is one pass over the index of a finished dataset."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from raydata.core import storage
from raydata.core.ahead import map_ahead
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.reader import read_index


def scan(
    folder: DatasetFolder,
    manifest: Manifest,
    columns: Iterable[str] | None = None,
    each: Callable[[pa.Table], Any] = lambda table: table,
    threads: int | None = None,
) -> Iterator[Any]:
    """Yield these columns of each shard that has rows, in order, as `read_index` gives them.

    Threads read a few shards ahead, and apply `each` to them. A dataset with no rows gives one
    empty table, so that the columns' types are known.
    """
    names = None if columns is None else list(dict.fromkeys(columns))
    shards = [shard.number for shard in manifest.shards if shard.rows] or [0]
    threads = threads or (16 if folder.remote else 2)

    def read(number: int) -> Any:
        return each(read_index(folder, manifest, number, names))

    return map_ahead(storage.RequestPool(threads), read, shards, threads)


def read_columns(folder: DatasetFolder, manifest: Manifest, columns: Iterable[str]) -> pa.Table:
    """Return these columns of every row, in memory at once."""
    return pa.concat_tables(scan(folder, manifest, columns), promote_options="permissive")
