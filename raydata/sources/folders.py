"""What sources of files share: keys, class and split folders, `--classes` and `--list`."""

import functools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import UsageError, opt
from raydata.sources import splits
from raydata.sources.files import archives, walk
from raydata.sources.listing import REFERENCE, FileListing, Source, given_paths
from raydata.sources.metadata import class_folders, lists, sidecars
from raydata.sources.metadata.class_folders import Folder
from raydata.sources.metadata.classes import class_map, class_numbers
from raydata.sources.metadata.inputs import Inputs, kind_of
from raydata.sources.tables import read
from raydata.sources.tables.roles import Roles, Rows, needs_a_table

Classes = storage.PathLike | Iterable[str] | None
Lists = storage.PathLike | Sequence[storage.PathLike] | None
_BATCH = 1 << 16
_FOLDER = "__folder"
_WITH_FOLDER = REFERENCE.append(pa.field(_FOLDER, pa.int32()))
_DESCRIBING = {".txt", ".cls", ".json", ".jsonl", ".csv", ".tsv", ".parquet"}


class Entry(NamedTuple):
    key: str
    file: walk.Found
    folder: Folder


def entries(paths: list[str], members: walk.Members | None = None) -> Iterator[Entry]:
    roots = [walk.root(path, members) for path in paths]
    prefixes = walk.root_names([root.folder for root in roots])
    for number, (root, prefix) in enumerate(zip(roots, prefixes, strict=True)):
        folders: dict[str, Folder] = {}
        for file in root.files:
            path = file.name.rpartition("/")[0]
            if (folder := folders.get(path)) is None:
                parts = tuple(path.split("/")) if path else ()
                folder = folders[path] = Folder(number, parts, file.source if file.inside else None)
            yield Entry(prefix + file.name, file, folder)


def members_of(archive: Entry, members: walk.Members) -> Iterator[Entry]:
    """As `entries` gives them if a glob names the archive."""
    folders: dict[str, Folder] = {}
    prefix = archive.key.removesuffix(archive.file.name)
    for file in walk.unpacked(archive.file, f"{archive.file.name}/", members):
        path = file.name.rpartition("/")[0]
        if path not in folders:
            folders[path] = Folder(archive.folder.source, tuple(path.split("/")), file.source)
        yield Entry(prefix + file.name, file, folders[path])


def with_suffix(
    found: Iterable[Entry], suffixes: Collection[str], other: Callable[[Entry], None]
) -> Iterator[Entry]:
    """The entries with one of `suffixes`, and folders that could not be listed."""
    for entry in found:
        if walk.suffix(entry.key) in suffixes or entry.key.endswith("/"):
            yield entry
        else:
            other(entry)


