"""Several tables of URLs or images as one, with the union of their columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from raydata.columns import Group, SplitName, Value, first_of
from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.records import Member
from raydata.sources import splits
from raydata.sources.files import walk
from raydata.sources.listing import carried_name, carried_names
from raydata.sources.tables import cells
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.read import MissingColumn, Table, find_column, no_column
from raydata.sources.tables.roles import (
    LABEL,
    SPAN_COLUMNS,
    group_column,
    seconds,
    spans_origin,
    split_column,
    split_names,
)
from raydata.sources.tables.url_labels import FirstTableLabels, TableLabels

HASH, BOXES = "__hash", "__boxes"
_URL = ("url", "image_url", "img_url", "link")
_VIDEO_URL = ("url", "video_url", "content_url", "link", "video_link", "video")
_CAPTION = ("caption", "text", "alt_text")
_TEXTS = ("source", "url", "caption", HASH)
_ADVICE = (
    f"; name the one that holds the links with {opt('url_col')}, or give {opt('column_names')}"
)


@dataclass(frozen=True)
class Named:
    """What the user said about the columns, as `UrlTable` takes it."""

    url_col: str | None
    caption_col: str | None
    image_col: str | None
    label_col: str | None
    hash_col: str | None
    bbox_col: str | None
    keep_cols: list[str] | None
    column_names: list[str] | None
    label_type: str | None
    group_col: str | None
    split_col: str | None


@dataclass
class Part:
    """One file, and which of its columns gives each column of the union."""

    file: walk.Found
    table: Table
    columns: dict[str, str]
    split: str | None = None  # from its name


class Union:
    def __init__(
        self,
        files: list[walk.Found],
        named: Named,
        listing_version: int,
        videos: bool = False,
        spans: bool = False,
    ) -> None:
        self._named, self._reading, self._spans = named, listing_version, spans
        self._links = _VIDEO_URL if videos else _URL
        self.types: dict[str, Value] = {}
        self.interpretation: dict[str, str] = {}
        opened = zip(files, storage.in_parallel(self._open, files), strict=True)
        self.parts = [Part(file, table, self._roles(table)) for file, table in opened]
        self._check_named_columns()
        if timed := next((p for p in self.parts if SPAN_COLUMNS.keys() & p.columns), None):
            self.interpretation["spans"] = spans_origin(timed.columns)
        if listing_version == 1:
            self._carry_first()
        else:
            self._carry_all()
        self.labels = self._labels()
        self.schema = self._schema()

    def _open(self, file: walk.Found) -> Table:
        given = self._named.image_col or self._named.url_col
        main, advice = ([given], "") if given else (self._links, _ADVICE)
        try:
            table = Table(file.source, main, self._named.column_names, advice)
        except MissingColumn as error:
            if image := next((f.name for f in error.schema if _holds_bytes(f.type)), None):
                advice = f"; if {image!r} holds the images, give {opt('image_col')} {image}"
                raise no_column(file.source, main[0], error.schema, advice) from None
            raise
        kind = table.schema.field(table.main).type
        if self._named.image_col and not (table.is_parquet and _holds_bytes(kind)):
            raise UsageError(
                f"{opt('image_col')} needs a Parquet column of bytes, and {table.main!r} is {kind}."
            )
        return table

    def _roles(self, table: Table) -> dict[str, str]:
        named = self._named
        roles = {} if named.image_col else {"source": table.main}
        labels = ("label", "labels") if self._reading > 1 else ("label",)
        wanted = {
            "url": (named.url_col, _URL) if named.image_col else (None, ()),
            "caption": (named.caption_col, _CAPTION),
            LABEL: (named.label_col, labels if named.image_col else ()),
            HASH: (named.hash_col, ()),
            BOXES: (named.bbox_col, ()),
            **{role: (None, usual) for role, usual in SPAN_COLUMNS.items() if self._spans},
        }
        for role, (given, usual) in wanted.items():
            if name := find_column(table.schema.names, [given] if given else usual):
                roles[role] = name
        return roles

    def _check_named_columns(self) -> None:
        """Each must be in one table at least."""
        given = [name for key, name in vars(self._named).items() if key.endswith("_col") and name]
        for name in [*given, *(self._named.keep_cols or ())]:
            if not any(find_column(part.table.schema.names, [name]) for part in self.parts):
                raise no_column(self.parts[0].table.uri, name, self.parts[0].table.schema)

    def _further(self, part: Part) -> list[str]:
        """The columns of a file to store as they are."""
        names, named = part.table.schema.names, self._named
        used = {name for role, name in part.columns.items() if role not in (HASH, BOXES)}
        used.add(part.table.main)
        kept = names if named.keep_cols is None else _found(names, *named.keep_cols)
        needed = _found(names, named.group_col, named.split_col)
        return list(dict.fromkeys([name for name in kept if name not in used] + needed))

    def _carry_first(self) -> None:
        first = self.parts[0]
        columns = first.columns | {carried_name(name): name for name in self._further(first)}
        for part in self.parts:
            part.columns = {
                role: part.table.main if role == "source" else part.table.column(name)
                for role, name in columns.items()
            }

    def _carry_all(self) -> None:
        """A column is called as in the first file that has it, whatever its later letter case."""
        first_in: dict[str, Table] = {}
        spellings = []
        for part in self.parts:
            own = self._further(part)
            others = [name for name in first_in if name not in own]
            spellings.append({find_column(others, [name]) or name: name for name in own})
            first_in |= {name: part.table for name in spellings[-1] if name not in first_in}

        def first_cells(name: str) -> cells.Column:
            return next(first_in[name].batches([name]), [pa.nulls(0)])[0]

        names, where = list(first_in), self.parts[0].file.source
        split = split_column(names, first_cells, self._named.split_col, where)
        of_files = {} if split else splits.of_files(part.file.source for part in self.parts)
        stored = carried_names(names, [splits.SPLIT] if of_files else [])
        for part, spelling in zip(self.parts, spellings, strict=True):
            part.columns |= {stored[name]: own for name, own in spelling.items()}
            part.split = of_files.get(part.file.source)
        if split or of_files:
            self.types[stored[split] if split else splits.SPLIT] = SplitName()
            self.interpretation["splits"] = f"the column {split}" if split else "the tables' names"
        if group := group_column(names, self._named.group_col, where):
            self.types[stored[group]] = Group()
            self.interpretation["groups"] = f"the column {group}"

    def _labels(self) -> TableLabels | FirstTableLabels | None:
        columns = {part.table: part.columns[LABEL] for part in self.parts if LABEL in part.columns}
        if not columns:
            if self._named.label_type:
                raise UsageError(
                    f"{opt('label_type')} needs labels: name their column with {opt('label_col')}."
                )
            return None
        if self._reading == 1:
            return FirstTableLabels(columns)
        labels = TableLabels(columns, self._named.label_type)
        self.interpretation["labels"] = labels.origin
        return labels

    def _schema(self) -> pa.Schema:
        schemas = [
            pa.schema({role: part.table.schema.field(n).type for role, n in part.columns.items()})
            for part in self.parts
        ]
        found = schemas[0] if self._reading == 1 else cells.union(schemas)
        types = {f.name: pa.string() if f.name in _TEXTS else f.type for f in found}
        types |= {role: pa.float64() for role in SPAN_COLUMNS if role in types}
        if self.labels:
            del types[LABEL]
            types[self.labels.field.name] = self.labels.field.type
        if split := first_of(self.types, SplitName):
            types[split] = pa.string()
        if self._named.image_col:
            types |= {"source": pa.string(), "mtime": pa.int64(), "inside": pa.string()}
        return pa.schema(types)

    def rows(self, part: Part) -> Iterator[pa.Table]:
        """With the union's columns, and PROBLEM."""
        start, where = 0, part.file.source
        for batch in part.table.batches(list(dict.fromkeys(part.columns.values()))):
            rows = self._renamed(part, batch)
            if self._named.image_col:
                rows = _with_places(rows, part, start)
            if self._reading > 1:
                rows = cells.one_caption_each(rows, where)
            yield cells.conformed(rows, self.schema, where)
            start += len(batch)

    def _renamed(self, part: Part, batch: pa.Table) -> pa.Table:
        columns: dict[str, tuple[cells.Column, cells.Faults]] = {
            role: (batch[name], {}) for role, name in part.columns.items()
        }
        if self.labels and LABEL in columns:
            columns[self.labels.field.name] = self.labels.read(part.table, columns.pop(LABEL)[0])
        for role in SPAN_COLUMNS.keys() & columns:
            columns[role] = seconds(columns[role][0].to_pylist(), part.file.source, self._reading)
        if part.split:
            columns[splits.SPLIT] = pa.repeat(part.split, len(batch)), {}
        elif (split := first_of(self.types, SplitName)) and split in columns:
            columns[split] = split_names(columns[split][0]), {}
        return cells.table_of(columns, batch[PROBLEM], part.file.source)


def _found(names: list[str], *wanted: str | None) -> list[str]:
    return [found for name in wanted if name and (found := find_column(names, [name]))]


def _with_places(rows: pa.Table, part: Part, start: int) -> pa.Table:
    """For rows whose images are in the table, the first of them at row `start`."""
    places = [str(Member("parquet", str(start + at), part.table.main)) for at in range(len(rows))]
    rows = rows.append_column("inside", pa.array(places, pa.string()))
    rows = rows.append_column("source", pa.repeat(part.file.source, len(rows)))
    return rows.append_column("mtime", pa.repeat(part.file.mtime, len(rows)))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary())
