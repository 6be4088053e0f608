"""A census counts the rows of each class and split in the index, and says what looks wrong."""

import contextlib
import functools
import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from raydata.columns import ClassList, Label, SplitName, first_of
from raydata.core.errors import DamagedError
from raydata.core.ledger import Entry, Ledger, escaped
from raydata.store.band_statistics import BandStatistics, band_statistics
from raydata.store.folder import DatasetFolder, summary
from raydata.store.job import Job, Manifest
from raydata.store.placeholders import suspected_placeholders
from raydata.store.scan import scan

_SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_MANY_CLASSES = 20
# Of the files that a listing passes over, these may be data that its user expects to have.
_UNMATCHED = {
    "not in the list": "files that the list does not name, left out",
    "not in the annotations": "images that the annotations do not name, left out",
    "masks without an image": "masks that have no image, left out",
}
_DATA_SUFFIXES = {
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
    *(".dcm", ".exr", ".fits", ".hdr", ".jxl", ".nii", ".psd", ".svg", ".svs", ".tga"),
    *(".avi", ".dv", ".mkv", ".mov", ".mp4", ".mpg", ".mxf", ".vob", ".webm"),
    *(".flac", ".m4a", ".mp3", ".ogg", ".wav"),
    *(".npy", ".npz", ".7z", ".rar", ".tar", ".tgz", ".zip"),
}


@dataclass
class Census:
    classes: dict[str, int] = field(default_factory=dict)  # examples: rows, or else boxes
    unlabelled: int = 0  # rows
    splits: Counter[str | None] = field(default_factory=Counter)
    classes_by_split: dict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))
    ledger: Ledger = field(default_factory=Ledger)  # the manifest's, and what these counts show
    bands: BandStatistics | None = None

    def summary(self, manifest: Manifest, complete: bool = True) -> dict[str, Any]:
        """Return what `raydata inspect --json` prints."""
        bands = {"bands": self.bands.to_json()} if self.bands else {}
        return summary(manifest, complete, self.ledger) | bands

    def reviewed(self, manifest: Manifest) -> "Census":
        """Add the manifest's ledger, and what looks wrong in the counts."""
        self.ledger.extend(manifest.ledger())
        for kind, text in self._doubts():
            self.ledger.add(kind, text)
        self.ledger.extend(_passed_over(manifest.built))
        return self

    def warnings(self) -> list[str]:
        return list(map(str, self.ledger))

    def _doubts(self) -> Iterator[tuple[str, str]]:
        """Yield the kind and the text of each thing that looks wrong in the classes."""
        used = [name for name, count in self.classes.items() if count]
        if len(self.classes) == 1:
            yield "single_class", f"there is a single class, {min(self.classes)}"
        if empty := [name for name in self.classes if not self.classes[name]]:
            yield "empty_classes", f"{_some_classes(empty)} no examples"
        if len(used) > 1 and {name.lower() for name in used} <= _SPLIT_WORDS:
            yield "classes_like_splits", "the classes are named like splits"
        if len(used) >= _MANY_CLASSES and 2 * len(used) > sum(self.classes.values()):
            yield "tiny_classes", "most classes have a single example"
        spellings = Counter(map(_plain, used))
        if alike := sorted(name for name in used if spellings[_plain(name)] > 1):
            yield (
                "classes_alike",
                f"some classes look like spellings of one: {', '.join(alike[:4])}",
            )
        by_split = self.classes_by_split
        train = [by_split[split] for split in self.splits if "train" in str(split).lower()]
        if train and (unseen := sorted(set(used).difference(*train))):
            yield "classes_not_in_train", f"{_some_classes(unseen)} examples, but none in train"


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(". ")


def _some_classes(names: list[str]) -> str:
    if len(names) == 1:
        return f"the class {names[0]} has"
    return f"{len(names):,} classes, such as {names[0]}, have"


def census(folder: DatasetFolder, manifest: Manifest, complete: bool = True) -> Census:
    """Count a dataset's rows. An unfinished or damaged one has only its manifest's ledger."""
    found = Census()
    if complete:
        with contextlib.suppress(DamagedError):  # which is for `verify` to explain
            found = counted(manifest.job, functools.partial(scan, folder, manifest))
            found.ledger.extend(suspected_placeholders(folder, manifest))
            found.bands = band_statistics(folder, manifest)
            found.ledger.extend(found.bands.doubts() if found.bands else ())
    return found.reviewed(manifest)


def _passed_over(job: Job) -> Iterator[Entry]:
    """Yield the files that are no inputs, though they may be data."""
    known = {entry.text.split()[0] for entry in job.ledger if entry.kind == "members_dropped"}
    if job.options.get("target") == "depth":  # the maps may lie among the images
        known.add(".npy")
    for kind, count in job.passed_over.items():
        if count and (kind in _UNMATCHED or kind in _DATA_SUFFIXES - known):
            text = _UNMATCHED.get(kind) or f"{kind} files, which this build does not read"
            reads_arrays = kind == ".npy" and job.kind in ("images", "boxes", "pairs")
            remedy = "--dtype keep or --range reads them as pictures" if reads_arrays else ""
            yield Entry("passed_over", text, count, remedy=remedy)


def logged_summary(folder: DatasetFolder, manifest: Manifest, log: bool = True) -> dict[str, Any]:
    """Return the summary for a Python call, and log its ledger as the command would print it."""
    found = census(folder, manifest)
    for entry in found.ledger if log else ():
        logging.getLogger("raydata").warning("%s: %s.", folder.uri, escaped(str(entry)))
    return found.summary(manifest)


def counted(job: Job, scanned: Callable[..., Iterable[Any]]) -> Census:
    """Count classes and splits. `scanned(names, f)` yields `f` of each table of those columns."""
    label = first_of(job.columns, ClassList, Label)
    if (
        label
        and isinstance(job.columns[label], Label)
        and not pa.types.is_integer(job.schema.field(label).type)
    ):
        label = None  # a user's own column of that name
    split = first_of(job.columns, SplitName)
    found = Census(dict.fromkeys(job.classes, 0) if label else {})
    names = [name for name in (label, split) if name]

    def count(table: pa.Table) -> tuple[int, Counter[str | None], Counter[tuple[int, str | None]]]:
        splits = table[split] if split else pa.nulls(len(table), pa.string())
        sizes = Counter(splits.to_pylist() if split else ())
        if not label:
            return 0, sizes, Counter()
        labels = table[label].combine_chunks()
        unlabelled = labels.null_count
        if isinstance(job.columns[label], ClassList):
            labels, splits = labels.flatten(), splits.take(labels.value_parent_indices())
        return unlabelled, sizes, Counter(zip(labels.to_pylist(), splits.to_pylist(), strict=True))

    for unlabelled, sizes, pairs in scanned(names, count) if names else ():
        found.unlabelled += unlabelled
        found.splits.update(sizes)
        for (index, name), examples in pairs.items():
            if index is not None:
                known = job.classes[index] if 0 <= index < len(job.classes) else str(index)
                found.classes[known] = found.classes.get(known, 0) + examples
                found.classes_by_split[name].add(known)
    return found
