"""Seconds from command to exit, for builds from a handful of photos to a large dataset."""

import argparse
import statistics
import sys
from collections import defaultdict

from benchmarks import inputs, photos
from benchmarks.harness import PROJECT, RAYDATA, Measured, chosen, measure, table

COUNTS = (100, 1000, 5000, 25_000, 200_000)
_PHOTOS_IN_ALL_ROUNDS = 10_000  # a longer run varies little, and is made once


def main(arguments: argparse.Namespace) -> None:
    files = inputs.smallest(arguments.photos)
    checkouts = {"raydata": PROJECT}
    if arguments.checkout:
        checkouts["checkout"] = arguments.checkout.resolve()
        if not (checkouts["checkout"] / "raydata/__main__.py").exists():
            sys.exit(f"{arguments.checkout} is not a checkout of raydata.")
    names = chosen([*checkouts, "tensor-loader"], arguments.contenders)
    rows: list[dict[str, object]] = []
    for count in arguments.counts or COUNTS:
        folder = inputs.repeated(files, count)
        runs: dict[str, list[Measured]] = defaultdict(list)
        for name in names * max(1, min(arguments.rounds, _PHOTOS_IN_ALL_ROUNDS // count)):
            out = inputs.fresh("out")
            if name in checkouts:
                done = measure([*RAYDATA, "images", folder, "--out", out], checkouts[name])
            else:
                done = measure(photos.command(name, folder, out))
            photos.checked(name, out, count)
            runs[name].append(done)
            print(f"  {name}, {count:,}: {done.seconds:.2f} s", file=sys.stderr, flush=True)
        rows.append(_row(count, runs))
    inputs.fresh("out")
    table("Seconds from command to exit", rows)


def _row(count: int, runs: dict[str, list[Measured]]) -> dict[str, object]:
    """Each ratio is a contender's median time to that of the first."""
    first = next(iter(runs))
    medians = {name: statistics.median(done.seconds for done in own) for name, own in runs.items()}
    row: dict[str, object] = {"photos": f"{count:,}", "runs": len(runs[first])}
    for name, own in runs.items():
        times = [done.seconds for done in own]
        spread = f" ({min(times):.2f} to {max(times):.2f})" if len(times) > 1 else ""
        on_ray = ", on Ray" if any(done.started_ray for done in own) else ""
        row[name] = f"{medians[name]:.2f}{spread}{on_ray}"
        if name != first:
            row[f"{name} / {first}"] = f"{medians[name] / medians[first]:.2f}x"
    return row
