"""A repair rebuilds damaged shards from their sound rows, and the other rows from sources."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator

from raydata.core import storage
from raydata.core.errors import RaydataError, UsageError, opt
from raydata.core.fingerprint import fingerprint
from raydata.core.options import Run
from raydata.core.records import Reference
from raydata.decoders.decoder import Decoder, decoder_for
from raydata.pipeline.changes.edit import Edit, Result, apply_edit
from raydata.pipeline.changes.recipe import check_kernel
from raydata.pipeline.compute_columns import compute_columns
from raydata.pipeline.request import built_in_stages
from raydata.pipeline.scheduling import Worker
from raydata.pipeline.workers.child import Child, ChildDied, can_fork
from raydata.pipeline.workers.reuse import PreviousDataset, sound_inputs
from raydata.sources.files import walk
from raydata.sources.listing import as_records
from raydata.stages.built_in import stages_for
from raydata.stages.stage import Stage
from raydata.store import plan, salvage
from raydata.store.annotations import ColumnChange
from raydata.store.change import transaction
from raydata.store.folder import CHANGES, META, DatasetFolder, part
from raydata.store.job import Job, Manifest
from raydata.store.verify import Problem

STRAYS = f"{META}/strays"
# Asks the next `build` to repair, since only the user's program has its transform and stages.
REPAIR_WANTED = f"{CHANGES}/repair-wanted.json"


def repair(
    folder: DatasetFolder,
    manifest: Manifest,
    problems: list[Problem],
    run: Run,
    worker: Worker | None = None,
) -> Result:
    """Repair the problems that `verify` found. Only the program that built the dataset has a
    `worker` to give, with its transform and stages."""
    job, bare = manifest.built, manifest.without_annotations()
    damaged = sorted({problem.shard for problem in problems if problem.shard is not None})
    if hopeless := next((problem for problem in problems if not problem.repairable), None):
        raise RaydataError(
            f"A repair cannot mend this ({hopeless}); build it again with {opt('overwrite')}."
        )
    if damaged and not job.plan:
        raise RaydataError(f"{folder.uri} came from raydata.write, which records no sources.")
    columns = {problem.column for problem in problems if problem.column}
    from_tables = sorted(name for name, _ in columns if manifest.annotations[name].partial)
    if from_tables and not run.drop_lost:
        raise RaydataError(
            f"The damaged values of {from_tables[0]} came from a table. Nothing was changed; go on "
            f"without them with {opt('drop_lost')}, and then join the table again."
        )
    with transaction(folder, manifest) as folder:
        previous = PreviousDataset.of(folder, bare, damaged)
        sound = {number: _sound_inputs(previous, number) for number in previous.receipts}
        unsound = [r for n in damaged for r in _unsound(previous, n, sound.get(n, set()))]
        lost = dict(filter(None, storage.in_parallel(functools.partial(_lost, job), unsound)))
        if lost and not run.drop_lost:
            key, why = next(iter(lost.items()))
            raise RaydataError(
                f"Cannot rebuild {len(lost):,} damaged inputs, such as {key}: {why}. Nothing was "
                "changed; restore the sources, or go on without those rows with "
                f"{opt('drop_lost')}."
            )
        if len(unsound) > len(lost):
            check_kernel(job, folder.uri)
            if not worker and _has_user_code(job):
                folder.write_json(REPAIR_WANTED, {"drop_lost": run.drop_lost})
                raise RaydataError(
                    f"The damaged rows of {folder.uri} need its transform or stages: run the "
                    "program that built it again, which will repair them."
                )
        edit = Edit(
            name=fingerprint([manifest.to_json(), damaged, sorted(lost), run.drop_lost]),
            prepare=lambda change: plan.rewrite(folder, change, job, damaged, lambda _, same: same),
            previous=dataclasses.replace(previous, sound=sound, lost=lost),
            kept=[shard for shard in bare.shards if shard.number not in damaged],
            resolve=functools.partial(_repair_columns, columns, run),
        )
        worker = worker or functools.partial(_recorded_worker, len(unsound) > len(lost))
        # A stray may be the user's, so it is put aside, before a commit could delete it.
        strays = [problem.name for problem in problems if problem.stray]
        for name in [name for name in strays if name.startswith(META)]:
            _put_aside(folder, name)
        result = apply_edit(folder, edit, worker, run)
        for name in [name for name in strays if not name.startswith(META)]:
            _put_aside(folder, name)
    for gap in result.manifest.gaps():
        logging.getLogger("raydata").warning("%s: %s.", folder.uri, gap)
    return result


def _repair_columns(damaged: set[tuple[str, int]], run: Run, columns: ColumnChange) -> Manifest:
    """Damaged files of annotated columns count as missing. Built-in stages compute them again."""
    for name, number in sorted(damaged):
        annotation, file = columns.manifest.annotations[name], columns.manifest.shards[number]
        lost = annotation.outdated + annotation.partial * file.annotations[name].filled
        columns.declare({name: dataclasses.replace(annotation, outdated=lost)})
        columns.record(name, {number: None})

    def recompute(name: str) -> None:
        now = columns.manifest
        shards = {n for of, n in damaged if of == name and name not in now.shards[n].annotations}
        if shards and (stage := _built_in_stage(now, name)):
            for other in stage.columns:  # their files may be of a shard's rows before this repair
                columns.record(other, dict.fromkeys(shards))
            compute_columns(columns, stage, run, shards, now.annotations[name].condition)

    return columns.resolve(recompute)


def _built_in_stage(manifest: Manifest, name: str) -> Stage | None:
    """Return the stage that made a column, if it can be made again just as it was."""
    options, makers = manifest.annotations[name].options, manifest.annotations.items()
    with contextlib.suppress(UsageError):  # its model is gone
        for stage in stages_for(options, manifest.job, manifest.annotations) if options else ():
            own = {other for other, each in makers if each.made_by == stage.identity()}
            if name in stage.columns and own >= set(stage.columns):
                return stage
    return None


def _has_user_code(job: Job) -> bool:
    return job.kind != "convert" and bool(job.options.get("transform") or job.options.get("stages"))


def _recorded_worker(decodes: bool, job: Job) -> tuple[Decoder, tuple[Stage, ...]]:
    options = {**job.options, **job.tuning, "kernel": job.kernel if decodes else 0}
    stages = built_in_stages(job.options) if decodes and job.kind != "convert" else []
    return decoder_for(job.kind)(options, job.sources), tuple(stages)


def _sound_inputs(previous: PreviousDataset, number: int) -> set[str]:
    """Read the shard in a child process, since a damaged file can crash its format's library."""
    decoder, folder = _recorded_worker(False, previous.job)[0], previous.folder
    read = functools.partial(sound_inputs, folder, previous.job, previous.receipts[number], decoder)
    found = set()
    child = Child(read, fork=can_fork() and not folder.remote)
    with contextlib.closing(child), contextlib.suppress(ChildDied):
        for key in child.call():
            found.add(key)
    return found


