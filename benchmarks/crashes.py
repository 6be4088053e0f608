"""SIGKILL at seeded moments, over every source and format, on a head and a worker node."""

import argparse
import random
from collections import Counter

from PIL import Image
from support import chaos
from support.clusters import Cluster
from support.films import film
from support.pictures import photo_folder, put
from support.servers import Site

from benchmarks import inputs
from benchmarks.harness import RAYDATA, measure, table
from raydata.options import FORMATS

# Actors and writers are what die most in practice, and their trials are the quickest.
VICTIMS = ["actor", "writer"] * 4 + ["driver", "node"]


def main(arguments: argparse.Namespace) -> None:
    home, site = inputs.fresh("crashes"), Site()
    put(photo_folder(home / "photos", each=24) / "cat/bad.jpg", "junk")
    for path in home.glob("photos/*/0*"):
        put(home / "masks" / path.parent.name / f"{path.stem}.png", Image.new("L", (80, 60), 1))
    for n in range(24):
        film(home / f"videos/{n % 2}/{n}.mp4", 12)
    put(
        home / "urls.txt",
        "".join(f"{site.url}/{'ok' if n % 9 else 'html'}/{n}\n" for n in range(48)),
    )
    sources = [
        ["images", home / "photos", "--shard-size", 4],
        ["pairs", home / "photos", home / "masks", "--shard-size", 4],
        ["videos", home / "videos", "--clip-len", 2, "--shard-size", 2],
        ["urls", home / "urls.txt", "--allow-private", "--shard-size", 4],
    ]
    counts: dict[str, Counter[str]] = {victim: Counter() for victim in chaos.VICTIMS}
    with Cluster(head_cpus=1) as cluster:
        cluster.add_node()
        for number in range(arguments.trials):
            draws, victim = random.Random(number), VICTIMS[number % len(VICTIMS)]
            source, format = draws.choice(sources), draws.choice(FORMATS)
            words = [*source, "--format", format, "--encode", "webp", "--size", 320]
            if not (truth := home / f"{source[0]}-{format}").exists():
                measure([*RAYDATA, *words, "--out", truth, "--address", cluster.address])
            in_time, redone = chaos.trial(cluster, words, home / str(number), truth, victim, draws)
            counts[victim].update(
                {"trials": 1, "killed in mid-run": in_time, "finished shards redone": redone}
            )
            print(f"  {number}: {victim}, {source[0]}, {format}: {in_time}, {redone}", flush=True)
    table(
        "Kills; every result equals an undisturbed run's", [{"": v, **c} for v, c in counts.items()]
    )
