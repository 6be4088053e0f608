"""How well batches mix classes that are stored in order, beside MosaicML's py1e."""

import argparse

import numpy as np
from support.orders import Sizes

from benchmarks import environments, inputs
from benchmarks.harness import PEER_SCRIPTS, measure, table
from raydata.training.epoch.cursor import EpochCursor
from raydata.training.epoch.schedule import Schedule

SHARDS, ROWS, CLASSES, MACHINES, BATCH = 1280, 1000, 1000, 8, 256
BLOCKS = 16_000, 32_000, 64_000, 128_000  # py1e's shuffle_block_size


def held(orders: np.ndarray) -> int:
    """Count the most shards that a machine has begun and not finished."""
    most = 0
    for shards in orders // ROWS:
        first = np.sort(np.unique(shards, return_index=True)[1])
        last = np.sort(len(shards) - 1 - np.unique(shards[::-1], return_index=True)[1])
        most = max(most, (np.arange(1, len(first) + 1) - np.searchsorted(last, first)).max())
    return int(most)


def sliding(shards: int) -> np.ndarray:
    """Return each machine's first epoch, with room for so many shards."""
    data, orders = Sizes([ROWS] * SHARDS), []
    for rank in range(MACHINES):
        place = {"rank": rank, "world_size": MACHINES, "shuffle_gb": shards * ROWS / 1000}
        plan = EpochCursor(Schedule(data, BATCH, **place)).begin()
        orders.append(np.concatenate([plan.request(step).places for step in range(len(plan))]))
    return np.array(orders)


def row(name: str, orders: np.ndarray) -> dict[str, object]:
    labels = (orders * CLASSES // (SHARDS * ROWS)).reshape(MACHINES, -1, BATCH)
    steps = labels.transpose(1, 0, 2).reshape(-1, MACHINES * BATCH)
    return {
        "": name,
        "shards in use at once": held(orders),
        "classes in a batch": f"{np.mean([len({*b}) for b in labels.reshape(-1, BATCH)]):.1f}",
        "in a step": f"{np.mean([len({*step}) for step in steps]):.0f}",
    }


def main(_: argparse.Namespace) -> None:
    shuffled = np.random.default_rng(0).permutation(SHARDS * ROWS).reshape(MACHINES, -1)
    rows, file = [row("a true shuffle", shuffled)], inputs.fresh("mixing").with_suffix(".npy")
    for block in BLOCKS:
        script = [environments.python("streaming"), PEER_SCRIPTS / "py1e.py", file]
        measure([*script, SHARDS, ROWS, MACHINES, BATCH, block])
        rows.append(row(f"py1e, blocks of {block:,}", theirs := np.load(file)))
        rows.append(row(f"raydata, with room for {held(theirs)}", sliding(held(theirs))))
    table(f"{CLASSES:,} classes in {SHARDS:,} shards, on {MACHINES} machines", rows)
