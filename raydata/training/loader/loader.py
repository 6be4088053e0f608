"""`Loader` gives a dataset's batches to one rank, epoch after epoch."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import torch

from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.training.compat import accelerate, call_stack, skipped_batches
from raydata.training.compat.lightning import LightningAwareCursor
from raydata.training.compat.pickles import LoadsOldPickles
from raydata.training.dataset.collate import collate
from raydata.training.dataset.wrapped import as_epoch_dataset
from raydata.training.epoch.batch_request import Indices
from raydata.training.epoch.cursor import State
from raydata.training.epoch.plan import EpochPlan, Position
from raydata.training.epoch.schedule import Schedule
from raydata.training.loader.collation import Collation
from raydata.training.loader.producer import BatchProducer
from raydata.training.loader.waits import Waits

logger = logging.getLogger("raydata")


class Loader(LoadsOldPickles):
    """A Loader gives shuffled batches of dicts. Each pass is the next epoch, of which each rank
    gets its share.

    Args:
        dataset: What `open_dataset` returns, or a Subset or other wrapper of it.
        batch_size: On each rank.
        evaluate: Every sample exactly once, in the stored order. Ranks may differ in steps.
        equal_steps: With `evaluate`, fill every rank's batches alike; `padding` marks the filling.
        drop_last: Leave out the samples that do not fill a batch on every rank.
        balance: A column. Its classes come equally often; if it holds floats, they are weights.
        repeats: A sample comes so many times in a step, each with its own augmentation. An epoch
            keeps its length, and so has only a part of the samples.
        steps: The length of an epoch. The data repeats, or goes on where the last epoch stopped.
        pad: Pad pictures of any size to the batch's largest, rounded up to a multiple of this.
            `image_size` has each one's own height and width.
        collate_fn: Makes a batch of a list of samples, in place of `raydata.collate`.
        batch_transform: A function of a batch on `device`, torchvision's MixUp or CutMix, or
            timm's Mixup. Its random numbers depend only on the batch.
        device: Where the tensors arrive. For a GPU they are pinned and copied ahead.
        decode: "cpu" in this process, "ray" in Ray tasks on any node, or "gpu" on `device`.
        workers: Batches that are decoded at once; by default this rank's share of the cores,
            up to 16. They are threads, or processes for Python transforms, `collate_fn`, wrappers
            or videos. 0 decodes each batch when it is asked for.
        rank: By default that of torch.distributed when a pass begins.
        world_size: Likewise. Give both where ranks share a batch, as in tensor parallelism.
        ranks_per_machine: So many consecutive ranks share a machine, and its part of a remote
            dataset. By default it is what torchrun, SLURM or Ray Train says.
        shuffle_gb: The size of the remote shards that a machine mixes at once, the same on all
            ranks. By default it is the cache's size on one machine, and 20 on several.
    """

    _waits: Waits | None = None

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
        ranks_per_machine: int | None = None,
        shuffle_gb: float | None = None,
        equal_steps: bool = False,
        repeats: int = 1,
        steps: int | None = None,
        pad: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        batch_transform: Callable[..., Any] | None = None,
    ) -> None:
        data = as_epoch_dataset(dataset)
        self.dataset, self.batch_size = dataset, batch_size
        schedule = Schedule(
            data,
            batch_size,
            evaluate=evaluate,
            drop_last=drop_last,
            balance=balance,
            rank=rank,
            world_size=world_size,
            ranks_per_machine=ranks_per_machine,
            shuffle_gb=shuffle_gb,
            equal_steps=equal_steps,
            repeats=repeats,
            steps=steps,
        )
        self._cursor = LightningAwareCursor(schedule)
        collation = Collation.of(data, pad, collate_fn)
        self._producer = BatchProducer(data, device, decode, workers, collation, batch_transform)
        if not self._producer.is_usual:
            self.collate_fn = skipped_batches.unchanged
        self._current_pass: object | None = None  # a token, while a pass is under way
        self._indices_handed_out = False  # to a DataLoader that Accelerate has built
        self._first_len: tuple[int, int] | None = None  # with the world size at that time

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_current_pass": None}

    @property
    def epoch(self) -> int:
        """This is the epoch of the pass that is under way, or else of the next."""
        return (self._cursor.start if self._current_pass else self._cursor.upcoming).epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded state keeps its place in its own epoch."""
        if self._cursor.begun:
            self._cursor.move(Position(epoch))
        self._cursor.set_epoch(epoch)
        self._current_pass, self._indices_handed_out = None, False

    def __len__(self) -> int:
        """Count the batches of a whole epoch, also after a resume in the middle of one."""
        ranks = self._cursor.schedule.ranks()
        steps = self._cursor.steps_per_epoch(ranks)
        self._first_len = self._first_len or (steps, ranks.world_size)
        return steps

    @property
    def left_out(self) -> int:
        """This many samples of the latest epoch go to no rank, so that all take equal steps."""
        return self._cursor.plan().left_out

    @property
    def waits(self) -> Waits:
        """This is how long the latest pass has waited for data. Print it, or read the seconds in
        its `total`, `network`, `disk` and `decoding`, and its `share` of the pass."""
        return self._waits or Waits()

    def __iter__(self) -> Iterator[Row]:
        self._cursor.note_pass_requested()
        return self._pass()

    def _pass(self) -> Iterator[Row]:
        plan = self._begin()
        token = self._current_pass = object()
        waits = self._waits = Waits()
        try:
            with contextlib.closing(self._producer.batches(plan)) as batches:
                for step, batch in enumerate(waits.timed(batches)):
                    self._cursor.steps += 1
                    with accelerate.gathering_without_padding(plan, step):
                        yield batch
                    if self._current_pass is not token:
                        raise UsageError(
                            "This pass cannot go on, since its Loader has begun another or was "
                            "given an epoch or a state. Use a second Loader for a second pass."
                        )
        finally:
            if self._current_pass is token:
                self._current_pass = None

    def _begin(self) -> EpochPlan:
        plan, self._indices_handed_out = self._cursor.begin(), False
        accelerate.warn_of_unequal_steps(plan)
        data, evaluate = plan.dataset, plan.schedule.evaluate
        if not (len(plan) or evaluate or self._cursor.steps_per_epoch()):
            need = plan.round_size if plan.schedule.drop_last else plan.ranks.world_size
            alike = " of one shape" if data.bucketing else ""
            raise UsageError(f"A step needs {need} samples{alike}; the dataset has {len(data)}.")
        if (
            self._first_len
            and self._first_len[0] < len(plan)
            and self._first_len[1] == plan.ranks.world_size
        ):
            logger.warning(
                "Epoch %d has %d steps, as its buckets fall, where len(loader) said %d. A trainer "
                "that keeps to that number leaves out the rest.",
                *(plan.start.epoch, len(plan), self._first_len[0]),
            )
        return plan

    def state_dict(self) -> State:
        """Return where the loader stands after the batches that it has given. The state is the
        same on every rank, and JSON can hold it."""
        if self._indices_handed_out:
            raise UsageError(
                "skip_first_batches reads ahead of this Loader, which so cannot tell its place. "
                "Leave that call out: load_state_dict alone goes on where the state was saved."
            )
        return self._cursor.current_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass gives the samples not yet seen, at any world size and batch size."""
        self._cursor.load(state)
        self._current_pass, self._indices_handed_out = None, False

    # Accelerate's `skip_first_batches` builds a torch DataLoader out of these attributes.
    sampler = None
    collate_fn: Any = staticmethod(collate)

    @property
    def dataset(self) -> Any:
        if call_stack.in_skip_first_batches() and not self._producer.is_usual:
            return skipped_batches.WholeBatches(self._producer.batch)
        return vars(self)["dataset"]

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        vars(self)["dataset"] = dataset

    @property
    def num_workers(self) -> int:
        return self._producer.workers

    @property
    def prefetch_factor(self) -> int | None:
        return 2 if self.num_workers else None

    @property
    def batch_sampler(self) -> "_WholeEpoch":
        return _WholeEpoch(self)


class _WholeEpoch:
    """This batch sampler gives the indices of a Loader's next epoch, from its very start."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self.batch_size = loader, loader.batch_size
        self.set_epoch = loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Indices]:
        loader = self._loader
        loader._cursor.move(Position(loader.epoch))
        plan = loader._begin()
        loader._current_pass, loader._indices_handed_out = None, True
        for request in map(plan.request, range(len(plan))):
            yield skipped_batches.RequestedIndices(plan.dataset.indices_for(request), request)
