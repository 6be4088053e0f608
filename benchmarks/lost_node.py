"""Ray Train reads from a bucket on three nodes, loses one in mid-epoch, and goes on with two.

It runs `jobs/loop.py`. Each node has its own cache and its own link. The model counts the samples
that it is trained on, so steps that are lost with a node's last checkpoint are not counted.
"""

import argparse
import json
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import ray
import torch
from support.clusters import Cluster, kill_tree, share_a_token
from support.pictures import encoded, photo
from support.servers import S3, wait_for

import raydata
from benchmarks import buckets, inputs
from benchmarks.harness import PROJECT, table
from benchmarks.machines import LATENCY, LINK

NODES, SHARDS, ROWS, BATCH, EVERY = 3, 48, 100, 16, 10
COUNT = SHARDS * ROWS


class Counter(torch.nn.Module):
    def __init__(self, home: Path) -> None:
        super().__init__()
        self.home, self.weight = home, torch.nn.Parameter(torch.ones(1))
        self.register_buffer("seen", torch.zeros(COUNT, dtype=torch.int64))
        self.register_buffer("steps", torch.zeros(NODES + 1, dtype=torch.int64))  # by world size

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        numbers = torch.tensor([int(Path(key).stem) for key in batch["key"]])
        torch.distributed.all_reduce(counts := torch.bincount(numbers, minlength=COUNT))
        self.seen += counts
        self.steps[torch.distributed.get_world_size()] += 1
        if self.steps[NODES] == COUNT // (2 * NODES * BATCH) + EVERY // 2 and not self.steps[2]:
            (self.home / "halfway").touch()
            time.sleep(1)  # in which the node is killed
        return (self.weight * batch["image"].mean()).sum()


def downloaded(port: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b"COUNTS")
        return json.loads(link.recv(1000))["bytes"]


def main(_: argparse.Namespace) -> None:
    with buckets.served("lost-node") as (server, home):
        files = [home / f"{number}.jpg" for number in range(8)]
        for number, file in enumerate(files):
            file.write_bytes(encoded(photo(256, 256, number)))
        for name, count in (("train", COUNT), ("val", 6)):
            folder = inputs.repeated(files, count, f"lost-node/{name}-photos")
            raydata.build(raydata.ImageFolder(folder), home / name, shard_size=ROWS, workers=0)
        server.wait()
        server.upload(home / "train", "data/train")
        size = sum(path.stat().st_size for path in (home / "train").glob("part-*"))
        with buckets.links(server, NODES, LATENCY, LINK) as ports:
            model, seconds = train(server, ports, home)
            shares = [f"{downloaded(port) / size:.0%}" for port in ports]
    row = {"samples": COUNT, "seen exactly once": int((model["seen"] == 1).sum())}
    row |= {f"steps on {count} nodes": int(model["steps"][count]) for count in (NODES, NODES - 1)}
    more = {"downloaded by each, the lost one last": ", ".join(shares), "seconds": round(seconds)}
    table("Ray Train loses a node", [row | more])
    if not all(row.values()) or row["seen exactly once"] != COUNT:
        sys.exit("The epoch was not whole.")


def train(server: S3, ports: list[int], home: Path) -> tuple[dict[str, torch.Tensor], float]:
    """Return the model of the last checkpoint, and the seconds that the job took."""
    sys.path.append(str(PROJECT / "jobs"))
    import loop

    share_a_token()
    os.environ.update(server.environment, RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.2")
    os.environ.update(OMP_NUM_THREADS="1", RAY_USAGE_STATS_ENABLED="0", PYTHONPATH=str(PROJECT))
    with Cluster() as cluster:
        for number, port in enumerate(ports):
            own = [f"AWS_ENDPOINT_URL=http://127.0.0.1:{port}"]
            last = cluster.add_node(1, ["env", *own, f"RAYDATA_CACHE_DIR={home}/cache-{number}"])

        def lose_node() -> None:
            wait_for((home / "halfway").exists, 600)
            kill_tree(last)

        threading.Thread(target=lose_node, daemon=True).start()
        words = ["s3://data/train", "--val", home / "val", "--storage", home, "--epochs", 1]
        words += ["--workers", NODES, "--min-workers", NODES - 1, "--loader-workers", 1]
        words += ["--batch-size", BATCH, "--checkpoint-steps", EVERY]
        task = loop.Task(
            reading={"columns": ["key", "image"]},
            model=lambda _: Counter(home),
            loss=lambda model, batch: model(batch),
            score=lambda model, batch: (1, 1),
        )
        start = time.perf_counter()
        ray.init(cluster.address)
        try:
            loop.fit(task, loop.parser(None, 32).parse_args(list(map(str, words))))
        finally:
            ray.shutdown()
    newest = max((home / "run").glob("checkpoint_*/"))
    return torch.load(newest / "state.pt")["model"], time.perf_counter() - start
