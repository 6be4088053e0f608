"""Tables of the URLs of images or videos, or of image bytes, with captions."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import UsageError, opt
from raydata.core.options import Clips, Screening
from raydata.sources.files import walk
from raydata.sources.listing import (
    NAME,
    Listing,
    Source,
    StreamedListing,
    given_paths,
    reference_table,
)
from raydata.sources.tables import read
from raydata.sources.tables.cells import PROBLEM
from raydata.sources.tables.labels import check_label_type
from raydata.sources.tables.union import Named, Union
from raydata.store.layout import Layout

FROM_TABLE = "__from_table"
Names = str | Sequence[str] | None


class UrlTable(Source):
    """Rows of Parquet, CSV, TSV, JSON or JSON Lines tables or plain lists, in files, folders or
    globs. Columns with usual names are found without being named.

    Args:
        url_col: The column of URLs.
        caption_col: The column of captions.
        image_col: A Parquet column that holds the images' bytes, in place of URLs.
        label_col: A column of labels.
        label_type: Whether they are a "class", a "number" or "multi". By default, as they look.
        group_col: A column of patients, scenes or the like, which a hashed split keeps whole.
        split_col: The column of splits.
        hash_col: A column with each download's MD5, SHA-1, SHA-256 or SHA-512, to check it.
        bbox_col: A column of boxes to blur: left, top, right, bottom, from 0 to 1.
        keep_cols: The further columns to store. By default, all.
        column_names: The columns of a table that has no header.
        videos: The URLs are of videos. Columns `start` and `end` then give a span, in seconds.
        no_spans: Take whole videos, and store those columns as any others.
    """

    kind = "urls"

    @public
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
    ) -> None:
        if videos and (image_col or bbox_col):
            name = "image_col" if image_col else "bbox_col"
            raise UsageError(f"{opt(name)} is for images, so it does not go with {opt('videos')}.")
        if no_spans and not videos:
            raise UsageError(f"{opt('no_spans')} goes with {opt('videos')}.")
        self._videos, self._spans = videos, videos and not no_spans
        if videos:
            self.kind = "video-urls"
        self.paths = [storage.locate(path) for path in given_paths(paths, "table")]
        self._named = Named(
            url_col=url_col,
            caption_col=caption_col,
            image_col=image_col,
            label_col=label_col,
            hash_col=hash_col,
            bbox_col=bbox_col,
            keep_cols=_names(keep_cols),
            column_names=_names(column_names),
            label_type=check_label_type(label_type),
            group_col=group_col,
            split_col=split_col,
        )

    def check_options(self, options: Mapping[str, Any]) -> None:
        for field in dataclasses.fields(Screening if self._videos else Clips):
            if field.name in options:
                how = "is for images, so it does not go with" if self._videos else "goes with"
                raise UsageError(f"{opt(field.name)} {how} {opt('videos')}.")

    def scan(self, layout: Layout) -> Listing:
        if self._named.image_col and layout.shuffle is not None:
            raise UsageError(
                f"{opt('image_col')} reads tables in order: build without {opt('shuffle')}, then "
                "use `raydata convert --shuffle`."
            )
        options = dataclasses.asdict(self._named)
        self.check_reading({n: options[n] for n in ("label_type", "group_col", "split_col")})
        union = Union(self._files(), self._named, self.listing_version, self._videos, self._spans)
        by_source = {part.file.source: part for part in union.parts}

        def read(sources: list[str], position: int) -> Iterator[pa.Table]:
            for source in sources:
                for rows in union.rows(by_source[source]):
                    yield _references(rows, position, self._videos)
                    position += len(rows)

        empty = union.schema.empty_table().append_column(PROBLEM, pa.array([], pa.string()))
        return StreamedListing(
            columns=_references(empty, 0, self._videos).schema,
            layout=layout,
            read=read,
            keys_are_positions=True,
            tables=[[part.file.source, part.file.size, part.file.mtime] for part in union.parts],
            classes=union.labels.classes if union.labels else [],
            options=options,
            types=union.types,
            interpretation=union.interpretation,
            warnings=union.labels.warnings if union.labels else [],
        )

    def _files(self) -> list[walk.Found]:
        found: dict[str, walk.Found] = {}
        for path in self.paths:
            files = sorted(walk.root(path).files)
            if [file.source for file in files] != [path]:  # a file named outright may be any text
                files = [f for f in files if read.format_of(f.name) in read.SUFFIXES]
                if any(read.format_of(file.name) == ".parquet" for file in files):
                    files = [file for file in files if read.format_of(file.name) == ".parquet"]
            if not files:
                raise UsageError(f"Found no tables in {path}.")
            found |= {file.source: file for file in files}
        return list(found.values())


def _references(rows: pa.Table, position: int, videos: bool) -> pa.Table:
    columns = {name: rows[name] for name in rows.column_names if name != PROBLEM}
    if "inside" not in columns:
        columns["source"] = pc.utf8_trim_whitespace(columns["source"].fill_null(""))
    if videos:
        columns[NAME] = columns["source"]
    columns[FROM_TABLE] = np.ones(len(rows), bool)
    keys = pa.array(np.arange(position, position + len(rows))).cast(pa.string())
    reasons = pc.if_else(rows[PROBLEM].is_valid(), "bad_row", pa.scalar(None, pa.string()))
    failures = {"failure_reason": reasons, "failure_message": rows[PROBLEM]}
    return reference_table({"key": pc.utf8_lpad(keys, 9, "0"), **failures, **columns})


def _names(given: Names) -> list[str] | None:
    if isinstance(given, str):
        return [name.strip() for name in given.split(",") if name.strip()]
    return None if given is None else list(given)
