"""Every source gives a listing: references to its inputs, in order."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import BOX_LABELS, Columns, LabelSet, Number, Value, for_field
from raydata.columns.boxes import (
    BOX_AREAS,
    BOX_IDS,
    BOX_TYPES,
    TO_ORIGINAL,
    BoxAreas,
    BoxIds,
    ToOriginal,
)
from raydata.columns.instances import INSTANCES, Instances
from raydata.columns.keypoints import KEYPOINTS, Keypoints
from raydata.core import seeds
from raydata.core.errors import BadInput, UsageError
from raydata.core.ledger import Ledger
from raydata.core.records import GIVEN_BY as GIVEN_BY
from raydata.core.records import File, Reference
from raydata.sources.shuffle import shuffled
from raydata.store.job import LISTING_VERSION
from raydata.store.layout import Layout

# A reference's bookkeeping. Its other columns, such as `label` or `caption`, go into its rows.
REFERENCE = pa.schema(
    {
        "key": pa.string(),
        "source": pa.string(),
        "size": pa.int64(),
        "mtime": pa.int64(),  # nanoseconds
        "inside": pa.string(),  # where in `source`, if that holds many inputs
        "class_name": pa.string(),
        "failure_reason": pa.string(),  # set if the listing already shows that it cannot work
        "failure_message": pa.string(),
    }
)
# A second file that belongs to an input: its caption, its mask or a frame.
COMPANION = pa.struct([REFERENCE.field(name) for name in ("source", "size", "mtime", "inside")])
PRIVATE = "__"  # starts the names of a source's own further bookkeeping columns
NAME = "__name"  # a video's key, before a list can repeat it, or its URL
# In place of `class_name`: a label that is a number, several classes, or the class of each box.
NUMBER, CLASS_NAMES, BOX_NAMES = "__number", "__class_names", "__box_names"
# Four numbers for each box, and a description of the picture that they were drawn on.
BOX_CORNERS, BOX_FRAME = "__box_corners", "__box_frame"
BOX_CATEGORIES = "__box_categories"  # their ids, so that an update notices when these change
KEEPS_WARP = "__keeps_warp"  # references that have it give their rows the column `to_original`
OUTLINES, SEGMENTS_FILE = "__outlines", "__segments"  # the companion is a panoptic PNG
POINTS, POINTS_MIRRORED = "__points", "__points_mirrored"  # the latter has two bytes for each
CAPTION_FILE = "__caption"  # the companion that holds an input's caption
# A row's several pictures: their files, and their names or URLs as its table gives them.
PICTURES, PICTURE_NAMES = "__pictures", "__picture_names"
# Before a column's name: the companion is a further picture of a table's row, or a mask.
FURTHER_IMAGE, FURTHER_MASK = "__image:", "__mask:"
_RESERVED = {
    *REFERENCE.names,
    *("shard", "label", "caption", "url", "sha256", "exif", "image", "mask", "clip", "names"),
    *("width", "height", "original_width", "original_height", "text_embedding", "text_mask"),
    *("first_frame", "step", "timestamps", "timestamp", "frame", "frame_bytes", "x_data", "y_data"),
}


def carried_name(name: str) -> str:
    """Return the name under which a column of the user's is stored."""
    return f"table_{name}" if not name or name in _RESERVED or name.startswith(PRIVATE) else name


