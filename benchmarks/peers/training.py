"""Shuffled, augmented batches of 224-pixel crops: `training.py CONTENDER PATH`.

Each contender reads one warm-up epoch and is timed over the next, as uint8 and then normalised.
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
MEAN, STD = (torch.tensor(v)[:, None, None] for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
TIMES, PLUS = 1 / (255 * STD), -MEAN / STD
NORMALISE = False  # set before a contender starts its workers
Epoch = Callable[[int], Iterable[torch.Tensor]]


def finished(image: torch.Tensor) -> torch.Tensor:
    """In place, which is quicker than torchvision's ToDtype and Normalize."""
    return image.contiguous().float().mul_(TIMES).add_(PLUS) if NORMALISE else image


def augmented(data: Any) -> torch.Tensor:
    """torchvision's fastest way: libjpeg-turbo to a uint8 tensor, then its AVX2 resize."""
    if not torch.is_tensor(data):
        data = decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8), ImageReadMode.RGB)
    return finished(AUGMENT(data))


def raydata(path: str) -> Epoch:
    import raydata

    options = {"columns": ["image", "label"], "size": 224, "augment": True, "normalize": NORMALISE}
    loader = raydata.Loader(raydata.open_dataset(path, **options), BATCH)
    return lambda _: (batch["image"] for batch in loader)


def clip_rate(path: str) -> dict[str, float]:
    """Batches of 8 whole clips, by the quickest way that the installed raydata has."""
    import raydata

    copies = [path] * -(-400 // len(raydata.open_dataset(path)))
    data = raydata.open_dataset(copies, columns=["clip", "label"], size=224, augment=True)
    if hasattr(raydata, "Loader"):
        loader = raydata.Loader(data, 8)
    else:
        sampler = raydata.EpochSampler(data, 8)
        loader = torch.utils.data.DataLoader(data, batch_sampler=sampler, **WORKERS)
    for _ in range(2):
        start = time.perf_counter()
        count = sum(len(batch["clip"]) for batch in loader)
    return {"rate": count / (time.perf_counter() - start), "frames": data[0]["clip"].shape[1]}


def image_folder(path: str) -> Epoch:
    from torchvision.datasets import ImageFolder

    data = ImageFolder(path, v2.Compose([AUGMENT, v2.PILToTensor(), finished]))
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


def loose_files(path: str) -> list[Path]:
    import pyarrow.parquet as pq

    if not (own := Path(f"{path}-files")).exists():
        own.mkdir()
        for number, image in enumerate(pq.read_table(path, columns=["image"])["image"]):
            (own / f"{number}.jpg").write_bytes(image.as_py())
    return sorted(own.iterdir())


def dali(path: str) -> Epoch:
    """From the same JPEGs as loose files, with the decoder that reads only the random crop."""
    from nvidia.dali import fn, pipeline_def, types

    files = list(map(str, loose_files(path)))

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def graph() -> Any:
        data, _ = fn.readers.file(files=files, shuffle_after_epoch=True)
        image = fn.resize(fn.decoders.image_random_crop(data), size=[224, 224])
        levels = {"mean": (255 * MEAN).flatten().tolist(), "std": (255 * STD).flatten().tolist()}
        kind = {"dtype": types.FLOAT, **levels} if NORMALISE else {"dtype": types.UINT8}
        return fn.crop_mirror_normalize(image, mirror=fn.random.coin_flip(), **kind)

    pipeline = graph()
    pipeline.build()
    steps = range(len(files) // BATCH)
    return lambda _: (torch.from_dlpack(pipeline.run()[0].as_tensor()) for _ in steps)


def _write_beton(files: list[Path], path: str) -> None:
    """FFCV's file, with these JPEGs as they are. Its own writer would encode them again."""
    import numpy as np
    from ffcv.fields import RGBImageField
    from ffcv.fields.rgb_image import IMAGE_MODES
    from ffcv.writer import DatasetWriter
    from PIL import Image

    def store(record: Any, file: Path, allocate: Any) -> None:
        record["mode"] = IMAGE_MODES["jpg"]
        record["width"], record["height"] = Image.open(file).size
        record["data_ptr"], room = allocate(file.stat().st_size)
        room[:] = np.fromfile(file, np.uint8)

    field = RGBImageField("jpg")
    field.encode = store
    DatasetWriter(path, {"image": field}).from_indexed_dataset([(file,) for file in files])


def ffcv(path: str) -> Epoch:
    """Its batches stay in the layout that it decodes to, with the channels last."""
    import numpy as np
    from ffcv import transforms
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    if not (own := Path(f"{path}-ffcv")).exists():
        own.mkdir()
        _write_beton(loose_files(path), f"{own}/data.beton")
    steps = [RandomResizedCropRGBImageDecoder((224, 224)), transforms.RandomHorizontalFlip()]
    if NORMALISE:
        levels = (255 * each.flatten().numpy() for each in (MEAN, STD))
        steps.append(transforms.NormalizeImage(*levels, np.float32))
    steps += [transforms.ToTensor(), transforms.ToTorchImage(convert_back_int16=False)]
    options = {"order": OrderOption.RANDOM, "pipelines": {"image": steps}}
    loader = Loader(f"{own}/data.beton", BATCH, num_workers=CORES, **options)
    return lambda _: (images for (images,) in loader)


def spdl(path: str) -> Epoch:
    """From the same JPEGs as loose files. Its threads run torchvision's functions, which were
    faster here than its own FFmpeg decoder with a crop filter."""
    import random

    from spdl.pipeline import PipelineBuilder

    files = loose_files(path)
    torch.set_num_threads(1)

    def batch(names: list[Path]) -> torch.Tensor:
        return torch.stack([augmented(name.read_bytes()) for name in names])

    def epoch(_: int) -> Iterable[torch.Tensor]:
        source = PipelineBuilder().add_source(random.sample(files, len(files))).aggregate(BATCH)
        pipeline = source.pipe(batch, concurrency=CORES).add_sink(4).build(num_threads=CORES)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def rate(read: Epoch) -> float:
    dtype = torch.float32 if NORMALISE else torch.uint8
    for number in (0, 1):
        start, count = time.perf_counter(), 0
        for images in read(number):
            assert images.shape[1:] == (3, 224, 224) and images.dtype == dtype
            count += len(images)
    return count / (time.perf_counter() - start)


if __name__ == "__main__":
    if sys.argv[1] == "clips":
        rates = clip_rate(sys.argv[2])
    else:
        rates = {}
        for name in ("uint8", "normalised"):
            NORMALISE = name == "normalised"
            rates[name] = rate(globals()[sys.argv[1]](sys.argv[2]))
    print(json.dumps(rates))
