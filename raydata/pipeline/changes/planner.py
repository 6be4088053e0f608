"""Decide what a request does to the dataset that is there: nothing, an edit, or a refusal."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.fingerprint import fingerprint
from raydata.pipeline.changes import difference, retry
from raydata.pipeline.changes.difference import Difference
from raydata.pipeline.changes.edit import Edit
from raydata.pipeline.changes.recipe import ADVICE, check_recipe
from raydata.pipeline.request import Request
from raydata.pipeline.workers.reuse import MENDABLE, Previous
from raydata.sources.listing import NAME, FileListing, Listing, StreamedListing
from raydata.sources.tables.cells import with_column
from raydata.store import plan
from raydata.store.folder import FAILURES, DatasetFolder
from raydata.store.job import Job, Manifest


def replacement(request: Request) -> Edit:
    """Return an overwrite. It starts afresh if it has a transform with no version, which may
    have changed in a way that its fingerprint does not show."""
    resumable = not request.transform or request.version is not None
    return Edit(_name(request), request.plan_all, resumable=resumable)


def plan_edit(
    request: Request, folder: DatasetFolder, old: Manifest, finished: bool
) -> Edit | None:
    """Return the edit that the request asks for, or None if the plan is the request's already."""
    if request.run.overwrite and old.job.listing_version != request.source.listing_version:
        raise UsageError(f"{folder.uri} was begun under another reading of its sources.")
    request = request.with_listing_version(old.job.listing_version)
    check_recipe(request, old.job, folder.uri)
    new, run = request.new_job, request.run
    classes = list(dict.fromkeys(old.job.classes + new.classes))  # so that labels stay
    found = _difference(request, folder, old.job, classes)
    same_types = old.job.columns == new.columns or new.listing_version == 1  # it had fewer types
    same_columns = same_types and old.job.schema == new.schema
    if not run.update:
        _check_allowed(found, same_columns, run.append, folder.uri)
        if not finished and found.first_moved and not found.plans:
            raise UsageError(
                f"A source has moved to {found.first_moved}; {opt('update')} follows it."
            )
    elif found.unnamed:
        raise UsageError(
            f"{folder.uri} also holds the inputs of {found.unnamed}, which {opt('update')} would "
            "remove: name that source too."
        )
    stale = set(found.stale if same_columns else range(old.job.shard_count))
    stale |= _with_mendable_failures(folder, old) if run.update else set()
    retrying = finished and request.tuning.get("retry_failed", False)
    retried = {s.number for s in old.shards if retrying and retry.has_transient(s)}
    job = dataclasses.replace(
        old.job,
        options=new.options if run.update else old.job.options,
        columns=old.job.columns if same_columns else new.columns,
        classes=classes,
        sources=new.sources if run.update else list(dict.fromkeys(old.job.sources + new.sources)),
        tables=_tables(request, old.job, found),
        passed_over=new.passed_over,
        interpretation=old.job.interpretation | new.interpretation,
        warnings=new.warnings,
        ledger=new.ledger,
        command=new.command,
        tuning=new.tuning,
    )
    if not (found.added or found.plans or stale or retried or job.tables != old.job.tables):
        return None
    kept = [shard for shard in old.shards if shard.number not in stale]
    to_build = set(range(job.shard_count)) - {shard.number for shard in kept}
    moving = [shard for shard in kept if shard.number in retried]

    def prepare(change: DatasetFolder) -> Job:
        def current(number: int, references: pa.Table) -> pa.Table:
            return found.plans.get(number, references)

        def remaining(number: int, references: pa.Table) -> pa.Table:
            references = current(number, references)
            return (
                retry.split(folder, number, references)[0]
                if number in retried - stale
                else references
            )

        edited = plan.rewrite(folder, change, job, {*found.plans, *to_build, *retried}, remaining)
        again = (
            retry.split(
                folder, s.number, current(s.number, plan.references(folder, job, s.number))
            )[1]
            for s in moving
        )
        edited = request.plan_labelled(change, edited, again)
        storage.in_parallel(functools.partial(retry.forget_transient, folder, change), moving)
        if found.added:
            edited = request.plan_more(change, edited, _new_inputs(found.added, folder, job))
        return edited

    previous = Previous.of(folder, old, stale, again=MENDABLE + retry.reasons(retrying))
    name = _name(request, old.to_json(), run.update, retrying, run.drop_lost, sorted(stale))
    return Edit(name, prepare, previous, kept)


