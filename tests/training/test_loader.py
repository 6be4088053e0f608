"""`Loader`, its recipes, and what a plain DataLoader gives beside it."""

import json
import math
import pickle
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow
from support.datasets import dataset_of
from support.pictures import encoded, opened, photo, psnr
from torch.utils.data import ConcatDataset, DataLoader, Subset

import raydata
from raydata import EpochSampler, Loader, RaydataError, open_dataset
from raydata.columns import Clip, Image, Key, Label, Mask, Value
from raydata.core import seeds

SIZES = [(96, 96), (144, 64), (64, 144), (120, 80)]


@pytest.fixture(scope="module")
def data(shards):
    return open_dataset(shards, size=16, augment=True)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """60 pictures in four shapes, with masks. Class 0 has 48, class 1 has 9 and class 2 has 3."""
    columns = {"key": Key(), "label": Label(), "image": Image(), "mask": Mask()}
    columns |= {"width": Value(pa.int32()), "height": Value(pa.int32())}
    rows = []
    for n in range(60):
        width, height = SIZES[n % 7 % 4]
        mask = np.tile(np.arange(width) < width // 2, (height, 1))
        row = {"key": str(n), "label": (n >= 48) + (n >= 57), "width": width, "height": height}
        row |= {"image": encoded(photo(width, height, n)), "mask": Mask().store(mask)}
        rows.append(row | {"weight": float(n % 3)})
    out = tmp_path_factory.mktemp("varied")
    dataset_of(out, columns | {"weight": Value(pa.float32())}, rows, shard_size=25, classes="abc")
    return out


def crops(batches):
    return [
        (key, image.numpy().tobytes())
        for batch in batches
        for key, image in zip(batch["key"], batch["image"], strict=True)
    ]


def in_epoch(path, epoch, **options):
    dataset = open_dataset(path, size=16, augment=True, **options)
    dataset.set_epoch(epoch)
    return {sample["key"]: sample["image"].numpy().tobytes() for sample in dataset}


def test_each_pass_is_the_next_epoch_and_kept_batches_stay_valid(data, shards):
    loader = Loader(data, 8)
    views = [batch["image"][2:].numpy() for batch in loader]  # all else of a batch is dropped
    second, third = list(loader), list(loader)
    assert loader.epoch == 3 and len(loader) == 15
    assert dict(crops(second)) == in_epoch(shards, 1) and dict(crops(third)) == in_epoch(shards, 2)
    assert second[0]["key"] != third[0]["key"]
    for view, batch in zip(views, Loader(data, 8, workers=0), strict=True):
        assert np.array_equal(view, batch["image"][2:])


def test_the_order_is_the_one_that_released_checkpoints_count_in(data):
    loader = Loader(data, 200)
    loader.load_state_dict({"epoch": 3, "seen": 50, "samples": 120, "seed": 0, "windows": 1})
    wanted = [data[place]["key"] for place in seeds.permutation(120, "order", 0, 3)[50:]]
    assert [batch["key"] for batch in loader] == [wanted]


@pytest.fixture(scope="module")
def key_sets(varied):
    return [open_dataset(varied, columns=["key"], size=64, buckets=b) for b in (False, True)]


def ranks(dataset, batch_size, world_size, **options):
    common = {"world_size": world_size, "workers": 0, **options}
    return [Loader(dataset, batch_size, rank=rank, **common) for rank in range(world_size)]


@given(st.booleans(), st.sampled_from([None, "label"]), *[st.integers(1, 4)] * 4, st.data())
def test_a_state_resumes_exactly_at_any_world_size(
    key_sets, buckets, balance, size, later_size, before, after, draws
):
    dataset = key_sets[buckets]
    whole = Counter(k for b in Loader(dataset, 60, balance=balance, workers=0) for k in b["key"])
    first = ranks(dataset, size, before, balance=balance)
    steps = draws.draw(st.integers(1, len(first[0]) - 1))
    passes = list(map(iter, first))
    seen = [key for own in passes for _ in range(steps) for key in next(own)["key"]]
    state = json.loads(json.dumps(first[0].state_dict()))
    assert all(loader.state_dict() == state for loader in first)

    same = ranks(dataset, size, before, balance=balance)[-1]
    same.load_state_dict(state)
    assert list(same) == list(passes[-1]) and list(same) == list(first[-1])

    second, rest = ranks(dataset, later_size, after, balance=balance), []
    for loader in second:
        loader.load_state_dict(state)
        rest.append([batch["key"] for batch in loader])
    assert len({tuple(map(len, batches)) for batches in rest}) == 1
    seen += [key for batches in rest for keys in batches for key in keys]
    assert Counter(seen) <= whole and len(seen) == 60 - second[0].left_out
    assert second[0].left_out <= (after - 1) * (4 if buckets else 1)


def test_a_state_from_the_last_batch_goes_on_with_the_next_epoch(data):
    loader, resumed = Loader(data, 50), Loader(data, 50)
    state = [loader.state_dict() for _ in loader][-1]
    resumed.load_state_dict(state)
    assert resumed.epoch == 1 and crops(resumed) == crops(loader)
    resumed.load_state_dict(state)
    resumed.set_epoch(0)  # as a loop does that has saved its own count
    assert list(resumed) == [] and resumed.epoch == 1


def test_a_pass_that_is_left_ends_its_epoch_but_its_state_goes_on_in_it(data):
    loader = Loader(data, 50)
    old = iter(loader)
    next(old)
    assert (loader.state_dict()["epoch"], loader.state_dict()["seen"]) == (0, 50)
    assert len(list(pickle.loads(pickle.dumps(loader)))) == len(list(loader)) == 3
    assert loader.epoch == 2
    with pytest.raises(RaydataError, match="begun another"):
        next(old)


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_batches_arrive_on_the_device_and_reading_ahead_is_not_counted(data, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    loader = Loader(data, 50, device=device)
    for batch, wanted, seen in zip(loader, Loader(data, 50), (50, 100, 0), strict=True):
        assert batch["image"].device.type == batch["label"].device.type == device
        assert batch["key"] == wanted["key"] and loader.state_dict()["seen"] == seen
        assert device == "meta" or torch.equal(batch["image"].cpu(), wanted["image"])


def test_drop_last_and_evaluate(data):
    for loader in ranks(data, 7, 2, drop_last=True):
        assert [len(batch["key"]) for batch in loader] == [7] * 8 and loader.left_out == 8
    assert list(map(len, EpochSampler(data, 17, drop_last=True))) == [17] * 7
    group = ranks(data, 4, 7, evaluate=True)
    seen = [crops(loader) for loader in group]
    assert sorted(key for own in seen for key, _ in own) == [sample["key"] for sample in data]
    assert crops(group[0]) == seen[0]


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


def test_a_state_of_another_sampling_is_refused(data):
    loader = Loader(data, 4, balance="label")
    next(iter(loader))
    with pytest.raises(RaydataError, match="balance=label"):
        Loader(data, 4).load_state_dict(loader.state_dict())


def test_balance_evens_out_classes_and_gives_each_repeat_its_own_crop(varied):
    dataset = open_dataset(varied, columns=["key", "image"], size=16, augment=True)
    seen = crops(Loader(dataset, 16, balance="label"))
    classes = Counter((int(key) >= 48) + (int(key) >= 57) for key, _ in seen)
    assert len(set(seen)) == 60 and all(abs(classes[label] - 20) <= 5 for label in range(3))
    loader = Loader(open_dataset(varied, columns=["label"]), 60, balance="label", workers=0)
    labels = torch.cat([batch["label"] for _ in range(50) for batch in loader])
    assert labels.bincount().tolist() == pytest.approx([1000] * 3, rel=0.05)
    (batch,) = Loader(open_dataset(varied, columns=["key"]), 60, balance="weight")
    assert Counter(batch["key"]) == {str(n): n % 3 for n in range(60) if n % 3}


@pytest.mark.parametrize("decode", ["cpu", "gpu"])
def test_buckets_keep_each_ratio_at_about_one_area_on_every_rank(varied, decode):
    dataset = open_dataset(varied, size=64, buckets=True, bucket_step=16, augment=True)
    group = [list(loader) for loader in ranks(dataset, 4, 2, decode=decode, device="cpu")]
    shapes = [[batch["image"].shape for batch in own] for own in group]
    assert shapes[0] == shapes[1]
    assert {shape[2:] for shape in shapes[0]} == {(64, 64), (48, 80), (80, 48)}
    for batch in group[0]:
        height, width = batch["image"].shape[2:]
        assert batch["mask"].shape[1:] == (height, width)
        assert ((batch["width"] / batch["height"] * height / width).log().abs() < 0.31).all()
    with pytest.raises(RaydataError, match="raydata.Loader"):
        raydata.collate([dataset[0], dataset[1]])


@pytest.mark.parametrize("kernel", ["1", "0"])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_resize_gives_torchvisions_evaluation_crop(varied, interpolation, kernel, monkeypatch):
    from torchvision.transforms import InterpolationMode, functional

    monkeypatch.setenv("RAYDATA_KERNEL", kernel)
    stored = open_dataset(varied, decode=False)
    for resize, size in ((40, 35), (112, 98)):
        dataset = open_dataset(varied, resize=resize, size=size, interpolation=interpolation)
        for decode in ("cpu", "gpu"):
            batch = next(iter(Loader(dataset, 4, evaluate=True, decode=decode, device="cpu")))
            for at, ours in enumerate(batch["image"].permute(0, 2, 3, 1).numpy()):
                picture = opened(stored[at]["image"])
                picture = functional.resize(picture, resize, InterpolationMode(interpolation))
                assert psnr(ours, np.asarray(functional.center_crop(picture, size))) >= 45


def test_bicubic_is_closer_to_pillows_bicubic_than_to_its_bilinear(tmp_path):
    cells = Pillow.fromarray(np.random.default_rng(0).integers(60, 200, (48, 48, 3), np.uint8))
    dataset_of(tmp_path, {"key": Key(), "image": Image()}, [{"key": "a", "image": encoded(cells)}])
    picture = opened(encoded(cells))
    ours = open_dataset(tmp_path, size=32, interpolation="bicubic")[0]["image"].permute(1, 2, 0)
    filters = Pillow.Resampling.BICUBIC, Pillow.Resampling.BILINEAR
    cubic, linear = (psnr(ours.numpy(), np.asarray(picture.resize((32, 32), f))) for f in filters)
    assert cubic >= 45 > linear


def torchvision_recipe():
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomCrop(24), v2.ColorJitter(0.5)])


