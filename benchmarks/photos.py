"""Photos to shards, from command to exit."""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

import pyarrow.dataset as pads

from benchmarks import environments, inputs
from benchmarks.harness import (
    CORES,
    PEER_SCRIPTS,
    RAYDATA,
    Figures,
    Measured,
    alternate,
    measure,
    report,
    table,
)

SCRIPT = PEER_SCRIPTS / "photos.py"
PEERS = {
    "plain Ray Data": [sys.executable, SCRIPT, "ray_data"],
    "DataLoader, Pillow": [sys.executable, SCRIPT, "pillow_loader"],
    "DataLoader, tensors": [sys.executable, SCRIPT, "tensor_loader"],
    "LitData": [environments.python("litdata"), SCRIPT, "litdata"],
    "Daft": [environments.python("daft"), SCRIPT, "daft"],
}
BARE = {"our decode function alone": "decode_alone", "entropy decoding alone": "floor"}


def command(name: str, folder: Path, out: Path) -> list[object]:
    if name in BARE:
        return [sys.executable, SCRIPT, BARE[name], folder, out]
    return (
        [*RAYDATA, "images", folder, "--out", out]
        if name == "raydata"
        else [*PEERS[name], folder, out]
    )


def checked(name: str, out: Path, photos: list[Path], count: int) -> str:
    """Count the output, and score some of it against the reference."""
    if name == "LitData":
        measure([*PEERS[name][:2], "litdata_sample", "", out])
    stored = pads.dataset(sorted(out.glob("*.parquet")))
    if stored.count_rows() != count:
        sys.exit(f"{name} wrote {stored.count_rows()} rows for {count} photos.")
    rows = stored.head(20, columns=["key", "image"]).to_pylist()
    pairs = [(photos[int(Path(row["key"]).stem) % len(photos)], row["image"]) for row in rows]
    return inputs.score(pairs, stretched=name == "Daft")


def compare(title: str, photos: list[Path], arguments: argparse.Namespace) -> None:
    def timed(name: str, count: int) -> Measured:
        return measure(command(name, inputs.repeated(photos, count), inputs.fresh("out")))

    def bare_rate(name: str, count: int) -> float:
        return json.loads(timed(name, count).output)["rate"]

    def enough(rate: float) -> int:
        """Whole sets of the photos, for a run of the wanted length."""
        return math.ceil(rate * arguments.seconds / len(photos)) * len(photos)

    pace = bare_rate("our decode function alone", 4 * len(photos))
    few = 64 * CORES  # enough for every core to start work

    def run(name: str, own: Figures) -> None:
        if name in BARE:
            own.rates.append(bare_rate(name, enough(pace / 3)))
            return
        start_up = timed(name, few).seconds
        # A peer's first run is sized by a guess, and later ones by its own rate.
        guess = pace if name == "raydata" else pace / (4 if name in arguments.once else 2)
        count = enough(own.rates[-1] if own.rates else guess)
        done = timed(name, few + count)
        notes = {
            "photos": f"{count:,}",
            "run s": f"{done.seconds:.0f}",
            f"{few} photos s": f"{start_up:.1f}",
            "dB": checked(name, environments.WORK / "out", photos, few + count),
        }
        if name == "raydata":
            notes["actor MB"] = f"{done.actor_mb:.0f}"
        own.add(count / (done.seconds - start_up), done, **notes)

    figures = alternate(["raydata", *BARE, *PEERS], arguments.rounds, run, arguments.once)
    report(f"Photos to shards, {title}", "photos", figures)


def main(arguments: argparse.Namespace) -> None:
    for title, photos in inputs.by_size(inputs.photos_in(arguments.photos)).items():
        compare(title, photos, arguments)


def start_up(arguments: argparse.Namespace) -> None:
    """1,000 photos from command to exit, beside a Ray that does nothing."""
    photos = next(iter(inputs.by_size(inputs.photos_in(arguments.photos)).values()))
    folder = inputs.repeated(photos, 1000)
    init = "import ray; ray.init('local', include_dashboard=False)"
    pool = (
        "import ray.data, pyarrow as pa\nclass A:\n def __call__(self, batch): return batch\n"
        "blocks = ray.data.from_blocks([pa.table({'a': [i]}) for i in range(32)])\n"
        "actors = ray.data.ActorPoolStrategy(size=int(ray.cluster_resources()['CPU']))\n"
        "blocks.map_batches(A, compute=actors).materialize()"
    )
    commands = {
        "raydata, 1,000 photos": command("raydata", folder, environments.WORK / "out"),
        "`ray.init()` and shutdown": [sys.executable, "-c", f"{init}; ray.shutdown()"],
        "the same with an idle Ray Data actor pool": [sys.executable, "-c", f"{init}\n{pool}"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(arguments.rounds):
        for name, words in commands.items():
            inputs.fresh("out")
            times[name].append(measure(words).seconds)
    rows: list[dict[str, object]] = [
        {
            "": name,
            "seconds": f"{statistics.median(t):.1f}",
            "range": f"{min(t):.1f} to {max(t):.1f}",
        }
        for name, t in times.items()
    ]
    table("Start-up", rows)
