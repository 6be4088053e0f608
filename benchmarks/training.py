"""Shards to training batches. Every shard reader gets the same JPEG bytes."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import environments, inputs
from benchmarks.harness import PEER_SCRIPTS, PROJECT, RAYDATA, Figures, measure, report, self_timed

SCRIPT = PEER_SCRIPTS / "training.py"


def stored_photos(arguments: argparse.Namespace) -> tuple[Path, Path]:
    """Return a folder of `--counts` photos, and its shards with 256 pixels on the shorter side."""
    count = arguments.counts[0] if arguments.counts else 5000
    originals = inputs.repeated(inputs.smallest(arguments.photos), count)
    shards = inputs.fresh("shards")
    for name in ("shards-litdata", "shards-ffcv", "shards-files"):
        inputs.fresh(name)
    layout = ["--fit", "shortest", "--shard-size", -(-count // 8)]
    measure([*RAYDATA, "images", originals, "--out", shards, *layout])
    return originals, shards


def main(arguments: argparse.Namespace) -> None:
    (originals, shards), tars = stored_photos(arguments), inputs.fresh("tars")
    measure([*RAYDATA, "convert", shards, "--out", tars, "--format", "webdataset"])
    peers = {
        "FFCV": [environments.python("ffcv"), SCRIPT, "ffcv", shards],
        "DALI, on the CPU": [environments.python("dali"), SCRIPT, "dali", shards],
        "SPDL": [environments.python("spdl"), SCRIPT, "spdl", shards],
        "LitData": [environments.python("litdata"), SCRIPT, "litdata", shards],
        "WebDataset": [sys.executable, SCRIPT, "webdataset", tars],
        "`ImageFolder` on the originals": [sys.executable, SCRIPT, "image_folder", originals],
    }
    if not environments.installed("ffcv"):
        del peers["FFCV"]
    chosen = {n: peer for n, peer in peers.items() if n in (arguments.contenders or peers)}
    contenders = {"raydata, Parquet": [sys.executable, SCRIPT, "raydata", shards], **chosen}
    # One process gives both rates, since starting it takes longer than its epochs.
    figures, floats = ({name: Figures() for name in contenders} for _ in range(2))
    for _ in range(arguments.rounds):
        for name, command in contenders.items():
            done = measure(command)
            rates = json.loads(done.output.splitlines()[-1])
            figures[name].add(rates["uint8"], done)
            floats[name].add(rates["normalised"], done)
    report("Shards to uint8 batches", "samples", figures)
    report("Shards to normalised batches", "samples", floats)


def clips(arguments: argparse.Namespace) -> None:
    """`--checkout` adds another raydata, which reads the same shards through a DataLoader."""
    shards, other = inputs.fresh("clip-shards"), arguments.checkout
    build = [*RAYDATA, "videos", *arguments.videos, "--out", shards, "--limit", 24]
    measure(build, other or PROJECT)
    contenders = {"`Loader`": [sys.executable, SCRIPT, "clips", shards]}
    if other:
        command = ["env", f"PYTHONPATH={other}", sys.executable, SCRIPT, "clips", shards]
        contenders[f"raydata in {other.name}"] = command
    report("Clip shards to uint8 batches", "clips", self_timed(contenders, arguments.rounds))