def timm_recipe():
    import timm.data
    from torchvision.transforms.v2.functional import to_pil_image

    steps = timm.data.create_transform(24, is_training=True, auto_augment="rand-m9-mstd0.5")
    return lambda sample: {**sample, "image": steps(to_pil_image(sample["image"]))}


def albumentations_recipe():
    import albumentations

    steps = albumentations.Compose([albumentations.RandomCrop(24, 24)])

    def transform(sample):
        image = steps(image=sample["image"].permute(1, 2, 0).numpy())["image"]
        return {**sample, "image": image.transpose(2, 0, 1)}

    return transform


@pytest.mark.parametrize("recipe", [torchvision_recipe, timm_recipe, albumentations_recipe])
def test_a_transform_is_seeded_by_sample_and_epoch_in_any_process(varied, recipe, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    options = {"columns": ["key", "image"], "filter": pa.compute.field("label") > 0}
    dataset = open_dataset(varied, transform=recipe(), **options)
    before = torch.get_rng_state(), random.getstate()
    loader, here = Loader(dataset, 5, workers=2), Loader(dataset, 3, workers=0)
    first, second = dict(crops(loader)), dict(crops(loader))
    assert [first, second] == [dict(crops(here)), dict(crops(here))]
    assert sum(first[key] != second[key] for key in first) >= 11
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == random.getstate()


def test_a_transform_moves_masks_with_images_and_comes_before_normalize(varied):
    from torchvision.transforms import v2

    plain = open_dataset(varied, size=32, normalize=True)[1]
    flipped = open_dataset(varied, size=32, normalize=True, transform=v2.RandomHorizontalFlip(1))[1]
    assert torch.equal(flipped["mask"], plain["mask"].flip(1)) and plain["mask"].any()
    torch.testing.assert_close(flipped["image"], plain["image"].flip(2))
    assert type(flipped["image"]) is torch.Tensor
    with pytest.raises(RaydataError, match="must return a dict"):
        open_dataset(varied, transform=lambda sample: sample["image"])[0]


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


def test_a_look_at_a_ray_dataset_leaves_the_order_of_its_passes_alone(shards, local_ray):
    looked, fresh = (raydata.read_dataset(shards, columns=["key"], shuffle=True) for _ in range(2))
    looked.take(1)
    first = looked.take_all()
    assert first == fresh.take_all() and looked.take_all() != first


@pytest.mark.parametrize(
    "settings", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_each_pass_of_a_plain_data_loader_has_new_crops(shards, settings):
    dataset = open_dataset(shards, size=16, augment=True)
    loader, first = DataLoader(dataset, 32, shuffle=True, **settings), dataset[7]["image"]
    for epoch in range(3):
        assert dict(crops(loader)) == in_epoch(shards, epoch)
    assert torch.equal(dataset[7]["image"], first)
    dataset.set_epoch(9)
    assert dict(crops(loader)) == dict(crops(loader)) == in_epoch(shards, 9)


def test_persistent_workers_draw_a_new_mixture_in_each_epoch(shards, varied):
    mixed = open_dataset([shards, varied], weights=[1, 1], columns=["key"])
    loader = DataLoader(mixed, 40, num_workers=1, persistent_workers=True)
    passes = [{key for batch in loader for key in batch["key"]} for _ in range(2)]
    mixed.set_epoch(5)
    passes.append({key for batch in loader for key in batch["key"]})
    assert list(map(len, passes)) == [120] * 3 and len(set(map(frozenset, passes))) == 3


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return {"key": self.inner[index]["key"], "image": self.inner[index]["image"]}


@pytest.mark.parametrize("wrap", [lambda d: Subset(d, range(120)), lambda d: ConcatDataset([d])])
def test_subsets_and_wrappers_get_their_epochs(shards, wrap):
    def wrapped():
        return Wrapper(wrap(open_dataset(shards, size=16, augment=True)))

    outer = wrapped()
    sampled = DataLoader(outer, batch_sampler=EpochSampler(outer, 50))
    for loader in (DataLoader(wrapped(), 50), sampled, Loader(wrapped(), 50, workers=1)):
        assert [dict(crops(loader)) for _ in range(2)] == [in_epoch(shards, e) for e in range(2)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [1, 3, 4])
@pytest.mark.parametrize("way", ["sampler", "set_epoch", "no sampler"])
def test_a_stateful_data_loader_resumes_exactly(shards, workers, steps, way):
    """From the middle of a pass of 3 steps, from its last batch, and from after its end."""
    from torchdata.stateful_dataloader import StatefulDataLoader

    def made():
        dataset = open_dataset(shards, columns=["key", "image"], size=8, augment=True)
        order = {"batch_sampler": EpochSampler(dataset, 40)}
        order = {"batch_size": 40} if way == "no sampler" else order
        return StatefulDataLoader(dataset, num_workers=workers, **order)

    def epoch(loader, number):
        if way == "set_epoch":
            loader.batch_sampler.set_epoch(number)
        return iter(loader)

    loader, resumed = made(), made()
    list(epoch(loader, 0))
    rest = epoch(loader, 1)
    for _ in range(steps):
        next(rest, None)
    resumed.load_state_dict(loader.state_dict())
    if steps <= 3:
        assert crops(epoch(resumed, 1)) == crops(rest)
    assert crops(epoch(resumed, 2)) == crops(epoch(loader, 2))


def test_a_sampler_that_cannot_know_its_place_names_the_loader(data):
    sampler = EpochSampler(data, 8)
    assert sampler.state_dict()["seen"] == 0
    next(iter(DataLoader(data, batch_sampler=sampler)))
    with pytest.raises(RaydataError, match="raydata.Loader"):
        sampler.state_dict()


def test_a_column_has_one_type_in_every_batch_and_exact_values(tmp_path):
    top = 2**64 - 1
    values = {
        "count": (pa.int32(), [1, 2, None, 4]),
        "score": (pa.float32(), [0.5, 1.5, 2.5, None]),
        "hash": (pa.uint64(), [1, 2, top - 1, top]),
    }
    columns = {"key": Key(), **{name: Value(kind) for name, (kind, _) in values.items()}}
    rows = [{"key": str(n), **{name: v[n] for name, (_, v) in values.items()}} for n in range(4)]
    dataset = open_dataset(dataset_of(tmp_path, columns, rows).uri)
    ours = DataLoader(dataset, 2, collate_fn=raydata.collate)
    for first, second in (Loader(dataset, 2, evaluate=True), ours, DataLoader(dataset, 2)):
        assert all(first[name].dtype == second[name].dtype for name in values)
        assert first["count"].tolist() == [1, 2] and math.isnan(second["count"][0])
        assert math.isnan(second["score"][1]) and second["hash"].tolist() == [top - 1, top]
