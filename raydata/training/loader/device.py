"""Batches are moved to a device. Copies to a GPU run ahead, on a stream of their own."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch

from raydata.core.errors import UsageError, one_line
from raydata.core.records import Row


class Device:
    def __init__(self, name: Any) -> None:
        try:
            self.torch = torch.device("cpu" if name is None else name)
        except (RuntimeError, TypeError) as error:
            raise UsageError(f"device cannot be {name!r} ({one_line(error):.120}).") from None
        self.is_host, self.is_cuda = self.torch.type == "cpu", self.torch.type == "cuda"
        if self.is_cuda and not torch.cuda.device_count():
            raise UsageError(f"device is {name!r}, but torch finds no GPU.")

    def resolved(self) -> "Device":
        """Return this device with the number of this thread's GPU, which other threads lack."""
        if self.is_cuda and self.torch.index is None:
            return Device(torch.device("cuda", torch.cuda.current_device()))
        return self

    def on_own_thread(self, work: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A new thread's GPU is the first, on which even pinning memory would make a context."""

        def run(item: Any) -> Any:
            torch.cuda.set_device(self.torch)
            return work(item)

        return run if self.is_cuda else work

    def pinned(self, shape: Sequence[int], dtype: Any) -> np.ndarray:
        """Take an array from torch's pinned memory, to which it returns once it is copied."""
        kind = torch.from_numpy(np.empty(0, dtype)).dtype
        with torch.cuda.device(self.torch):
            return torch.empty(tuple(shape), dtype=kind, pin_memory=True).numpy()

    def mover(self, finish: Callable[[Row], Row] | None) -> Callable[[Row], Row]:
        """Return a function that copies a batch and waits for it. It runs on a thread of its own,
        so that training never waits."""
        stream = torch.cuda.Stream(self.torch) if self.is_cuda else None

        def move(batch: Row) -> Row:
            with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
                moved = _each_tensor(finish(batch) if finish else batch, self.copied)
            if stream:
                stream.synchronize()  # `batch` holds its pinned memory until now
            return moved

        return move

    def copied(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_cuda and tensor.is_cpu and not tensor.is_pinned():
            tensor = tensor.pin_memory()
        return tensor.to(self.torch, non_blocking=self.is_cuda)

    def handed_over(self, batch: Row) -> Row:
        """Tell torch that training's stream uses the batch, or it could be freed too early."""

        def record(tensor: torch.Tensor) -> torch.Tensor:
            tensor.record_stream(torch.cuda.current_stream(self.torch))
            return tensor

        return _each_tensor(batch, record) if self.is_cuda else batch


def _each_tensor(value: Any, function: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Return a batch of the same containers, with the function applied to its tensors."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        items = [_each_tensor(item, function) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        return getattr(type(value), "_make", type(value))(items)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        for name, item in value.items():
            changed[name] = _each_tensor(item, function)
        return changed
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "to") and hasattr(value, "__dict__"):  # as torchvision's ImageList
        names = list(vars(value))
    else:
        return value
    changed = copy.copy(value)
    for name in names:
        object.__setattr__(changed, name, _each_tensor(getattr(value, name), function))
    return changed
