"""`UrlTable` lists tables of the URLs of images or videos, or of image bytes."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError, opt
from raydata.core.ledger import Ledger
from raydata.core.options import Clips, Screening
from raydata.sources import splits
from raydata.sources.files import walk
from raydata.sources.listing import (
    NAME,
    PICTURE_NAMES,
    Source,
    StreamedListing,
    given_paths,
    reference_table,
)
from raydata.sources.metadata.boxes import hub
from raydata.sources.metadata.boxes.objects import StreamedObjects, note_text
from raydata.sources.options import Names as Names
from raydata.sources.options import UrlOptions
from raydata.sources.tables import embedded, read
from raydata.sources.tables.cells import PROBLEM, names_in, note_lists
from raydata.sources.tables.embedded import holds_bytes
from raydata.sources.tables.interpret import Interpreter, Part, finished, spans_origin
from raydata.sources.tables.read import MissingColumn, Table, find_column, no_column
from raydata.sources.tables.roles import (
    BOXES,
    CAPTION,
    HASH,
    LABEL,
    SPAN_COLUMNS,
    find_roles,
    without_listed_captions,
)
from raydata.sources.tables.streamed_labels import StreamedLabels
from raydata.store.layout import Layout

FROM_TABLE, MULTI = "__from_table", "__multi"  # they tell `DecodeImages` what its references are
_URL = ("url", "image_url", "img_url", "link")
_URL_LISTS = ("urls", "image_urls", "images", *_URL, "image")
_VIDEO_URL = ("url", "video_url", "content_url", "link", "video_link", "video")
_TEXTS = ("source", "url", CAPTION, HASH)
_ADVICE = (
    f"; name the one that holds the links with {opt('url_col')}, or give {opt('column_names')}"
)
Tables = dict[walk.ListedFile, Table]


def _initialise(source: "UrlTable", *paths: Any, **options: Any) -> None:
    source.options = UrlOptions(**options)
    source.paths = [storage.locate(path) for path in given_paths(paths, "table")]
    videos, multi = source.options.videos, source.options.multi
    source.kind = "video-urls" if videos else "multi-urls" if multi else "urls"


class UrlTable(Source):
    """Rows of Parquet, CSV, TSV, JSON or JSON Lines tables or plain lists, in files, folders or
    globs. Columns with usual names are found without being named.

    Args:
        url_col: The column of URLs.
        caption_col: The column of captions.
        image_col: A Parquet column that holds the images' bytes, in place of URLs.
        label_col: A column of labels.
        label_type: Whether they are a "class", a "number" or "multi"; by default, as they look.
            With "none", the rows have no `label`.
        group_col: A column of patients, scenes or the like, which a hashed split keeps whole.
        split_col: The column of splits.
        hash_col: A column with each download's MD5, SHA-1, SHA-256 or SHA-512, to check it.
        bbox_col: A column of boxes to blur: left, top, right, bottom, from 0 to 1.
        keep_cols: The further columns to store. By default, all.
        column_names: The columns of a table that has no header.
        videos: The URLs are of videos. Columns `start` and `end` then give a span, in seconds.
        no_spans: Take whole videos, and store those columns as any others.
        box_format: Whether `objects.bbox` is "xywh" or "xyxy". "none" stores it as it is.
        multi: A row has a list of 0 or more URLs or images, which becomes `images`.
    """

    kind = "urls"
    options: UrlOptions

    @implemented_by(_initialise)
    def __init__(
        self,
        *paths: storage.PathLike,
        url_col: str | None = None,
        caption_col: str | None = None,
        image_col: str | None = None,
        label_col: str | None = None,
        hash_col: str | None = None,
        bbox_col: str | None = None,
        keep_cols: Names = None,
        column_names: Names = None,
        label_type: str | None = None,
        group_col: str | None = None,
        split_col: str | None = None,
        videos: bool = False,
        no_spans: bool = False,
        box_format: str | None = None,
        multi: bool = False,
    ) -> None: ...

    def __setstate__(self, state: dict[str, Any]) -> None:
        if named := state.pop("_named", None):  # as 76313e1 pickled the options
            videos, spans = state.pop("_videos"), state.pop("_spans")
            no_spans = videos and not spans
            state["options"] = UrlOptions(**vars(named), videos=videos, no_spans=no_spans)
        vars(self).update(state)

    def check_options(self, options: Mapping[str, Any]) -> None:
        videos = self.options.videos
        for field in dataclasses.fields(Screening if videos else Clips):
            if field.name in options:
                how = "is for images, so it does not go with" if videos else "goes with"
                raise UsageError(f"{opt(field.name)} {how} {opt('videos')}.")

    def scan(self, layout: Layout) -> StreamedListing:
        tables = self.open_tables(layout)
        by_uri = {table.uri: table for table in tables.values()}
        ledger = Ledger()
        further = self._further_pictures(by_uri.values(), ledger)
        parts = {uri: self.part_of(table, without=further) for uri, table in by_uri.items()}
        interpreter = Interpreter(
            list(parts.values()), self.options, next(iter(parts)), splits.of_files(parts)
        )
        types, labels = interpreter.arrow_types, self._labels(tables, parts)
        interpretation = _interpretation(interpreter) | embedded.interpretation(further)
        # One of these reads the labels or the boxes, and has the columns that it adds.
        reader: StreamedLabels | StreamedObjects | None = labels
        classes, kind = labels.classes if labels else [], None
        if fields := self._object_fields(types):
            objects = StreamedObjects(self, ledger, self.options.box_format)
            box_classes = objects.survey(by_uri.values(), fields)
            if objects.gives_boxes(types, has_labels=bool(labels)):
                reader, classes, kind = objects, box_classes, "url-boxes"
                interpretation["boxes"] = objects.tell(fields)
                del types[hub.OBJECTS]
        if labels and reader is labels:
            interpretation["labels"] = labels.origin
            ledger.extend(labels.ledger)
        if reader:
            split = {splits.SPLIT: types.pop(splits.SPLIT)} if interpreter.split_of else {}
            types |= reader.arrow_types | split

        def batches(uri: str) -> Iterator[pa.Table]:
            for rows in interpreter.batches(parts[uri]):
                if hub.OBJECTS in rows.column_names and self.options.box_format != "none":
                    note_text(ledger, rows[hub.OBJECTS])
                if self.kind == "urls" and "source" in rows.column_names:
                    note_lists(ledger, rows["source"])
                yield reader.applied(rows, uri) if reader else rows
            if self.options.keep_cols is None:
                ledger.extend(by_uri[uri].ledger)

        return dataclasses.replace(
            self.listing(tables, types, batches, finished, layout, further),
            kind=kind,
            classes=classes,
            types={**interpreter.types},
            interpretation=interpretation,
            ledger=ledger,
            has_labels=bool(labels) or not (self.options.multi or self.options.label_type),
        )

    def _further_pictures(self, tables: Iterable[Table], ledger: Ledger) -> dict[str, str]:
        """Return the other columns that hold pictures, each with the name of its companion."""
        kept = self.options.keep_cols
        found = embedded.further_pictures(tables) if self.options.image_col else {}
        found = {n: own for n, own in found.items() if kept is None or _among([n], *kept)}
        misreading = f"copied the bytes of {', '.join(found)} into the index, undecoded"
        return found if found and self.corrects(ledger, misreading) else {}

    def _object_fields(self, types: Mapping[str, pa.DataType]) -> list[str]:
        if self.options.box_format == "none" or self.options.multi:
            return []
        has_objects = hub.OBJECTS in types and not self.options.videos
        if not (fields := hub.fields(types[hub.OBJECTS]) if has_objects else []):
            hub.check_not_asked(self.options.box_format)
        return fields

    def open_tables(self, layout: Layout) -> Tables:
        if self.options.image_col and layout.shuffle is not None:
            raise UsageError(
                f"{opt('image_col')} reads tables in order: build without {opt('shuffle')}, then "
                "use `raydata convert --shuffle`."
            )
        files = list({file.source: file for path in self.paths for file in _files(path)}.values())
        first, *_ = tables = storage.in_parallel(self._open, files)
        named = [name for key, name in vars(self.options).items() if key.endswith("_col") and name]
        for name in [*named, *(self.options.keep_cols or ())]:
            if not any(find_column(table.schema.names, [name]) for table in tables):
                raise no_column(first.uri, name, first.schema)
        return dict(zip(files, tables, strict=True))

    def _open(self, file: walk.ListedFile) -> Table:
        options = self.options
        given = options.image_col or options.url_col
        usual = _VIDEO_URL if options.videos else _URL_LISTS if options.multi else _URL
        main, advice = ([given], "") if given else (usual, _ADVICE)
        try:
            table = Table(file.source, main, options.column_names, advice, multi=options.multi)
        except MissingColumn as error:
            if image := next((f.name for f in error.schema if holds_bytes(f.type, True)), None):
                advice = f"; if {image!r} holds the images, give {opt('image_col')} {image}"
                raise no_column(file.source, main[0], error.schema, advice) from None
            raise
        kind = table.schema.field(table.main).type
        if not options.image_col and options.multi and holds_bytes(kind, True):
            raise UsageError(f"{table.main!r} holds images: give {opt('image_col')} {table.main}.")
        if holds_bytes(kind, True) and not holds_bytes(kind, options.multi):
            raise UsageError(
                f"{table.main!r} holds a list of images in each row: give {opt('multi')}."
            )
        if options.image_col and not (table.is_parquet and holds_bytes(kind, True)):
            raise UsageError(
                f"{opt('image_col')} needs a Parquet column of bytes, and {table.main!r} is {kind}."
            )
        return table

    def part_of(
        self,
        table: Table,
        labels: tuple[str, ...] = ("label", "labels"),
        without: Collection[str] = (),
    ) -> Part:
        """Give a table's columns their roles. Those of `labels` count only beside image bytes."""
        options, has_bytes = self.options, bool(self.options.image_col)
        names = [name for name in table.schema.names if name not in without]
        usual = {
            **({"url": _URL} if has_bytes and not options.multi else {}),
            CAPTION: ("caption", "text", "alt_text"),
            LABEL: labels if has_bytes and options.label_type != "none" else (),
            HASH: (),
            BOXES: (),
            **(SPAN_COLUMNS if options.videos and not options.no_spans else {}),
        }
        named = {
            "url": options.url_col,
            CAPTION: options.caption_col,
            LABEL: options.label_col,
            HASH: options.hash_col,
            BOXES: options.bbox_col,
        }
        roles = ({} if has_bytes else {"source": table.main}) | find_roles(names, usual, named)
        roles = without_listed_captions(roles, table.schema) if options.multi else roles
        used = {table.main, *(name for role, name in roles.items() if role not in (HASH, BOXES))}
        kept = names if options.keep_cols is None else _among(names, *options.keep_cols)
        needed = _among(names, options.group_col, options.split_col)
        return Part.streamed(table, roles, [name for name in kept if name not in used] + needed)

    def _labels(self, tables: Tables, parts: Mapping[str, Part]) -> StreamedLabels | None:
        columns = {t: name for t in tables.values() if (name := parts[t.uri].roles.get(LABEL))}
        if self.options.label_type not in (None, "none") and not columns:
            raise UsageError(
                f"{opt('label_type')} needs labels: name their column with {opt('label_col')}."
            )
        return StreamedLabels(columns, self.options.label_type) if columns else None

    def listing(
        self,
        tables: Tables,
        types: dict[str, pa.DataType],
        batches: Callable[[str], Iterable[pa.Table]],
        finish: Callable[[pa.Table, pa.Schema, str], pa.Table],
        layout: Layout,
        further: Mapping[str, str] = {},
    ) -> StreamedListing:
        """List the `batches` of each table, once `finish` has given them these columns."""
        has_bytes, options = self.options.image_col, self.options
        types = {n: pa.string() if n in _TEXTS else kind for n, kind in types.items() if n != LABEL}
        schema = pa.schema(types | embedded.place_types(further) if has_bytes else types)
        files = {file.source: file for file in tables}

        def read(sources: list[str], position: int) -> Iterator[pa.Table]:
            for file in map(files.__getitem__, sources):
                start = 0
                for rows in batches(file.source):
                    if has_bytes:
                        rows = embedded.with_places(rows, file, tables[file], further, start)
                    start += len(rows)
                    yield _references(rows := finish(rows, schema, file.source), position, options)
                    position += len(rows)

        empty = schema.empty_table().append_column(PROBLEM, pa.array([], pa.string()))
        return StreamedListing(
            columns=_references(empty, 0, options).schema,
            layout=layout,
            read=read,
            keys_are_positions=True,
            tables=[[file.source, file.size, file.mtime] for file in tables],
            options=self.options.recorded(),
        )