def _unsound(previous: PreviousDataset, number: int, sound: set[str]) -> Iterator[Reference]:
    """Yield a damaged shard's inputs that must be decoded again."""
    try:
        references = as_records(plan.references(previous.folder, previous.job, number))
    except (FileNotFoundError, ValueError) as error:
        raise RaydataError(f"The plan of {part(number)} is damaged; build it again.") from error
    receipt = previous.receipts.get(number)
    failures = salvage.failures(previous.folder, receipt) if receipt else None
    if not sound <= {reference.key for reference in references}:  # a transform changed the keys
        sound.clear()
    for reference in references:
        if not (reference.key in sound or reference.key in (failures or ()) or reference.problem):
            yield reference


def _lost(job: Job, reference: Reference) -> tuple[str, str] | None:
    """Return the input's key and the cause, if its files are no longer those that were planned."""
    for file in reference.files():
        if file.mtime or job.kind == "convert":
            mtime = walk.stamp(file.source)[1]
            if mtime is None or (file.mtime and mtime != file.mtime):
                return (
                    reference.key,
                    f"{file.source} {'is gone' if mtime is None else 'has changed'}",
                )
    return None


def _put_aside(folder: DatasetFolder, name: str) -> None:
    target = f"{STRAYS}/{len(folder.names(STRAYS))}-{name.rpartition('/')[2]}"
    if folder.remote and not storage.info(folder.path(name)).is_file:
        for inner in folder.files(name):
            folder.move(f"{name}/{inner}", f"{target}/{inner}")
        folder.delete(name)
    else:
        folder.move(name, target)
