"""These functions recognise Lightning, Accelerate, torchdata and Ray Data among their callers.

None of those passes a sampler its position or says that it has wrapped it, and a sampler that
guesses repeats or skips data in silence. So we look on the call stack for the frameworks' objects,
and read public attributes of those. Nothing is imported or changed.
"""

import sys
from collections.abc import Iterator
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
    """Return the nearest object of this class that has a method on the stack."""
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
    """Tell whether a torch DataLoader is fetching, in this process or as one of its workers."""
    return _called_from("torch.utils.data.dataloader", 30) or bool(
        sys.modules["torch"].utils.data.get_worker_info()
    )


def rank_of_repeating_sampler() -> int:
    """Return the rank of a fetching DataLoader's sampler, if that deals copies of each index to
    several ranks, as timm's, DeiT's and torchvision's do. A forked worker still has its parent's
    stack."""
    fetching = _caller("torch.utils.data.dataloader", "_BaseDataLoaderIter", _FAR)
    sampler = getattr(getattr(fetching, "_index_sampler", None), "sampler", None)
    repeats = hasattr(sampler, "num_repeats") or hasattr(sampler, "repetitions")
    return getattr(sampler, "rank", 0) if repeats else 0


def in_stateful_loader() -> bool:
    """Tell whether torchdata's StatefulDataLoader is the caller."""
    return _called_from("torchdata.stateful_dataloader", _NEAR)


def in_skip_first_batches() -> bool:
    return any(frame.f_code.co_name == "skip_first_batches" for frame in _frames(_NEAR))


def in_accelerate_loader() -> bool:
    return _called_from("accelerate.data_loader", _NEAR)


def in_ray_preview() -> bool:
    """Tell whether a Ray Dataset is running only to show a few rows, or their schema."""
    return any(
        frame.f_globals.get("__name__") == "ray.data.dataset"
        and frame.f_code.co_name in ("take", "take_batch", "schema")
        for frame in _frames(_FAR)
    )


def accelerate_shard(sampler: object) -> Any:
    """Return the wrapper that is calling `sampler`. It keeps one batch in `num_processes`."""
    shard = _caller("accelerate.data_loader", "BatchSamplerShard", _NEAR + 2)
    return shard if getattr(shard, "batch_sampler", None) is sampler else None


def in_fabric() -> bool:
    """Tell whether Lightning's Fabric is setting up a DataLoader."""
    return any(frame.f_code.co_name == "setup_dataloaders" for frame in _frames(_FAR))


def sampler_being_remade(kind: type) -> Any:
    """Return the batch sampler of which Lightning is making a copy, without most of its options."""
    for frame in _frames(_NEAR):
        is_remaking = frame.f_code.co_name == "_dataloader_init_kwargs_resolve_sampler"
        if is_remaking and isinstance(found := frame.f_locals.get("batch_sampler"), kind):
            return found
    return None


def lightning_trainer() -> Any:
    """Return the Lightning Trainer that is asking for training batches, if one is."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if (trainer := _caller(package, "Trainer", _FAR)) and trainer.training:
            return trainer
    return None
