"""Decide what a request does to the dataset that is there: nothing, an edit, or a refusal."""

import contextlib
import dataclasses
import functools
import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from raydata.columns import Columns
from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.fingerprint import fingerprint
from raydata.core.ledger import Ledger, escaped
from raydata.pipeline.changes import difference, retry, safeguards
from raydata.pipeline.changes.difference import Difference
from raydata.pipeline.changes.edit import Edit
from raydata.pipeline.changes.recipe import ADVICE, check_recipe, lifts_limit
from raydata.pipeline.request import Request
from raydata.pipeline.workers.reuse import RETRIED_ON_UPDATE, PreviousDataset
from raydata.sources.folders import FolderSource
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
    gave_depth = request.source_option("class_depth") is not None
    request, found = _with_labels_kept(request, folder, old.job)
    new, run = request.new_job, request.run
    same_types = old.job.columns == new.columns or new.listing_version == 1  # it had fewer types
    same_columns = same_types and old.job.schema == new.schema
    continues = _continues_trial(request, old.job)
    options = new.options if run.update else old.job.options
    if lifts_limit(request, old.job) and not found.first_removed:
        options = options | {"limit": request.layout.limit}
    if not run.update:
        limit = request.layout.limit
        if found.first_removed and not run.append and limit and limit < old.job.inputs:
            raise UsageError(
                f"{folder.uri} has {old.job.inputs:,} inputs already, more than {opt('limit')} "
                f"{limit} takes; leave that out, or {ADVICE}"
            )
        # A streamed trial holds only a part of its tables, so none of them can be left behind.
        append = run.append and not (continues and isinstance(request.listing, StreamedListing))
        _check_allowed(found, same_columns, append, continues, folder.uri)
        if not finished and found.first_moved and not found.plans:
            raise UsageError(
                f"A source has moved to {found.first_moved}; {opt('update')} follows it."
            )
    else:
        safeguards.check_update(request, old.job, found, folder.uri, gave_depth)
    unread = _unread_files(folder, old) if run.update else {}
    stale = set(found.stale if same_columns else range(old.job.shard_count)) | set(unread)
    retrying = finished and request.tuning.get("retry_failed", False)
    retried = {s.number for s in old.shards if retrying and retry.has_transient(s)}
    job = dataclasses.replace(
        old.job,
        options=options,
        columns=_merged(old.job.columns, new.columns) if same_columns else new.columns,
        classes=_classes(request, old.job),
        sources=new.sources if run.update else list(dict.fromkeys(old.job.sources + new.sources)),
        tables=_tables(request, old.job, found),
        interpretation=old.job.interpretation | new.interpretation,
        command=new.command,
        tuning=new.tuning,
        **_left_out(old.job, new, found, run.update),
    )
    is_news = bool(found.added or found.plans or stale or retried or job.tables != old.job.tables)
    changing = run.update or run.append or continues
    if not (is_news or (changing and finished and job.ledger != old.job.ledger)):
        for entry in new.ledger:
            if entry.kind == "earlier_reading":  # the stored ledger may be from before the fix
                logging.getLogger("raydata").warning("%s: %s.", folder.uri, escaped(str(entry)))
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
            size = edited.shard_size  # a trial's shards are too small for the whole job
            edited = dataclasses.replace(edited, shard_size=0 if continues else size)
            edited = request.plan_more(change, edited, _new_inputs(found.added, folder, job))
            edited = dataclasses.replace(edited, shard_size=max(size, edited.shard_size))
        return edited

    previous = PreviousDataset.of(
        folder, old, stale, again=RETRIED_ON_UPDATE + retry.reasons(retrying)
    )
    name = _name(request, old.to_json(), run.update, retrying, run.drop_lost, sorted(stale))
    removed = len(found.matched.gone) if found.matched and run.update else 0
    rebuilt = _count_rebuilt(found, unread) if same_columns else old.job.inputs - removed
    return Edit(
        name,
        prepare,
        previous,
        kept,
        rebuilt=rebuilt if changing else None,
        removed=removed,
        is_news=is_news,
    )


def _continues_trial(request: Request, job: Job) -> bool:
    """Say whether a limit cut the dataset short, and the request asks for more."""
    return lifts_limit(request, job) and job.inputs == job.options["limit"]


def _merged(old: Columns, new: Columns) -> Columns:
    return {name: kind.merged(new.get(name, kind)) for name, kind in old.items()}


def _classes(request: Request, job: Job) -> list[str]:
    """Return the dataset's classes and then the new ones, so that labels stay what they are."""
    return list(dict.fromkeys(job.classes + request.new_job.classes))