def _difference(
    request: Request, folder: DatasetFolder, job: Job, classes: list[str]
) -> Difference:
    listing, update = request.listing, request.run.update
    unnamed = None
    if isinstance(listing, StreamedListing):
        found = difference.compare_tables(listing, job)
        same = not (found.first_changed or found.first_moved or found.first_removed)
        if not update or (same and job.options["limit"] == request.layout.limit):
            return found
        unnamed = found.unnamed
    found = difference.compare_inputs(listing, folder, job, classes, remove=update)
    return dataclasses.replace(found, unnamed=unnamed or found.unnamed)


def _check_allowed(found: Difference, same_columns: bool, append: bool, uri: str) -> None:
    differs, offer = (
        f"The inputs differ from those of {uri}",
        f"{opt('update')} rebuilds what is affected",
    )
    if found.clash:
        raise UsageError(
            f"{differs}: {found.clash} has the key of another file. Name both sources to add it "
            f"with {opt('append')}; {opt('update')} takes it in the other's place."
        )
    if found.first_changed:
        raise UsageError(f"{differs}: {found.first_changed} has changed; {offer}, or {ADVICE}")
    if found.first_removed and not append:
        raise UsageError(f"{differs}: {found.first_removed} is gone; {offer}, or {ADVICE}")
    if not same_columns:
        cause = f"{found.first_added} is new, and " if found.first_added else ""
        raise UsageError(f"{differs}: {cause}their columns are not the same; {offer}, or {ADVICE}")
    if found.added and not append:
        raise UsageError(
            f"{differs}: {found.first_added} is new; {opt('append')} or {opt('update')} adds it, "
            f"or {ADVICE}"
        )


def _tables(request: Request, old: Job, found: Difference) -> list[list[Any]]:
    if request.run.update:
        return request.listing.tables
    return old.tables + (found.added.tables if found.added else [])


def _with_mendable_failures(folder: DatasetFolder, old: Manifest) -> set[int]:
    """Find the shards with a file that could not be read. Fixing it need not change its time."""
    found = set()
    for shard in old.shards:
        if set(shard.failures) & set(MENDABLE):
            failures = folder.read_part(FAILURES, shard.number)
            keys = failures["key"].filter(pc.is_in(failures["reason"], pa.array(MENDABLE)))
            planned = plan.references(folder, old.job, shard.number)
            if planned["failure_reason"].filter(pc.is_in(planned["key"], keys)).null_count:
                found.add(shard.number)
    return found


def _new_inputs(added: Listing, folder: DatasetFolder, job: Job) -> Iterator[pa.Table]:
    """Yield the added inputs, with keys that the dataset does not have."""
    keys = (table["key"] for table in plan.files(folder, job, ["key", plan.SHARD]))
    if not isinstance(added, StreamedListing):  # `compare_inputs` has seen to them
        yield from (_with_known_videos(table, folder, job) for table in added.references())
    elif added.keys_are_positions:
        yield from added.references(max(map(difference.next_position, keys), default=0))
    else:
        taken = pa.chunked_array([chunk for each in keys for chunk in each.chunks], pa.string())
        for table in added.references():
            difference.check_keys_are_free(table["key"], taken)
            yield table


def _with_known_videos(added: pa.Table, folder: DatasetFolder, job: Job) -> pa.Table:
    """A new span of a video that the dataset has takes its name there, which a second source
    would otherwise lengthen. That keeps all its clips on one side of a split."""
    if NAME not in added.column_names:
        return added
    columns = ["key", plan.SHARD, "source", "inside", NAME]
    known = {
        (row["source"], row["inside"]): row[NAME]
        for table in plan.files(folder, job, columns)
        for row in table.filter(pc.is_in(table["source"], added["source"])).to_pylist()
    }
    rows = added.select(columns[2:]).to_pylist()
    names = [known.get((row["source"], row["inside"])) or row[NAME] for row in rows]
    return with_column(added, NAME, pa.array(names, pa.string()))


def _name(request: Request, *more: Any) -> str:
    job, listing, inputs = request.new_job, request.listing, xxhash.xxh3_64()
    if isinstance(listing, FileListing):
        for batch in listing.table.to_batches(1 << 16):
            inputs.update(batch.serialize())
    recipe = job.kind, job.options, job.arrow_types, job.classes, job.kernel
    return fingerprint([recipe, listing.tables, inputs.digest(), *more])
