"""Crops, buckets and transforms give the pixels that they promise."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image as Pillow
from support.batches import crops, ranks
from support.datasets import dataset_of
from support.pictures import encoded, opened, psnr, reference

import raydata
from raydata import Loader, RaydataError, open_dataset
from raydata.columns import Image, Key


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
    del loader  # torch waits 5 s for each worker if the garbage collector ends them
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
