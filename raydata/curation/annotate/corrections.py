"""`annotate --table` joins a table's columns to a dataset by key, and corrects those it has."""

import json
import re
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import (
    Caption,
    ColumnType,
    Label,
    LabelSet,
    Number,
    SplitName,
    Tensor,
    Value,
    for_arrow_type,
)
from raydata.columns.conventions import KEY, usual_type
from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.sources.splits import SPLIT
from raydata.sources.tables import cells, numbers
from raydata.sources.tables.labels import Labels, as_cell
from raydata.sources.tables.read import Table, find_column
from raydata.sources.tables.roles import split_column, split_names
from raydata.store.annotations import ColumnChange, check_replaceable
from raydata.store.job import Annotation
from raydata.store.scan import read_columns

_EXAMPLES = 5
_URL_KEY_DIGITS = 9
_PANDAS_INDEX = re.compile(r"__index_level_[0-9]+__")
_NO_LABEL = ("-1", "-1.0", ("-1",))  # as readers give a row that has none
_LABEL_TYPES = {Label: "class", LabelSet: "multi", Number: "number"}


@dataclass
class Joined:
    """These counts say what a table did."""

    matched: int = 0  # rows of the dataset
    unmatched: int = 0  # keys of the table
    unmatched_examples: list[str] = field(default_factory=list)
    changed: dict[str, int] = field(default_factory=dict)  # values, by column
    new_classes: list[str] = field(default_factory=list)
    not_numbers: dict[str, str] = field(default_factory=dict)  # a cell that made a column text


