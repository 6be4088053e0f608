"""An update removes and relabels only what its user has removed or relabelled.

A listing also loses inputs to a limit, a narrower pattern, a forgotten table or a disk that is not
mounted. These checks tell such losses from deletions, and refuse them.
"""

import itertools
import os
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import SplitName, first_of
from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.records import GIVEN_BY, Reference
from raydata.pipeline.changes import matching
from raydata.pipeline.changes.difference import Difference, Matched
from raydata.pipeline.request import Request
from raydata.sources.files import archives, walk
from raydata.sources.listing import PICTURES, FileListing, carried_name
from raydata.store.job import Job

_OVERWRITE = f"or use {opt('overwrite')} to start afresh."


def check_update(request: Request, job: Job, found: Difference, uri: str, gave_depth: bool) -> None:
    """Refuse an update that would remove or relabel a row whose files are as they were.

    A user who `gave_depth`, for the sources that were built, asks for the labels at that depth.
    """
    if found.unnamed:
        raise UsageError(
            f"{uri} also holds the inputs of {found.unnamed}, which {opt('update')} would "
            "remove: name that source too."
        )
    for table in found.gone_tables:
        if why := _why_not_gone(table):
            raise UsageError(f"{opt('update')} would remove the rows of {table}, but {why}")
    if matched := found.matched:
        _check_bounds(request, matched, uri)
        if isinstance(request.listing, FileListing):
            _check_files(request, matched)
            _check_columns(request, job)
            is_asked = gave_depth and {*job.sources} <= {*request.new_job.sources}
            if not (is_asked or request.source_option("list")):
                _check_folders(job, matched)


def _check_bounds(request: Request, matched: Matched, uri: str) -> None:
    """Refuse a `limit` or a `per_class` that hides inputs which the dataset has."""
    is_cut = len(matched.after) + len(matched.added) == request.layout.limit
    bounds = {"limit": is_cut, "per_class": request.source_option("per_class")}
    names = [name for name, applies in bounds.items() if applies]
    if not (names and len(matched.gone)):
        return
    for table in request.unbounded().listing.references():
        places = matching.match(matched.gone, table, matched.rules)
        if len(hidden := places[places != matching.NO_MATCH]):
            (example,) = matching.records(matched.gone.take(hidden[:1]))
            raise UsageError(
                f"{' or '.join(map(opt, names))} hides inputs of {uri} that still exist, such as "
                f"{example.key} ({example.file.source}), and {opt('update')} would remove them; "
                f"raise the bound, {_OVERWRITE}"
            )


def _check_files(request: Request, matched: Matched) -> None:
    """Refuse to drop a file, such as an image, its mask or its caption, unless it is gone."""
    if not (len(matched.gone) or matched.changed):
        return
    places, lists = _Places(matched), request.source_option("list") or []
    missing = matched.added.filter(matched.added["failure_reason"].is_valid())["key"].to_pylist()
    still_named = {walk.stem(os.path.basename(key)).casefold() for key in missing}

    def is_struck_off(old: Reference) -> bool:
        """Say whether the input's line was deleted from one of the lists."""
        name = os.path.basename(old.file.source).casefold()
        if not lists or any(name[: end + 1] in still_named for end in range(len(name))):
            return False
        if request.new_job.kind == "boxes" or request.source.listing_version == 1:
            return True  # their plans do not say which list named an input
        table = old.details.get(GIVEN_BY) or ""
        return bool(table) and not places.why_unlisted(table, lists)

    def dropped() -> Iterator[tuple[str, str, Collection[str]]]:
        """Yield what would happen, a file that it would cost, and the files that are still read."""
        listed = _cells(matched, "source", pc.field("failure_reason").is_null())
        for old in matching.records(matched.gone):
            if not (old.problem or is_struck_off(old)):
                own = (old.file.mtime is None and _files(old)) or [old.file.source]
                yield from ((f"remove {old.key}", file, listed) for file in own)
        tables = _cells(matched, GIVEN_BY)
        for old, new in matched.changes():
            had, has, table = _files(old), _files(new), old.details.get(GIVEN_BY)
            is_edited = table and PICTURES in new.details and not new.problem  # in its table
            if len(has) < len(had) and not (old.problem or is_edited):
                yield from ((f"change {old.key}", file, has) for file in had - has)
            if table and not (new.details.get(GIVEN_BY) or new.problem or old.problem):
                yield f"change {old.key}", table, tables

    losses = dropped()
    while some := list(itertools.islice(losses, matching.CHUNK)):
        reasons = storage.in_parallel(lambda loss: places.why_unlisted(*loss[1:]), some)
        for (what, _, _), why in zip(some, reasons, strict=True):
            if why:
                raise UsageError(f"{opt('update')} would {what}, but {why}")


def _files(reference: Reference) -> set[str]:
    """Return the paths of an input's files that were found. A folder of frames is not one."""
    return {file.source for file in reference.files() if file.mtime is not None}


def _cells(matched: Matched, name: str, where: pc.Expression | None = None) -> set[str]:
    """Return the values that a column has in the new listing."""
    tables = [table for table in (matched.after, matched.added) if name in table.column_names]
    chosen = (table if where is None else table.filter(where) for table in tables)
    return {value for table in chosen for value in table[name].to_pylist()}


