"""A listing is compared with a dataset's plan, to find the new, changed, moved and gone inputs."""

import dataclasses
import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.errors import UsageError
from raydata.core.records import GIVEN_BY, Reference, same_columns, same_files
from raydata.pipeline.changes import matching
from raydata.sources.listing import (
    NAME,
    FileListing,
    Listing,
    StreamedListing,
    as_records,
    labelled,
    unlabelled,
)
from raydata.store import plan
from raydata.store.folder import DatasetFolder
from raydata.store.job import Job


@dataclass(frozen=True)
class Matched:
    """These are the references of a plan and of a listing, once they have been matched."""

    rules: list[matching.Rule]
    before: pa.Table  # the inputs that both have, as the plan has them
    after: pa.Table  # the same, as the listing has them, with the plan's keys
    listed_keys: pa.ChunkedArray  # the keys that the listing gave them
    added: pa.Table
    gone: pa.Table
    changed: list[int] = field(default_factory=list)  # the places of those whose rows will differ

    def changes(self) -> Iterator[tuple[Reference, Reference]]:
        rows = pa.array(self.changed, pa.int64())
        before, after = (matching.records(table.take(rows)) for table in (self.before, self.after))
        return zip(before, after, strict=True)


@dataclass
class Difference:
    added: Listing | None = None
    matched: Matched | None = None  # if the inputs were compared one by one, and differ
    gone_tables: list[str] = field(default_factory=list)
    is_apart: bool = False  # whether the listing has none of the dataset's inputs
    # An example of each kind, as the file to name in a message:
    first_added: str | None = None
    first_changed: str | None = None
    first_removed: str | None = None
    first_moved: str | None = None
    # The references that these shards have now, and those of them whose rows will differ:
    plans: dict[int, pa.Table] = field(default_factory=dict)
    stale: set[int] = field(default_factory=set)
    clash: str | None = None  # a file that would take the key of another one that still exists
    unnamed: str | None = None  # a source of the dataset that exists, and that the listing lacks


def compare_tables(listing: StreamedListing, job: Job) -> Difference:
    """Compare a streamed listing by its files alone, without reading a row."""
    listed = {table[0]: table for table in listing.tables}
    gone = [table for table in job.tables if table[0] not in listed]
    known = {table[0]: table for table in job.tables}
    found, added = Difference(), []
    for path, table in listed.items():
        before = known.get(path) or next((old for old in gone if _is_copy(old, table)), None)
        if before is None:
            added.append(table)
        elif before in gone:
            gone.remove(before)
            found.first_moved = found.first_moved or path
        elif before != table:
            found.first_changed = found.first_changed or path
    if added:
        found.added, found.first_added = dataclasses.replace(listing, tables=added), added[0][0]
    found.first_removed = gone[0][0] if gone else None
    found.gone_tables, found.is_apart = [path for path, *_ in gone], len(added) == len(listed)
    found.unnamed = next(filter(_exists, found.gone_tables), None)
    return found


def _exists(path: str) -> bool:
    return storage.info(path).type != pa.fs.FileType.NotFound


def _is_copy(old: list[Any], new: list[Any]) -> bool:
    """Say whether a table is one that the dataset has read under another path."""
    (old_path, old_size, old_time), (path, size, time) = old, new
    if size != old_size:
        return False
    if os.path.isfile(old_path) and os.path.isfile(path):
        return filecmp.cmp(old_path, path, shallow=False)
    return time == old_time or os.path.basename(path) == os.path.basename(old_path)


