"""How well a worker's batches mix classes when the shards are in class order."""

import argparse

import numpy as np

from benchmarks.harness import table
from raydata.training.epoch.shuffle import grouped, permutation, shard_groups

CLASSES, EACH, BATCH, WORKERS, SHARD = 1000, 1000, 256, 2, 4096


def main(_: argparse.Namespace) -> None:
    count, random = CLASSES * EACH, np.random.default_rng(0)
    shards = np.array_split(np.arange(count), count // SHARD)
    streamed = np.concatenate([shards[at] for at in random.permutation(len(shards))])
    order = permutation(count, "order", 0, 0)

    def through_cache(groups: int) -> np.ndarray:
        of_shard = shard_groups(len(shards), groups, seed=0, epoch=0)
        return grouped(order, np.repeat(of_shard, list(map(len, shards)))[order])

    orders = {
        "raydata's order for an epoch": order,
        "the same from a bucket, with a cache for half of the data": through_cache(4),
        "with a cache for a tenth": through_cache(20),
        "a true shuffle (NumPy)": random.permutation(count),
        "shuffled shards, then 10,000 at a time": np.concatenate(
            [random.permutation(part) for part in np.array_split(streamed, count // 10_000)]
        ),
    }
    rows: list[dict[str, object]] = []
    for name, places in orders.items():
        labels = places[::WORKERS] // EACH
        batches = labels[: len(labels) // BATCH * BATCH].reshape(-1, BATCH)
        distinct = np.mean([len(set(batch)) for batch in batches.tolist()])
        rows.append({"": name, f"classes in a batch of {BATCH}": f"{distinct:.1f}"})
    table(f"Mixing {CLASSES:,} classes of {EACH:,}", rows)
