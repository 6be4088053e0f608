"""Accelerate's `skip_first_batches`, with which Hugging Face's Trainer resumes, builds a torch
DataLoader for the rest of an epoch out of a Loader's attributes. These are what it is given."""

from collections.abc import Callable
from typing import Any

import torch

from raydata.training.epoch.batch_request import BatchRequest, Indices


class RequestedIndices(list[Any]):
    """These indices bring along the request that they stand for."""

    def __init__(self, indices: Indices, request: BatchRequest) -> None:
        super().__init__(indices)
        self.request = request


class WholeBatches(torch.utils.data.Dataset[Any]):
    """This dataset answers a batch's indices with the finished batch."""

    def __init__(self, make: Callable[[BatchRequest], Any]) -> None:
        self._make = make

    def __getitems__(self, indices: RequestedIndices) -> Any:
        return self._make(indices.request)


def unchanged(batch: Any) -> Any:
    return batch