def _with_labels_kept(
    request: Request, folder: DatasetFolder, job: Job
) -> tuple[Request, Difference]:
    """Compare the request with the dataset. New folders can change the guess at which folders are
    classes, so the depth that gives the dataset's inputs their labels comes before that guess."""
    found = _difference(request, folder, job)
    is_guess = request.source_option("class_depth") is None and job.listing_version > 1
    if is_guess and found.matched and isinstance(request.source, FolderSource):
        for depth in safeguards.depths_to_try(found.matched):
            with contextlib.suppress(UsageError):  # no input lies that deep
                pinned = request.with_source_options(class_depth=depth)
                again = _difference(pinned, folder, job)
                if not (again.matched and safeguards.depths_to_try(again.matched)):
                    text = f"the classes stay at depth {depth}, though a new build would guess anew"
                    remedy = "--update with --class-depth relabels the rows"
                    pinned.new_job.ledger.add("class_depth_kept", text, remedy=remedy)
                    return pinned, again
    return request, found


def _left_out(old: Job, new: Job, found: Difference, update: bool) -> dict[str, Any]:
    """Return the job's account of what its sources left out. An append may keep inputs that its
    listing lacks, and then the account of those stays too."""
    if update or not found.first_removed:
        return {"passed_over": new.passed_over, "ledger": new.ledger, "warnings": []}
    counts = Counter(old.passed_over), Counter(new.passed_over)
    entries = [*old.ledger, *new.ledger]
    if not found.is_apart:  # both may have counted the same files
        by_count = sorted(entries, key=lambda entry: entry.count)
        entries = list({(each.kind, each.text): each for each in by_count}.values())
    passed_over = counts[0] + counts[1] if found.is_apart else counts[0] | counts[1]
    return {"passed_over": dict(sorted(passed_over.items())), "ledger": Ledger(entries)}


def _count_rebuilt(found: Difference, unread: dict[int, list[str]]) -> int:
    keys = {key for of_shard in unread.values() for key in of_shard}
    if matched := found.matched:
        keys.update(matched.before["key"].take(pa.array(matched.changed, pa.int64())).to_pylist())
        keys.difference_update(matched.gone["key"].to_pylist())
    return len(keys)


def _difference(request: Request, folder: DatasetFolder, job: Job) -> Difference:
    listing, update, tables = request.listing, request.run.update, Difference()
    if isinstance(listing, StreamedListing):
        tables = difference.compare_tables(listing, job)
        same = not (tables.first_changed or tables.first_moved or tables.first_removed)
        if _continues_trial(request, job):
            if listing.tables == job.tables:
                return Difference(added=dataclasses.replace(listing, skip=job.inputs))
            if not update and (tables.first_changed or tables.first_removed):
                return tables
        elif not update or (same and job.options["limit"] == request.layout.limit):
            return tables
    found = difference.compare_inputs(listing, folder, job, _classes(request, job), remove=update)
    unnamed = tables.unnamed or found.unnamed
    return dataclasses.replace(found, unnamed=unnamed, gone_tables=tables.gone_tables)


def _check_allowed(
    found: Difference, same_columns: bool, append: bool, continues: bool, uri: str
) -> None:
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
    if found.added and not (append or continues):
        raise UsageError(
            f"{differs}: {found.first_added} is new; {opt('append')} or {opt('update')} adds it, "
            f"or {ADVICE}"
        )


def _tables(request: Request, old: Job, found: Difference) -> list[list[Any]]:
    if request.run.update or _continues_trial(request, old):
        return request.listing.tables
    return old.tables + (found.added.tables if found.added else [])


def _unread_files(folder: DatasetFolder, old: Manifest) -> dict[int, list[str]]:
    """Return by shard the keys of the files that could not be read. An update tries them again,
    because fixing a file need not change its time."""
    found = {}
    for shard in old.shards:
        if set(shard.failures) & set(RETRIED_ON_UPDATE):
            failures = folder.read_part(FAILURES, shard.number)
            keys = failures["key"].filter(pc.is_in(failures["reason"], pa.array(RETRIED_ON_UPDATE)))
            planned = plan.references(folder, old.job, shard.number)
            tried = planned["key"].filter(planned["failure_reason"].is_null())
            if unread := tried.filter(pc.is_in(tried, keys)).to_pylist():
                found[shard.number] = unread
    return found


def _new_inputs(added: Listing, folder: DatasetFolder, job: Job) -> Iterator[pa.Table]:
    """Yield the added inputs, with keys that the dataset does not have."""
    keys = (table["key"] for table in plan.files(folder, job, ["key", plan.SHARD]))
    if not isinstance(added, StreamedListing):  # `compare_inputs` has seen to them
        yield from (_with_known_videos(table, folder, job) for table in added.references())
    elif added.keys_are_positions and not added.skip:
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
