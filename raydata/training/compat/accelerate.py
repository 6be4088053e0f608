"""Accelerate's `gather_for_metrics` learns of padding only from loaders that register with it."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from raydata.core.log import warn_once
from raydata.training.epoch.plan import EpochPlan


@dataclass(eq=False)
class _PaddedStep:
    remainder: int  # the samples of all ranks that are no padding
    end_of_dataloader: bool = True


def _processes() -> int:
    """Count the processes of the program's Accelerator, or give 0 if it has none."""
    if (module := sys.modules.get("accelerate.state")) is None or not module.is_initialized():
        return 0
    return module.PartialState().num_processes


@contextlib.contextmanager
def gathering_without_padding(plan: EpochPlan, step: int) -> Iterator[None]:
    """Meanwhile `gather_for_metrics` drops a step's padding, if it gathers these very ranks."""
    is_padded = plan.schedule.equal_steps and plan.round_length(step) < plan.round_size
    if not is_padded or _processes() != plan.ranks.world_size:
        yield
        return
    state = sys.modules["accelerate.state"].GradientState()
    state.dataloader_references += [own := _PaddedStep(plan.round_length(step))]
    try:
        yield
    finally:
        state.dataloader_references = [r for r in state.dataloader_references if r is not own]


def warn_of_unequal_steps(plan: EpochPlan) -> None:
    is_exact = plan.schedule.evaluate and not plan.schedule.equal_steps
    if is_exact and _processes() > 1 and len(plan.dataset) % plan.ranks.world_size:
        warn_once(
            "evaluate gives some ranks a sample more than others. Accelerate's gather_for_metrics "
            "fails on that: if you use it, give equal_steps=True."
        )
