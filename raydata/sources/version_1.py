"""This module lists sources as format version 1 did, for the datasets that it began.

It is frozen: a rerun must find those datasets' inputs unchanged, so correct nothing here. In that
version a class was the first folder or a cell's text, tables had their first file's columns, and
there were no splits.
"""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core.errors import UsageError, opt
from raydata.sources.files import archives, suffixes, walk
from raydata.sources.files.entries import Folder, entries
from raydata.sources.folders import FolderSource, with_suffix
from raydata.sources.listing import CAPTION_FILE, Listing, Source, carried_name
from raydata.sources.metadata import lookup
from raydata.sources.metadata.inputs import Inputs, companions
from raydata.sources.metadata.layouts.lists import PATH_COLUMNS, take_listed
from raydata.sources.pairs import USUAL, PairFolders
from raydata.sources.tables import cells, numbers
from raydata.sources.tables.cells import PROBLEM, cell_text
from raydata.sources.tables.read import Table
from raydata.sources.tables.roles import CAPTION, LABEL, PATH, SPAN_COLUMNS, find_roles, seconds
from raydata.sources.tables.streamed_labels import as_texts, batches_of
from raydata.sources.urls import UrlTable
from raydata.sources.videos import VideoFolder, videos_among
from raydata.store.layout import Layout

_FOLDER_OPTIONS = ("classes", "list", "mask_suffix", "per_class")
_URL_OPTIONS = (
    *("url_col", "caption_col", "image_col", "label_col", "hash_col", "bbox_col"),
    *("keep_cols", "column_names", "videos", "no_spans"),
)
_USUAL = {LABEL: ("label", "class", "class_name", "category"), CAPTION: ("caption", "text")}
_TIME = re.compile(r"([0-9]+:){0,2}[0-9]+(\.[0-9]*|,[0-9]{1,2})?")
_members = functools.partial(archives.members, all_links=False)


def scan(source: Source, layout: Layout) -> Listing:
    if not isinstance(source, FolderSource | UrlTable):
        return source.scan(layout)
    known = _URL_OPTIONS if isinstance(source, UrlTable) else _FOLDER_OPTIONS
    for name, value in vars(source.options).items():
        if value is not None and value is not False and name not in known:
            raise UsageError(
                f"An earlier raydata, which had no {opt(name)}, built this dataset; use "
                f"{opt('overwrite')} to replace it, or another {opt('out')}."
            )
    return _urls(source, layout) if isinstance(source, UrlTable) else _files(source, layout)


def _files(source: FolderSource, layout: Layout) -> Listing:
    inputs = Inputs(source, source.options, [".txt"])
    if isinstance(source, VideoFolder):
        source.take_videos(inputs, videos_among(entries(source.paths), "*", inputs))
    elif isinstance(source, PairFolders):
        source.find(inputs, _members, USUAL)
    else:
        files = entries(source.paths, _members)
        source.take(inputs, with_suffix(files, suffixes.IMAGES, inputs.pass_over))
        if keys := inputs.beside(".txt"):
            inputs.set(CAPTION_FILE, companions(inputs.use(keys)))
            inputs.set(CAPTION, pa.nulls(len(keys), pa.string()))
    inputs.set("class_name", inputs.by_folder(map(_first_folder, inputs.folders)))
    if source.options.list:
        _apply_list(inputs, source.options.list[-1], spans=isinstance(source, VideoFolder))
    listing = inputs.listing()
    if isinstance(source, VideoFolder):
        listing = source.first_of_each_class(listing)
    return listing.arranged(layout, by="key")


def _first_folder(folder: Folder) -> str | None:
    name = folder.parts[0] if folder.parts else None
    return walk.stem(name) if name and folder.archive and archives.is_archive(name) else name


def _apply_list(inputs: Inputs, uri: str, spans: bool) -> None:
    file = Table(uri, PATH_COLUMNS)
    table, names = file.whole(), [name for name in file.schema.names if name != file.main]
    roles = find_roles(names, _USUAL | SPAN_COLUMNS if spans else _USUAL, {})
    paths = pa.array([cell_text(cell) or "" for cell in table[file.main].to_pylist()], pa.string())
    rows = pa.table({PATH: paths, PROBLEM: table[PROBLEM]})
    timed = [role for role in SPAN_COLUMNS if role in roles]
    for role in timed:
        rows = cells.with_read(rows, role, *seconds(table[roles[role]], uri, _TIME))
    rows = take_listed(inputs, rows, uri)
    inputs.fail("bad_row", rows[PROBLEM])
    if LABEL in roles:
        classes, inputs.classes = _label_names(table[roles[LABEL]].to_pylist())
        inputs.set("class_name", pa.array(classes, pa.string()))
    for role in timed:
        inputs.set(role, rows[role])
    if CAPTION in roles:
        inputs.set(CAPTION, table[roles[CAPTION]].cast(pa.string()))
    for name in (name for name in names if name not in roles.values()):
        column = table[name]
        inputs.set(carried_name(name), numbers.if_plain(column, column) if file.is_text else column)
    inputs.table = lookup.numbered(inputs.table)


def _label_names(values: Sequence[Any]) -> tuple[list[str | None], list[str]]:
    """Return each cell's class, and the label map if all are small whole numbers."""
    texts = [cell_text(value) for value in values]
    present = set(filter(None, texts))
    if not present or not all(re.fullmatch(r"(0|[1-9][0-9]{0,4})(\.0+)?", t) for t in present):
        return texts, []
    texts = [text and text.partition(".")[0] for text in texts]
    return texts, [str(n) for n in range(max(int(text) for text in texts if text) + 1)]


def _urls(source: UrlTable, layout: Layout) -> Listing:
    opened = source.open_tables(layout)
    tables = {table.uri: table for table in opened.values()}
    first = source.part_of(next(iter(tables.values())), labels=("label",))
    wanted = first.roles | {carried_name(name): name for name in first.further}
    columns = {
        uri: {ours: t.main if ours == "source" else t.column(name) for ours, name in wanted.items()}
        for uri, t in tables.items()
    }
    types = {ours: first.schema.field(name).type for ours, name in wanted.items()}
    classes: list[str] = []
    if LABEL in wanted:
        types["class_name"] = pa.string()
        classes, names = _url_classes({tables[uri]: own[LABEL] for uri, own in columns.items()})

    def batches(uri: str) -> Iterator[pa.Table]:
        for batch in tables[uri].batches(list(dict.fromkeys(columns[uri].values()))):
            rows = {ours: batch[name] for ours, name in columns[uri].items()}
            if LABEL in rows:
                rows["class_name"] = pa.array(map(names.get, as_texts(rows[LABEL])), pa.string())
            yield pa.table({**rows, PROBLEM: batch[PROBLEM]})

    listing = source.listing(opened, types, batches, cells.conformed, layout)
    return dataclasses.replace(listing, classes=classes)


def _url_classes(columns: dict[Table, str]) -> tuple[list[str], dict[str, str | None]]:
    """Return the label map, and each cell's class. The first table names the classes for all."""
    first, column = next(iter(columns.items()))
    if classes := first.class_names(column):
        return classes, {str(number): name for number, name in enumerate(classes)}
    texts = (as_texts(pc.unique(values)) for values in batches_of(columns))
    spellings = sorted({text for some in texts for text in some if text is not None})
    names, classes = _label_names(spellings)
    return classes or sorted(set(filter(None, names))), dict(zip(spellings, names, strict=True))
