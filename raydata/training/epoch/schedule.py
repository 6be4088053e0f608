"""A schedule holds all that decides the batches of every epoch."""

import math
import numbers
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

from raydata.core.errors import UsageError
from raydata.training.epoch import launcher
from raydata.training.epoch.batch_request import BatchRequest, Indices


class Part(NamedTuple):
    """A part is a dataset of a weighted mixture, or else all the rows."""

    rows: range
    share: int  # of an epoch, in rows
    weight: float = 1.0


class ShardSizes(NamedTuple):
    ends: np.ndarray  # of each shard's rows, counted through all the shards
    bytes: np.ndarray  # that each takes in the cache
    remote: bool  # the epoch should go through them in turn, whatever this machine's cache
    cached: bool  # this machine's cache is large enough to take any


class Orderable(Protocol):
    """This is what the order of an epoch asks of a dataset. `EpochDataset` documents it."""

    shard_groups: int

    @property
    def order_seed(self) -> int: ...
    @property
    def bucketing(self) -> str: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def parts(self) -> list[Part]: ...
    @property
    def shard_sizes(self) -> ShardSizes | None: ...
    def __len__(self) -> int: ...
    def rows(self, epoch: int) -> np.ndarray | None: ...
    def groups(self, epoch: int, count: int) -> np.ndarray | None: ...
    def buckets(self) -> np.ndarray | None: ...
    def weights(self, name: str) -> np.ndarray: ...
    def begin_pass(self, epoch: int) -> None: ...
    def indices_for(self, request: BatchRequest) -> Indices: ...


@dataclass(frozen=True)
class Ranks:
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise UsageError(f"rank must be from 0 to {self.world_size - 1}, not {self.rank}.")


@dataclass(frozen=True)
class Schedule:
    """These are the arguments of a `Loader` that decide which samples each batch has."""

    dataset: Orderable
    batch_size: int
    evaluate: bool = False
    drop_last: bool = False
    balance: str | None = None
    rank: int | None = None
    world_size: int | None = None
    ranks_per_machine: int | None = None
    shuffle_gb: float | None = None
    equal_steps: bool = False
    repeats: int = 1
    steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("batch_size", "repeats", "steps", "ranks_per_machine"):
            value = getattr(self, name)
            is_optional = value is None and name in ("steps", "ranks_per_machine")
            if not (is_optional or (isinstance(value, numbers.Integral) and int(value) >= 1)):
                raise UsageError(f"{name} must be at least 1, not {value!r}.")
        size = self.shuffle_gb
        if size is not None and not (isinstance(size, int | float) and 0 < size < math.inf):
            raise UsageError(f"shuffle_gb must be a number above 0, not {size!r}.")
        others = {"drop_last": self.drop_last, "balance": self.balance is not None}
        others |= {"repeats": self.repeats > 1, "steps": self.steps is not None}
        if self.evaluate and (other := next(filter(others.get, others), None)):
            raise UsageError(f"evaluate gives every sample once, so it cannot go with {other}.")
        if self.equal_steps and not self.evaluate:
            raise UsageError("equal_steps goes with evaluate: in training, steps are always equal.")
        if self.steps and not len(self.dataset):
            raise UsageError("steps needs a dataset that has samples.")
        if self.balance is not None:
            self.dataset.weights(self.balance)  # a wrong column is refused now
        if self.rank is not None and self.world_size is not None:
            self.ranks()

    def ranks(self) -> Ranks:
        """Look the ranks up. Each pass does so, since a process group may start late."""
        rank, world_size = 0, 1
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        return Ranks(
            rank if self.rank is None else self.rank,
            world_size if self.world_size is None else self.world_size,
        )

    def machine_size(self, world_size: int) -> int:
        """Count the ranks that share a machine's shards. The count divides `world_size`."""
        given = self.ranks_per_machine
        return math.gcd(given, world_size) if given else launcher.ranks_per_machine(world_size)

    @property
    def sampling(self) -> str:
        """This text names what a saved position depends on, beside the data and the seed."""
        parts = [
            "evaluate" if self.evaluate else "",
            f"balance={self.balance}" if self.balance else "",
            self.dataset.bucketing,
            f"repeats={self.repeats}" if self.repeats > 1 else "",
            f"steps={self.steps}" if self.steps else "",
        ]
        return ", ".join(filter(None, parts))
