"""A compiled pipeline gives its library's pixels, with its library's distribution of parameters."""

import random

import numpy as np
import pytest
import timm.data
import torch
from support.datasets import dataset_of
from support.pictures import encoded, opened, photo, psnr
from timm.data import auto_augment, random_erasing
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from raydata import Loader, open_dataset
from raydata.columns import Image, Key
from raydata.media import kernel

FILE = encoded(photo(61, 47))
DRAWS = 600
BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Every row has the same picture."""
    out = tmp_path_factory.mktemp("copies")
    rows = [{"key": str(n), "image": FILE} for n in range(DRAWS)]
    return dataset_of(out, {"key": Key(), "image": Image()}, rows, shard_size=DRAWS).uri


def compiled(path, pipeline, count):
    data = open_dataset(path, columns=["image"], transform=pipeline)
    assert ("python" not in data.explain()) == kernel.available(), data.explain()
    return next(iter(Loader(data, count, workers=0)))["image"]


def by_library(pipeline, count):
    torch.manual_seed(1), random.seed(1), np.random.seed(1)
    picture = opened(FILE).convert("RGB")
    return torch.stack([pipeline(picture) for _ in range(count)])


def pipelines(steps):
    """Yield the steps in each version of torchvision, on a PIL image and on a tensor."""
    for version in (v1, v2):
        yield version.Compose([*steps(version), version.PILToTensor()])
        yield version.Compose([version.PILToTensor(), *steps(version)])


FIXED = {
    "resize": lambda t: [t.Resize(30)],
    "resize with a limit": lambda t: [t.Resize(40, BICUBIC, max_size=45)],
    "resize to nearest": lambda t: [t.Resize((70, 33), InterpolationMode.NEAREST)],
    "evaluation crop": lambda t: [t.Resize(36), t.CenterCrop(31)],
    "crop past the edge": lambda t: [t.CenterCrop((50, 40))],
    "whole random crop": lambda t: [t.RandomCrop((53, 65), (1, 2, 3, 4), fill=9)],
    "whole resized crop": lambda t: [t.RandomResizedCrop(32, (1, 1), (61 / 47, 61 / 47))],
    "flips": lambda t: [t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)],
    "mirrored margins": lambda t: [t.Pad((3, 5), padding_mode="reflect")],
    "brightness": lambda t: [t.ColorJitter(brightness=(1.3, 1.3))],
    "contrast": lambda t: [t.ColorJitter(contrast=(0.6, 0.6))],
    "saturation": lambda t: [t.ColorJitter(saturation=(1.7, 1.7))],
    "hue": lambda t: [t.ColorJitter(hue=(-0.1, -0.1))],
    "grey": lambda t: [t.Grayscale()],
    "grey in three": lambda t: [t.RandomGrayscale(1)],
    "blur": lambda t: [t.GaussianBlur((9, 5), 1.4)],
    "solarise": lambda t: [t.RandomSolarize(128, 1)],
    "posterise": lambda t: [t.RandomPosterize(3, 1)],
    "equalise": lambda t: [t.RandomEqualize(1)],
    "autocontrast": lambda t: [t.RandomAutocontrast(1)],
    "sharpness": lambda t: [t.RandomAdjustSharpness(2, 1)],
    "invert": lambda t: [t.RandomApply([t.RandomInvert(1)], 1)],
    "rotation": lambda t: [t.RandomRotation((25, 25), BILINEAR, fill=77)],
    "rotation about a point": lambda t: [t.RandomRotation((-40, -40), BILINEAR, center=[9, 20])],
    "affine": lambda t: [t.RandomAffine((10, 10), None, (1.2, 1.2), (8, 8, -5, -5), BILINEAR)],
}


@pytest.mark.parametrize("has_kernel", ["1", "0"])
@pytest.mark.parametrize("name", FIXED)
def test_a_step_with_fixed_parameters_gives_its_librarys_pixels(
    copies, name, has_kernel, monkeypatch
):
    monkeypatch.setenv("RAYDATA_KERNEL", has_kernel)
    for pipeline in pipelines(FIXED[name]):
        assert psnr(compiled(copies, pipeline, 1), by_library(pipeline, 1)) >= 45, pipeline


@pytest.mark.parametrize(
    "pipeline",
    [
        v1.Compose([v1.ToTensor(), v1.Normalize(MEAN, STD)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([128], [60])]),
        v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.5), v1.RandomHorizontalFlip(1)]),
    ],
)
def test_floats_are_the_librarys(copies, pipeline):
    torch.testing.assert_close(compiled(copies, pipeline, 1), by_library(pipeline, 1))


def test_timms_evaluation_recipe(copies):
    pipeline = timm.data.create_transform(32, interpolation="bicubic", mean=[0] * 3, std=[1] * 3)
    assert psnr(255 * compiled(copies, pipeline, 1), 255 * by_library(pipeline, 1)) >= 45


def in_timm(step):
    return v1.Compose([step, v1.PILToTensor()])


@pytest.mark.parametrize(
    "pipeline",
    [
        *pipelines(lambda t: [t.RandAugment(1, 20, interpolation=BILINEAR)]),
        *pipelines(lambda t: [t.TrivialAugmentWide(2, BILINEAR, fill=[90] * 3)]),
        *(
            in_timm(auto_augment.rand_augment_transform(config, {"interpolation": 3}))
            for config in ("rand-m7-n1-p1", "rand-m9-n1-p1-inc1")
        ),
    ],
)
def test_a_policy_gives_just_the_pictures_that_its_library_can(copies, pipeline):
    ours, theirs = (
        each.unique(dim=0).flatten(1).double()
        for each in (compiled(copies, pipeline, DRAWS), by_library(pipeline, DRAWS))
    )
    close = torch.cdist(ours, theirs) ** 2 / ours.shape[1] <= 255**2 / 10**4.5
    assert len(theirs) > 15 and close.any(0).all() and close.any(1).all()


DRAWN = {
    "resized crop": lambda t: [t.RandomResizedCrop(24, (0.1, 0.9), (0.5, 2))],
    "crop": lambda t: [t.RandomCrop((52, 30), 2, pad_if_needed=True)],
    "flips": lambda t: [t.RandomHorizontalFlip(0.2), t.RandomVerticalFlip(0.7)],
    "jitter": lambda t: [t.ColorJitter(0.4, 0.6, 0.8, 0.2)],
    "blur": lambda t: [t.RandomApply([t.GaussianBlur(7, (0.3, 2))], 0.7)],
    "choice": lambda t: [t.RandomChoice([t.RandomInvert(1), t.RandomGrayscale(0.5)], [1, 3])],
    "order": lambda t: [t.RandomOrder([t.RandomInvert(1), t.RandomSolarize(100, 1)])],
    "rotation": lambda t: [t.RandomRotation((-10, 60))],
    "affine": lambda t: [t.RandomAffine(20, (0.1, 0.3), (0.7, 1.2), (-20, 5, 0, 10))],
    "rand": lambda t: [t.RandAugment(2, 15)],
    "trivial": lambda t: [t.TrivialAugmentWide()],
    "auto": lambda t: [t.AutoAugment()],
}
DEIT = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25}
IN_FULL = {
    **{f"v1 {n}": v1.Compose([*steps(v1), v1.PILToTensor()]) for n, steps in DRAWN.items()},
    **{f"v2 {n}": v2.Compose([v2.PILToTensor(), *steps(v2)]) for n, steps in DRAWN.items()},
    "v1 erasing": v1.Compose([v1.ToTensor(), v1.RandomErasing(0.8, value="random")]),
    "v2 erasing": v2.Compose([v2.PILToTensor(), v2.RandomErasing(0.6, ratio=(0.2, 1))]),
    "timm erasing": v1.Compose(
        [v1.ToTensor(), random_erasing.RandomErasing(0.8, mode="rand", max_count=3, device="cpu")]
    ),
    "timm auto": in_timm(auto_augment.auto_augment_transform("original-mstd0.5", {})),
    "timm weights": in_timm(auto_augment.rand_augment_transform("rand-m6-mstd101-tweights", {})),
    "timm default": timm.data.create_transform(24, is_training=True, interpolation="random"),
    "timm deit": timm.data.create_transform(24, interpolation="bicubic", re_mode="pixel", **DEIT),
}


def measures(pictures):
    """Each parameter of a step moves some of these: levels by place and colour, and sharpness."""
    x = pictures.float() * (255 if pictures.is_floating_point() else 1)
    parts = torch.nn.functional.adaptive_avg_pool2d(x, 2).flatten(1)
    edges = [x.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (1, 2, 3)]
    return torch.column_stack([parts, *edges, x.std((1, 2, 3)), (x == 0).sum((1, 2, 3))])


def distance(ours, theirs):
    """Return the largest Kolmogorov-Smirnov distance, forgiving a shift as small as rounding."""
    found = []
    for a, b in zip(
        *(measures(x).T.contiguous().sort().values for x in (ours, theirs)), strict=True
    ):
        for one, other in ((a, b), (b, a)):
            found.append((torch.arange(1, DRAWS + 1) - torch.searchsorted(other, one + 0.2)).max())
    return max(found) / DRAWS


# One of the 17 measures of equal distributions lies further off once in a thousand times.
FAR = (np.log(2 * 17 / 0.001) / DRAWS) ** 0.5


@pytest.mark.parametrize("name", IN_FULL)
def test_parameters_have_the_librarys_distribution(copies, name):
    pipeline = IN_FULL[name]
    assert distance(compiled(copies, pipeline, DRAWS), by_library(pipeline, DRAWS)) < FAR


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("v2 resized crop", v2.RandomResizedCrop(24, (0.3, 0.9), (0.5, 2))),
        ("v2 jitter", v2.ColorJitter(0.2, 0.6, 0.8, 0.2)),
        ("v2 rand", v2.RandAugment(1, 15)),
    ],
)
def test_that_check_sees_another_distribution(copies, name, other):
    theirs = by_library(v2.Compose([v2.PILToTensor(), other]), DRAWS)
    assert distance(compiled(copies, IN_FULL[name], DRAWS), theirs) > FAR
