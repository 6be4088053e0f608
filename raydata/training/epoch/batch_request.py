"""A request says which samples a dataset is to make, and for which epoch."""

from dataclasses import dataclass
from typing import NamedTuple

from raydata.store.cache import Spans

# A remote blob is read from a copy of its shard in the cache (True), from a copy of some spans of
# that shard, or by a request of its own (False).
Route = bool | Spans


class EpochIndex(NamedTuple):
    """This index brings its epoch along, even to a DataLoader's persistent workers."""

    place: int
    epoch: int
    repeat: int = 0
    streams: Route = False
    by_row: bool = False


Indices = list[EpochIndex] | list[int]


@dataclass(frozen=True)
class BatchRequest:
    """This names the samples of one batch."""

    places: list[int]
    epoch: int
    # This counts how often each place has been drawn before. Every repeat has its own crop.
    repeats: list[int] | None = None
    # Either each sample's route, or whether the order comes back to the same shards, so that
    # remote ones are worth copying to the cache.
    streams: bool | list[Route] = False
    # The places count all the rows of a weighted mixture, and not only those of this epoch.
    by_row: bool = False
    padding: int = 0  # so many of the last places only fill the batch

    def seed_keys(self, keys: list[str]) -> list[str]:
        """Return the text that seeds each sample's random choices, given the samples' keys."""
        if not any(self.repeats or ()):
            return keys
        pairs = zip(keys, self.repeats or (), strict=True)
        return [f"{key}\0{repeat}" if repeat else key for key, repeat in pairs]

    def indices(self) -> list[EpochIndex]:
        count = len(self.places)
        routes = self.streams if isinstance(self.streams, list) else [self.streams] * count
        return [
            EpochIndex(place, self.epoch, repeat, route, self.by_row)
            for place, repeat, route in zip(
                self.places, self.repeats or [0] * count, routes, strict=True
            )
        ]