class OtherFiles:
    """Counts the files that are no inputs, and keeps those that may describe the inputs."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.kept: dict[str, walk.Found] = {}

    def add(self, entry: Entry) -> None:
        self.counts[kind := kind_of(entry.key)] += 1
        if kind in _DESCRIBING:
            self.kept[entry.key] = entry.file


def _references(found: Iterable[Entry]) -> tuple[pa.Table, list[Folder]]:
    """Sorted by key. In batches, because a million Python tuples take much more than Arrow."""
    batches, rows = [], []
    folders: dict[Folder, int] = {}
    for key, file, folder in found:
        reason, message = file.problem or (None, None)
        rows.append(
            (key, *file[1:5], None, reason, message, folders.setdefault(folder, len(folders)))
        )
        if len(rows) == _BATCH:
            batches.append(_batch(rows))
            rows = []
    table = pa.Table.from_batches([*batches, _batch(rows)], _WITH_FOLDER).sort_by("key")
    repeats = pc.equal(table["key"][1:], table["key"][:-1])
    if len(table) > 1 and pc.any(repeats).as_py():
        same = pc.equal(table["source"][1:], table["source"][:-1])
        if len(clashes := table["key"][1:].filter(pc.and_not(repeats, same))):
            raise UsageError(f"Two sources both give the key {clashes[0]}; rename one of them.")
        table = table.filter([True, *pc.invert(repeats).to_pylist()])  # one file, named twice
    return table, list(folders)


def _batch(rows: list[tuple[Any, ...]]) -> pa.RecordBatch:
    columns = list(zip(*rows, strict=True)) or [()] * len(_WITH_FOLDER)
    arrays = [pa.array(values, f.type) for values, f in zip(columns, _WITH_FOLDER, strict=True)]
    return pa.record_batch(arrays, _WITH_FOLDER)


class FolderSource(Source):
    noun: str

    @public
    def __init__(
        self,
        *paths: storage.PathLike | list[storage.PathLike],
        classes: Classes = None,
        list: Lists = None,
        class_depth: int | None = None,
        path_col: str | None = None,
        label_col: str | None = None,
        caption_col: str | None = None,
        group_col: str | None = None,
        split_col: str | None = None,
        label_type: str | None = None,
    ) -> None:
        self.paths = [storage.locate(path) for path in given_paths(paths, "folder")]
        is_names = classes is not None and not isinstance(classes, str | os.PathLike)
        self._classes = [*classes] if is_names else classes  # type: ignore[misc]
        self.fixes_classes = classes is not None
        lists = [list] if isinstance(list, str | os.PathLike) else list or ()
        self._lists = [storage.locate(path) for path in lists]
        if class_depth is not None and type(class_depth) is not int:
            raise UsageError(f"{opt('class_depth')} must be a whole number, not {class_depth!r}.")
        self._class_depth = class_depth
        self._roles = Roles(path_col, label_col, caption_col, group_col, split_col, label_type)

    @property
    def _members(self) -> walk.Members:
        return functools.partial(archives.members, all_links=self.listing_version > 1)

    def _inputs(
        self, found: Iterable[Entry], others: OtherFiles, class_depth: int | None = None
    ) -> Inputs:
        """With the classes and splits of their folders. `class_depth` is the layout's own."""
        self.check_reading({"class_depth": self._class_depth, **self._roles.given()})
        table, folders = _references(found)
        inputs = Inputs(table.drop_columns(_FOLDER), others.kept, others.counts)
        if not len(table):
            raise self._nothing_found(inputs)
        if self.listing_version == 1:
            meaning = class_folders.first_folders(folders)
        else:
            sizes = pc.value_counts(table[_FOLDER]).to_pylist()
            meaning = class_folders.meaning(
                {folders[size["values"]]: size["counts"] for size in sizes},
                self.paths,
                class_depth if self._class_depth is None else self._class_depth,
                set(class_numbers(self._classes).values()),
                sidecars.shard_archives(inputs),
            )
        names = [step.name if (step := meaning.classes.get(f)) else None for f in folders]
        inputs.set("class_name", pa.array(names, pa.string()).take(table[_FOLDER]))
        if meaning.splits:
            of_folders = pa.array(map(meaning.splits.get, folders), pa.string())
            inputs.set_splits(of_folders.take(table[_FOLDER]), "the folders")
        if meaning.classes and self.listing_version > 1:
            self._note_classes(inputs, meaning)
        elif meaning.wrapper:
            inputs.interpretation["wrapper"] = (
                f"{meaning.wrapper}/ (--class-depth 1 makes it a class)"
            )
        return inputs

    def _note_classes(self, inputs: Inputs, meaning: class_folders.Meaning) -> None:
        classes = {step.name for step in meaning.classes.values()}
        depths = sorted({step.depth for step in meaning.classes.values()})
        has_choice = any(len(folder.parts) > 1 for folder in meaning.classes)
        other = " (--class-depth chooses another)" if has_choice and not self._class_depth else ""
        inputs.interpretation["labels"] = (
            f"the folders at depth {' and '.join(map(str, depths))}{other}"
        )
        plain = {
            f.source for f, step in meaning.classes.items() if step.depth == 1 and not f.archive
        }
        for source in (self.paths[number] for number in sorted(plain)):
            empty = class_folders.empty_folders(source, classes)
            if splits.usual_name(source.rpartition("/")[2]):
                classes |= {*empty, *class_folders.classes_of_other_splits(source, classes)}
            elif empty:
                inputs.warnings.append(f"the folder {empty[0]} is empty, and so is no class")
        inputs.classes = sorted(classes)

    def _nothing_found(self, inputs: Inputs) -> UsageError:
        counts, advice = inputs.passed_over, ""
        if archive := next((kind for kind in (".tar", ".zip") if counts[kind]), None):
            advice = f" To read archives, name them: '{self.paths[0]}/*{archive}'."
        elif counts[".parquet"]:
            advice = " Images in Parquet are read by `raydata urls --image-col NAME`."
        others = f", only {counts.total()} other files" if counts.total() else ""
        where = storage.printable(", ".join(self.paths[:3]))
        advice = advice if self.noun == "images" else ""
        return UsageError(f"Found no {self.noun} in {where}{others}.{advice}")

    def _describe(
        self, inputs: Inputs, spans: bool = False, reserved: Collection[str] = ()
    ) -> None:
        """Apply the first kind of table that there is."""
        rows = Rows(
            self._roles, spans, self.listing_version, reserved, class_numbers(self._classes)
        )
        if self._lists:
            uris = (
                self._lists if self.listing_version > 1 else self._lists[-1:]
            )  # which took the last
            lists.apply_lists(inputs, uris, rows)
        elif self.listing_version > 1 and not any(read(inputs, rows) for read in _FOUND_TABLES):
            needs_a_table(self._roles)
            is_table = (k for k in inputs.others if read.format_of(k) in (".csv", ".tsv"))
            if "labels" not in inputs.interpretation and (table := min(is_table, default=None)):
                inputs.interpretation["labels"] = f"none; if {table} holds them, give it as --list"

    def _listing(self, inputs: Inputs) -> FileListing:
        found, roles = inputs.classes_in_use(), self._roles
        return FileListing(
            table=inputs.table,
            list_file=self._lists[-1] if self._lists else None,
            classes=class_map(self._classes, found) or list(dict.fromkeys(inputs.classes + found)),
            passed_over={kind: n for kind, n in sorted(inputs.passed_over.items()) if n},
            # These give a column its meaning, which no comparison of the inputs would show.
            options={"group_col": roles.group_col, "split_col": roles.split_col},
            types=inputs.types,
            interpretation=inputs.interpretation,
            warnings=inputs.warnings,
        )


_FOUND_TABLES = (lists.apply_metadata, sidecars.apply_sidecars)
