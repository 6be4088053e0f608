"""`Inputs` is a listing of files while the metadata layouts add to it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Columns, SplitName
from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.core.ledger import Ledger
from raydata.sources.files import archives, walk
from raydata.sources.files.entries import Entry, Folder
from raydata.sources.listing import (
    BOX_NAMES,
    CLASS_NAMES,
    COMPANION,
    NUMBER,
    REFERENCE,
    FileListing,
    Source,
)
from raydata.sources.metadata.classes import class_map, class_numbers
from raydata.sources.options import FolderOptions
from raydata.sources.splits import SPLIT
from raydata.sources.tables.cells import with_column

_BATCH = 1 << 16
_FOLDER = "__folder"
_WITH_FOLDER = REFERENCE.append(pa.field(_FOLDER, pa.int32()))


@dataclass
class Inputs:
    """A source fills this with its files, and each layout then adds what its metadata says."""

    source: Source
    options: FolderOptions
    describing: Collection[str] = ()  # the suffixes of the other files that a layout may read
    table: pa.Table = None  # the references, sorted by key
    folders: list[Folder] = field(default_factory=list)
    folder_numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    others: dict[str, walk.ListedFile] = field(default_factory=dict)  # with those suffixes, by key
    members: list[str] = field(default_factory=list)  # the keys of all the other files in tars
    samples: dict[str, str] = field(default_factory=dict)  # by key, where that is not its stem
    passed_over: Counter[str] = field(default_factory=Counter)
    class_depth: int | None = None  # where the source knows it, unless the user gives another
    classes: list[str] = field(default_factory=list)  # if empty, those in use, sorted
    types: Columns = field(default_factory=dict)  # as in `Listing`
    kind: str | None = None  # as in `Listing`
    has_table: bool = False  # only one layout of tables describes the inputs
    interpretation: dict[str, str] = field(default_factory=dict)  # for the summary
    ledger: Ledger = field(default_factory=Ledger)

    def pass_over(self, entry: Entry) -> None:
        """Count a file that is no input, and keep it if it may describe one."""
        self.passed_over[kind := kind_of(entry.key)] += 1
        if kind in self.describing:
            self.others[entry.key] = entry.file
        if entry.file.inside and entry.file.is_in_tar:  # the first test spares most files a call
            self.members.append(entry.key)
        elif entry.file.problem and not walk.suffix(entry.key):  # perhaps a folder of a class
            self.ledger.add("broken_links", "links that lead to no file or folder", [entry.key])

    def members_of(self, archive: str) -> Iterator[tuple[str, int, str]]:
        """List an archive, as `archives.members` does."""
        hidden: list[str] = []
        yield from archives.members(archive, hidden=hidden)
        if hidden:
            text = "members of archives, left out for a later one of the same name"
            self.ledger.add("members_repeated", text, list(map(storage.printable, hidden)))

    def corrects(self, misreading: str) -> bool:
        return self.source.corrects(self.ledger, misreading)

    def take(self, entries: Iterable[Entry]) -> None:
        """Make these files the inputs."""
        # In batches, because a million Python tuples take much more memory than Arrow.
        batches, rows = [], []
        folders: dict[Folder, int] = {}
        for key, file, folder in entries:
            reason, message = file.problem or (None, None)
            number = folders.setdefault(folder, len(folders))
            rows.append((key, *file.place, None, reason, message, number))
            if len(rows) == _BATCH:
                batches.append(_batch(rows))
                rows = []
        table = pa.Table.from_batches([*batches, _batch(rows)], _WITH_FOLDER).sort_by("key")
        table = _without_repeats(table)
        self.table, self.folders = table.drop_columns(_FOLDER), list(folders)
        self.folder_numbers = table[_FOLDER].to_numpy()

    @property
    def keys(self) -> list[str]:
        return self.table["key"].to_pylist()

    @property
    def is_multi(self) -> bool:
        return getattr(self.options, "multi", False)

    @cached_property
    def class_numbers(self) -> dict[str, str]:
        """The name that `--classes` gives to each number."""
        return class_numbers(self.options.classes)

    def set(self, name: str, values: Any) -> None:
        """Give each input a value. A column whose name starts with `__` is not stored."""
        self.table = with_column(self.table, name, values)

    def by_folder(self, names: Iterable[str | None]) -> pa.Array:
        """Return a name for each input, from one for each of `folders`."""
        return pa.array(names, pa.string()).take(self.folder_numbers)

    def set_splits(self, names: Any, origin: str) -> None:
        self.set(SPLIT, names)
        self.types[SPLIT] = SplitName()
        self.interpretation["splits"] = origin

    def drop_labels(self) -> None:
        self.set("class_name", pa.nulls(len(self.table), pa.string()))
        self.classes = []
        self.interpretation.pop("labels", None)

    def fail(self, reason: str, messages: Any) -> None:
        """Fail the inputs whose message is not null, unless they have failed already."""
        if not isinstance(messages, pa.Array | pa.ChunkedArray):
            messages = pa.array(messages, pa.string())
        reasons = pc.if_else(messages.is_valid(), reason, pa.scalar(None, pa.string()))
        self.set("failure_reason", pc.coalesce(self.table["failure_reason"], reasons))
        self.set("failure_message", pc.coalesce(self.table["failure_message"], messages))

    def beside(self, suffix: str) -> list[str | None]:
        """Return the key of each input's namesake with this suffix, or [] if none has one."""
        stems = {
            key[: -len(suffix)]: key
            for key, file in self.others.items()
            if key.lower().endswith(suffix) and not file.problem
        }
        keys = [
            stems.get(key) or stems.get(walk.stem(key)) or stems.get(self.samples.get(key, ""))
            for key in (self.keys if stems else ())
        ]
        return keys if any(keys) else []

    def use(self, keys: list[str | None]) -> list[walk.ListedFile | None]:
        """Return these other files, which then no longer count as passed over."""
        files = {key: self.others.pop(key) for key in set(keys) if key}
        self.passed_over.subtract(map(kind_of, files))
        return [files[key] if key else None for key in keys]

    def use_sidecars(self, suffix: str, keys: list[str | None]) -> list[walk.ListedFile | None]:
        """Use the files that `beside` gave, and record the inputs and files without a partner."""
        files, own = self.use(keys), self.keys
        if lacking := [key for key, file in zip(own, files, strict=True) if not file]:
            self.ledger.add(
                "sidecars_missing", f"inputs with no {suffix} file, unlike others", lacking
            )
        folders = {key.rpartition("/")[0] for key in keys if key}
        strays = [
            k for k in self.others if k.lower().endswith(suffix) and k.rpartition("/")[0] in folders
        ]
        if strays:
            self.ledger.add("sidecars_unmatched", f"{suffix} files named like no input", strays)
        return files

    def listing(self) -> FileListing:
        if self.options.label_type == "none":
            self.drop_labels()
        columns = [self.table["class_name"]]
        for name in {CLASS_NAMES, BOX_NAMES}.intersection(self.table.column_names):
            columns.append(pc.list_flatten(self.table[name]))
        used = sorted({n for column in columns for n in pc.unique(column).drop_null().to_pylist()})
        classes = class_map(self.options.classes, used)
        if classes is None:
            _note_order(classes := list(dict.fromkeys(self.classes + used)), self.ledger)
        return FileListing(
            kind=self.kind,
            table=self.table,
            list_file=(self.options.list or [None])[-1],
            classes=classes,
            passed_over={kind: n for kind, n in sorted(self.passed_over.items()) if n},
            options=self.options.recorded(),
            types=self.types,
            interpretation=self.interpretation,
            ledger=self.ledger,
            has_labels=self.options.label_type != "none"
            and (not self.is_multi or bool(classes) or NUMBER in self.table.column_names),
        )


