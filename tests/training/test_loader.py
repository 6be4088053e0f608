"""`Loader` and `EpochSampler` give the same batches wherever they are decoded."""

import logging
import multiprocessing
import os
import random
import resource
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image as Pillow
from support.batches import crops, in_epoch, loader
from support.datasets import dataset_of
from support.pictures import encoded, photo, psnr

import raydata
from raydata import EpochSampler, Loader, RaydataError, open_dataset
from raydata.columns import Clip, Key, Value
from raydata.loaders.frames import ProcessPoolIterator


def test_each_pass_is_the_next_epoch_and_kept_batches_stay_valid(data, shards):
    loader = Loader(data, 8)
    views = [batch["image"][2:].numpy() for batch in loader]  # all else of a batch is dropped
    second, third = list(loader), list(loader)
    assert loader.epoch == 3 and len(loader) == 15
    assert dict(crops(second)) == in_epoch(shards, 1) and dict(crops(third)) == in_epoch(shards, 2)
    assert second[0]["key"] != third[0]["key"]
    for view, batch in zip(views, Loader(data, 8, workers=0), strict=True):
        assert np.array_equal(view, batch["image"][2:])


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_batches_arrive_on_the_device_and_reading_ahead_is_not_counted(data, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    loader = Loader(data, 50, device=device)
    for batch, wanted, seen in zip(loader, Loader(data, 50), (50, 100, 0), strict=True):
        assert batch["image"].device.type == batch["label"].device.type == device
        assert batch["key"] == wanted["key"] and loader.state_dict()["seen"] == seen
        assert device == "meta" or torch.equal(batch["image"].cpu(), wanted["image"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"droplast": True}, "did you mean drop_last"),
        ({"balance": "lable"}, "no small column 'lable'.*label"),
        ({"balance": "label", "evaluate": True}, "cannot go with balance"),
        ({"decode": "fast"}, "cpu, ray, gpu"),
        ({"device": "graphics"}, "device cannot be"),
        ({"drop_last": True, "world_size": 40, "rank": 0}, "needs 160 samples"),
    ],
)
def test_a_mistake_gets_one_sentence(data, options, words):
    with pytest.raises(RaydataError, match=words):
        list(Loader(data, 4, **options))


def test_a_batch_of_clips_is_its_samples(tmp_path):
    columns = {"key": Key(), "clip": Clip(), "frame_bytes": Value(pa.list_(pa.int32()))}
    columns["timestamps"] = Value(pa.list_(pa.float64()))
    frames = [encoded(photo(40, 30, n)) for n in range(6)]
    row = {"clip": b"".join(frames), "frame_bytes": list(map(len, frames))}
    rows = [{"key": str(n), "timestamps": [0, 1, 2, 3, 4, 5], **row} for n in range(5)]
    dataset_of(tmp_path, columns, rows)
    dataset = open_dataset(tmp_path, size=16, augment=True, clip_len=3, normalize=True)
    (batch,), wanted = Loader(dataset, 5, evaluate=True), raydata.collate(list(dataset))
    assert batch["clip"].shape == (5, 3, 3, 16, 16) and list(batch) == list(wanted)
    assert all(torch.equal(batch[name], wanted[name]) for name in ("clip", "timestamps"))


def test_ray_decodes_the_same_batches_and_runs_a_transform(varied, local_ray):
    options = {"columns": ["key", "image"], "size": 64, "augment": True}
    dataset = open_dataset(varied, buckets=True, **options)
    assert crops(Loader(dataset, 8, decode="ray")) == crops(Loader(dataset, 8))
    options["transform"] = lambda sample: {"key": sample["key"], "draw": torch.rand(2)}
    wanted = [sample["draw"].tolist() for sample in open_dataset(varied, **options)]
    assert [
        r["draw"].tolist() for r in raydata.read_dataset(varied, **options).take_all()
    ] == wanted


def test_persistent_workers_and_ray_give_the_same_batches_each_epoch(data, local_ray):
    sampler = EpochSampler(data, 25, rank=1, world_size=2)
    persistent = loader(sampler, num_workers=2, persistent_workers=True)
    for epoch in (0, 1):
        sampler.set_epoch(epoch)
        for here, *others in zip(
            loader(sampler), persistent, raydata.ray_batches(sampler), strict=True
        ):
            for other in others:
                assert other["key"] == here["key"]
                assert all(torch.equal(other[name], here[name]) for name in ("image", "label"))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "options", [{"size": (40, 24)}, {"size": 56, "augment": True, "normalize": True}]
)
def test_batches_decoded_on_a_device_match_the_cpu_path(shards, device, options):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    sampler = EpochSampler(open_dataset(shards, **options), 50)
    scale = 0.225 * 255 if "normalize" in options else 1
    for ours, wanted in zip(raydata.gpu_batches(sampler, device, 1), loader(sampler), strict=True):
        assert ours["key"] == wanted["key"] and ours["image"].dtype == wanted["image"].dtype
        assert ours["label"].device.type == ours["image"].device.type == device
        score = psnr(ours["image"].cpu().numpy() * scale, wanted["image"].numpy() * scale)
        assert score >= (50 if device == "cpu" else 35)


def test_the_gpu_reader_imports_without_ray_pyav_or_lmdb():
    program = "import sys; sys.modules.update(ray=None, av=None, lmdb=None)\n"
    program += "from raydata import gpu_batches"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_reading_changes_no_setting_of_the_process(shards):
    def settings():
        generators = random.getstate(), np.random.get_state()[1].tolist()
        logs = [(each.level, [*each.handlers]) for each in map(logging.getLogger, ("", "raydata"))]
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        of_torch = torch.get_num_threads(), torch.get_rng_state().tolist()
        start = multiprocessing.get_start_method(allow_none=True)
        return start, generators, logs, limit, of_torch, dict(os.environ), Pillow.MAX_IMAGE_PIXELS

    multiprocessing.set_start_method(None, force=True)  # as in a new process
    before = settings()
    for transform in (None, dict):
        dataset = open_dataset(shards, size=8, augment=True, transform=transform)
        assert len(list(Loader(dataset, 60, workers=1))) == 2
    assert list(ProcessPoolIterator(range(2))) == [0, 1]
    assert settings() == before
