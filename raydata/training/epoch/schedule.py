"""A schedule holds all that decides the batches of every epoch."""

import numbers
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from raydata.core.errors import UsageError
from raydata.training.epoch.batch_request import BatchRequest, Indices


class Orderable(Protocol):
    """This is what the order of an epoch asks of a dataset. `EpochDataset` documents it."""

    shard_groups: int

    @property
    def order_seed(self) -> int: ...
    @property
    def bucketing(self) -> str: ...
    def __len__(self) -> int: ...
    def groups(self, epoch: int, count: int) -> np.ndarray | None: ...
    def buckets(self, epoch: int) -> np.ndarray | None: ...
    def weights(self, name: str, epoch: int) -> np.ndarray: ...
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

    def __post_init__(self) -> None:
        if not isinstance(self.batch_size, numbers.Integral) or self.batch_size < 1:
            raise UsageError(f"batch_size must be at least 1, not {self.batch_size!r}.")
        if self.evaluate and (self.drop_last or self.balance is not None):
            other = "drop_last" if self.drop_last else "balance"
            raise UsageError(f"evaluate gives every sample once, so it cannot go with {other}.")
        if self.balance is not None:
            self.dataset.weights(self.balance, 0)  # a wrong column is refused now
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

    @property
    def sampling(self) -> str:
        """This text names what a saved position depends on, beside the length and the seed."""
        parts = [
            "evaluate" if self.evaluate else "",
            f"balance={self.balance}" if self.balance else "",
            self.dataset.bucketing,
        ]
        return ", ".join(filter(None, parts))
