"""The driver takes a request to a finished dataset, whatever state its folder is in."""

import dataclasses
import os

from raydata.core import storage
from raydata.core.errors import OutageError, RaydataError, UsageError
from raydata.pipeline.changes import planner, retry
from raydata.pipeline.changes.edit import (
    Edit,
    Result,
    apply_edit,
    check_some_written,
    resumable_receipts,
)
from raydata.pipeline.changes.recipe import check_kernel
from raydata.pipeline.changes.repair import REPAIR_WANTED, repair
from raydata.pipeline.ray import cluster
from raydata.pipeline.request import Request
from raydata.pipeline.scheduling import build_shards, check_bound
from raydata.store.change import complete_commit, restore_manifest, transaction
from raydata.store.folder import COLUMNS, JOB, MANIFEST, PLAN, DatasetFolder
from raydata.store.job import Job, Manifest
from raydata.store.verify import verify


@dataclasses.dataclass(frozen=True)
class State:
    """The state says what a folder holds. A damaged dataset exists, and has no manifest."""

    exists: bool
    manifest: Manifest | None = None  # of the shards so far
    finished: bool = False


def run_build(request: Request, folder: DatasetFolder) -> Result:
    _check_output(request, folder)
    run = request.run
    if run.address and not cluster.is_connected():
        cluster.check_address(run.address)
    committed = complete_commit(folder)
    if run.overwrite and committed and committed == planner.replacement(request).name:
        return Result(folder.finished(), 0)
    if not run.overwrite:
        restore_manifest(folder, from_receipts=False)
    # Decide before taking the lock, so that a refusal touches nothing.
    state = _state(folder, run.overwrite)
    if state.manifest and not state.finished and retry.half_retried(state.manifest):
        with transaction(folder) as held:
            for shard in retry.half_retried(held.so_far()[0]):
                retry.complete_version_1_retry(held, shard)
        state = _state(folder, run.overwrite)
    edit = _edit(request, folder, state)
    if state.manifest and state.finished and not edit:
        return _repair_if_wanted(request, folder, state.manifest)
    if state.manifest and not (edit and edit.previous is None):
        check_kernel(state.manifest.job, folder.uri)
    with transaction(folder, state, lambda now: _state(now, run.overwrite)) as held:
        if edit:
            return apply_edit(held, edit, request.worker, run)
        job = state.manifest.job if state.manifest else _begin(request, held)
        return _finish_first_build(request, held, job)


def preview(request: Request, folder: DatasetFolder) -> tuple[State, Edit | None]:
    """Decide as `run_build` does, and refuse what it would, but change nothing."""
    _check_output(request, folder)
    state = _state(folder, request.run.overwrite)
    return state, _edit(request, folder, state)


def check_result(result: Result, allowed: float | None) -> None:
    """Raise if the dataset has too many failures, also when this run had nothing to do."""
    if allowed is None:
        check_some_written(result.manifest)
    else:
        check_bound(result.manifest.counts()["failures"], result.manifest.job.inputs, allowed)


def _check_output(request: Request, folder: DatasetFolder) -> None:
    folder.check_ours()
    out = _real(folder.uri)
    if any(f"{_real(path)}/".startswith(f"{out}/") for path in request.source.paths):
        raise UsageError(f"The output {folder.uri} must not hold the inputs.")


def _real(uri: str) -> str:
    return uri if storage.is_remote(uri) else os.path.realpath(uri)


def _state(folder: DatasetFolder, overwrite: bool) -> State:
    try:
        if not (folder.exists(MANIFEST) or folder.exists(JOB)):
            return State(exists=False)
        manifest, finished = folder.so_far()
    except OutageError:
        raise
    except RaydataError:
        if overwrite:  # whatever it was, the user wants it replaced
            return State(exists=True)
        raise
    return State(True, manifest, finished)


def _edit(request: Request, folder: DatasetFolder, state: State) -> Edit | None:
    """Return None if there is no dataset yet, or if the request is the one that began it."""
    replacement = planner.replacement(request) if request.run.overwrite and state.exists else None
    if state.manifest is None:
        _ = request.new_job  # its mistakes come before any change
        return replacement
    if not replacement:
        return planner.plan_edit(
            request, folder, _as_built(request, state.manifest), state.finished
        )
    was_finished = state.finished or folder.files(COLUMNS)  # and has lost its manifest
    if was_finished or not replacement.resumable or state.manifest.job.kernel != request.kernel:
        return replacement
    try:  # an overwrite that found nothing to replace built in place, and resumes there
        return planner.plan_edit(request, folder, state.manifest, False) and replacement
    except UsageError:
        return replacement


def _as_built(request: Request, manifest: Manifest) -> Manifest:
    """Return the manifest to compare a request with. Classes that a table added keep their numbers
    when more come, but are no reason to refuse the label map that the dataset was built with."""
    if not manifest.annotations:
        return manifest
    job = manifest.built
    if not (request.source.fixes_classes and request.new_job.classes == job.classes):
        job = dataclasses.replace(job, classes=manifest.job.classes)
    return dataclasses.replace(manifest.without_annotations(), built=job)


def _begin(request: Request, folder: DatasetFolder) -> Job:
    folder.clear()
    try:
        job = request.plan_all(folder)
    except BaseException:
        folder.delete(PLAN)
        raise
    folder.begin(job)
    return job


def _finish_first_build(request: Request, folder: DatasetFolder, job: Job) -> Result:
    """Write the shards straight to their places, since there is no dataset to protect."""
    receipts = resumable_receipts(folder, job, {}, request.run)
    manifest = build_shards(folder, job, receipts, request.worker, request.run)
    folder.finish(manifest)
    return Result(manifest, job.shard_count - len(receipts))


def _repair_if_wanted(request: Request, folder: DatasetFolder, manifest: Manifest) -> Result:
    if (wanted := folder.read_json(REPAIR_WANTED)) is None:
        return Result(manifest, None)
    run = dataclasses.replace(request.run, drop_lost=request.run.drop_lost or wanted["drop_lost"])
    return repair(folder, manifest, verify(folder, manifest), run, request.worker)