class Corrections:
    """The table is held in memory. An empty cell says nothing, and leaves its row as it is."""

    def __init__(self, path: storage.PathLike, key_col: str | None, known: list[str]) -> None:
        """A column whose name is among `known`, but for letter case and spacing, takes that."""
        self.uri = storage.locate(path)
        if not storage.info(self.uri).is_file:
            raise UsageError(f"{opt('table')} takes a file, and there is none at {self.uri}.")
        advice = "" if key_col else f"; {opt('key_col')} names the one that holds the keys"
        self._file = file = Table(self.uri, [key_col or KEY], advice=advice, whole=True)
        own = [n for n in file.schema.names if n != file.main and not _PANDAS_INDEX.fullmatch(n)]
        known = list(dict.fromkeys([*known, "caption", "label", SPLIT]))
        self._headers = {find_column(known, [name]) or name.strip(): name for name in own}
        if not own or len(self._headers) < len(own):
            what = "two columns of one name" if own else f"no column beside {file.main}"
            raise UsageError(f"{self.uri} has {what}.")
        self._table = file.whole([file.main, *own])
        if problems := self._table[cells.PROBLEM].drop_null():
            raise UsageError(f"A row of the table is not sound: {problems[0].as_py()}.")

    @property
    def names(self) -> list[str]:
        return list(self._headers)

    def join(self, columns: ColumnChange) -> Joined:
        """Write the values that differ from the dataset's into the change."""
        rows = _whole(columns, KEY).cast(pa.string())
        # Clips, and the rows of an image with several captions, add #n to their input's key.
        inputs = pc.replace_substring_regex(rows, r"#\d+$", "")
        known = pa.chunked_array([*rows.chunks, *inputs.chunks], pa.string())
        keys = self._keys(known)
        unmatched = pc.unique(keys.filter(pc.invert(pc.is_in(keys, known))))
        matched = pc.sum(pc.or_(pc.is_in(rows, keys), pc.is_in(inputs, keys))).as_py()
        if not matched:
            like = f", whose keys are like {rows[0].as_py()!r}" if len(rows) else ""
            raise UsageError(
                f"No key of {self.uri}, such as {keys[0].as_py()!r}, is in the dataset{like}."
            )
        joined = Joined(matched, len(unmatched), unmatched[:_EXAMPLES].to_pylist())
        used = pc.is_in(keys, known)  # the other rows decide no type, and add no class
        keys = keys.filter(used)
        for name, header in self._headers.items():
            column = self._table[header].filter(used)
            kind, values, classes = self._typed(columns, name, column)
            is_new_text = kind == Value(pa.string()) and name not in columns.manifest.job.columns
            if is_new_text and self._file.is_text:
                for odd in numbers.odd_cells(self._file.as_numbers(values))[:1]:
                    joined.not_numbers[name] = odd.as_py()
            says = values.is_valid()
            if isinstance(kind, Label | LabelSet):
                says = pc.or_(says, pa.array(as_cell(c) in _NO_LABEL for c in column.to_pylist()))
            given, values = keys.filter(says), values.filter(says)
            self._check_agree(name, given, values)
            places = pc.coalesce(pc.index_in(rows, given), pc.index_in(inputs, given))
            values, is_given = values.take(places), np.array(places.is_valid())
            joined.changed[name] = _put(columns, name, kind, values, is_given, classes)
            joined.new_classes += classes
        return joined

    def _keys(self, known: pa.ChunkedArray) -> pa.ChunkedArray:
        """Spell the keys as the dataset does. A spreadsheet takes the noughts off a row number."""
        keys = self._cast(self._file.main, self._table[self._file.main], pa.string()).fill_null("")
        tidy = pc.replace_substring(pc.utf8_trim_whitespace(keys), "\\", "/")
        padded = pc.if_else(pc.utf8_is_digit(tidy), pc.utf8_lpad(tidy, _URL_KEY_DIGITS, "0"), tidy)
        for other in (tidy, padded):
            keys = pc.if_else(
                pc.and_not(pc.is_in(other, known), pc.is_in(keys, known)), other, keys
            )
        return keys

    def _check_agree(self, name: str, keys: pa.ChunkedArray, values: pa.ChunkedArray) -> None:
        first = np.asarray(pc.index_in(keys, keys))
        again = np.flatnonzero(first != np.arange(len(keys)))
        if len(differing := again[_differ(values.take(again), values.take(first[again]))]):
            key = keys[int(differing[0])].as_py()
            raise UsageError(f"{self.uri} gives {key!r} two different values of {name}.")

    def _typed(
        self, columns: ColumnChange, name: str, column: pa.ChunkedArray
    ) -> tuple[ColumnType, pa.ChunkedArray, list[str]]:
        """Return a column's type, its values in that type, and the classes that they add."""
        job = columns.manifest.job
        kind = job.columns.get(name)
        if pa.types.is_dictionary(column.type) or pa.types.is_large_string(column.type):
            column = column.cast(getattr(column.type, "value_type", pa.string()))
        if column.type == pa.string():
            column = pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
        elif pa.types.is_floating(column.type):  # as pandas holds an empty cell
            column = pc.if_else(pc.is_nan(column), None, column)
        is_numbered = isinstance(kind, Label) and pa.types.is_integer(kind.arrow_type)
        if (kind is None and isinstance(usual_type(name), Label)) or (
            isinstance(kind, Number)
            or (job.classes and (is_numbered or isinstance(kind, LabelSet)))
        ):
            return self._labels(name, kind, column, job.classes)
        if kind is None and isinstance(usual_type(name), Caption):
            kind = Caption()
        elif kind is None and split_column([name], lambda _: column, None, self.uri):
            kind = SplitName()
        if isinstance(kind, SplitName):
            column = split_names(column)
        kind = kind or self._inferred(column)
        return kind, self._cast(name, column, kind.arrow_type), []

    def _inferred(self, column: pa.ChunkedArray) -> ColumnType:
        if self._file.is_text:
            texts = self._file.as_numbers(column).drop_null()
            # 007 is a name, and so is a whole number of more digits than a float keeps.
            is_padded = pc.any(pc.match_substring_regex(texts, r"^-?0\d")).as_py()
            is_long = pc.any(pc.match_substring_regex(texts, r"^-?\d{16,}$")).as_py()
            for kind in (pa.int64(), pa.bool_() if is_long else pa.float64(), pa.bool_()):
                if len(texts) and not is_padded and _fits(texts, kind):
                    return Value(kind)
        elif cells.is_list(column.type) and pa.types.is_floating(column.type.value_type):
            lengths = pc.unique(pc.list_value_length(column)).drop_null().to_pylist()
            if len(lengths) == 1 and lengths[0] and not pc.list_flatten(column).null_count:
                return Tensor(pa.list_(column.type.value_type, lengths[0]))
        return for_arrow_type(pa.string() if column.type == pa.null() else column.type)

    def _cast(self, name: str, column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
        given = column
        if column.type == pa.string() and pa.types.is_nested(kind):
            column, faults = cells.from_values(list(map(_from_json, column.to_pylist())), kind)
        else:
            if column.type == pa.string() and not pa.types.is_string(kind):
                column = self._file.as_numbers(column)
                if pa.types.is_integer(kind):
                    column = pc.replace_substring_regex(column, r"\.0+$", "")
            column, faults = cells.converted(column, kind)
        if faults:
            cell = given[min(faults)].as_py()
            raise UsageError(f"The column {name} holds {kind}, and {self.uri} gives {cell!r:.60}.")
        return column

    def _labels(
        self, name: str, kind: ColumnType | None, column: pa.ChunkedArray, classes: list[str]
    ) -> tuple[ColumnType, pa.ChunkedArray, list[str]]:
        """A cell is a class's name or its number. Classes that the dataset lacks come last."""
        texts, where = list(map(as_cell, column.to_pylist())), f"the column {name} of {self.uri}"
        distinct = set(texts) - {None}
        numbered = dict(enumerate(self._file.class_names(self._headers[name]) or classes))
        names = {str(number): each for number, each in numbered.items()}
        wanted = _LABEL_TYPES[type(kind)] if kind else None
        labels = Labels(distinct, where, wanted, names, list(numbered.values()) != classes)
        values, faults = labels.read(texts)
        if faults:
            raise UsageError(f"A row of {self.uri} cannot be used: {faults[min(faults)]}.")
        if labels.kind == "number":
            kind = kind or Number(labels.arrow_type)
            return kind, self._cast(name, pa.chunked_array([values]), kind.arrow_type), []
        new = [each for each in dict.fromkeys(labels.classes) if each not in set(classes)]
        indices = [int(each) for each in new if re.fullmatch("0|[1-9][0-9]{0,4}", each)]
        if indices and classes == [str(n) for n in range(len(classes))]:
            new = list(dict.fromkeys([*map(str, range(len(classes), max(indices) + 1)), *new]))
        elif indices and not any(map(str.isdigit, classes)):
            raise UsageError(
                f"The label {indices[0]} in {self.uri} is no class: give the classes by name, or "
                f"all by their numbers from 0 to {len(classes) - 1}."
            )
        index = {each: number for number, each in enumerate([*classes, *new])}
        kind = kind or (Label() if labels.kind == "class" else LabelSet())
        numbered_cells = [
            [index[each] for each in cell] if isinstance(cell, list) else index.get(cell)
            for cell in values.to_pylist()
        ]
        return kind, pa.chunked_array([kind.to_arrow(numbered_cells)]), new


def _put(
    columns: ColumnChange,
    name: str,
    kind: ColumnType,
    values: pa.ChunkedArray,
    given: np.ndarray,
    classes: list[str],
) -> int:
    """Write the values that differ from the dataset's, and return how many they are."""
    now = columns.manifest
    if name in now.job.spec.small:
        rows = np.flatnonzero(given)
        held = _whole(columns, name).take(rows).cast(kind.arrow_type)
        given[rows] = _differ(values.take(rows), held)
    if not (annotation := now.annotations.get(name)):
        if not given.any():
            return 0
        check_replaceable(now.built, name, kind)
        if name in now.built.spec.blobs and not given.all():
            raise UsageError(f"A table must give the stored column {name} for every row, or none.")
        inputs = tuple(filter(None, [now.built.spec.picture, name]))
        annotation = Annotation(kind, "table", inputs, partial=True)
    columns.declare(
        {name: replace(annotation, outdated=0, classes=(*annotation.classes, *classes))}
    )
    columns.put(name, values, given)
    return int(given.sum())


def _whole(columns: ColumnChange, name: str) -> pa.ChunkedArray:
    return read_columns(columns.preview, columns.manifest, [name])[name]


def _differ(first: pa.ChunkedArray, second: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_nested(first.type) or isinstance(first.type, pa.BaseExtensionType):
        pairs = zip(first.to_pylist(), second.to_pylist(), strict=True)
        return np.array([one != other for one, other in pairs], bool)
    one_is_null = pc.xor(first.is_null(), second.is_null())
    return np.asarray(pc.coalesce(pc.not_equal(first, second), one_is_null), bool)


def _fits(texts: pa.ChunkedArray, kind: pa.DataType) -> bool:
    try:
        texts.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _from_json(text: str | None) -> object:
    try:
        return text and json.loads(text)
    except (ValueError, RecursionError):
        return text
