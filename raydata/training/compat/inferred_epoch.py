"""When no sampler brings the epoch, the program sets it or it is inferred from the requests.

A plain DataLoader does not say when a pass begins. But within one pass it asks for each sample
once, so a sample that comes again starts the next epoch. The record lies in shared memory, which
also carries `set_epoch` to persistent workers.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from raydata.training.compat import call_stack

_SET, _IS_SET, _CURRENT, _HEADER = range(4)
_WORKERS = 256
_WATCHED = 1 << 22  # of a larger dataset, every nth sample is watched


class InferredEpoch:
    """A dataset and its copies in a DataLoader's workers share this record of the epoch."""

    def __init__(self, count: int) -> None:
        self._count, self._stride = count, max(1, -(-count // _WATCHED))
        size = 8 * (_HEADER + 2 * _WORKERS) + count // self._stride + 1
        self._attach(torch.zeros(size, dtype=torch.uint8))

    def _attach(self, memory: torch.Tensor) -> None:
        self._memory = memory.share_memory_()
        self._numbers = memory.numpy()[: 8 * (_HEADER + 2 * _WORKERS)].view(np.int64)
        # Each worker notes an epoch, and how many samples it has served in that.
        self._served = self._numbers[_HEADER:].reshape(_WORKERS, 2)
        # Each watched sample has the last epoch in which it was served, as 1 to 255.
        self._stamps = memory.numpy()[self._numbers.nbytes :]
        self._latest: tuple[Sequence[int], int] = (), 0

    def __getstate__(self) -> dict[str, Any]:
        return {"count": self._count, "stride": self._stride, "memory": self._memory}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._count, self._stride = state["count"], state["stride"]
        self._attach(state["memory"])

    @property
    def epoch(self) -> int:
        """The epoch is what `set` last said, or 0."""
        return int(self._numbers[_SET])

    def set(self, epoch: int) -> None:
        self._numbers[[_SET, _IS_SET]] = epoch, 1

    def epoch_for(self, places: Sequence[int]) -> int:
        """Return the epoch of a request. Only a DataLoader's requests move it on. Workers need no
        lock: those that notice a new pass at once all write the same number."""
        if self._numbers[_IS_SET] or not call_stack.in_data_loader():
            return self.epoch
        if len(places) == 1 < self._count and places == self._latest[0]:
            return self._latest[1]  # as in `data[i]["image"], data[i]["mask"]`
        watched = [place // self._stride for place in places if place % self._stride == 0]
        epoch = int(self._numbers[_CURRENT])
        served = self._served[self._served[:, 0] == epoch, 1].sum()
        if served >= self._count or (self._stamps[watched] == epoch % 255 + 1).any():
            self._numbers[_CURRENT] = max(epoch + 1, self._numbers[_CURRENT])
        epoch = int(self._numbers[_CURRENT])
        self._stamps[watched] = epoch % 255 + 1
        own = self._own()
        own[:] = epoch, len(places) + (own[1] if own[0] == epoch else 0)
        self._latest = places, epoch
        return epoch

    def _own(self) -> np.ndarray:
        worker = torch.utils.data.get_worker_info()
        return self._served[worker.id % _WORKERS if worker else 0]

    def state(self) -> dict[str, int]:
        """Return this worker's part of the record, which StatefulDataLoader saves."""
        epoch, served = self._own().tolist()
        return {"pass": epoch, "served": served}

    def load(self, state: Mapping[str, int]) -> None:
        self._stamps[:] = 0
        self._own()[:] = state["pass"], state["served"]
        in_worker = torch.utils.data.get_worker_info() is not None
        self._numbers[_CURRENT] = max(state["pass"], self._numbers[_CURRENT] * in_worker)
