"""The folders above an input give its split and its class."""

import contextlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow.fs as pafs

from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.sources import splits
from raydata.sources.files import archives, walk
from raydata.sources.files.entries import Folder
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.store.folder import META

_CONTAINERS = ("images", "imgs", "img", "jpegimages", "videos")
_SHARD = re.compile(r"(.*[_.-])?[0-9]{4,}")
_PART = re.compile(
    r"(.*[_. -])?(part|shard|chunk|batch|archive|vol|images?|data)[_. -]?[0-9]+", re.I
)


class Step(NamedTuple):
    """A step is a folder on the way from a source to an input."""

    depth: int  # from 1, as --class-depth counts
    name: str


@dataclass
class FolderRoles:
    classes: dict[Folder, Step] = field(default_factory=dict)
    splits: dict[Folder, str] = field(default_factory=dict)
    wrapper: str | None = None  # an archive's only folder


def read(inputs: Inputs) -> None:
    folders, depth = inputs.folders, inputs.options.class_depth
    shards = _shard_archives(inputs)
    shards |= _parts(inputs, shards) if depth is None else set()
    counts = np.bincount(inputs.folder_numbers).tolist()
    roles = _roles(
        {folder: count for folder, count in zip(folders, counts, strict=False) if count},
        inputs.source.paths,
        inputs.class_depth if depth is None else depth,
        set(inputs.class_numbers.values()),
        shards,
    )
    steps = map(roles.classes.get, folders)
    inputs.set("class_name", inputs.by_folder(step.name if step else None for step in steps))
    if roles.splits:
        inputs.set_splits(inputs.by_folder(map(roles.splits.get, folders)), "the folders")
    if roles.classes:
        _name_classes(inputs, roles.classes)
    elif roles.wrapper:
        inputs.interpretation["wrapper"] = f"{roles.wrapper}/ (--class-depth 1 makes it a class)"
    elif depth is None and not shards and _look_like_classes(inputs.source.paths):
        advice = "none; a quoted pattern, such as '*.tar', makes each archive's name a class"
        inputs.interpretation["labels"] = advice


LAYOUT = MetadataLayout(read, order=10)


def _name_classes(inputs: Inputs, steps: Mapping[Folder, Step]) -> None:
    classes = {step.name for step in steps.values()}
    depths = " and ".join(map(str, sorted({step.depth for step in steps.values()})))
    has_choice = any(len(folder.parts) > 1 for folder in steps) and not inputs.options.class_depth
    other = " (--class-depth chooses another)" if has_choice else ""
    inputs.interpretation["labels"] = f"the folders at depth {depths}{other}"
    plain = {f.source for f, step in steps.items() if step.depth == 1 and not f.archive}
    for source in (inputs.source.paths[number] for number in sorted(plain)):
        empty = _empty_folders(source, classes)
        if splits.usual_name(source.rpartition("/")[2]):
            classes |= {*empty, *_classes_of_other_splits(source, classes)}
        elif empty:
            text, remedy = "folders that are empty, and so no class", "--classes gives them labels"
            inputs.ledger.add("empty_class_folders", text, empty, remedy=remedy)
    inputs.classes = sorted(classes)


def _look_like_classes(sources: Sequence[str]) -> bool:
    """Say whether a shell may have expanded a pattern for archives that are one class each."""
    stems = [walk.stem(path.rpartition("/")[2]) for path in sources if archives.is_archive(path)]
    others = (_SHARD.fullmatch(s) or _PART.fullmatch(s) or splits.in_file_name(s) for s in stems)
    return len(stems) > 1 and not any(others)


def _shard_archives(inputs: Inputs) -> set[str]:
    """Return the tars that describe their images as WebDataset does."""
    members = {key: file for key, file in inputs.others.items() if file.is_in_tar}
    stems = {*map(walk.stem, inputs.keys)} if members else set()
    shards = {file.source for key, file in members.items() if walk.stem(key) in stems}
    return shards | {f.archive for f in inputs.folders if f.archive and inputs.samples}


