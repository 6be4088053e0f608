"""Several machines train from one bucket, each with its own cache and its own limited link.

A machine is a process with one rank. `--counts` is the number of photos.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
from typing import Any

import psutil
from support.clusters import kill_tree
from support.servers import S3, free_ports

from benchmarks import buckets, environments, inputs
from benchmarks.harness import PEER_SCRIPTS, PROJECT, RAYDATA, chosen, measure, table

MACHINES, SHARDS, COUNT = 4, 64, 12_800
LATENCY, LINK = 0.02, 12.5e6  # seconds for each request, and bytes a second for each machine
SCRIPT = PEER_SCRIPTS / "machines.py"
CONTENDERS = {"raydata": "raydata", "MosaicML Streaming": "streaming", "LitData": "litdata"}
# MosaicML's ranks meet in /dev/shm, of which a real machine has its own.
OWN_MEMORY = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
OWN_MEMORY += ['mount -t tmpfs none /dev/shm && exec "$@"', "machine"]
FORMATS = {
    "samples/s, first epoch": ",.0f",
    "samples/s, second epoch": ",.0f",
    "s to first batch": ".2f",
    "s to resume": ".2f",
    "MB before first batch": ".1f",
    "download / share": ".2f",
    "second epoch / share": ".2f",
    "requests": ".0f",
    "distinct samples": ",.0f",
    "shards in a batch": ".1f",
}


def python(contender: str) -> str:
    return sys.executable if contender == "raydata" else environments.python(contender)


def main(arguments: argparse.Namespace) -> None:
    count = arguments.counts[0] if arguments.counts else COUNT
    rows, names = -(-count // SHARDS), chosen(CONTENDERS, arguments.contenders)
    with buckets.served("machines") as (server, home):
        photos = inputs.repeated(inputs.smallest(arguments.photos), count, "machines/photos")
        layout = ["--fit", "shortest", "--shard-size", rows]
        measure([*RAYDATA, "images", photos, "--out", home / "raydata", *layout])
        server.wait()
        sizes = {}
        for contender in map(CONTENDERS.get, names):
            if contender != "raydata":
                measure([python(contender), SCRIPT, "write", contender, home, rows])
            server.upload(home / contender, f"data/{contender}")
            sizes[contender] = sum(path.stat().st_size for path in (home / contender).iterdir())
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in names}
        for _ in range(arguments.rounds):
            for name in names:
                machines = run(CONTENDERS[name], server)
                runs[name].append(figures(machines, sizes[CONTENDERS[name]] / MACHINES, rows))
                print(f"  {name}: {runs[name][-1]}", file=sys.stderr, flush=True)
    medians = [
        {"": name}
        | {n: format(statistics.median(r[n] for r in own), form) for n, form in FORMATS.items()}
        for name, own in runs.items()
    ]
    title = f"{count:,} photos in {SHARDS} shards of {min(sizes.values()) / SHARDS / 1e6:.1f} MB"
    table(f"{title}, on {MACHINES} machines", medians)


def run(contender: str, server: S3) -> list[dict[str, Any]]:
    """Return what each machine has measured."""
    folders = [inputs.fresh(f"machines/machine-{rank}") for rank in range(MACHINES)]
    with buckets.links(server, MACHINES, LATENCY, LINK) as ports, contextlib.ExitStack() as cleanup:
        processes, meeting = [], free_ports(2)
        for rank, (port, folder) in enumerate(zip(ports, folders, strict=True)):
            folder.mkdir()
            # What torchrun sets, and the two variables that LitData adds to that.
            told = {"RANK": rank, "WORLD_SIZE": MACHINES, "GROUP_WORLD_SIZE": MACHINES}
            told |= {
                "LOCAL_RANK": 0,
                "LOCAL_WORLD_SIZE": 1,
                "GLOBAL_RANK": rank,
                "NNODES": MACHINES,
            }
            told |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "PYTHONPATH": PROJECT}
            told |= {"MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": 1, "TMPDIR": "/dev/shm"}
            env = os.environ | server.environment | {n: str(value) for n, value in told.items()}
            words = [*OWN_MEMORY, python(contender), SCRIPT, "read", contender, folder, *meeting]
            log = cleanup.enter_context(open(folder / "log", "w"))
            processes.append(psutil.Popen([*map(str, words)], env=env, stdout=log, stderr=log))
            cleanup.callback(kill_tree, processes[-1])
        for process, folder in zip(processes, folders, strict=True):
            if process.wait():
                sys.exit(f"{contender} failed:\n{(folder / 'log').read_text()[-3000:]}")
    return [
        {phase: json.loads((folder / f"{phase}.json").read_text()) for phase in ("train", "resume")}
        for folder in folders
    ]


def figures(machines: list[dict[str, Any]], share: float, rows: int) -> dict[str, float]:
    """Times, bytes and requests are those of the machine that has the most."""
    first, second = zip(*(machine["train"] for machine in machines), strict=True)
    batches = [batch for own in first for batch in own["batches"]]

    def most(epochs: Any, name: str) -> float:
        return max(epoch[name] for epoch in epochs)

    def rate(epochs: Any) -> float:
        return sum(len(batch) for own in epochs for batch in own["batches"]) / most(epochs, "end")

    values = [
        rate(first),
        rate(second),
        most(first, "first batch"),
        most([machine["resume"][0] for machine in machines], "first batch"),
        most(first, "early bytes") / 1e6,
        most(first, "bytes") / share,
        most(second, "bytes") / share,
        most(first, "requests"),
        len({number for batch in batches for number in batch}),
        statistics.mean(len({number // rows for number in batch}) for batch in batches),
    ]
    return dict(zip(FORMATS, values, strict=True))
