"""What size costs a reader: an index of 10 million rows or more, and 1,000 shards beside 100."""

import argparse
import dataclasses
import hashlib
import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from support.datasets import dataset_of
from support.orders import Sizes
from support.pictures import encoded, photo

import raydata
from benchmarks import buckets, inputs
from benchmarks.harness import measure, table
from raydata.columns import Bytes, Caption, Image, Key, Label
from raydata.core import storage
from raydata.store.folder import INDEX, MANIFEST, DatasetFolder, part, shard_file
from raydata.store.job import Manifest
from raydata.training.epoch.cursor import EpochCursor
from raydata.training.epoch.schedule import Schedule

STEPS = 100
SHARDS, ROWS, CAPTION = 1000, 10_000, 220  # 2.2 GB of captions


def write_index(out: Path) -> None:
    """Only the index and the manifest, since no blob is read."""
    columns = {"key": Key(), "label": Label(), "caption": Caption(), "image": Image()}
    row = {"key": "0", "label": 0, "caption": "", "image": encoded(photo(8, 8))}
    folder = dataset_of(out, columns, [row])
    first, receipts = folder.finished(), []
    index = folder.read_part(INDEX, 0).take(np.zeros(ROWS, np.int64))
    for number in range(SHARDS):
        keys = pa.array(np.arange(number * ROWS, (number + 1) * ROWS)).cast(pa.string())
        for name, width in (("key", 12), ("caption", CAPTION)):
            index = index.set_column(
                index.column_names.index(name), name, pc.ascii_lpad(keys, width)
            )
        checksum = hashlib.sha256(folder.write_part(INDEX, number, index)).hexdigest()
        facts = {"number": number, "file": shard_file(first.job, number), "index_sha256": checksum}
        receipts.append(dataclasses.replace(first.shards[0], rows=ROWS, written=ROWS, **facts))
    job = dataclasses.replace(first.job, inputs=SHARDS * ROWS, shard_count=SHARDS)
    folder.write_json(MANIFEST, Manifest(job, receipts).to_json())


def private_mb() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].partition("kB")[0]) // 1000


def read_index(path: str) -> None:
    open_dataset, loader = raydata.open_dataset, raydata.Loader  # imports are not timed
    imported, start = private_mb(), time.perf_counter()
    is_remote = "://" in path
    data = open_dataset(path, columns=None if is_remote else ["key", "label", "caption"])
    place = {"rank": 0, "world_size": 8} if is_remote else {}
    opened, batches = time.perf_counter(), iter(loader(data, 256, **place))
    next(batches)
    begun = time.perf_counter()
    for _ in range(STEPS):
        batch = next(batches)
        assert [text.strip() for text in batch["caption"]] == [k.strip() for k in batch["key"]]
    figures = {
        "seconds to open": opened - start,
        "seconds more to the first batch": begun - opened,
        "rows/s": 256 * STEPS / (time.perf_counter() - begun),
        "private MB after imports": imported,
        "private MB in the epoch": private_mb(),
    }
    print(json.dumps(figures))


def main(arguments: argparse.Namespace) -> None:
    write_index(out := inputs.fresh("large-index"))
    os.environ["RAYDATA_CACHE_DIR"] = str(inputs.fresh("large-index-cache"))
    command = [sys.executable, "-m", "benchmarks.large_index", out]
    first, *runs = (json.loads(measure(command).output) for _ in range(1 + arguments.rounds))
    cached = {name: statistics.median(run[name] for run in runs) for name in first}
    rows = [
        {"": name, **{column: f"{value:,.2f}" for column, value in figures.items()}}
        for name, figures in (("the first time", first), ("once cached", cached))
    ]
    table(f"An index of {SHARDS * ROWS:,} rows", rows)
    inputs.fresh("large-index-cache")


def remote(arguments: argparse.Namespace) -> None:
    """One of 8 machines starts an epoch. The manifest lists `--counts` rows, and every shard is the
    same file under another name, which is stored once the machine's order has asked for it."""
    with buckets.served("remote-index") as (server, home):
        server.wait()
        os.environ.update(server.environment)
        rows = []
        for count in arguments.counts or (10**7, 10**8, 10**9):
            uri = _bucket_of(count, home)
            runs = []
            for _ in range(arguments.rounds):
                os.environ["RAYDATA_CACHE_DIR"] = str(inputs.fresh("remote-index/cache"))
                runs.append(json.loads(measure([sys.executable, "-m", __name__, uri]).output))
            medians = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            rows.append({"rows": f"{count:,}", **{n: f"{v:,.2f}" for n, v in medians.items()}})
    table("One of 8 machines starts an epoch from a bucket", rows)


def _bucket_of(count: int, home: Path) -> str:
    columns = {"key": Key(), "label": Label(), "caption": Caption(), "image": Bytes()}
    keys = map(str, range(ROWS))
    stored = [{"key": key, "label": 0, "caption": key.rjust(100), "image": b"x"} for key in keys]
    one = dataset_of(home / "one", columns, stored, shard_size=ROWS)
    first, folder = one.finished(), DatasetFolder.at(f"s3://data/rows-{count}")
    job = dataclasses.replace(first.job, inputs=count, shard_count=count // ROWS)
    receipts = [
        dataclasses.replace(first.shards[0], number=number, file=shard_file(job, number))
        for number in range(count // ROWS)
    ]
    folder.write_json(MANIFEST, Manifest(job, receipts).to_json())
    sizes = Sizes([ROWS] * len(receipts))
    sizes.shard_sizes.bytes[:] = receipts[0].bytes + 200 * ROWS
    plan = EpochCursor(Schedule(sizes, 256, rank=0, world_size=8)).begin()
    visits = plan.visits()
    for number in {0, *visits.shard[visits.first < 2 * STEPS + 50].tolist()}:
        for name in (shard_file(job, 0), part(0, ".parquet", INDEX)):
            own = name.replace(part(0), part(number))
            folder.write(own, storage.read_bytes(one.path(name)))
    return folder.uri


def many_shards(arguments: argparse.Namespace) -> None:
    image = encoded(photo(256, 256))
    stored = [{"key": str(number), "image": image} for number in range(4000)]
    rows: list[dict[str, object]] = []
    for format in ("lmdb", "hdf5"):
        rows.append({"": format})
        for count in (100, 1000):
            columns, out = {"key": Key(), "image": Image()}, inputs.fresh("many-shards")
            dataset_of(out, columns, stored, format, len(stored) // count)
            loader, costs = raydata.Loader(raydata.open_dataset(out, size=224), 64, workers=0), []
            for _ in range(1 + arguments.rounds):
                start = time.process_time()
                samples = sum(len(batch["key"]) for batch in loader)
                costs.append((time.process_time() - start) / samples)
            rows[-1][f"{count:,} shards"] = f"{1e6 * statistics.median(costs[1:]):.0f}"
    table("Microseconds of CPU for a sample", rows)


if __name__ == "__main__":
    read_index(sys.argv[1])
