"""A request says which samples a dataset is to make, and for which epoch."""

from dataclasses import dataclass
from typing import NamedTuple


class EpochIndex(NamedTuple):
    """This index brings its epoch along, even to a DataLoader's persistent workers."""

    place: int
    epoch: int
    repeat: int = 0
    streams: bool = False


Indices = list[EpochIndex] | list[int]


@dataclass(frozen=True)
class BatchRequest:
    """This names the samples of one batch."""

    places: list[int]
    epoch: int
    # This counts how often `balance` has drawn each place before. Every repeat has its own crop.
    repeats: list[int] | None = None
    # The order comes back to the same shards, so remote ones are worth copying to the cache.
    streams: bool = False

    def seed_keys(self, keys: list[str]) -> list[str]:
        """Return the text that seeds each sample's random choices, given the samples' keys."""
        if not any(self.repeats or ()):
            return keys
        pairs = zip(keys, self.repeats or (), strict=True)
        return [f"{key}\0{repeat}" if repeat else key for key, repeat in pairs]

    def indices(self) -> list[EpochIndex]:
        repeats = self.repeats or [0] * len(self.places)
        pairs = zip(self.places, repeats, strict=True)
        return [EpochIndex(place, self.epoch, repeat, self.streams) for place, repeat in pairs]
