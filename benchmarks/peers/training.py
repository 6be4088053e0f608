"""Shuffled, augmented uint8 batches of 224-pixel crops: `training.py CONTENDER PATH`.

Each contender reads one warm-up epoch, and is timed over the next.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torchvision.io import ImageReadMode, decode_jpeg
from torchvision.transforms import v2

CORES, BATCH = len(os.sched_getaffinity(0)), 64
WORKERS: dict[str, Any] = {"num_workers": CORES, "persistent_workers": True}
AUGMENT = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
Epoch = Callable[[int], Iterable[torch.Tensor]]


def augmented(data: Any) -> torch.Tensor:
    """torchvision's fastest way: libjpeg-turbo to a uint8 tensor, then its AVX2 resize."""
    if not torch.is_tensor(data):
        data = decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
    return AUGMENT(data)


def raydata(path: str) -> Epoch:
    import raydata

    data = raydata.open_dataset(path, columns=["image", "label"], size=224, augment=True)
    sampler = raydata.EpochSampler(data, BATCH)
    loader = torch.utils.data.DataLoader(data, batch_sampler=sampler, **WORKERS)
    return lambda epoch: sampler.set_epoch(epoch) or (batch["image"] for batch in loader)


def image_folder(path: str) -> Epoch:
    from torchvision.datasets import ImageFolder

    data = ImageFolder(path, v2.Compose([AUGMENT, v2.PILToTensor()]))
    loader = torch.utils.data.DataLoader(data, BATCH, shuffle=True, **WORKERS)
    return lambda _: (images for images, _ in loader)


def webdataset(path: str) -> Epoch:
    import webdataset

    shards = webdataset.WebDataset(sorted(map(str, Path(path).glob("*.tar"))), shardshuffle=100)
    data = shards.shuffle(2000).to_tuple("jpg", "cls").map_tuple(augmented, int).batched(BATCH)
    loader = torch.utils.data.DataLoader(data, None, **WORKERS)
    return lambda _: (images for images, _ in loader)


def _lit_rows(shard: str) -> Iterable[dict[str, Any]]:
    import pyarrow.parquet as pq

    yield from pq.read_table(shard, columns=["image", "label"]).to_pylist()


def _lit_sample(row: dict[str, Any]) -> tuple[torch.Tensor, int]:
    return augmented(row["image"]), row["label"]


def litdata(path: str) -> Epoch:
    import litdata

    if not os.path.exists(own := f"{path}-litdata"):
        shards = sorted(map(str, Path(path).glob("*.parquet")))
        litdata.optimize(_lit_rows, shards, output_dir=own, chunk_bytes="64MB", start_method="fork")
    data = litdata.StreamingDataset(own, shuffle=True, transform=_lit_sample)
    loader = litdata.StreamingDataLoader(data, batch_size=BATCH, num_workers=CORES)
    return lambda _: (images for images, _ in loader)


def spdl(path: str) -> Epoch:
    """From the same JPEGs as loose files. Its threads run torchvision's functions, which were
    faster here than its own FFmpeg decoder with a crop filter."""
    import random

    import pyarrow.parquet as pq
    from spdl.pipeline import PipelineBuilder

    (own := Path(f"{path}-files")).mkdir(exist_ok=True)
    images = pq.read_table(path, columns=["image"])["image"].to_pylist()
    files = [own / f"{number}.jpg" for number in range(len(images))]
    for file, image in zip(files, images, strict=True):
        file.write_bytes(image)
    torch.set_num_threads(1)

    def batch(names: list[Path]) -> torch.Tensor:
        return torch.stack([augmented(name.read_bytes()) for name in names])

    def epoch(_: int) -> Iterable[torch.Tensor]:
        source = PipelineBuilder().add_source(random.sample(files, len(files))).aggregate(BATCH)
        pipeline = source.pipe(batch, concurrency=CORES).add_sink(4).build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


if __name__ == "__main__":
    read = globals()[sys.argv[1]](sys.argv[2])
    for number in (0, 1):
        start, count = time.perf_counter(), 0
        for images in read(number):
            assert images.shape[1:] == (3, 224, 224) and images.dtype == torch.uint8
            count += len(images)
    print(json.dumps({"rate": count / (time.perf_counter() - start), "samples": count}))
