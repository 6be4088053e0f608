"""Run contenders as separate processes, in turn, and print medians, spread, ratios and memory."""

import contextlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.environments import WORK

CORES = len(os.sched_getaffinity(0))
PEER_SCRIPTS = Path(__file__).parent / "peers"
RAYDATA = [sys.executable, "-m", "raydata"]


@dataclass
class Measured:
    seconds: float
    output: str
    peak_mb: float  # of all its processes together, shared pages counted once
    driver_mb: float
    actor_mb: float  # of its largest Ray Data actor


def measure(command: Sequence[object], status: int = 0) -> Measured:
    WORK.mkdir(exist_ok=True)
    peak = driver = actor = 0
    pause = 1.0  # grows, because reading the memory of many processes takes CPU from them
    with open(WORK / "stdout", "w+") as out, open(WORK / "stderr", "w+") as errors:
        start = time.perf_counter()
        process = psutil.Popen([str(part) for part in command], stdout=out, stderr=errors)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                code = process.wait(pause)
                break
            total, pause = 0, min(2 * pause, 10)
            for each in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.Error, OSError):
                    total += each.memory_full_info().pss
                    if each.pid == process.pid:
                        driver = max(driver, high_water(each))
                    elif each.name().startswith("ray::MapWorker"):
                        actor = max(actor, high_water(each))
            peak = max(peak, total)
        seconds = time.perf_counter() - start
    if code != status:
        sys.exit(f"{command} failed:\n{(WORK / 'stderr').read_text()[-3000:]}")
    return Measured(seconds, (WORK / "stdout").read_text(), peak / 1e6, driver / 1e6, actor / 1e6)


def high_water(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].partition("kB")[0] or 0) * 1024


@dataclass
class Figures:
    """One contender's runs."""

    rates: list[float] = field(default_factory=list)
    peak_mb: float = 0
    notes: dict[str, object] = field(default_factory=dict)

    def add(self, rate: float, run: Measured, **notes: object) -> None:
        self.rates.append(rate)
        self.peak_mb = max(self.peak_mb, run.peak_mb)
        self.notes |= notes


def alternate(
    names: Iterable[str],
    rounds: int,
    run: Callable[[str, Figures], None],
    once: Container[str] = (),
) -> dict[str, Figures]:
    figures = {name: Figures() for name in names}
    for _ in range(rounds):
        for name, own in figures.items():
            if own.rates and name in once:
                continue
            run(name, own)
            print(f"  {name}: {own.rates[-1]:.1f}/s {own.notes}", file=sys.stderr, flush=True)
    return figures


def self_timed(commands: dict[str, Sequence[object]], rounds: int) -> dict[str, Figures]:
    """For contenders that time themselves and end by printing JSON with a `rate`."""

    def run(name: str, own: Figures) -> None:
        done = measure(commands[name])
        notes = json.loads(done.output.splitlines()[-1])
        own.add(notes.pop("rate"), done, **notes)

    return alternate(commands, rounds, run)


def table(title: str, rows: Sequence[dict[str, object]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    print(f"\n### {title}\n\n| {' | '.join(names)} |\n|{'---|' * len(names)}")
    for row in rows:
        print(f"| {' | '.join(str(row.get(name, '')) for name in names)} |", flush=True)


def report(title: str, unit: str, figures: dict[str, Figures]) -> None:
    """The first contender is ours."""
    medians = {name: statistics.median(own.rates) for name, own in figures.items()}
    ours = next(iter(medians.values()))
    rows: list[dict[str, object]] = [
        {
            "": name,
            f"{unit}/s": f"{medians[name]:,.{0 if medians[name] > 99 else 1}f}",
            "spread": f"±{(max(own.rates) - min(own.rates)) / 2 / medians[name]:.0%}"
            if len(own.rates) > 1
            else "one run",
            "ratio": f"{ours / medians[name]:.2f}x",
            "peak MB": f"{own.peak_mb:,.0f}" if own.peak_mb else "",
            **own.notes,
        }
        for name, own in figures.items()
    ]
    table(title, rows)
