"""Carry out an edit of an existing dataset: build what differs beside it, check, and commit."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from raydata.core.errors import TRANSIENT, RaydataError, opt
from raydata.core.options import Run
from raydata.pipeline.scheduling import TooManyFailures, Worker, build_shards, listed
from raydata.pipeline.workers.reuse import LOST, PreviousDataset
from raydata.store.annotations import ColumnChange
from raydata.store.change import Change
from raydata.store.folder import RECEIPTS, DatasetFolder, part
from raydata.store.job import Job, Manifest, Receipt


@dataclass(frozen=True)
class Counts:
    """These count the inputs that an append or an update has touched."""

    added: int
    rebuilt: int
    removed: int

    def __str__(self) -> str:
        return f"{self.added:,} added, {self.rebuilt:,} rebuilt, {self.removed:,} removed"


@dataclass(frozen=True)
class Edit:
    """An edit is an overwrite, an append, an update, a retry or a repair."""

    name: str  # the same edit of the same dataset has the same name, and so resumes
    prepare: Callable[[DatasetFolder], Job]  # writes the plan of the shards to build
    previous: PreviousDataset | None = None  # None replaces the dataset
    kept: Collection[Receipt] = ()  # shards that stay as they are
    resumable: bool = True
    # Carries the annotated columns over to the new shards, and gives the manifest to commit.
    resolve: Callable[[ColumnChange], Manifest] = ColumnChange.resolve
    # For an append or an update, how many of the dataset's inputs are built again, and removed:
    rebuilt: int | None = None
    removed: int = 0
    is_news: bool = True  # it is not, if it only brings the ledger up to date

    def counts(self, prepared: Job) -> Counts | None:
        if not self.previous or self.rebuilt is None:
            return None
        added = prepared.inputs - self.previous.job.inputs + self.removed
        return Counts(added, self.rebuilt, self.removed)


@dataclass(frozen=True)
class Result:
    manifest: Manifest
    built: int | None  # shards that this run wrote; None if there was nothing to do
    counts: Counts | None = None


def apply_edit(dataset: DatasetFolder, edit: Edit, worker: Worker, run: Run) -> Result:
    change = Change(dataset, edit.name, replaces=edit.previous is None)
    folder, kept = change.folder, {receipt.number: receipt for receipt in edit.kept}
    old = dataset.manifest() if edit.previous else None
    with change.preparing(lambda: any(each.number not in kept for each in folder.receipts())):
        if not (job := folder.job() if edit.resumable else None):
            change.discard()
            folder.begin(job := edit.prepare(folder))
        receipts = resumable_receipts(folder, job, kept, run)
        manifest = build_shards(folder, job, receipts, worker, run, edit.previous)
    try:
        _check_worth_committing(manifest, folder, edit.previous, run)
    except RaydataError as error:
        change.discard()
        raise RaydataError(f"{error.template} {dataset.uri} is as it was.") from None
    if old and old.annotations:
        manifest = edit.resolve(ColumnChange(change, old, manifest))
    change.commit(manifest)
    if not edit.is_news:
        return Result(manifest, None)
    return Result(manifest, job.shard_count - len(receipts), edit.counts(job))


def resumable_receipts(
    folder: DatasetFolder, job: Job, kept: dict[int, Receipt], run: Run
) -> list[Receipt]:
    """Return the shards that need no building. If they are past `max_failures` already, those with
    transient failures are built again, or the same command could never succeed."""
    receipts = kept | {receipt.number: receipt for receipt in folder.receipts()}
    failed = sum(receipt.failed for receipt in receipts.values())
    if run.max_failures is not None and failed > run.max_failures * job.inputs:
        for number in set(receipts) - set(kept):
            if set(receipts[number].failures) & set(TRANSIENT):
                folder.delete(part(number, ".json", RECEIPTS))
                del receipts[number]
    return list(receipts.values())


def check_some_written(manifest: Manifest) -> None:
    counts = manifest.counts()
    if not counts["written"]:
        raise TooManyFailures(
            f"All {counts['inputs']:,} inputs failed ({listed(counts['failures'])})."
        )


def _check_worth_committing(
    manifest: Manifest, folder: DatasetFolder, previous: PreviousDataset | None, run: Run
) -> None:
    if previous is None or previous.had_rows:
        check_some_written(manifest)
    if previous is None or run.drop_lost:
        return
    worse = [
        now
        for number, old in previous.receipts.items()
        if (now := manifest.shards[number]).failures.get(LOST, 0) > old.failures.get(LOST, 0)
        or (previous.repairing and now.written < old.written)
    ]
    if worse:
        examples = folder.failure_examples(Manifest(manifest.job, worse), 1)
        (example,) = examples.get(LOST) or next(iter(examples.values()))
        raise RaydataError(
            f"Good rows would be lost, such as {example['key']} ({example['message']}); "
            f"{opt('drop_lost')} goes on without them."
        )
