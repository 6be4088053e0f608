"""`EpochSampler`: the order of `Loader`, for a torch DataLoader."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DistributedSampler, SequentialSampler

from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.compat import frameworks
from raydata.training.compat.wrapped import Wrapped, as_epoch_dataset
from raydata.training.dataset.request import EpochIndex
from raydata.training.epoch.order import Plan, Position, Ranks, Schedule
from raydata.training.epoch.progress import Progress, State
from raydata.training.loader import prefetch
from raydata.training.loader.feed import Feed

Indices = list[EpochIndex] | list[int]


class EpochSampler(torch.utils.data.Sampler[Indices]):
    """This rank's batches, as a DataLoader's `batch_sampler`. The arguments are `Loader`'s.

    Each pass is the next epoch, until `set_epoch` is called: from then on the program sets each.
    """

    @public
    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        evaluate: bool = False,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        # Lightning makes a batch sampler anew, around a sampler of its own.
        if isinstance(dataset, DistributedSampler):
            rank, world_size = dataset.rank, dataset.num_replicas
            dataset, evaluate = dataset.dataset, not (dataset.shuffle or drop_last)
        elif isinstance(dataset, SequentialSampler):
            dataset, evaluate = dataset.data_source, True
        self.dataset, self.drop_last = dataset, drop_last
        data = as_epoch_dataset(dataset)
        self._schedule = Schedule(data, batch_size, evaluate, drop_last, None, rank, world_size)
        self._progress = Progress(self._schedule)
        self._opened = False  # a pass has been asked for, and has not given a batch yet
        self._feeding = False
        self._hinted = False
        self._loaded_by_torchdata = False
        self._nothing_left = False

    @property
    def epoch(self) -> int:
        """That of the latest pass, or what `set_epoch` or a loaded state has said since."""
        return self._progress.start.epoch

    def set_epoch(self, epoch: int) -> None:
        """The epoch of a loaded state goes on where it stopped."""
        if frameworks.in_accelerate_loader():
            self._hint(epoch)
        else:
            self._progress.set_epoch(epoch)
            self._progress.held = True

    def _hint(self, epoch: int) -> None:
        """Accelerate counts passes from 0 even after a resume, so its word only moves forward."""
        progress = self._progress
        if not (progress.loaded or self._schedule.evaluate):
            if epoch > self.epoch or (epoch == self.epoch and not self._hinted):
                progress.set_epoch(epoch)
            self._hinted = True

    @property
    def sampler(self) -> "_EpochHints":
        """Where frameworks look for `set_epoch`."""
        return _EpochHints(self)

    @property
    def batch_size(self) -> int:
        """Accelerate is told that it varies, or it would fill a last batch with repeats."""
        return self._schedule.batch_size if self._shard() is None else None  # type: ignore

    def _shard(self) -> Any:
        """Accelerate's wrapper, unless the program has left the sharing out to that."""
        return None if self._schedule.world_size == 1 else frameworks.accelerate_shard(self)

    def _ranks(self, shard: Any) -> Ranks:
        if shard is not None and self._schedule.world_size is None:
            return Ranks(shard.process_index, shard.num_processes)
        return self._schedule.ranks()

    @property
    def left_out(self) -> int:
        return self._progress.plan().left_out

    def __len__(self) -> int:
        """The batches that are left of the epoch. Frameworks, which count those that were taken
        before a resume themselves, get the length of a whole one."""
        ranks = self._ranks(shard := self._shard())
        if shard is not None:
            return self._progress.whole_steps(ranks) * shard.num_processes
        if self._loaded_by_torchdata or frameworks.lightning_progress():
            return self._progress.whole_steps(ranks)
        return len(self._progress.plan(ranks))

    def __iter__(self) -> Iterator[Indices]:
        if self._nothing_left:
            self._nothing_left = False
            return iter(())
        self._progress.announce()
        self._opened, shard = True, self._shard()
        batches = self._batches(self._ranks(shard))
        if shard is None:
            return batches
        # Accelerate keeps one batch in `num_processes`, so it gets each that many times.
        return (copy for own in batches for copy in itertools.repeat(own, shard.num_processes))

    def _begin(self, ranks: Ranks) -> Plan:
        plan, self._opened = self._progress.begin(ranks), False
        if isinstance(plan.dataset, Wrapped) and not self._schedule.evaluate:
            plan.dataset.set_epoch(plan.start.epoch)
        return plan

    def _batches(self, ranks: Ranks) -> Iterator[Indices]:
        plan = self._begin(ranks)
        with contextlib.closing(prefetch.requests(plan)) as requests:
            for steps, request in enumerate(requests, 1):
                if self._progress.start == plan.start:
                    self._progress.steps = steps
                yield request.places if isinstance(plan.dataset, Wrapped) else request.indices()

    def state_dict(self, steps: int | None = None) -> State:
        """The state after `steps` batches of this pass, which is the same on every rank.

        A DataLoader reads ahead, so only the training loop knows `steps`. torchdata's
        StatefulDataLoader asks at the right moments, and needs none.
        """
        progress = self._progress
        if steps is not None:
            return progress.state(steps)
        if (progress.steps or self._feeding) and not frameworks.in_stateful_loader():
            raise UsageError(
                "A DataLoader reads ahead, so its sampler cannot tell how many batches were used. "
                "Pass that number as steps, or use raydata.Loader or torchdata's "
                "StatefulDataLoader (in Accelerate, use_stateful_dataloader=True)."
            )
        if self._opened:
            progress.move(progress.upcoming)
        return progress.current_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        progress, wanted = self._progress, self.epoch
        progress.load(state)
        self._loaded_by_torchdata = frameworks.in_stateful_loader()
        # torchdata loads a state as a pass begins, which is after the program's `set_epoch`, and
        # takes that pass for the rest of the saved one. Lightning takes it for the next epoch.
        if self._loaded_by_torchdata and state.get("ended") and not frameworks.lightning_progress():
            if not progress.held:
                self._nothing_left = True
            elif wanted == self.epoch - 1:
                progress.move(Position(wanted, finished=True))

    def _fed(self, feed: Feed) -> Iterator[Row]:
        """The pass counts as begun only once it ends, so a DataLoader can run beside it."""
        plan = self._begin(self._schedule.ranks())
        self._progress.begun, self._feeding = False, True
        try:
            yield from feed.batches(plan)
        finally:
            self._feeding = False
            if self._progress.start == plan.start:
                self._progress.begun, self._progress.steps = True, len(plan)


class _EpochHints:
    def __init__(self, owner: EpochSampler) -> None:
        self._owner = owner

    def set_epoch(self, epoch: int) -> None:
        if frameworks.in_accelerate_loader():  # a pass asks Lightning for itself
            self._owner._hint(epoch)


def ray_batches(sampler: EpochSampler) -> Iterator[Row]:
    """The batches that a DataLoader would give for this sampler, decoded in Ray tasks."""
    return sampler._fed(Feed(sampler._schedule.dataset, None, "ray", None))


def gpu_batches(
    sampler: EpochSampler, device: torch.device | str = "cuda", num_workers: int = 2
) -> Iterator[Row]:
    """The batches that a DataLoader would give for this sampler, with JPEG images decoded on
    `device`. `num_workers` threads fetch their bytes."""
    return sampler._fed(Feed(sampler._schedule.dataset, device, "gpu", num_workers))
