"""A remote dataset that is only its sizes, to plan epochs with."""

import dataclasses

import numpy as np

from raydata.training.epoch.schedule import Part, ShardSizes


@dataclasses.dataclass
class Sizes:
    """This is all that the order sees of a remote dataset. Each row takes a megabyte."""

    counts: list
    lanes: int = 0
    mixture: list = ()
    order_seed, fingerprint, shard_groups = 0, "", 1

    def __post_init__(self):
        counts = np.array(self.counts)
        self.shard_sizes = ShardSizes(counts.cumsum(), counts * 10**6, True, True)
        self.parts = self.mixture or [Part(range(counts.sum()), int(counts.sum()))]
        self.bucketing = "buckets" * bool(self.lanes)

    def __len__(self):
        return sum(part.share for part in self.parts)

    def rows(self, epoch):
        return None

    def buckets(self):
        return np.arange(sum(self.counts)) ** 2 // 3 % self.lanes if self.lanes else None

    def weights(self, name):
        return np.arange(sum(self.counts)) % 3.0

    def begin_pass(self, epoch):
        pass
