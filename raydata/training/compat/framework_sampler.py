"""A batch sampler has to answer Accelerate, torchdata and Lightning each in its own way."""

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch

from raydata.core.errors import UsageError
from raydata.training.compat import accelerate, call_stack
from raydata.training.compat.lightning import LightningAwareCursor
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.epoch.batch_request import BatchRequest, Indices
from raydata.training.epoch.cursor import State
from raydata.training.epoch.plan import EpochPlan, Position
from raydata.training.epoch.schedule import Ranks, Schedule


class FrameworkSampler(torch.utils.data.Sampler[Indices], LoadsOldPickles, ABC):
    """This base of `EpochSampler` has the methods whose answer depends on who calls them."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._cursor = LightningAwareCursor(schedule)
        self._pass_requested = False  # and it has not given a batch yet
        self._decoding = False  # in `ray_batches` or `gpu_batches`
        self._accelerate_set_epoch = False
        self._loaded_by_torchdata = False
        self._nothing_left = False

    @abstractmethod
    def _requests(self, plan: EpochPlan) -> Generator[BatchRequest, None, None]:
        """Yield the request for each batch of a plan."""

    @property
    def epoch(self) -> int:
        """This is the epoch of the latest pass, unless `set_epoch` or a state has named another."""
        return self._cursor.start.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. That of a loaded state goes on where it stopped."""
        if call_stack.in_accelerate_loader():
            self._follow_accelerate(epoch)
        else:
            self._cursor.set_epoch(epoch)
            self._cursor.program_sets_epochs = True

    def _follow_accelerate(self, epoch: int) -> None:
        """Accelerate counts passes from 0 even after a resume, so its word only moves forward."""
        cursor = self._cursor
        if not (cursor.loaded_state or self._schedule.evaluate):
            if epoch > self.epoch or (epoch == self.epoch and not self._accelerate_set_epoch):
                cursor.set_epoch(epoch)
            self._accelerate_set_epoch = True

    @property
    def sampler(self) -> "_AccelerateHook":
        """Frameworks look for `set_epoch` on this attribute."""
        return _AccelerateHook(self)

    @property
    def batch_size(self) -> int:
        """Unless all batches are full, Accelerate is told that it varies,
        or it would fill a last batch with repeats."""
        is_told = self._schedule.equal_steps or self._accelerate_shard() is None
        return self._schedule.batch_size if is_told else None  # type: ignore[return-value]

    def _accelerate_shard(self) -> Any:
        """Return Accelerate's wrapper, unless the program leaves it to share the batches out."""
        return None if self._schedule.world_size == 1 else call_stack.accelerate_shard(self)

    def _ranks(self, shard: Any) -> Ranks:
        if shard is not None and self._schedule.world_size is None:
            return Ranks(shard.process_index, shard.num_processes)
        return self._schedule.ranks()

    @property
    def left_out(self) -> int:
        return self._cursor.plan().left_out

    def __len__(self) -> int:
        """Count the batches that are left of the epoch. Frameworks, which count those that were
        taken before a resume themselves, get the length of a whole one."""
        ranks = self._ranks(shard := self._accelerate_shard())
        if shard is not None:
            return self._cursor.steps_per_epoch(ranks) * shard.num_processes
        if self._loaded_by_torchdata or call_stack.lightning_trainer():
            return self._cursor.steps_per_epoch(ranks)
        return len(self._cursor.plan(ranks))

    def __iter__(self) -> Iterator[Indices]:
        if self._nothing_left:
            self._nothing_left = False
            return iter(())
        self._cursor.note_pass_requested()
        self._pass_requested, shard = True, self._accelerate_shard()
        batches = self._batches(self._ranks(shard))
        if shard is None:
            return batches
        # Accelerate keeps one batch in `num_processes`, so it gets each that many times.
        return (copy for own in batches for copy in itertools.repeat(own, shard.num_processes))

    def _begin(self, ranks: Ranks) -> EpochPlan:
        plan, self._pass_requested = self._cursor.begin(ranks), False
        accelerate.warn_of_unequal_steps(plan)
        return plan

    def _batches(self, ranks: Ranks) -> Iterator[Indices]:
        plan = self._begin(ranks)
        with contextlib.closing(self._requests(plan)) as requests:
            for steps, request in enumerate(requests, 1):
                if self._cursor.start == plan.start:
                    self._cursor.steps = steps
                yield plan.dataset.indices_for(request)

    def state_dict(self, steps: int | None = None) -> State:
        """Return the state after `steps` batches of this pass, which is the same on every rank.

        A DataLoader reads ahead, so only the training loop knows `steps`. torchdata's
        StatefulDataLoader asks at the right moments, and needs none.
        """
        cursor = self._cursor
        if steps is not None:
            return cursor.state(steps)
        if (cursor.steps or self._decoding) and not call_stack.in_stateful_loader():
            raise UsageError(
                "A DataLoader reads ahead, so its sampler cannot tell how many batches were used. "
                "Pass that number as steps, or use raydata.Loader or torchdata's "
                "StatefulDataLoader (in Accelerate, use_stateful_dataloader=True)."
            )
        if self._pass_requested:
            cursor.move(cursor.upcoming)
        return cursor.current_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        cursor, wanted = self._cursor, self.epoch
        cursor.load(state)
        self._loaded_by_torchdata = call_stack.in_stateful_loader()
        # torchdata loads a state as a pass begins, which is after the program's `set_epoch`, and
        # takes that pass for the rest of the saved one. Lightning takes it for the next epoch.
        if self._loaded_by_torchdata and state.get("ended") and not call_stack.lightning_trainer():
            if not cursor.program_sets_epochs:
                self._nothing_left = True
            elif wanted == self.epoch - 1:
                cursor.move(Position(wanted, finished=True))


class _AccelerateHook:
    def __init__(self, owner: FrameworkSampler) -> None:
        self._owner = owner

    def set_epoch(self, epoch: int) -> None:
        if call_stack.in_accelerate_loader():  # a pass asks Lightning for itself
            self._owner._follow_accelerate(epoch)
