"""`Table` streams the rows of a table, whatever its file format."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raydata.core import storage
from raydata.core.errors import UsageError, one_line
from raydata.core.ledger import Ledger
from raydata.sources.files import walk
from raydata.sources.files.suffixes import is_media
from raydata.sources.tables import cells, delimited, json_rows
from raydata.sources.tables.cells import PROBLEM, is_list

SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
_BATCH = 1 << 15
_NO_NUMBER = "na", "n/a", "#n/a", "nan", "null", "none"


class MissingColumn(UsageError):
    """A table lacks the column that it cannot do without."""

    schema: pa.Schema  # of the columns that it has


def format_of(uri: str) -> str:
    return walk.suffix(uri[:-3] if uri.lower().endswith(".gz") else uri)


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def find_column(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    """Return the first of `wanted` among `names`, whatever its letter case and spacing."""
    for name in wanted:
        if name in names:
            return name
        matches = [other for other in names if plain_name(other) == plain_name(name)]
        if len(matches) > 1:
            raise UsageError(f"Both {matches[0]!r} and {matches[1]!r} could be the column {name}.")
        if matches:
            return matches[0]
    return None


def no_column(
    uri: str, wanted: str, columns: Sequence[str] | pa.Schema, advice: str = ""
) -> MissingColumn:
    schema = (
        columns if isinstance(columns, pa.Schema) else pa.schema((n, pa.null()) for n in columns)
    )
    have = ", ".join(repr(name[:60]) for name in schema.names)
    why = f"has no column {wanted!r}; its columns are {have}{advice}" if have else "is empty"
    error = MissingColumn(f"{uri} {why}.")
    error.schema = schema
    return error


class Table:
    """A table is one file. `main` holds the names that its indispensable column may have, and
    `advice` ends the message if it has none of them.

    A JSON table has the columns of its first rows, or with `whole`, of all of them. With `multi`
    its nested values stay as they were written, and `main` may hold lists.
    """

    def __init__(
        self,
        uri: str,
        main: Sequence[str],
        names: list[str] | None = None,
        advice: str = "",
        whole: bool = False,
        multi: bool = False,
    ) -> None:
        self.uri, self._bare, self._advice, self._multi = uri, main[0], advice, multi
        kind = format_of(uri)
        self.is_parquet = kind in (".parquet", ".pq")
        self._dialect: delimited.Dialect | None = None
        self.ledger = Ledger()  # gains the columns that reading its rows shows to be left out
        if self.is_parquet:
            self.schema = self._parquet().schema_arrow
        elif kind in (".json", ".jsonl", ".ndjson"):
            self.schema = self._json_schema(whole)
        else:
            self._dialect = self._find_dialect(main, names)
            self.schema = pa.schema((name, pa.string()) for name in self._dialect.names if name)
        if twice := {n for n in self.schema.names if self.schema.names.count(n) > 1}:
            raise UsageError(f"{uri} has two columns named {twice.pop()!r}.")
        if not (found := find_column(self.schema.names, main)):
            raise no_column(uri, main[0], self.schema, advice)
        self.main = found
        if multi and is_list(self.schema.field(found).type) and not self.is_parquet:
            # A later row may have one name in place of a list.
            self.schema = self.schema.set(
                self.schema.names.index(found), pa.field(found, pa.json_())
            )

    @property
    def is_text(self) -> bool:
        return self._dialect is not None

    def as_numbers(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        """Spell this table's cells as Arrow reads numbers, with null where they say "none"."""
        texts = pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")
        # Spreadsheets separate cells by semicolons where numbers have a decimal comma.
        if self._dialect and self._dialect.separator == ";":
            texts = pc.replace_substring_regex(texts, r"^(-?\d+),(\d+)$", r"\1.\2")
        return pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(_NO_NUMBER)), None, texts)

    @property
    def has_header(self) -> bool:
        return self._dialect is None or self._dialect.skip > 0

    def column(self, *wanted: str) -> str:
        if (found := find_column(self.schema.names, wanted)) is None:
            raise no_column(self.uri, wanted[0], self.schema.names)
        return found

    def class_names(self, *path: str) -> list[str]:
        """Return the names that Hugging Face has stored for the numbers in a column, or in a field
        of it, if any."""
        try:
            feature = json.loads((self.schema.metadata or {})[b"huggingface"])["info"]["features"]
            for name in path:
                inner = feature[name]
                feature = inner[0] if isinstance(inner, list) else inner.get("feature", inner)
            return [str(name) for name in feature["names"]]
        except (LookupError, ValueError, TypeError, AttributeError):
            return []

    def first_bytes(self, column: str) -> bytes | None:
        """Return the first file in a Parquet column of bytes."""
        for batch in self._parquet().iter_batches(8, columns=[column], use_threads=False):
            for cell in batch[0].drop_null().to_pylist():
                if data := cell["bytes"] if isinstance(cell, dict) else cell:
                    return data
        return None

    def _find_dialect(self, main: Sequence[str], names: list[str] | None) -> delimited.Dialect:
        if names:
            return delimited.without_header(self.uri, names)

        def is_header(row: list[str]) -> bool:  # unlike "a.jpg,key", whose label is a key
            return bool(find_column(row, main)) and not is_media(row[0])

        if dialect := delimited.with_header(self.uri, is_header):
            return dialect
        first = delimited.first_cells(self.uri)
        is_list = len(first) == 1 and re.search("[./]", first[0])
        names_files = first and is_media(first[0]) and "://" not in "".join(first)
        if format_of(self.uri) == ".txt" or is_list or names_files:
            return delimited.without_header(self.uri, [main[0]])
        raise no_column(self.uri, main[0], first, self._advice)

    def batches(self, columns: list[str]) -> Iterator[pa.Table]:
        """Yield `columns`, and PROBLEM."""
        if self._dialect:
            return self._text_batches(self._dialect, columns)
        return self._parquet_batches(columns) if self.is_parquet else self._json_batches(columns)

    def whole(self, columns: list[str] | None = None) -> pa.Table:
        """Return all the rows, with these `columns` or else all, and PROBLEM."""
        if not (batches := list(self.batches(columns or self.schema.names))):
            raise UsageError(f"{self.uri} has no rows.")
        return pa.concat_tables(batches)

    def _text_batches(self, dialect: delimited.Dialect, columns: list[str]) -> Iterator[pa.Table]:
        rows = delimited.rows(self.uri, dialect)
        places = {name: dialect.names.index(name) for name in columns}
        nameless = [at for at, name in enumerate(dialect.names) if not name]
        while batch := list(itertools.islice(rows, _BATCH)):
            for at in nameless:  # a first one of numbers is pandas' count of the rows
                if any(row[at].strip() and (at or not row[at].isdigit()) for row, _ in batch):
                    self._left_out(f"column {at + 1} of {self.uri} has no name")
            values = {name: [row[at] for row, _ in batch] for name, at in places.items()}
            texts = {**values, PROBLEM: [problem for _, problem in batch]}
            yield pa.table({name: pa.array(text, pa.string()) for name, text in texts.items()})

    def _parquet(self) -> pq.ParquetFile:
        try:
            return pq.ParquetFile(
                storage.open_file(self.uri), buffer_size=1 << 22, pre_buffer=False
            )
        except FileNotFoundError:
            raise UsageError(f"{self.uri} does not exist.") from None
        except pa.ArrowInvalid as error:
            raise UsageError(f"{self.uri} is not whole Parquet ({one_line(error)}).") from error

    def _parquet_batches(self, columns: list[str]) -> Iterator[pa.Table]:
        for batch in self._parquet().iter_batches(_BATCH, columns=columns, use_threads=False):
            sound = {name: cells.checked(batch[name]) for name in columns}
            yield cells.table_of(sound, pa.nulls(len(batch), pa.string()), self.uri)

    def _json_rows(self) -> Iterator[list[dict[str, Any]]]:
        by_line = format_of(self.uri) != ".json"
        rows = json_rows.rows(self.uri, by_line, self._bare, self.ledger, self._multi)
        while batch := list(itertools.islice(rows, _BATCH)):
            yield batch

    def _json_schema(self, whole: bool) -> pa.Schema:
        batches = itertools.islice(self._json_rows(), None if whole else 1)
        schemas: list[pa.Schema] = []
        for rows in batches:
            if not schemas and all(PROBLEM in row for row in rows):
                raise UsageError(f"No row can be read: {rows[0][PROBLEM]}.")
            schemas.append(schema_of_rows(rows, self._multi))
        return without_null_types(cells.union(schemas))

    def _json_batches(self, columns: list[str]) -> Iterator[pa.Table]:
        schema = pa.schema(map(self.schema.field, columns))
        for rows in self._json_rows():
            for name in set().union(*rows).difference(self.schema.names, [PROBLEM]):
                self._left_out(f"the field {name!a} of {self.uri} is not in its first rows")
            yield table_of_rows(rows, schema, self.uri)

    def _left_out(self, why: str) -> None:
        self.ledger.add("columns_dropped", f"{why}, so it was left out")


def schema_of_rows(rows: Sequence[dict[str, Any]], as_written: bool = False) -> pa.Schema:
    type_of = cells.type_as_written if as_written else cells.type_of
    names = dict.fromkeys(name for row in rows for name in row)
    usable = [name for name in names if name != PROBLEM and _is_utf8(name)]
    return pa.schema({name: type_of([row.get(name) for row in rows]) for name in usable})


def _is_utf8(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)


def without_null_types(schema: pa.Schema) -> pa.Schema:
    return pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in schema)


def table_of_rows(rows: Sequence[dict[str, Any]], schema: pa.Schema, where: str) -> pa.Table:
    columns = {f.name: cells.from_values([row.get(f.name) for row in rows], f.type) for f in schema}
    return cells.table_of(columns, pa.array([row.get(PROBLEM) for row in rows], pa.string()), where)
