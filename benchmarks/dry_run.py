"""How near the estimates of `--dry-run` come to the size and the CPU time of the build itself."""

import argparse
import json
import resource
import statistics
from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.harness import RAYDATA, chosen, measure, table


def _children_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _jobs(arguments: argparse.Namespace) -> Iterator[tuple[str, str, list, int, list[str]]]:
    sets = inputs.by_size(photos := inputs.photos_in(arguments.photos))
    small = next(iter(sets.values()))
    yield "small photos", "images", small, 60_000, ["--size", "256"]
    yield "all sizes, mixed", "images", photos, 16_000, ["--size", "256"]
    yield "WebP in tars", "images", small, 4000, ["--encode", "webp", "--format", "webdataset"]
    yield "raw in LMDB", "images", small, 30_000, ["--size=128", "--encode=raw", "--format=lmdb"]
    if films := [p for each in arguments.videos for p in sorted(each.rglob("*")) if p.is_file()]:
        yield "video clips", "videos", films, 600, ["--clip-len", "16", "--size", "224"]


def main(arguments: argparse.Namespace) -> None:
    jobs, rows = {name: rest for name, *rest in _jobs(arguments)}, []
    for name in chosen(jobs, arguments.sets):
        kind, files, count, flags = jobs[name]
        source, errors = inputs.repeated(files, count), []
        for _ in range(arguments.rounds):
            command = [*RAYDATA, kind, source, "--out", inputs.fresh("out"), "--json", *flags]
            told = json.loads((trial := measure([*command, "--dry-run"])).output)
            before = _children_seconds()
            built = json.loads((build := measure(command)).output)
            seconds = _children_seconds() - before
            assert not build.started_ray, "the CPU time of Ray's processes would be missed"
            errors.append(told["estimate"]["core_hours"] * 3600 / seconds - 1)
        rows.append(
            {
                "job": name,
                "inputs": f"{count:,}",
                "sample": f"{told['sample']['inputs']:,}",
                "dry run": f"{trial.seconds:.1f} s",
                "build": f"{seconds:.0f} core-s, {built['bytes'] / 1e6:,.0f} MB",
                "size off by": f"{told['estimate']['bytes'] / built['bytes'] - 1:+.1%}",
                "work off by": f"{statistics.median(errors):+.0%}",
                "at worst": f"{max(errors, key=abs):+.0%}",
            }
        )
    table("Estimates of a dry run", rows)