def compare_inputs(
    listing: Listing, folder: DatasetFolder, job: Job, classes: list[str], remove: bool
) -> Difference:
    """Compare input by input. With `remove`, those that are gone leave their shards' plans."""
    old = pa.concat_tables(plan.files(folder, job), promote_options="permissive")
    shards, old = old[plan.SHARD].to_numpy(), old.drop_columns(plan.SHARD)
    tables = [listing.no_references(), *listing.references()]
    new = labelled(pa.concat_tables(tables), classes)
    if old.equals(new):
        return Difference()
    positions = isinstance(listing, StreamedListing) and listing.keys_are_positions
    places = matching.match(old, new, rules := matching.BY_LINK if positions else matching.BY_KEY)
    is_new = places == matching.NO_MATCH
    found = Difference(is_apart=bool(is_new.all()))
    if is_new.any():
        added = _with_new_keys(unlabelled(new.filter(is_new)), old["key"], positions)
        found.added = FileListing(table=added, classes=listing.classes)
        found.first_added = _name(as_records(added.slice(0, 1))[0])

    kept = np.sort(places[~is_new])  # rows of the plan
    before, after = old.take(kept), new.filter(~is_new).take(np.argsort(places[~is_new]))
    gone, listed_keys = np.setdiff1d(np.arange(len(old)), kept), after["key"]
    for name in {"key", NAME} & set(after.column_names):  # an input keeps the key that it has
        after = after.set_column(after.column_names.index(name), name, before[name])
    found.matched = Matched(rules, before, after, listed_keys, new.filter(is_new), old.take(gone))
    replanned: set[int] = set()
    for row, was, now in _unequal(before, after):
        replanned.add(number := int(shards[kept[row]]))
        if same_files(was, now) and same_columns(was, now):
            found.first_moved = found.first_moved or _name(now)
        else:
            found.stale.add(number)
            found.matched.changed.append(row)
            found.first_changed = found.first_changed or _changed_file(was, now, listing)
            if not found.clash and was.file.source != now.file.source and not positions:
                found.clash = _name(now) if os.path.isfile(was.file.source) else None

    if len(gone):
        found.first_removed = _name(as_records(old.slice(gone[0], 1))[0])
        found.unnamed = _unnamed_source(job, before["source"], old["source"].take(gone))
    if remove:
        found.stale.update(np.unique(shards[gone]).tolist())
        if old.schema.names != new.schema.names:
            replanned.update(range(job.shard_count))
    elif replanned and len(gone) and old.schema.names == new.schema.names:
        order = np.argsort(kept := np.concatenate([kept, gone]))
        kept, after = (
            kept[order],
            pa.concat_tables([after, old.take(gone).cast(new.schema)]).take(order),
        )
    edges = np.searchsorted(shards[kept], np.arange(job.shard_count + 1))
    for number in replanned | found.stale:
        found.plans[number] = after.slice(edges[number], edges[number + 1] - edges[number])
    return found


def _unequal(before: pa.Table, after: pa.Table) -> Iterator[tuple[int, Reference, Reference]]:
    for start in range(0, len(after), matching.CHUNK):
        old, new = before.slice(start, matching.CHUNK), after.slice(start, matching.CHUNK)
        if not old.equals(new):
            pairs = zip(as_records(old), as_records(new), strict=True)
            for row, (was, now) in enumerate(pairs, start):
                if (
                    was.files() != now.files()
                    or not same_files(was, now)
                    or not same_columns(was, now)
                ):
                    yield row, was, now


def next_position(keys: pa.ChunkedArray) -> int:
    """Return the first free key of a dataset whose keys are positions."""
    return pc.max(keys.cast(pa.int64())).as_py() + 1 if len(keys) else 0


def _with_new_keys(added: pa.Table, taken: pa.ChunkedArray, positions: bool) -> pa.Table:
    if positions:
        numbers = pa.array(np.arange(len(added)) + next_position(taken)).cast(pa.string())
        return added.set_column(0, "key", pc.utf8_lpad(numbers, 9, "0"))
    check_keys_are_free(added["key"], taken)
    return added


def check_keys_are_free(keys: pa.ChunkedArray, taken: pa.ChunkedArray) -> None:
    if len(clashes := taken.filter(pc.is_in(taken, keys))):
        raise UsageError(f"A new input would get the key {clashes[0]}, which the dataset has.")


def _name(reference: Reference) -> str:
    file = reference.file
    return f"{reference.key} in {file.source}" if file.member else file.source


def _changed_file(old: Reference, new: Reference, listing: Listing) -> str:
    """Name the file that has changed: the input's own, its caption, mask or frame, or the list."""
    was, now = ({file.stamp for file in each.files()} for each in (old, new))
    differing = [f for f in new.files() if f.stamp not in was]
    differing += [f for f in old.files() if f.stamp not in now]
    # A folder of frames has no time of its own, and its size changes with any frame's.
    if files := [file for file in differing if file.mtime is not None]:
        return files[0].source
    given_by = new.details.get(GIVEN_BY) or old.details.get(GIVEN_BY)
    if given_by and not differing:
        return f"the row of {new.key} in {given_by}"
    if isinstance(listing, FileListing) and listing.list_file and same_files(old, new):
        return f"the row of {new.key} in {listing.list_file}"
    return _name(new)


def _unnamed_source(job: Job, kept: pa.ChunkedArray, gone: pa.ChunkedArray) -> str | None:
    def holds(sources: pa.ChunkedArray, path: str) -> bool:
        return bool(
            pc.any(pc.or_(pc.equal(sources, path), pc.starts_with(sources, f"{path}/"))).as_py()
        )

    roots = (path.partition("*")[0].rstrip("/") for path in job.sources)
    return next((r for r in roots if holds(gone, r) and not holds(kept, r) and _exists(r)), None)
