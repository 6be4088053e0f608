"""One machine of `benchmarks/machines.py`, or the writer of a peer's shards.

    machines.py write CONTENDER HOME ROWS_PER_SHARD
    machines.py read CONTENDER FOLDER PORT PORT

Each reader has its library's default order, cache and read-ahead, and one worker. It makes random
224-pixel crops of the same JPEGs, and waits for the other machines at each step.
"""

import importlib
import json
import multiprocessing
import os
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from training import augmented

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
BATCH = 32


def stored_rows(shard: Path) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet as pq

    for row in pq.read_table(shard, columns=["key", "image", "label"]).to_pylist():
        yield {"number": number_of(row.pop("key")), **row}


def number_of(key: str) -> int:
    return int(Path(key).stem)


def write(contender: str, home: Path, rows: int) -> None:
    """Write the rows of raydata's shards again, into as many shards of the peer's."""
    shards, out = sorted((home / "raydata").glob("*.parquet")), str(home / contender)
    if contender == "streaming":
        from streaming import MDSWriter

        columns = {"number": "int", "image": "bytes", "label": "int"}
        with MDSWriter(out=out, columns=columns, size_limit=None) as writer:
            for shard in shards:
                if writer.new_samples:
                    writer.flush_shard()
                    writer._reset_cache()
                for row in stored_rows(shard):
                    writer.write(row)
    else:
        import litdata

        litdata.optimize(
            stored_rows,
            shards,
            output_dir=out,
            chunk_size=rows,
            num_workers=1,
            reorder_files=False,
            start_method="fork",
        )


def sample(row: dict[str, Any]) -> dict[str, Any]:
    return {**row, "image": augmented(row["image"])}


def raydata(url: str, cache: str) -> Any:
    import raydata

    os.environ["RAYDATA_CACHE_DIR"] = cache
    data = raydata.open_dataset(url, columns=["key", "image", "label"], size=224, augment=True)
    return raydata.Loader(data, BATCH, workers=1)


def streaming(url: str, cache: str) -> Any:
    from streaming import StreamingDataLoader, StreamingDataset

    class Photos(StreamingDataset):
        def get_item(self, *arguments: Any, **options: Any) -> dict[str, Any]:
            return sample(super().get_item(*arguments, **options))

    data = Photos(remote=url, local=cache, shuffle=True, batch_size=BATCH)
    return StreamingDataLoader(data, batch_size=BATCH, num_workers=1, persistent_workers=True)


def litdata(url: str, cache: str) -> Any:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for that
    data = StreamingDataset(url, cache, shuffle=True, transform=sample)
    return StreamingDataLoader(data, batch_size=BATCH, num_workers=1)


def link_counts() -> dict[str, int]:
    port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b"COUNTS")
        return json.loads(link.recv(1000))


def in_step(loader: Any) -> Iterator[dict[str, Any]]:
    """Yield batches until any machine has no more."""
    batches = iter(loader)
    while True:
        batch = next(batches, None)
        dist.all_reduce(ended := torch.tensor(int(batch is None)))
        if ended:
            return
        yield batch


def read(contender: str, folder: Path, phase: str, port: str) -> None:
    """Read two epochs, or resume the first in its middle. Both begin with an empty cache, and the
    clock starts before the dataset is opened."""
    os.environ["MASTER_PORT"] = port
    dist.init_process_group("gloo")
    shutil.rmtree(folder / "cache", ignore_errors=True)
    epochs, loader = [], None
    for number in range(2 if phase == "train" else 1):
        dist.barrier()
        before, start = link_counts(), time.perf_counter()
        if loader is None:
            loader = globals()[contender](f"s3://data/{contender}", str(folder / "cache"))
        if phase == "resume":
            loader.load_state_dict(torch.load(folder / "state.pt", weights_only=False))
        epoch: dict[str, Any] = {"batches": []}
        for step, batch in enumerate(in_step(loader), 1):
            if step == 1:
                epoch["first batch"] = time.perf_counter() - start
                epoch["early bytes"] = link_counts()["bytes"] - before["bytes"]
            assert batch["image"].shape[1:] == (3, 224, 224)
            numbers = map(number_of, batch["key"]) if "key" in batch else batch["number"].tolist()
            epoch["batches"].append(list(numbers))
            if phase == "resume":
                break
            if (number, step) == (0, len(loader) // 2):
                torch.save(loader.state_dict(), folder / "state.pt")
        epoch["end"] = time.perf_counter() - start
        epochs.append(epoch | {name: now - before[name] for name, now in link_counts().items()})
    (folder / f"{phase}.json").write_text(json.dumps(epochs))
    dist.barrier()
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(0)


if __name__ == "__main__":
    action, contender, folder, *rest = sys.argv[1:]
    if action == "write":
        write(contender, Path(folder), int(rest[0]))
    else:
        # No contender's imports are timed, those that it puts off included.
        library = importlib.import_module(contender)
        lazy = {"raydata": "raydata.core.storage.s3", "streaming": "boto3", "litdata": "boto3"}
        importlib.import_module(lazy[contender]), getattr(library, "Loader", None)
        for phase, port in zip(("train", "resume"), rest, strict=True):
            process = multiprocessing.get_context("fork").Process(
                target=read, args=(contender, Path(folder), phase, port)
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(1)
