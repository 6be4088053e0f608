"""This module adds up how long training has waited for its batches."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from raydata.training.dataset.read_time import Shares


@dataclass
class Waits:
    """These are seconds of one pass. Each wait is divided as the making of its batch was."""

    network: float = 0.0
    disk: float = 0.0
    decoding: float = 0.0  # with augmenting, collating and moving to the device
    training: float = 0.0  # between one batch and the call for the next
    batches: int = 0

    @property
    def total(self) -> float:
        return self.network + self.disk + self.decoding

    @property
    def share(self) -> float:
        """This share of the pass was spent waiting."""
        return self.total / (self.total + self.training) if self.total else 0.0

    def __str__(self) -> str:
        return (
            f"waited {self.total:,.1f} s for {self.batches:,} batches, {self.share:.0%} of the "
            f"pass: {self.network:,.1f} s for the network, {self.disk:,.1f} s for the disk and "
            f"{self.decoding:,.1f} s for decoding"
        )

    def timed(self, batches: Iterator[tuple[Any, Shares]]) -> Iterator[Any]:
        asked = time.perf_counter()
        for batch, shares in batches:
            given = time.perf_counter()
            network, disk = (shares.get(name, 0) * (given - asked) for name in ("network", "disk"))
            self.network, self.disk = self.network + network, self.disk + disk
            self.decoding += given - asked - network - disk
            self.batches += 1
            yield batch
            asked = time.perf_counter()
            self.training += asked - given