def carried_names(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Return each column's `carried_name`, changed if another has it or it is `taken`."""
    stored: dict[str, str] = {}
    for name in names:
        new = carried_name(name)
        while new in taken or new in stored.values() or (new != name and new in names):
            new = f"table_{new}"
        stored[name] = new
    return stored


def carried_fields(schema: pa.Schema) -> list[pa.Field]:
    return [f for f in schema if f.name not in REFERENCE.names and not f.name.startswith(PRIVATE)]


def carried_columns(schema: pa.Schema) -> Columns:
    """Return the columns that pass from labelled references to their rows."""
    columns = {f.name: for_field(f, tensors=False) for f in carried_fields(schema)}
    if NUMBER in schema.names:
        columns["label"] = Number(schema.field(NUMBER).type)
    elif CLASS_NAMES in schema.names:
        columns["label"] = LabelSet()
    return columns


def object_columns(schema: pa.Schema) -> Columns:
    """Return the columns that the objects of these references become."""
    names = schema.names
    columns = dict(BOX_TYPES) if BOX_NAMES in names else {}
    if BOX_CATEGORIES in names:
        columns |= {BOX_IDS: BoxIds(), BOX_AREAS: BoxAreas()}
    if KEEPS_WARP in names:
        columns[TO_ORIGINAL] = ToOriginal()
    if OUTLINES in names:
        columns[INSTANCES] = Instances()
    if POINTS in names:
        columns[KEYPOINTS] = Keypoints.named(
            [""] * (schema.field(POINTS_MIRRORED).type.byte_width // 2)
        )
    return columns


def reference_table(columns: Mapping[str, Any]) -> pa.Table:
    """Make references of `columns`, with nulls for the bookkeeping that they do not give."""
    count = len(columns["key"])
    fixed = {
        f.name: _typed(columns[f.name], f.type) if f.name in columns else pa.nulls(count, f.type)
        for f in REFERENCE
    }
    return pa.table({**columns, **fixed}).select(
        [*fixed, *(name for name in columns if name not in fixed)]
    )


def _typed(values: Any, kind: pa.DataType) -> pa.Array:
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, kind)


def as_records(table: pa.Table) -> list[Reference]:
    """Return the rows of a table of references."""
    columns = table.to_pydict()
    files = map(File.from_plan, *(columns[name] for name in ("source", "size", "mtime", "inside")))
    references = list(map(Reference, columns["key"], files))
    for name in table.column_names:
        if name not in REFERENCE.names:
            private = name.startswith(PRIVATE)
            for reference, value in zip(references, columns[name], strict=True):
                (reference.details if private else reference.values)[name] = value
    problems = zip(references, columns["failure_reason"], columns["failure_message"], strict=True)
    for reference, reason, message in problems:
        if reason:
            reference.problem = BadInput(reason, message)
    return references


def labelled(references: pa.Table, classes: list[str]) -> pa.Table:
    """Add the labels that the references' class names have among `classes`."""
    known, names = pa.array(classes, pa.string()), references.column_names
    if BOX_NAMES in names:
        references = references.append_column(BOX_LABELS, _indices(references[BOX_NAMES], known))
    if NUMBER in names:
        labels = references[NUMBER]
    elif CLASS_NAMES in names:
        labels = _indices(references[CLASS_NAMES], known)
    else:
        labels = pc.index_in(references["class_name"], known).cast(pa.int64())
    return references.append_column("label", labels)


def video_names(references: pa.Table) -> pa.ChunkedArray:
    """Return a name that all the spans of one video share, and the key of any other input."""
    has_videos = NAME in references.column_names
    return pc.coalesce(references[NAME if has_videos else "key"], references["key"])


def video_numbers(references: pa.Table) -> np.ndarray:
    """Return which video each reference is a span of, counted as they first appear."""
    names = video_names(references).cast(pa.large_string()).combine_chunks()
    return names.dictionary_encode().indices.to_numpy()


def unlabelled(references: pa.Table) -> pa.Table:
    has_boxes = BOX_NAMES in references.column_names
    return references.drop_columns(["label", *[BOX_LABELS] * has_boxes])


def _indices(lists: pa.ChunkedArray, known: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    ends = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    indices = pc.index_in(pc.list_flatten(lists), known).cast(pa.int64()).combine_chunks()
    return pa.ListArray.from_arrays(ends, indices, mask=lists.is_null().combine_chunks())


@dataclass(frozen=True, kw_only=True)
class Listing(ABC):
    kind: str | None = None  # names the decoder, if the inputs need another than their source's
    classes: list[str] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)
    tables: list[list[Any]] = field(default_factory=list)  # path, size and time of each
    options: dict[str, Any] = field(default_factory=dict)  # recorded beside the user's
    types: Columns = field(default_factory=dict)  # that say more than the Arrow types do
    interpretation: dict[str, str] = field(default_factory=dict)
    ledger: Ledger = field(default_factory=Ledger)
    has_labels: bool = True  # without them, the rows have no column `label`

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    def no_references(self) -> pa.Table:
        """Arrow's own `empty_table` fails for a struct that holds JSON."""
        return pa.table([pa.nulls(0, field.type) for field in self.schema], schema=self.schema)

    def typed(self, columns: Columns) -> Columns:
        """Give the splits, groups and objects among `columns` their own types."""
        own = {
            n: dataclasses.replace(k, arrow_type=columns[n].arrow_type)
            if isinstance(k, Value)
            else k
            for n, k in self.types.items()
        }
        return {n: kind for n, kind in (columns | own).items() if n != "label" or self.has_labels}

    @abstractmethod
    def references(self, start: int = 0) -> Iterator[pa.Table]:
        """Yield the references. Where keys are positions, `start` is the first."""


@dataclass(frozen=True, kw_only=True)
class FileListing(Listing):
    """These inputs were found by walking folders, and are held in memory."""

    table: pa.Table
    list_file: str | None = None  # stands for GIVEN_BY where the references lack that

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    def arranged(self, layout: Layout, by: str | None = None) -> "FileListing":
        """Apply `--shuffle`, which hashes the column `by` or else the video, and `--limit`."""
        table = self.table
        if layout.shuffle is not None:
            names = table[by] if by else video_names(table)
            draws = (seeds.hashed(layout.shuffle, name) for name in names.to_pylist())
            table = table.take(np.argsort(np.fromiter(draws, np.uint64), kind="stable"))
        return dataclasses.replace(self, table=table.slice(0, layout.limit))

    def references(self, start: int = 0) -> Iterator[pa.Table]:
        yield self.table


@dataclass(frozen=True, kw_only=True)
class StreamedListing(Listing):
    """These inputs are rows of `tables`, too many to hold. The files stand for their rows."""

    columns: pa.Schema
    layout: Layout
    read: Callable[[list[str], int], Iterable[pa.Table]]  # from paths and a first position
    keys_are_positions: bool = False
    skip: int = 0  # the first references, which a trial has built already

    @property
    def schema(self) -> pa.Schema:
        return self.columns

    def references(self, start: int = 0) -> Iterator[pa.Table]:
        tables = self.read([path for path, *_ in self.tables], start)
        if self.layout.shuffle is not None:
            tables = shuffled(tables, self.layout.shuffle, NAME)
        left, skip = self.layout.limit, self.skip
        for table in tables:
            yield table.slice(0, left).slice(min(skip, len(table)))
            skip = max(0, skip - len(table))
            if left is not None and (left := left - len(table)) <= 0:
                return


class Source(ABC):
    """A source lists its inputs."""

    kind: str  # names its decoder, in `decoders.decoder`
    paths: list[str]
    fixes_classes = False
    listing_version = LISTING_VERSION

    @abstractmethod
    def scan(self, layout: Layout) -> Listing: ...

    def defaults(self) -> dict[str, Any]:
        """Return the options that follow from the source, unless the user gives them."""
        return {}

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Refuse a build's options that would suit this source if it were made differently."""
        return

    def with_listing_version(self, listing_version: int) -> Self:
        """Return this source, listed as a dataset's first inputs were."""
        source = copy.copy(self)
        source.listing_version = listing_version
        return source

    def corrects(self, ledger: Ledger, misreading: str) -> bool:
        """Say whether to avoid a misreading that listing version 2 had. Ask only where it would
        make a difference: a dataset of that version keeps it, and its ledger says so."""
        if self.listing_version > 2:
            return True
        text = f"an earlier raydata began this dataset, and {misreading}"
        ledger.add("earlier_reading", text, remedy="--overwrite builds it again, corrected")
        return False


def given_paths(paths: tuple[Any, ...], noun: str) -> list[Any]:
    """Paths come one by one, or as one list."""
    flat = list(paths[0]) if len(paths) == 1 and isinstance(paths[0], list | tuple) else list(paths)
    if not flat:
        raise UsageError(f"Name at least one {noun}.")
    return flat
