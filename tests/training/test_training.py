"""Readers: batches, order, resume, filters, splits and mixtures."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.pictures import opened, photo_folder, psnr, put, reference
from torch.utils.data import DataLoader

import raydata
from raydata import EpochSampler, open_dataset


def keys(dataset):
    return [sample["key"] for sample in dataset]


def places(sampler):
    return [[pick.place for pick in batch] for batch in sampler]


def loader(sampler, **settings):
    return DataLoader(
        sampler.dataset, batch_sampler=sampler, collate_fn=raydata.collate, **settings
    )


def test_samples_are_the_stored_pixels_cropped_and_normalised_on_request(shards):
    stored = pq.read_table(shards)["image"][77].as_py()
    assert (open_dataset(shards)[77]["image"].permute(1, 2, 0).numpy() == opened(stored)).all()
    crop = open_dataset(shards, size=32)[77]["image"]
    assert psnr(crop.permute(1, 2, 0).numpy(), reference(stored, 32)) >= 45
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    floats = open_dataset(shards, size=32, normalize=True)[77]["image"]
    torch.testing.assert_close(floats, (crop / 255 - mean) / std)
    with pytest.raises(IndexError):
        open_dataset(shards)[120]


def test_augmentation_is_a_function_of_seed_epoch_and_key(shards):
    def image(index, epoch=0, **options):
        dataset = open_dataset(shards, size=32, augment=True, **options)
        dataset.set_epoch(epoch)
        return dataset[index]["image"]

    assert torch.equal(image(45), image(5, filter=pc.field("label") == 1))
    assert not torch.equal(image(45), image(45, epoch=1))
    assert not torch.equal(image(45), image(45, seed=1))
    flipped = 0
    for a, b in zip(
        *(open_dataset(shards, size=32, augment=True, flip=f) for f in (True, False)), strict=True
    ):
        assert torch.equal(a["image"], b["image"]) or torch.equal(a["image"], b["image"].flip(2))
        flipped += not torch.equal(a["image"], b["image"])
    assert 40 < flipped < 80


def test_only_the_columns_asked_for_are_read(shards, tmp_path):
    out = shutil.copytree(shards, tmp_path / "out")
    for shard in out.glob("part-*"):
        shard.unlink()
    assert open_dataset(out, columns=["label"])[50] == {"label": 1}
    with pytest.raises(raydata.RaydataError, match="missing.*raydata verify"):
        open_dataset(out)[50]
    with pytest.raises(raydata.RaydataError, match="no column 'lable'.*label"):
        open_dataset(out, columns=["lable"])


def test_one_row_of_parquet_costs_about_its_own_bytes(shards):
    import psutil

    dataset = open_dataset(shards, decode=False)
    dataset[0]
    before = psutil.Process().io_counters().read_chars
    size = len(dataset[70]["image"])
    assert psutil.Process().io_counters().read_chars - before < size + 1000


def test_a_split_is_a_seeded_partition(shards):
    train, val = (keys(open_dataset(shards, split=s, val_fraction=0.25)) for s in ("train", "val"))
    assert sorted(train + val) == keys(open_dataset(shards)) and 15 < len(val) < 45
    assert val != keys(open_dataset(shards, split="val", val_fraction=0.25, split_seed=1))


def test_a_mixture_keeps_its_weights_and_joins_the_label_maps(shards, tmp_path):
    raydata.build(
        raydata.ImageFolder(photo_folder(tmp_path / "in", ["bee2", "cat"], 5)),
        tmp_path / "b",
        size=48,
        format="hdf5",
    )
    mixed = open_dataset(
        [shards, tmp_path / "b"], weights=[3, 1], columns=["key", "label", "width"]
    )
    assert mixed.classes == ["ant", "bee", "cat", "bee2"]
    first = list(mixed)
    assert Counter(sample["width"] for sample in first) == {64: 30, 48: 10}
    assert all(mixed.classes[sample["label"]] == sample["key"].split("/")[0] for sample in first)
    mixed.set_epoch(1)
    assert keys(mixed)[:30] != keys(first)[:30] and len(set(keys(mixed)[:30])) == 30


@pytest.fixture(scope="module")
def dataset(shards):
    return open_dataset(shards, size=32, augment=True)


def samplers(dataset, batch_size, workers, **settings):
    group = [
        EpochSampler(dataset, batch_size, rank=r, world_size=workers, **settings)
        for r in range(workers)
    ]
    for sampler in group:
        sampler.set_epoch(0)  # or each look at its batches would be the next epoch
    return group


@given(st.integers(1, 17), st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.data())
def test_an_epoch_resumes_with_just_the_unseen_samples(
    dataset, size, later_size, before, after, data
):
    first = samplers(dataset, size, before)
    assert len({len(places(sampler)) for sampler in first} | {len(first[0])}) == 1
    steps = data.draw(st.integers(0, len(first[0]) - 1))
    seen = [place for sampler in first for batch in places(sampler)[:steps] for place in batch]
    second = samplers(dataset, later_size, after)
    for sampler in second:
        sampler.load_state_dict(json.loads(json.dumps(first[-1].state_dict(steps))))
        sampler.set_epoch(0)
        seen += [place for batch in places(sampler) for place in batch]
    assert len({len(places(sampler)) for sampler in second}) == 1
    assert len(set(seen)) == len(seen) == 120 - second[0].left_out and second[0].left_out < after
    assert second[0].state_dict(len(second[0])).items() >= {"epoch": 1, "seen": 0}.items()


def test_who_is_left_out_changes_and_evaluation_leaves_out_nobody(dataset):
    def unseen(epoch, **settings):
        group, found = samplers(dataset, 4, 11, **settings), Counter()
        for sampler in group:
            sampler.set_epoch(epoch)
            found.update(place for batch in places(sampler) for place in batch)
        assert max(found.values()) == 1 and 120 - len(found) == group[0].left_out
        return set(range(120)) - set(found)

    assert unseen(0) != unseen(1) and len(unseen(0)) == 10
    assert unseen(0, evaluate=True) == set()


def test_classes_mix_as_in_a_true_shuffle_though_shards_are_in_class_order(dataset):
    sampler, same = EpochSampler(dataset, 60, rank=1, world_size=2), []
    for epoch in range(200):
        sampler.set_epoch(epoch)
        labels = np.array(places(sampler)[0]) // 40
        same.append(np.mean(labels[1:] == labels[:-1]))
    assert np.mean(same) == pytest.approx(39 / 119, abs=0.015)


def test_a_checkpoint_from_other_data_is_refused(dataset, shards):
    state = EpochSampler(dataset, 4).state_dict(3)
    with pytest.raises(raydata.RaydataError, match="samples 120"):
        EpochSampler(open_dataset(shards, split="train"), 4).load_state_dict(state)


def test_persistent_workers_and_ray_give_the_same_batches_each_epoch(dataset, local_ray):
    sampler = EpochSampler(dataset, 25, rank=1, world_size=2)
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


def test_read_dataset_streams_more_than_the_object_store_holds(shards, local_ray):
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    def spilled():
        return get_memory_info_reply(
            get_state_from_address(address)
        ).store_stats.spilled_bytes_total

    import ray

    address = ray.get_runtime_context().gcs_address
    before = spilled()
    dataset = raydata.read_dataset([shards] * 40, columns=["image"], size=192)
    total = sum(batch["image"].nbytes for batch in dataset.iter_batches(batch_size=64))
    assert total == 4800 * 3 * 192 * 192 > 3 * 150e6
    assert spilled() - before < 150e6


def test_a_torch_trainer_gets_a_new_order_and_equal_steps_each_epoch(shards, local_ray, tmp_path):
    import ray.train.torch

    def train():
        shard, epochs = ray.train.get_dataset_shard("train"), []
        for _ in range(2):
            batches = list(shard.iter_torch_batches(batch_size=16, collate_fn=raydata.collate))
            assert batches[0]["image"].shape == (16, 3, 32, 32)
            epochs.append([key for batch in batches for key in batch["key"]])
        put(tmp_path / f"{ray.train.get_context().get_world_rank()}.json", json.dumps(epochs))

    ray.train.torch.TorchTrainer(
        train,
        datasets={"train": raydata.read_dataset(shards, size=32, augment=True, shuffle=True)},
        scaling_config=ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.25}),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path / "run")),
    ).fit()
    zero, one = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    for mine, theirs in zip(zero, one, strict=True):
        assert len(mine) == len(theirs) == 60 and len({*mine, *theirs}) == 120
        assert len({key[:3] for key in mine[:16]}) == 3
    assert set(zero[0]) not in (set(zero[1]), set(one[1]))


TORCHRUN = """
import json, os, pathlib, sys, torch, raydata
torch.distributed.init_process_group("gloo")
home, rank = pathlib.Path(sys.argv[2]), torch.distributed.get_rank()
sampler = raydata.EpochSampler(raydata.open_dataset(sys.argv[1], size=16), 7)
resumed = (home / "state").exists()
if resumed:
    sampler.load_state_dict(json.loads((home / "state").read_text()))
loader = torch.utils.data.DataLoader(sampler.dataset, batch_sampler=sampler)
for step, batch in enumerate(loader, 1):
    with open(home / f"seen-{rank}", "a") as file:
        print(*batch["key"], file=file)
    torch.distributed.barrier()
    if rank == 0:
        (home / "state").write_text(json.dumps(sampler.state_dict(step)))
    torch.distributed.barrier()
    if step == 3 and not resumed:
        os.kill(os.getpid(), 9)
"""


def test_torchrun_killed_mid_epoch_goes_on_with_another_number_of_workers(shards, tmp_path):
    from support.servers import free_ports

    script = put(tmp_path / "train.py", TORCHRUN)
    for workers, fails in ((2, True), (3, False)):
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={workers}"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_ports()[0]}"]
        done = subprocess.run([*torchrun, script, shards, tmp_path], capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr
    seen = [key for path in tmp_path.glob("seen-*") for key in path.read_text().split()]
    assert sorted(seen) == keys(open_dataset(shards))
