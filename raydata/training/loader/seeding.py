"""A user's code for a whole batch draws random numbers that depend only on that batch."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from raydata.core import seeds
from raydata.training.epoch.batch_request import BatchRequest


@contextlib.contextmanager
def seeded(
    purpose: str, seed: int, request: BatchRequest, device: torch.device | None = None
) -> Iterator[None]:
    """Seed the generators of Python, NumPy, torch and one GPU, and put their states back."""
    repeats = request.repeats or [0] * len(request.places)
    own = seeds.hashed(purpose, seed, request.epoch, request.places, repeats)
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    python, numpy = random.getstate(), np.random.get_state()
    states = [generator.get_state() for generator in generators]
    try:
        random.seed(own)
        np.random.seed(own % (1 << 32))
        for generator in generators:
            generator.manual_seed(own)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
