"""What Lightning, Accelerate, torchdata and Ray Data expect of a reader without telling it.

None of them passes a sampler its position or says that it has wrapped it, and a sampler that
guesses repeats or skips data in silence. So these functions look among their callers for the
frameworks' objects, and read public attributes of those. They import and change nothing.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

_NEAR = 6  # frames between a framework's call and the function here that looks for it
_FAR = 200


def _frames(depth: int) -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame and (depth := depth - 1) >= 0:
        yield frame
        frame = frame.f_back


def _caller(module: str, name: str, depth: int) -> Any:
    """The nearest object of this class that has a method on the stack."""
    if kind := getattr(sys.modules.get(module), name, None):
        package = module.partition(".")[0]
        for frame in _frames(depth):
            inside = frame.f_globals.get("__name__", "").startswith(package)
            if inside and isinstance(found := frame.f_locals.get("self"), kind):
                return found
    return None


def _called_from(module: str, depth: int) -> bool:
    return any(frame.f_globals.get("__name__", "").startswith(module) for frame in _frames(depth))


def in_data_loader() -> bool:
    """Whether a torch DataLoader is fetching, in this process or as one of its workers."""
    return _called_from("torch.utils.data.dataloader", 30) or bool(
        sys.modules["torch"].utils.data.get_worker_info()
    )


def in_stateful_loader() -> bool:
    """Whether torchdata's StatefulDataLoader is the caller."""
    return _called_from("torchdata.stateful_dataloader", _NEAR)


def in_accelerate_loader() -> bool:
    return _called_from("accelerate.data_loader", _NEAR)


def in_ray_preview() -> bool:
    """Whether a Ray Dataset is running only to show a few rows, or their schema."""
    return any(
        frame.f_globals.get("__name__") == "ray.data.dataset"
        and frame.f_code.co_name in ("take", "take_batch", "schema")
        for frame in _frames(_FAR)
    )


def accelerate_shard(sampler: object) -> Any:
    """The wrapper that is calling `sampler`, and will keep only one batch in `num_processes`."""
    shard = _caller("accelerate.data_loader", "BatchSamplerShard", _NEAR + 2)
    return shard if getattr(shard, "batch_sampler", None) is sampler else None


@dataclass(frozen=True)
class LightningProgress:
    """A Trainer's counters. As it begins a resumed run, they are still the checkpoint's."""

    resuming: bool
    continues: bool  # it goes on counting the batches of that epoch
    epochs: int  # that it has finished
    in_epoch: bool  # the next one was begun
    steps: int  # of the latest epoch
    total_steps: int
    at_last_batch: bool
    knows_batch_ended: bool  # its totals show that the checkpoint is from the end of a batch

    def place(self, length: int) -> tuple[int, int]:
        """The epoch to give next and the steps taken of it, in epochs of `length` steps."""
        epochs, steps, before = self.epochs, self.steps, self.total_steps - self.steps
        if not (self.resuming and steps):
            return epochs, 0
        if self.at_last_batch:
            # Otherwise it returns to the unfinished epoch, of which nothing is left.
            if not self.in_epoch or (self.continues and self.knows_batch_ended):
                return epochs + self.in_epoch, 0
            return epochs, length
        if self.in_epoch or before == epochs * length:
            # Its count of this epoch's steps began anew if an earlier resume did not continue.
            since = self.total_steps - epochs * length
            return epochs, since if steps < since <= length else steps
        # It was stopped by `max_steps`, and took that for the end of the epoch.
        return (epochs - 1, steps) if self.continues else (epochs, 0)


def lightning_progress() -> LightningProgress | None:
    """Of the Lightning Trainer that is asking for training batches, if one is."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if (trainer := _caller(package, "Trainer", _FAR)) and trainer.training:
            loop = trainer.fit_loop
            epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
            steps = batches.current.processed
            return LightningProgress(
                resuming=getattr(loop, "is_resuming", loop.restarting),
                continues=loop.restarting,
                epochs=epochs.processed,
                # After a resume from an epoch's last batch, `started` stays one too low.
                in_epoch=epochs.started > epochs.processed or batches.current.completed < steps,
                steps=steps,
                total_steps=batches.total.processed,
                at_last_batch=batches.is_last_batch,
                knows_batch_ended=batches.total.completed == batches.total.processed - 1,
            )
    return None
