"""Ultralytics' `data.yaml` says where a dataset lies, and which images each split has."""

import os
import posixpath
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs as pafs

from raydata.core import storage
from raydata.sources.files.text import read_text
from raydata.sources.metadata import lookup
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.splits import SPLIT, usual_name

_SPLITS = ("train", "val", "validation", "test")


class Dataset(NamedTuple):
    root: str
    splits: dict[str, list[str]]  # each split's folders of images, and lists of them


def locate(uri: str, document: dict[str, Any]) -> Dataset:
    """Resolve the paths of the file at `uri`. Ultralytics looks for a relative `path` in folders
    that its own settings name, so the root is the first likely folder that has the splits."""
    entries = {name: _texts(document.get(name)) for name in _SPLITS}
    folder, path = uri.rpartition("/")[0], next(iter(_texts(document.get("path"))), ".")
    in_cwd = [] if storage.is_remote(uri) else [os.path.abspath(path)]
    for root in (_joined(folder, path), *in_cwd, folder):
        splits = {
            name: [found for entry in some if (found := _existing(root, entry))]
            for name, some in entries.items()
        }
        if any(splits.values()):
            return Dataset(root, splits)
    return Dataset(folder, {})


def apply_splits(inputs: Inputs, dataset: Dataset, name: str) -> None:
    """Give each image its split. Ultralytics uses no other images, so those are passed over."""
    sources = inputs.table["source"].to_pylist()
    split_of: dict[str, str] = {}
    twice: set[str] = set()
    for split, places in dataset.splits.items():
        images = {source for place in places for source in _images(inputs, place, sources)}
        twice |= images & split_of.keys()
        split_of = dict.fromkeys(images, split) | split_of
    names = [split_of.get(source) for source in sources]
    if twice:
        text = f"images that {name} puts in several splits, and that are stored in the first"
        keys = [key for key, source in zip(inputs.keys, sources, strict=True) if source in twice]
        inputs.ledger.add("split_leak", text, keys)
    if not split_of:
        inputs.ledger.add("unread_splits", f"the splits of {name} name none of these images")
        return
    known = inputs.table[SPLIT].to_pylist() if SPLIT in inputs.types else []
    is_known = [usual_name(n or "") for n in known] == [n and usual_name(n) for n in names]
    if is_known and all(names) or len(set(names)) == 1:
        return
    if inputs.corrects(f"passed over the splits of {name}"):
        inputs.set_splits(pa.array(names, pa.string()), name)
        inputs.table = inputs.table.filter(inputs.table[SPLIT].is_valid())
        if unlisted := names.count(None):
            inputs.ledger.add(
                "not_listed", f"images in no split of {name}, left out", count=unlisted
            )


def _images(inputs: Inputs, place: str, sources: list[str]) -> list[str]:
    """Return the sources of the inputs that lie in a folder, or that a list names."""
    if not storage.info(place).is_file:
        return [source for source in sources if source.startswith(f"{place}/")]
    folder = place.rpartition("/")[0]
    lines = filter(None, map(str.strip, read_text(place).splitlines()))
    named = lookup.find(inputs.table, [[_joined(folder, line), line] for line in lines])[0]
    return named["source"].filter(named["size"].is_valid()).to_pylist()


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [each for each in values if isinstance(each, str) and each not in ("", "null", "~")]


def _joined(folder: str, path: str) -> str:
    scheme, mark, rest = folder.rpartition("://")
    return scheme + mark + posixpath.normpath(posixpath.join(rest, path.replace("\\", "/")))


def _existing(root: str, entry: str) -> str | None:
    """Roboflow writes `../train/images` for a folder beside the file, and Ultralytics allows it."""
    places = _joined(root, entry.removeprefix("../")), _joined(root, entry)
    found = (p for p in reversed(places) if storage.info(p).type != pafs.FileType.NotFound)
    return next(found, None)
