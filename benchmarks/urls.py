"""URLs to shards from nginx, which shares the same cores, from command to exit."""

import argparse
import os
import ssl
import statistics
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as pads
import pyarrow.parquet as pq

from benchmarks import environments, inputs, nginx
from benchmarks.harness import (
    CORES,
    PEER_SCRIPTS,
    RAYDATA,
    Figures,
    Measured,
    alternate,
    measure,
    report,
)

TIMEOUT = 3
COUNTS = {"raydata": 6000 * CORES, "img2dataset": 2000 * CORES, "Daft": 2000 * CORES}


def command(name: str, table: Path, count: int, out: Path, slow: bool) -> list[object]:
    if name == "raydata":
        flags = f"--allow-private --timeout {TIMEOUT} --retries 0 --per-host {256 if slow else 32}"
        return [
            *RAYDATA,
            "urls",
            table,
            "--out",
            out,
            "--shard-size",
            min(1000, count // CORES),
            *flags.split(),
        ]
    if name == "Daft":
        return [environments.python("daft"), PEER_SCRIPTS / "daft_urls.py", table, out]
    flags = "--input_format parquet --caption_col caption --output_format parquet --image_size 256 "
    flags += f"--resize_mode center_crop --encode_quality 95 --timeout {TIMEOUT} --retries 0 "
    flags += f"--extract_exif False --processes_count {CORES} --thread_count {256 if slow else 16} "
    flags += f"--number_sample_per_shard {-(-count // CORES)}"
    program = Path(environments.python("img2dataset")).with_name("img2dataset")
    return [program, "--url_list", table, "--output_folder", out, *flags.split()]


def compare(title: str, base: str, files: dict[str, Path], slow: bool, rounds: int) -> None:
    """`files` maps the served paths to their photos."""
    paths = list(files)

    def url(n: int) -> str:
        file = paths[n % len(paths)]
        if not slow:
            return f"{base}/{file}"
        return {0: f"{base}/after/0.2/dead", 10: f"{base}/after/60/{file}"}.get(
            n % 20, f"{base}/after/0.2/{file}"
        )

    def timed(name: str, count: int) -> Measured:
        table, urls = environments.WORK / "urls.parquet", [*map(url, range(1, count + 1))]
        pq.write_table(pa.table({"url": urls, "caption": ["a"] * count}), table)
        return measure(command(name, table, count, inputs.fresh("out"), slow))

    def run(name: str, own: Figures) -> None:
        if name not in START_UP:
            START_UP[name] = statistics.mean(timed(name, 8 * CORES).seconds for _ in range(2))
        # A new TLS context for each image makes img2dataset ten times slower.
        count = COUNTS[name] // (5 if name == "img2dataset" and "https" in base else 1)
        done, column = timed(name, count), "image" if name == "raydata" else "jpg"
        shards = sorted(environments.WORK.glob("out/*.parquet"))
        stored = pads.dataset(shards).filter(pc.field(column).is_valid())
        if (images := stored.count_rows()) < 0.98 * count * (0.9 if slow else 1):
            sys.exit(f"{name} got only {images} images from {count} URLs.")
        rows = stored.head(20, columns=["url", column]).to_pylist()
        pairs = [(files["/".join(row["url"].split("/")[-2:])], row[column]) for row in rows]
        notes = {
            "URLs": f"{count:,}",
            "run s": f"{done.seconds:.0f}",
            "start-up s": f"{START_UP[name]:.1f}",
            "dB": inputs.score(pairs, stretched=name == "Daft"),
        }
        own.add(images / (done.seconds - START_UP[name]), done, **notes)

    # Daft runs over plain HTTP only: it was not set up for the test certificate or for stalls.
    names = [name for name in COUNTS if name != "Daft" or not (slow or "https" in base)]
    report(f"URLs to shards, {title}", "images", alternate(names, rounds, run))


START_UP: dict[str, float] = {}


def main(arguments: argparse.Namespace) -> None:
    photos = next(iter(inputs.by_size(inputs.photos_in(arguments.photos)).values()))
    root = inputs.repeated(photos, len(photos))
    files = {str(path.relative_to(root)): path for path in sorted(root.glob("*/*"))}
    with nginx.serving(root) as (http, https, certificate):
        # The usual authorities stay in, as they would for a real list.
        bundle = certificate.with_name("bundle.pem")
        usual = Path(ssl.get_default_verify_paths().cafile or os.devnull)
        bundle.write_bytes(usual.read_bytes() + certificate.read_bytes())
        os.environ["SSL_CERT_FILE"] = str(bundle)
        compare("HTTP", http, files, False, arguments.rounds)
        compare("HTTPS", https, files, False, arguments.rounds)
        compare("200 ms late, 5% dead, 5% stalling", http, files, True, arguments.rounds)