class _Places:
    """The places are where a planned file would be now, given that folders may have moved."""

    def __init__(self, matched: Matched) -> None:
        before, after = matched.before, matched.after
        is_same_file = pc.equal(before["mtime"], after["mtime"])
        self._moved = _moves(before.filter(is_same_file), after.filter(is_same_file))
        found = matching.match(matched.gone, matched.added, matching.BY_STAMP)
        is_renamed = found != matching.NO_MATCH
        renamed = matched.gone.take(found[is_renamed]), matched.added.filter(is_renamed)
        self._renamed = _moves(*renamed)

    def why_unlisted(self, path: str, listed: Collection[str]) -> str | None:
        """Return None if the file is among those `listed`, or is known to be gone."""
        places = (_moved(path, self._moved) or [path]) + _moved(path, self._renamed)
        unlisted = [place for place in places if place not in listed]
        return None if path in listed else next(filter(None, map(_why_not_gone, unlisted)), None)


def _moves(before: pa.Table, after: pa.Table) -> dict[str, set[str]]:
    """Return where folders have gone, from the paths that the same files had and have."""
    folders = [pc.replace_substring_regex(t["source"], "/[^/]*$", "") for t in (before, after)]
    pairs = pa.table(folders, ["old", "new"]).filter(pc.field("old") != pc.field("new"))
    moves: dict[str, set[str]] = {}
    for pair in pairs.group_by(["old", "new"]).aggregate([]).to_pylist():
        old, new = pair["old"].split("/"), pair["new"].split("/")
        while len(old) > 1 and len(new) > 1 and old[-1] == new[-1]:
            del old[-1], new[-1]
        moves.setdefault("/".join(old), set()).add("/".join(new))
    return moves


def _moved(path: str, moves: dict[str, set[str]]) -> list[str]:
    ends = (at for at, letter in enumerate(path) if letter == "/")
    return [folder + path[at:] for at in ends for folder in sorted(moves.get(path[:at], ()))]


def _why_not_gone(path: str) -> str | None:
    """Return the end of a refusal, or None if the file is known to be gone."""
    left_out = f"{path} still exists, and is only left out; name all that was built, {_OVERWRITE}"
    if storage.is_remote(path):
        return left_out if storage.info(path).is_file else None
    nearest = local = storage.local_path(path)
    while True:
        try:
            os.lstat(nearest)
            break
        except (FileNotFoundError, NotADirectoryError):
            nearest = os.path.dirname(nearest) or "."
        except OSError as error:
            return f"{path} cannot be looked up ({error.strerror}); restore it, {_OVERWRITE}"
    if not os.path.exists(nearest):
        return (
            f"{nearest} is a link to {os.readlink(nearest)}, which cannot be reached; mount that, "
            "or delete the link."
        )
    return left_out if nearest == local else None


def _check_columns(request: Request, job: Job) -> None:
    """Refuse to take labels or captions from another column because an option was forgotten."""
    for name in ("label", "caption"):
        origin = job.interpretation.get(f"{name}s", "")
        column = origin.removeprefix("the column ").partition(" of ")[0]
        is_demoted = carried_name(column) in {*request.new_job.columns} - {*job.columns}
        if is_demoted and not request.source_option(f"{name}_col"):
            raise UsageError(
                f"The {name}s came from {origin}, and {opt('update')} would replace them; give "
                f"{opt(f'{name}_col')} again, {_OVERWRITE}"
            )


def _check_folders(job: Job, matched: Matched) -> None:
    """Refuse to read another class or split from the folders above a file that has not moved."""
    split = first_of(job.columns, SplitName)
    for what, compared in {"class": "class_name", "split": split}.items():
        for key, _, old, new in _differing(matched, compared, with_tables=False):
            if what == "class" or old in key.split("/"):
                raise UsageError(
                    f"{opt('update')} would change the {what} of {key} from {old} to "
                    f"{new or 'none'}, though it has not moved; name the sources that were built, "
                    f"with their {opt('class_depth')}, {_OVERWRITE}"
                )


def depths_to_try(matched: Matched) -> list[int]:
    """Return the class depths that may give back the labels which a new guess has changed."""
    for _, listed_as, old, new in _differing(matched, "class_name"):
        folders = [walk.stem(n) if archives.is_archive(n) else n for n in listed_as.split("/")[:-1]]
        if old in folders and (new is None or new in folders):
            return [folders.index(old) + 1, folders.index(old) - len(folders)]
    return []


def _differing(
    matched: Matched, column: str | None, with_tables: bool = True
) -> Iterator[tuple[str, str, str, str | None]]:
    """Yield the old and the new key and value of each input that would lose its value."""
    before, after = matched.before, matched.after
    if column not in before.column_names:
        return
    old = before[column].cast(pa.string())
    new = after[column] if column in after.column_names else pa.nulls(len(after), pa.string())
    differs = pc.not_equal(old, new.cast(pa.string()).fill_null(""))
    differs = pc.and_(differs, after["failure_reason"].is_null())
    for table in (before, after):
        if GIVEN_BY in table.column_names and not with_tables:
            differs = pc.and_(differs, table[GIVEN_BY].is_null())
    rows = pa.table([before["key"], matched.listed_keys, old, new], list("abcd")).filter(differs)
    for batch in rows.to_batches(1024):
        yield from zip(*batch.to_pydict().values(), strict=True)