def _interpretation(interpreter: Interpreter) -> dict[str, str]:
    """Say for the summary which columns gave the spans, the splits and the groups."""
    found = {}
    if timed := [part.roles for part in interpreter.parts if SPAN_COLUMNS.keys() & part.roles]:
        found["spans"] = spans_origin(timed[0])
    if (column := interpreter.split) or interpreter.split_of:
        found["splits"] = f"the column {column}" if column else "the tables' names"
    if interpreter.group:
        found["groups"] = f"the column {interpreter.group}"
    return found


def _files(path: str) -> list[walk.ListedFile]:
    files = sorted(walk.root(path).files)
    if [file.source for file in files] != [path]:  # a file named outright may be any text
        files = [file for file in files if read.format_of(file.name) in read.SUFFIXES]
        files = [file for file in files if read.format_of(file.name) == ".parquet"] or files
    if not files:
        raise UsageError(f"Found no tables in {path}.")
    return files


def _among(names: list[str], *wanted: str | None) -> list[str]:
    return [found for name in wanted if name and (found := find_column(names, [name]))]


def _references(rows: pa.Table, position: int, options: UrlOptions) -> pa.Table:
    columns = {name: rows[name] for name in rows.column_names if name != PROBLEM}
    if "inside" not in columns:
        columns["source"] = pc.utf8_trim_whitespace(columns["source"].fill_null(""))
        if options.multi:
            lists = list(map(names_in, columns["source"].to_pylist()))
            columns[PICTURE_NAMES] = pa.array(lists, pa.list_(pa.string()))
            columns["source"] = [" ".join(filter(None, names)) for names in lists]
    if options.videos:
        columns[NAME] = columns["source"]
    columns[MULTI if options.multi else FROM_TABLE] = np.ones(len(rows), bool)
    keys = pa.array(np.arange(position, position + len(rows))).cast(pa.string())
    reasons = pc.if_else(rows[PROBLEM].is_valid(), "bad_row", pa.scalar(None, pa.string()))
    failures = {"failure_reason": reasons, "failure_message": rows[PROBLEM]}
    return reference_table({"key": pc.utf8_lpad(keys, 9, "0"), **failures, **columns})
