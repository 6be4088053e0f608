"""When a shard is built again, the inputs that have not changed keep the rows that they have.

That saves the work, and it keeps rows whose links have died or whose files are gone.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from raydata.core.errors import BadInput
from raydata.core.records import Failure, Reference, Row, same_columns, same_files
from raydata.decoders.decoder import Decoder
from raydata.pipeline.workers.entries import ShardEntry
from raydata.sources.listing import as_records
from raydata.store import plan, salvage
from raydata.store.folder import DatasetFolder
from raydata.store.job import Job, Manifest, Receipt
from raydata.store.shard import read_notes

LOST = "lost"  # the reason of an input that had rows, and cannot be made again
RETRIED_ON_UPDATE = ("unreadable", "missing", "changed")
_NOTED_BY_STAGES = ("captions_cut", "captions_missing")  # again, if a reused row passes them again


@dataclass(frozen=True)
class PreviousDataset:
    """This describes the dataset that a change starts from."""

    folder: DatasetFolder
    job: Job
    receipts: dict[int, Receipt]  # of the shards to build again
    had_rows: bool
    again: tuple[str, ...] = ()  # reasons for which a failed input is tried again
    # A repair has examined the damaged shards. It knows which inputs' rows are sound in each,
    # and why some others cannot be made again.
    sound: Mapping[int, Collection[str]] | None = None
    lost: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        folder: DatasetFolder,
        old: Manifest,
        shards: Collection[int],
        again: tuple[str, ...] = (),
    ) -> "PreviousDataset":
        receipts = {shard.number: shard for shard in old.shards if shard.number in shards}
        return cls(folder, old.job, receipts, any(shard.rows for shard in old.shards), again)

    @property
    def repairing(self) -> bool:
        return self.sound is not None


def sound_inputs(
    folder: DatasetFolder, job: Job, receipt: Receipt, decoder: Decoder
) -> Iterator[str]:
    """Yield the key of each input whose rows can all be read, and are as they were written."""
    for key, rows in itertools.groupby(
        salvage.rows(folder, job, receipt), lambda row: decoder.input_key(row.key)
    ):
        if all(row.values is not None for row in rows):
            yield key


class OldShard:
    """An old shard offers the rows and failures that it had, if it existed.

    Its rows are read once, so `entries` must be called in the order of the plan.
    """

    def __init__(
        self, previous: PreviousDataset | None, number: int, job: Job, decoder: Decoder
    ) -> None:
        self._job, self._decoder = job, decoder
        self._references: dict[str, Reference] = {}
        if previous is None or number not in previous.receipts:
            return
        self._previous, self._receipt = previous, previous.receipts[number]
        folder, old = previous.folder, previous.job
        self._references = {r.key: r for r in as_records(plan.references(folder, old, number))}
        self._failures: Mapping[str, Failure] | None = salvage.failures(folder, self._receipt)
        if previous.sound is not None:
            self._sound = set(previous.sound[number])
        elif salvage.is_whole(folder, self._receipt):
            self._sound = set(sound_inputs(folder, old, self._receipt, decoder))
        else:  # a damaged shard can crash its library, which a repair guards against
            self._sound = set()
        if not self._sound <= set(self._references):  # a transform has changed the keys
            self._sound = set()
        self._notes = read_notes(folder, self._receipt)
        self._same_columns = old.schema == job.schema

    def _unchanged(self, reference: Reference) -> Reference | None:
        """Return the old reference, if its pictures are those of this one."""
        old = self._references.get(reference.key)
        if old is None or not same_files(old, reference):
            return None
        # A caption that is edited in a table must not cost a download, which may now fail.
        same_link = self._decoder.downloads and old.settings() == reference.settings()
        return old if same_link or same_columns(old, reference) else None

    def _is_complete(self, reference: Reference) -> bool:
        return self._same_columns and same_columns(self._references[reference.key], reference)

    def has(self, reference: Reference) -> bool:
        """Say whether `entries` answers for this input, so that it needs no decoding."""
        if not self._unchanged(reference):
            return False
        if reference.key in self._previous.lost:
            return True
        if failure := (self._failures or {}).get(reference.key):
            return self._is_complete(reference) and failure.reason not in self._previous.again
        reusable = self._is_complete(reference) or (
            self._decoder.downloads and not self._decoder.transform
        )
        return reusable and reference.key in self._sound

    def entries(self, position: int, reference: Reference) -> Iterator[ShardEntry]:
        key = reference.key
        entry = ShardEntry(position, key, reference.file.source)
        if key in self._previous.lost:
            yield entry.failed(LOST, self._previous.lost[key])
        elif failure := (self._failures or {}).get(key):
            yield entry.failed(failure.reason, failure.message)
        else:
            complete = self._is_complete(reference)
            for stored in next(rows for found, rows in self._rows if found == key):
                assert stored.values is not None
                row: Row = stored.values
                if not complete:
                    row = {name: row.get(name) for name in self._job.columns} | reference.values
                stored_notes = self._notes.pop(key, ())  # they go with its first row
                notes = tuple(n for n in stored_notes if complete or n.kind not in _NOTED_BY_STAGES)
                yield ShardEntry(position, key, entry.source, row, complete=complete, notes=notes)

    @cached_property
    def _rows(self) -> Iterator[tuple[str, Iterator[salvage.SalvagedRow]]]:
        def sound(row_key: str) -> bool:
            return self._decoder.input_key(row_key) in self._sound

        rows = salvage.rows(self._previous.folder, self._previous.job, self._receipt, sound)
        return itertools.groupby(rows, lambda row: self._decoder.input_key(row.key))

    def as_recorded(self, reference: Reference, failure: BadInput) -> BadInput:
        """Return the failure to record. An unchanged input that had rows is lost."""
        if failure.reason == "filtered" or not self._unchanged(reference):
            return failure
        had_rows = reference.key in self._sound or (
            self._failures is not None and reference.key not in self._failures
        )
        return BadInput(LOST, str(failure)) if had_rows else failure
