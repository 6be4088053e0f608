"""An existing dataset changes in one way: a change is prepared beside it, and then committed.

A change is a folder under `__raydata/changes/`, laid out like a dataset, that holds only what will
differ. Until its commit the dataset is untouched. The commit first records the new manifest in
`commit.json`, and then moves files into place. Every step can be repeated, so after a kill the
next command that takes the lock completes it.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from raydata.core import storage
from raydata.core.errors import DamagedError, RaydataError, UsageError
from raydata.store.dataset_card import write_card
from raydata.store.folder import (
    CHANGES,
    COLUMNS,
    COMMIT,
    FAILURES,
    INDEX,
    JOB,
    LEDGER,
    MANIFEST,
    META,
    PLAN,
    RECEIPTS,
    RETRIED,
    TEMP,
    DatasetFolder,
    is_shard_name,
    listed_column_files,
    part,
)
from raydata.store.job import Manifest
from raydata.store.lock import LockedFolder, locked

PROGRESS = f"{META}/progress"  # in a change: notes on its work, which are not committed
# Receipts say all that a manifest does of the shards, but nothing of annotated columns.
MANIFEST_COPY = f"{META}/manifest-copy.json"


@contextlib.contextmanager
def transaction(
    dataset: DatasetFolder,
    seen: object = None,
    look: Callable[[DatasetFolder], object] = DatasetFolder.manifest,
) -> Iterator[DatasetFolder]:
    """Lock a dataset, complete an interrupted commit, and yield the folder to write through.

    A run decides what to do before it takes the lock, so that a refusal touches nothing. `seen` is
    the manifest that it decided on, or else what `look` returned, and must still be so.
    """
    with locked(dataset) as check:
        held = LockedFolder(dataset.uri, check=check)
        if record := held.read_json(COMMIT):
            _move_in(held, record)
        if seen is not None and look(dataset) != seen:
            raise UsageError(f"Another raydata run has just changed {dataset.uri}; try again.")
        yield held


def complete_commit(dataset: DatasetFolder) -> str | None:
    """Finish a commit that was interrupted, if there is one, and return its change's name."""
    if not (record := dataset.read_json(COMMIT)):
        return None
    with transaction(dataset):
        return record["change"]


def restore_manifest(dataset: DatasetFolder, from_receipts: bool = True) -> bool:
    """Make a lost or damaged manifest again, and say whether that was done.

    A build that was killed just before its end has no manifest either. It is left for its own
    command to finish, unless `from_receipts`.
    """
    if _is_whole(dataset) or not (
        dataset.exists(MANIFEST)
        or dataset.files(COLUMNS)
        or (from_receipts and dataset.exists(JOB))
    ):
        return False
    with transaction(dataset) as held:
        if _is_whole(held):
            return False
        if manifest := _copy(held):
            held.write_json(JOB, manifest.built.to_json())
            held.write_json(MANIFEST, manifest.to_json())
            return True
        if held.files(COLUMNS):
            raise RaydataError(
                f"Only the lost manifest of {held.uri} described its annotated columns. Restore "
                f"{MANIFEST}, or delete {COLUMNS}/ to go on without those columns."
            )
        if not (job := held.job()):
            return False
        if len(receipts := held.receipts()) < job.shard_count:
            held.delete(MANIFEST)  # so the dataset is unfinished, and its command builds the rest
            return False
        held.finish(Manifest(job, receipts))
        return True


def _is_whole(dataset: DatasetFolder) -> bool:
    try:
        return dataset.manifest() is not None
    except DamagedError:
        return False


def _copy(dataset: DatasetFolder) -> Manifest | None:
    """Return the copy of the manifest, unless an earlier raydata has since changed the dataset."""
    try:
        manifest = Manifest.from_json(dataset.read_json(MANIFEST_COPY))
    except (ValueError, KeyError, TypeError):
        return None
    shards = manifest.without_annotations().shards
    same_shards = all(each in shards[each.number : each.number + 1] for each in dataset.receipts())
    same_columns = _column_files(dataset) <= listed_column_files(manifest)
    return manifest if same_shards and same_columns else None


