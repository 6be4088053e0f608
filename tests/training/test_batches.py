"""`Loader` pads, collates, mixes and moves whole batches."""

import collections
import dataclasses
import multiprocessing
import random

import numpy as np
import pytest
import torch
from torch.utils.data import Subset
from torchvision.models.detection.image_list import ImageList
from torchvision.transforms import v2

import raydata
from raydata import Loader, RaydataError, open_dataset

MIX = v2.RandomChoice([v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)])


@pytest.fixture(scope="module")
def floats(shards):
    return open_dataset(shards, size=16, augment=True, normalize=True)


def timm_mixup(kind="Mixup", **options):
    import timm.data

    return getattr(timm.data, kind)(0.8, 1.0, label_smoothing=0, num_classes=3, **options)


def noisy(batch):
    noise = torch.rand(()) + np.random.rand() + random.random()
    return {**batch, "image": batch["image"] + noise}


def noisy_collate(samples):
    assert isinstance(samples[0]["image"], torch.Tensor)
    return noisy(raydata.collate(samples))


def equal(some, others):
    pairs = zip(some, others, strict=True)
    return all(torch.equal(a[name], b[name]) for a, b in pairs for name in ("image", "label"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: v2.MixUp(num_classes=3),
        lambda: timm_mixup(mode="elem", switch_prob=0),
        lambda: timm_mixup("FastCollateMixup", switch_prob=0),
    ],
)
def test_pictures_are_mixed_as_their_labels_are_also_in_an_odd_batch(floats, make):
    children = multiprocessing.active_children()
    loader = Loader(floats, 7, batch_transform=make(), workers=1)
    checked = 0
    for mixed, plain in zip(loader, Loader(floats, 7), strict=True):
        assert mixed["key"] == plain["key"] and mixed["label"].shape == (len(plain["key"]), 3)
        places = torch.arange(len(plain["key"]))
        others = places.roll(1) if isinstance(make(), v2.MixUp) else places.flip(0)
        for at in places[plain["label"] != plain["label"][others]]:
            own = mixed["label"][at, plain["label"][at]]
            wanted = own * plain["image"][at] + (1 - own) * plain["image"][others[at]]
            assert torch.allclose(mixed["image"][at], wanted, atol=1e-5)
            checked += own < 0.99
    assert checked > 30 and set(multiprocessing.active_children()) <= set(children)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"batch_transform": MIX},
        lambda: {"batch_transform": timm_mixup()},
        lambda: {"batch_transform": noisy},
        lambda: {"collate_fn": noisy_collate},
    ],
)
def test_random_batches_resume_exactly_and_leave_the_programs_numbers_alone(floats, options):
    from accelerate import Accelerator, skip_first_batches

    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    loader = Loader(floats, 20, workers=1, **options())
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    rest = list(batches)
    after = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    assert before == after and not equal([first, *rest], Loader(floats, 20))
    resumed = Loader(floats, 20, workers=0, **options())
    resumed.load_state_dict(state)
    assert equal(resumed, rest)
    Accelerator(cpu=True)
    skipped = Loader(floats, 20, workers=0, **options())
    assert equal(skip_first_batches(skipped, 1), rest) and skipped.dataset is floats


def test_each_batch_rank_and_epoch_has_its_own_numbers(floats):
    def draws(rank):
        loader = Loader(
            floats, 20, rank=rank, world_size=2, batch_transform=lambda _: torch.rand(1)
        )
        return [float(draw) for _ in range(2) for draw in loader]

    assert len({*draws(0), *draws(1)}) == 12


def test_pictures_of_any_size_are_padded_with_their_masks(varied):
    data = open_dataset(varied, normalize=True)
    for dataset, workers in ((data, 1), (Subset(data, range(60)), 0)):
        for batch in Loader(dataset, 7, pad=32, workers=workers):
            largest = batch["image_size"].max(0).values
            assert list(batch["image"].shape[2:]) == ((largest + 31) // 32 * 32).tolist()
            for at, (height, width) in enumerate(batch["image_size"].tolist()):
                for name, fill in (("image", 0), ("mask", 255)):
                    wanted = torch.full_like(batch[name][at], fill)
                    wanted[..., :height, :width] = data[batch["key"][at]][name]
                    assert torch.equal(batch[name][at], wanted)


def test_ray_pads_and_collates_alike(varied, local_ray):
    data = open_dataset(varied, filter="label > 0")
    assert equal(Loader(data, 6, pad=8, decode="ray"), Loader(data, 6, pad=8))
    data, options = open_dataset(varied, size=8, filter="label > 0"), {"collate_fn": noisy_collate}
    assert equal(Loader(data, 6, decode="ray", **options), Loader(data, 6, workers=0, **options))


def test_tensors_reach_the_device_from_any_container(floats):
    pair = collections.namedtuple("pair", "left right")
    held = dataclasses.make_dataclass("held", ["value"], frozen=True, slots=True)

    def nested(samples):
        image = samples[0]["image"]
        deep = collections.UserDict(deep=[(image, "text")])
        return pair(image, deep), held(image), ImageList(image, [(1, 2)])

    (left, right), one, images = next(
        iter(Loader(floats, 2, collate_fn=nested, device="meta", workers=0))
    )
    assert all(each.is_meta for each in (left, right["deep"][0][0], one.value, images.tensors))
    assert right["deep"][0][1] == "text" and images.image_sizes == [(1, 2)]


def test_a_tuple_of_crops_becomes_a_batch_of_each(shards):
    def crops(sample):
        return {"image": (sample["image"], sample["image"][:, :4, :4])}

    data = open_dataset(shards, size=8, transform=crops)
    large, small = next(iter(Loader(data, 5, device="meta", workers=0)))["image"]
    assert (large.shape, small.shape, small.is_meta) == ((5, 3, 8, 8), (5, 3, 4, 4), True)


@pytest.mark.parametrize(
    ("reading", "options", "words"),
    [
        ({}, {}, "differ in size.*pad=.*collate_fn="),
        ({}, {"pad": 0}, "pad must be a whole number"),
        ({}, {"pad": 8, "collate_fn": list}, "give one"),
        ({"decode": False}, {"pad": 8}, "needs a decoded picture"),
        ({"size": 8}, {"batch_transform": MIX}, "not their mask"),
        ({"size": 8, "columns": ["image"]}, {"batch_transform": MIX}, "one as label"),
        ({"size": 8, "columns": ["image", "label"]}, {"batch_transform": MIX}, "normalize=True"),
        ({"size": 8}, {"batch_transform": lambda batch: None}, "must return the batch"),
    ],
)
def test_a_mistake_gets_one_sentence(varied, reading, options, words):
    with pytest.raises(RaydataError, match=words):
        list(Loader(open_dataset(varied, **reading), 8, **options))