def _parts(inputs: Inputs, shards: set[str]) -> set[str]:
    """Return the archives that are numbered parts of one dataset, whose names are no classes."""
    inside: defaultdict[str, set[str]] = defaultdict(set)  # each archive's first folders
    for folder in inputs.folders:
        name = (folder.archive or "").rpartition("/")[2]
        if folder.archive and folder.archive not in shards and name in folder.parts:
            below = folder.parts[folder.parts.index(name) + 1 :]
            own = (p for p in below if p.lower() not in _CONTAINERS and not splits.usual_name(p))
            inside[folder.archive].update(itertools.islice(own, 1))
    stems = {walk.stem(archive.rpartition("/")[2]) for archive in inside}
    if len(stems) < 2 or stems & set(inputs.class_numbers.values()):
        return set()
    if all(map(_SHARD.fullmatch, stems)) or all(map(splits.is_bare, stems)):
        return set()
    shared = [name for name, n in Counter(itertools.chain(*inside.values())).items() if n > 1]
    is_numbered = len({re.sub("[0-9]+", "", stem) for stem in stems}) == 1
    if all(map(_PART.fullmatch, stems)) or (is_numbered and shared):
        return set(inside) if inputs.corrects("took the archives' names for classes") else set()
    if shared:
        text = f"the archives' names were taken as classes, though several hold {min(shared)}/"
        inputs.ledger.add("class_depth", text, remedy="--class-depth chooses other folders")
    return set()


def _roles(
    counts: Mapping[Folder, int],
    sources: Sequence[str],
    class_depth: int | None,
    known: Collection[str],
    shards: Collection[str],
) -> FolderRoles:
    """Decide which folders are classes and splits, from the `counts` of their inputs.

    A folder among the `known` classes is never taken for a wrapper or a split, and the names of
    the archives among `shards` are no classes.
    """
    found, of_sources = FolderRoles(), _split_sources(sources)
    by_source: defaultdict[int, dict[Folder, list[Step]]] = defaultdict(dict)
    for folder in counts:
        by_source[folder.source][folder] = _steps(folder, shards)
    for number, paths in by_source.items():
        if class_depth is not None:
            for folder, steps in paths.items():
                if step := _step_at(folder, class_depth):
                    found.classes[folder] = step
                    steps[:] = [other for other in steps if other.depth != step.depth]
        if number in of_sources:
            found.splits |= dict.fromkeys(paths, of_sources[number])
        elif (level := _split_level(list(paths.values()), known)) is not None:
            found.splits |= {f: s.pop(level).name for f, s in paths.items() if len(s) > level}
        if class_depth is None:
            paths = _without_containers(paths, found.splits, known)
            level = _class_level(paths, counts, known, archives.is_archive(sources[number]))
            found.classes |= {f: steps[level] for f, steps in paths.items() if len(steps) > level}
    if class_depth and not found.classes:
        raise UsageError(f"No input lies in a folder at {opt('class_depth')} {class_depth}.")
    if class_depth is None and len(taken := set(found.classes.values())) == 1:
        depth, name = taken.pop()
        is_inside = all(f.archive and f.parts[0] == name for f in found.classes)
        if depth == 1 and is_inside and name not in known:
            found.classes, found.wrapper = {}, name
    return found


def _name(folder: Folder, part: str) -> str:
    return walk.stem(part) if folder.archive and archives.is_archive(part) else part


def _steps(folder: Folder, shards: Collection[str]) -> list[Step]:
    steps = []
    for depth, part in enumerate(folder.parts, 1):
        name: str | None = _name(folder, part)
        if name != part and (folder.archive in shards or _SHARD.fullmatch(walk.stem(part))):
            name = splits.in_file_name(part)
        if name:
            steps.append(Step(depth, name))
    return steps


def _step_at(folder: Folder, depth: int) -> Step | None:
    depth = depth if depth >= 0 else len(folder.parts) + 1 + depth
    if not 0 < depth <= len(folder.parts):
        return None
    return Step(depth, _name(folder, folder.parts[depth - 1]))


