"""`Matches` narrows the index of a dataset to the rows that meet a condition."""

import dataclasses
import logging
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from raydata.columns import Columns
from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.reader import read_index
from raydata.store.scan import scan

if TYPE_CHECKING:
    from raydata.columns.where import Where


def condition(text: str, columns: Columns, classes: list[str]) -> "Where":
    from raydata.columns.where import Where  # its parser takes a quarter of a second to load

    return Where(text, columns, classes)


def warn_of_gaps(folder: DatasetFolder, manifest: Manifest, columns: list[str]) -> None:
    """A condition takes a value that has not been computed yet for a null."""
    used = {name: each for name, each in manifest.annotations.items() if name in columns}
    for gap in dataclasses.replace(manifest, annotations=used).gaps():
        logging.getLogger("raydata").warning("The condition sees nulls in %s: %s.", folder.uri, gap)


class Matches:
    """Without `where`, every row matches. With it, making one raises UsageError if none does."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest, where: str | None = None) -> None:
        self.folder, self.manifest, self._where = folder, manifest, None
        self.count = self.total = manifest.counts()["rows"]
        self.text = None if where is None else str(where).strip()
        self._short = textwrap.shorten(self.text or "", 200, placeholder=" ...")
        self._name = storage.printable(folder.uri.rpartition("/")[2])
        if self.text is not None:
            self._where = condition(self.text, manifest.job.columns, manifest.job.classes)
            warn_of_gaps(folder, manifest, self._where.columns)
            self.count = sum(map(len, self.tables([])))
            if not self.count:
                rows = f"{self.total:,} rows of {self._name}"
                raise UsageError(f"None of the {rows} matches {self._short}.")

    def read(self, number: int, columns: list[str] | None = None) -> pa.Table:
        """Return one shard's matching rows. They may have more columns than were asked for."""
        return self._matching(read_index(self.folder, self.manifest, number, self._needed(columns)))

    def tables(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the matching rows of each shard that has some."""
        return filter(len, scan(self.folder, self.manifest, self._needed(columns), self._matching))

    def _needed(self, columns: list[str] | None) -> list[str] | None:
        return columns if columns is None or not self._where else [*columns, *self._where.columns]

    def _matching(self, table: pa.Table) -> pa.Table:
        return self._where.rows(table) if self._where else table

    def described(self) -> str:
        left = f"{self.total - self.count:,} left out"
        return f"{self._short}: {self.total:,} rows of {self._name} = {self.count:,} taken + {left}"