@dataclass(frozen=True)
class Change:
    """A change holds what will differ. One with the name of an earlier one resumes that."""

    dataset: DatasetFolder  # as `transaction` yields it
    name: str
    replaces: bool = False  # whether nothing of the old dataset stays
    keeps_shards: bool = False  # only columns beside them change, so other changes stay valid

    @property
    def folder(self) -> DatasetFolder:
        """The change's plan, shards, indexes, failures and receipts are written here."""
        return replace(self.dataset, uri=self.dataset.path(f"{CHANGES}/{self.name}"))

    @contextlib.contextmanager
    def preparing(self, has_progress: Callable[[], object] = lambda: False) -> Iterator[None]:
        """Leave no trace after an error, unless there is work that the next run can resume."""
        try:
            yield
        except BaseException:
            with contextlib.suppress(OSError, RaydataError), storage.single_try():
                if not has_progress():
                    self.discard()
            raise

    def discard(self) -> None:
        self.dataset.delete(f"{CHANGES}/{self.name}")
        if not self.dataset.names(CHANGES):
            self.dataset.delete(CHANGES)

    def commit(self, manifest: Manifest) -> None:
        """Make `manifest` the dataset's. Its shards that the change lacks must be there already."""
        self.dataset.check_adds_up(manifest)
        record = {
            "change": self.name,
            "replaces": self.replaces,
            "keeps_shards": self.keeps_shards,
            "manifest": manifest.to_json(),
        }
        self.dataset.write_json(COMMIT, record)
        _move_in(self.dataset, record)


def _move_in(dataset: DatasetFolder, record: dict[str, Any]) -> None:
    manifest, prepared = Manifest.from_json(record["manifest"]), f"{CHANGES}/{record['change']}"

    def move(name: str) -> None:
        dataset.move(f"{prepared}/{name}", name)

    present, columns = set(dataset.names()), _column_files(dataset)
    notes = f"{TEMP}/", f"{PROGRESS}/"
    names = [n for n in dataset.files(prepared) if n != JOB and not n.startswith(notes)]
    # Files with new names disturb no reader, so the old dataset stays open while they move.
    new = {n for n in names if not n.startswith(f"{META}/") and n.split("/")[0] not in present}
    new |= {n for n in names if n.startswith(f"{COLUMNS}/") and n not in columns}
    storage.in_parallel(move, new)
    dataset.delete(MANIFEST)
    storage.in_parallel(move, set(names) - new)
    storage.in_parallel(dataset.delete, _leftovers(dataset, manifest, record["replaces"]))
    if not record.get("keeps_shards"):
        write_card(dataset, manifest.built)
    dataset.write_json(JOB, manifest.built.to_json())
    if manifest.annotations:
        dataset.write_json(MANIFEST_COPY, record["manifest"])
    else:
        dataset.delete(MANIFEST_COPY)
    dataset.write_json(MANIFEST, record["manifest"])
    if record.get("keeps_shards"):
        Change(dataset, record["change"]).discard()
    else:
        dataset.delete(CHANGES)  # the others were prepared for a dataset that is no more
    dataset.delete(COMMIT)


def _column_files(dataset: DatasetFolder) -> set[str]:
    return {f"{COLUMNS}/{name}" for name in dataset.files(COLUMNS)}


def _leftovers(dataset: DatasetFolder, manifest: Manifest, replaces: bool) -> Iterator[str]:
    """Yield the old dataset's files that the new one does not have. A user's own files stay."""
    shards = manifest.shards
    wanted = {part(s.number, ".parquet", FAILURES) for s in shards if s.failures}
    wanted |= {part(s.number, ".parquet", LEDGER) for s in shards if s.ledger}
    wanted |= {part(s.number, ".parquet", INDEX) for s in shards}
    wanted |= {part(s.number, ".json", RECEIPTS) for s in shards}
    wanted |= {part(first, ".parquet", PLAN) for first in manifest.job.plan}
    for under in (FAILURES, LEDGER, INDEX, RECEIPTS, PLAN):
        yield from {f"{under}/{name}" for name in dataset.names(under)} - wanted
    wanted = listed_column_files(manifest)
    used = {file.split("/")[2] for file in wanted}
    yield from (f"{COLUMNS}/{name}" for name in set(dataset.names(COLUMNS)) - used)
    yield from (file for file in _column_files(dataset) - wanted if file.split("/")[2] in used)
    if replaces:
        yield RETRIED
        own = {shard.file.split("/")[0] for shard in shards}
        yield from filter(is_shard_name, set(dataset.names()) - own)