def _split_sources(sources: Sequence[str]) -> dict[int, str]:
    """Return each source's split, if they are such as `train/`, `val/images` or `test.tar`."""
    names = {}
    for number, source in enumerate(sources):
        *_, above, name = f"/{source}".split("/")
        if archives.is_archive(name):
            name = splits.in_file_name(name) or above
        elif name.lower() in _CONTAINERS or "*" in name:
            name = above
        if not splits.usual_name(name):
            return {}
        names[number] = name
    return names if splits.are_splits(set(names.values())) else {}


def _names_at(paths: Collection[list[Step]], level: int) -> set[str]:
    return {steps[level].name for steps in paths if len(steps) > level}


def _split_level(paths: list[list[Step]], known: Collection[str]) -> int | None:
    alone, branched = None, False
    for level in range(max(map(len, paths))):
        names = _names_at(paths, level)
        if names.isdisjoint(known):
            if splits.are_splits(names):
                return level
            if not branched and len(names) == 1 and splits.is_bare(*names) and alone is None:
                alone = level
        branched = branched or len(names) > 1
    return alone


def _without_containers(
    paths: dict[Folder, list[Step]], split_of: Mapping[Folder, str], known: Collection[str]
) -> dict[Folder, list[Step]]:
    """Leave out an `images/` or a second `train/` that is the only folder in its place."""
    children: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for folder in paths:
        for depth, part in enumerate(folder.parts):
            children[folder.parts[:depth]].add(part)

    def is_container(folder: Folder, step: Step) -> bool:
        if step.name in known or len(children[folder.parts[: step.depth - 1]]) > 1:
            return False
        split = splits.usual_name(split_of.get(folder, ""))
        return step.name.lower() in _CONTAINERS or bool(
            split and splits.usual_name(step.name) == split
        )

    return {f: [s for s in steps if not is_container(f, s)] for f, steps in paths.items()}


def _class_level(
    paths: dict[Folder, list[Step]],
    counts: Mapping[Folder, int],
    known: Collection[str],
    is_archive: bool,
) -> int:
    """Return the level below the wrappers, which hold most inputs in folders of their own."""
    total, level = sum(counts[folder] for folder in paths), 0
    while len(names := _names_at(paths.values(), level)) == 1 and names.isdisjoint(known):
        deeper = sum(counts[folder] for folder, steps in paths.items() if len(steps) > level + 1)
        if 2 * deeper <= total:
            return level if is_archive else 0
        level += 1
    return level


def _empty_folders(source: str, classes: Collection[str]) -> list[str]:
    """Return the folders beside the class folders that hold nothing. A bucket has none."""
    if storage.is_remote(source):
        return []
    folder = storage.Folder(source)
    with contextlib.suppress(OSError):
        return [n for n in _subfolders(folder, folder.names(), classes) if not folder.names(n)]
    return []


def _classes_of_other_splits(source: str, classes: Collection[str]) -> set[str]:
    """Return the class folders of all the splits beside `source`, if that is one split's folder,
    so that splits which are built apart get one label map."""
    above, _, own = source.rpartition("/")
    found: set[str] = set()
    if not splits.usual_name(own) or above.endswith("/"):
        return found
    with contextlib.suppress(OSError):  # the user may have rights to the source alone
        parent = storage.Folder(above or "/")
        siblings = [name for name in parent.names() if splits.usual_name(name)]
        for sibling in _subfolders(parent, siblings, ()) if splits.are_splits(siblings) else ():
            folder = storage.Folder(parent.path(sibling))
            names = folder.names()
            if not set(map(storage.printable, names)).isdisjoint(classes):
                found.update(map(storage.printable, _subfolders(folder, names, classes)))
    return found


def _subfolders(folder: storage.Folder, names: list[str], skip: Collection[str]) -> list[str]:
    def is_folder(name: str) -> bool:
        if re.fullmatch(r"\.[a-z][a-z0-9]{1,4}", walk.suffix(name)) or walk.is_hidden(name):
            return False
        kind = storage.info(folder.path(name)).type
        return kind == pafs.FileType.Directory and not folder.exists(f"{name}/{META}")

    return [name for name in names if storage.printable(name) not in skip and is_folder(name)]
