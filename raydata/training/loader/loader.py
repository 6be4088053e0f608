"""`Loader`: a dataset's batches for one rank, epoch after epoch."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import torch

from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.compat.wrapped import Wrapped, as_epoch_dataset
from raydata.training.dataset.collate import collate
from raydata.training.dataset.request import EpochIndex
from raydata.training.epoch.order import Plan, Position, Schedule
from raydata.training.epoch.progress import Progress, State
from raydata.training.loader.feed import Feed

logger = logging.getLogger("raydata")


class Loader:
    """Shuffled batches of dicts. Each pass is the next epoch, of which each rank gets its share.

    Args:
        dataset: What `open_dataset` returns, or a Subset or other wrapper of it.
        batch_size: On each rank.
        evaluate: Every sample exactly once, in the stored order. Ranks may differ in steps.
        drop_last: Leave out the samples that do not fill a batch on every rank.
        balance: A column. Its classes come equally often; if it holds floats, they are weights.
        device: Where the tensors arrive. For a GPU they are pinned and copied ahead.
        decode: "cpu" in this process, "ray" in Ray tasks on any node, or "gpu" on `device`.
        workers: Batches that are decoded at once; by default this rank's share of the cores.
            They are threads, or processes for a `transform`, a wrapper or video files.
            0 decodes each batch when it is asked for.
        rank, world_size: By default those of torch.distributed when a pass begins.
    """

    @public
    def __init__(
        self,
        dataset: torch.utils.data.Dataset[Any],
        batch_size: int,
        *,
        evaluate: bool = False,
        drop_last: bool = False,
        balance: str | None = None,
        device: torch.device | str | int | None = None,
        decode: Literal["cpu", "ray", "gpu"] = "cpu",
        workers: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        data = as_epoch_dataset(dataset)
        self.dataset, self.batch_size = dataset, batch_size
        schedule = Schedule(data, batch_size, evaluate, drop_last, balance, rank, world_size)
        self._progress = Progress(schedule)
        self._feed = Feed(data, device, decode, workers)
        self._running: object | None = None  # stands for the pass that is under way
        self._lent = False
        self._told: tuple[int, int] | None = None  # the first `len`, and its world size

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None}

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is under way, or else of the next."""
        return (self._progress.start if self._running else self._progress.upcoming).epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded state keeps its place in its own epoch."""
        if self._progress.begun:
            self._progress.move(Position(epoch))
        self._progress.set_epoch(epoch)
        self._running, self._lent = None, False

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a resume in the middle of one."""
        ranks = self._progress.schedule.ranks()
        steps = self._progress.whole_steps(ranks)
        self._told = self._told or (steps, ranks.world_size)
        return steps

    @property
    def left_out(self) -> int:
        """The samples of the latest epoch that no rank gets, so that all take equal steps."""
        return self._progress.plan().left_out

    def __iter__(self) -> Iterator[Row]:
        self._progress.announce()
        return self._pass()

    def _pass(self) -> Iterator[Row]:
        plan = self._begin()
        running = self._running = object()
        try:
            with contextlib.closing(self._feed.batches(plan)) as batches:
                for batch in batches:
                    self._progress.steps += 1
                    yield batch
                    if self._running is not running:
                        raise UsageError(
                            "This pass cannot go on, since its Loader has begun another or was "
                            "given an epoch or a state. Use a second Loader for a second pass."
                        )
        finally:
            if self._running is running:
                self._running = None

    def _begin(self) -> Plan:
        plan, self._lent = self._progress.begin(), False
        data, evaluate = plan.dataset, plan.schedule.evaluate
        if not (len(plan) or evaluate or self._progress.whole_steps()):
            need = plan.round_size if plan.schedule.drop_last else plan.ranks.world_size
            alike = " of one shape" if data.view.buckets else ""
            raise UsageError(f"A step needs {need} samples{alike}; the dataset has {len(data)}.")
        if self._told and self._told[0] < len(plan) and self._told[1] == plan.ranks.world_size:
            logger.warning(
                "Epoch %d has %d steps, as its buckets fall, where len(loader) said %d. A trainer "
                "that keeps to that number leaves out the rest.",
                *(plan.start.epoch, len(plan), self._told[0]),
            )
        if isinstance(data, Wrapped) and not evaluate:
            data.set_epoch(plan.start.epoch)
        return plan

    def state_dict(self) -> State:
        """Where the loader stands after the batches that it has given. It is the same on every
        rank, and JSON can hold it."""
        if self._lent:
            raise UsageError(
                "skip_first_batches reads ahead of this Loader, which so cannot tell its place. "
                "Leave that call out: load_state_dict alone goes on where the state was saved."
            )
        return self._progress.current_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass gives the samples not yet seen, at any world size and batch size."""
        self._progress.load(state)
        self._running, self._lent = None, False

    # Accelerate's `skip_first_batches`, with which Hugging Face's Trainer resumes, builds a torch
    # DataLoader for the rest of an epoch out of `dataset` and these four.
    sampler = None
    collate_fn = staticmethod(collate)

    @property
    def num_workers(self) -> int:
        return self._feed.workers

    @property
    def batch_sampler(self) -> "_WholeEpoch":
        return _WholeEpoch(self)


class _WholeEpoch:
    """The indices of a Loader's next epoch, from its very start."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self.batch_size = loader, loader.batch_size
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[EpochIndex] | list[int]]:
        loader = self._loader
        loader._progress.move(Position(loader.epoch))
        plan = loader._begin()
        loader._running, loader._lent = None, True
        for request in map(plan.request, range(len(plan))):
            yield request.places if isinstance(plan.dataset, Wrapped) else request.indices()
