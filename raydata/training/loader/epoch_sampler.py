"""`EpochSampler` gives a torch DataLoader the order of `Loader`."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import torch
from torch.utils.data import DistributedSampler, SequentialSampler

from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.compat import call_stack
from raydata.training.compat.framework_sampler import FrameworkSampler
from raydata.training.dataset.wrapped import as_epoch_dataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.epoch.plan import EpochPlan
from raydata.training.epoch.schedule import Schedule
from raydata.training.loader import prefetch
from raydata.training.loader.producer import BatchProducer, padding_of


class EpochSampler(FrameworkSampler):
    """This `batch_sampler` gives a DataLoader one rank's batches. The arguments are `Loader`'s.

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
        ranks_per_machine: int | None = None,
        shuffle_gb: float | None = None,
        equal_steps: bool = False,
        repeats: int = 1,
        steps: int | None = None,
    ) -> None:
        # Lightning makes a batch sampler anew, around a sampler of its own.
        if isinstance(dataset, DistributedSampler):
            rank, world_size = dataset.rank, dataset.num_replicas
            dataset, evaluate = dataset.dataset, not (dataset.shuffle or drop_last)
        elif isinstance(dataset, SequentialSampler):
            dataset, evaluate = dataset.data_source, True
        if (former := call_stack.sampler_being_remade(EpochSampler)) is not None:
            given = former._schedule
            evaluate = given.evaluate if call_stack.in_fabric() else evaluate
            ranks_per_machine, shuffle_gb = given.ranks_per_machine, given.shuffle_gb
            equal_steps = given.equal_steps and evaluate
            repeats, steps = (1, None) if evaluate else (given.repeats, given.steps)
        self.dataset, self.drop_last = dataset, drop_last
        data = as_epoch_dataset(dataset)
        schedule = Schedule(
            data,
            batch_size,
            evaluate=evaluate,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
            ranks_per_machine=ranks_per_machine,
            shuffle_gb=shuffle_gb,
            equal_steps=equal_steps,
            repeats=repeats,
            steps=steps,
        )
        super().__init__(schedule)

    def padding(self, step: int) -> torch.Tensor:
        """With `equal_steps`, tell which samples of a step, counted from 0, only fill a place."""
        if not self._schedule.equal_steps:
            raise UsageError("Only a sampler with equal_steps=True has padding.")
        return padding_of(self._cursor.plan().request(step))

    def _requests(self, plan: EpochPlan) -> Generator[BatchRequest, None, None]:
        return prefetch.requests(plan)

    def _decoded(self, producer: BatchProducer) -> Iterator[Row]:
        """Yield one pass. It counts as begun only once it ends, so a DataLoader can run beside."""
        plan = self._begin(self._schedule.ranks())
        self._cursor.begun, self._decoding = False, True
        try:
            with contextlib.closing(producer.batches(plan)) as batches:
                yield from (batch for batch, _ in batches)
        finally:
            self._decoding = False
            if self._cursor.start == plan.start:
                self._cursor.begun, self._cursor.steps = True, len(plan)


def ray_batches(sampler: EpochSampler) -> Iterator[Row]:
    """Yield the batches that a DataLoader would give for this sampler, decoded in Ray tasks."""
    return sampler._decoded(BatchProducer(as_epoch_dataset(sampler.dataset), None, "ray", None))


def gpu_batches(
    sampler: EpochSampler, device: torch.device | str = "cuda", num_workers: int = 2
) -> Iterator[Row]:
    """Yield the batches that a DataLoader would give for this sampler, with JPEG images decoded on
    `device`. `num_workers` threads fetch their bytes."""
    return sampler._decoded(
        BatchProducer(as_epoch_dataset(sampler.dataset), device, "gpu", num_workers)
    )
