"""Photos from a real S3 server, through a relay that adds latency to every request or none."""

import argparse
import json
import os
from pathlib import Path

from benchmarks import buckets, inputs
from benchmarks.harness import ON_RAY, RAYDATA, Figures, alternate, measure, report

COUNT, SHARD = 6000, 1000


def main(arguments: argparse.Namespace) -> None:
    photos = inputs.smallest(arguments.photos)
    delays = {"50 ms for each request": 0.05, "no added latency": 0}

    def run(name: str, own: Figures) -> None:
        with buckets.links(server, 1, delays[name]) as (port,):
            os.environ.update(server.environment, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}")
            out = inputs.fresh("out")
            words = ["images", source, "--out", out, "--shard-size", SHARD, *ON_RAY]
            done = measure([*RAYDATA, *words])
        # From the first shard's start to the last one's end, which leaves Ray's start out.
        ends = [path.stat().st_mtime for path in out.glob("part-*")]
        own.add(COUNT / (max(ends) - started(out)), done)

    with buckets.served("s3") as (server, _):
        server.wait()
        source = server.upload(inputs.repeated(photos, COUNT), "data/photos")
        report("Photos from S3", "photos", alternate(delays, arguments.rounds, run))


def started(out: Path) -> float:
    """When the first shard was begun: its receipt's time, less the seconds that it records."""
    receipts = [json.loads(path.read_text()) for path in out.glob("__raydata/receipts/*.json")]
    return min((out / r["file"]).stat().st_mtime - sum(r["seconds"].values()) for r in receipts)