def kind_of(key: str) -> str:
    """Return the name under which the summary counts a file that was passed over."""
    return walk.suffix(key) or "no extension"


def sample_key(key: str) -> str:
    """Return a tar member's key as WebDataset has it: up to the first dot of its name."""
    folder, slash, name = key.rpartition("/")
    return folder + slash + name.partition(".")[0]


def companions(files: list[walk.ListedFile | None]) -> pa.Array:
    return pa.array([file and file.place for file in files], COMPANION)


def _note_order(classes: list[str], ledger: Ledger) -> None:
    """Classes are sorted as text, which surprises whoever has numbered them."""
    parts = [re.fullmatch(r"(\D*)(\d{1,9})", name) for name in classes]
    numbers = [int(found[2]) for found in parts if found]
    if len(numbers) < len(classes) or len({found[1] for found in parts if found}) != 1:
        return
    is_plain = all(name == str(number) for name, number in zip(classes, numbers, strict=True))
    wanted = list(range(len(numbers))) if is_plain else sorted(numbers)
    if numbers != wanted and classes == sorted(classes):
        label = next(at for at, number in enumerate(numbers) if number != wanted[at])
        text = f"classes are numbered in their order as text, so {classes[label]} has the label"
        ledger.add("class_order", f"{text} {label}", remedy="--classes fixes another order")


def _batch(rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
    columns = list(zip(*rows, strict=True)) or [()] * len(_WITH_FOLDER)
    arrays = [pa.array(values, f.type) for values, f in zip(columns, _WITH_FOLDER, strict=True)]
    return pa.record_batch(arrays, _WITH_FOLDER)


def _without_repeats(table: pa.Table) -> pa.Table:
    """Take a file once if two sources name it, and refuse two files with one key."""
    repeats = pc.equal(table["key"][1:], table["key"][:-1])
    if len(table) < 2 or not pc.any(repeats).as_py():
        return table
    same = pc.equal(table["source"][1:], table["source"][:-1])
    if len(clashes := table["key"][1:].filter(pc.and_not(repeats, same))):
        raise UsageError(f"Two sources both give the key {clashes[0]}; rename one of them.")
    return table.filter([True, *pc.invert(repeats).to_pylist()])
