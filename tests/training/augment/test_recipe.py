"""A pipeline is cut where the kernel's steps end, and all of a row follows its picture."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from support.batches import crops
from support.films import film
from support.pictures import encoded, psnr, put
from timm.data.distributed_sampler import RepeatAugSampler
from torch.utils.data import DataLoader, Subset
from torchvision import transforms as v1
from torchvision.transforms import v2

import raydata
from raydata import Loader, RaydataError, Views, open_dataset
from raydata.media import kernel

PICTURES = {"columns": ["key", "image"]}
FLOATS = v2.ToDtype(torch.float32, scale=True)
RANDOM = v2.Compose([v2.RandomResizedCrop(24), v2.RandAugment(), FLOATS, v2.RandomErasing()])


class Darker(v2.RandomInvert):
    def transform(self, value, params):
        return value // 2


def verdicts(data):
    return [line.split(maxsplit=1)[1] for line in data.explain().splitlines()[:-1]]


@pytest.mark.skipif(not kernel.available(), reason="the kernel is not built")
@pytest.mark.parametrize(
    ("step", "why"),
    [
        (Darker(1), "it is a subclass of RandomInvert"),
        (v2.JPEG((50, 50)), "the kernel does not have it"),
        (v2.Resize(20, antialias=False), "the kernel always antialiases"),
        (v2.RandomRotation((30, 30), expand=True), "it has expand=True"),
        (lambda picture: picture.flip(0), "it is not one of torchvision's or timm's steps"),
    ],
)
def test_python_takes_over_at_a_step_that_the_kernel_lacks(varied, step, why):
    pipeline = v2.Compose([v2.CenterCrop(40), step, v2.RandomVerticalFlip(1)])
    data = open_dataset(varied, transform=pipeline, **PICTURES)
    assert verdicts(data) == ["native", f"python: {why}", "python: it comes after a step in Python"]
    assert "in worker processes" in data.explain()
    assert torch.equal(data[3]["image"], pipeline(open_dataset(varied)[3]["image"]))


def test_a_users_step_in_a_pipeline_for_pillow_gets_a_pil_image(varied):
    pipeline = v1.Compose([v1.CenterCrop(40), lambda picture: picture.rotate(90), v1.ToTensor()])
    picture = v2.functional.to_pil_image(open_dataset(varied)[3]["image"])
    found = open_dataset(varied, transform=pipeline, **PICTURES)[3]["image"]
    assert torch.equal(found, pipeline(picture))


def test_draws_depend_on_the_sample_and_epoch_alone(varied, monkeypatch):
    data = open_dataset(varied, transform=RANDOM, **PICTURES)
    loader, other = Loader(data, 7), Loader(pickle.loads(pickle.dumps(data)), 60, workers=0)
    first, second = dict(crops(loader)), dict(crops(loader))
    assert [first, second] == [dict(crops(other)), dict(crops(other))]
    assert all(first[key] != second[key] for key in first)
    data.set_epoch(0)
    assert first == {sample["key"]: sample["image"].numpy().tobytes() for sample in data}


def test_the_same_draws_are_made_without_the_kernel(varied, monkeypatch):
    pipeline = v2.Compose([v2.RandomResizedCrop(24), v2.ColorJitter(0.4, 0.4), v2.GaussianBlur(5)])
    data, found = open_dataset(varied, transform=pipeline, **PICTURES), []
    for setting in "10":
        monkeypatch.setenv("RAYDATA_KERNEL", setting)
        found.append(next(iter(Loader(data, 60, workers=0)))["image"])
    assert psnr(*found) >= 45 and "the kernel is not built, or is off" in data.explain()


MOVES = v2.Compose(
    [
        v2.RandomResizedCrop(96, (0.5, 1)),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.RandomCrop(90, 6),
        v2.RandomAffine(30, (0.1, 0.1), interpolation=v2.InterpolationMode.BILINEAR),
    ]
)


def test_a_mask_moves_with_its_picture(tmp_path):
    for n in range(12):
        cells = np.random.default_rng(n).integers(1, 3, (4, 5), np.uint8)
        mask = Image.fromarray(cells.repeat(25, 0).repeat(25, 1))
        put(tmp_path / f"masks/{n}.png", mask)
        put(tmp_path / f"images/{n}.jpg", encoded(mask.point(lambda v: 100 * v).convert("RGB")))
    source = raydata.PairFolders(tmp_path / "images", tmp_path / "masks")
    raydata.build(source, tmp_path / "out", fit="none", workers=0)
    (batch,) = Loader(open_dataset(tmp_path / "out", transform=MOVES), 12)
    agrees = (batch["image"][:, 0] / 100).round() == batch["mask"]
    assert agrees.float().mean((1, 2)).min() > 0.97 and batch["mask"].unique().tolist() == [0, 1, 2]


def test_a_clips_frames_share_one_draw(tmp_path):
    film(tmp_path / "in/a/x.mp4")
    raydata.build(raydata.VideoFolder(tmp_path / "in"), tmp_path / "out", clip_len=4, workers=0)
    either = v2.Compose([v2.RandomHorizontalFlip(), v2.RandomInvert()])
    for source in (tmp_path / "out", raydata.VideoFolder(tmp_path / "in")):
        plain = open_dataset(source, size=32, clip_len=4)[0]["clip"]
        ways = [plain, plain.flip(3), 255 - plain, 255 - plain.flip(3)]
        loader = Loader(open_dataset(source, size=32, clip_len=4, transform=either), 1, workers=0)
        clips = [batch["clip"][0] for _ in range(24) for batch in loader]
        scores = np.array([[psnr(clip, way) for way in ways] for clip in clips])
        assert scores.max(1).min() >= 45 and len(set(scores.argmax(1))) == 4


def test_views_are_each_what_their_pipeline_gives_and_have_their_own_draws(varied):
    fixed = v2.Compose([v2.CenterCrop(32), v2.RandomInvert(1)])
    in_python = v2.Compose([v2.CenterCrop(32), Darker(1)])
    for second in (v2.CenterCrop(32), in_python):
        views = Views(large=[fixed, second], small=[v2.RandomResizedCrop(16)] * 8, one=fixed)
        data = open_dataset(varied, columns=["label", "image"], transform=views, normalize=True)
        batch = next(iter(Loader(data, 5, evaluate=True, workers=0)))
        assert {name: tuple(value.shape) for name, value in batch.items()} == {
            "label": (5,),
            "large": (5, 2, 3, 32, 32),
            "small": (5, 8, 3, 16, 16),
            "one": (5, 3, 32, 32),
        }
        assert len(batch["small"][0].unique(dim=0)) == 8
        for at, pipeline in enumerate((fixed, second)):
            alone = open_dataset(varied, transform=pipeline, normalize=True, **PICTURES)
            torch.testing.assert_close(batch["large"][4, at], alone[4]["image"])
        torch.testing.assert_close(data[4]["small"], batch["small"][4])


def test_pictures_that_a_function_adds_are_normalised_too(varied):
    def twice(sample):
        return {**sample, "other": sample["image"].clone()}

    sample = open_dataset(varied, size=16, transform=twice, normalize=True)[0]
    assert sample["image"].dtype == torch.float32 and torch.equal(sample["other"], sample["image"])


def test_copies_of_one_index_each_get_their_own_crop(varied):
    data = open_dataset(varied, size=16, augment=True, **PICTURES)
    thrice = Subset(data, [0, 0, 0])
    for loader in (Loader(thrice, 1, workers=0), DataLoader(thrice, 3)):
        assert len(set(crops(loader))) == 3


@pytest.mark.parametrize(("world_size", "workers"), [(1, 0), (2, 0), (3, 1)])
def test_so_do_those_of_timms_sampler_on_any_rank(varied, world_size, workers):
    seen = []
    for rank in range(world_size):
        data = open_dataset(varied, size=16, augment=True, **PICTURES)
        sampler = RepeatAugSampler(data, world_size, rank, selected_round=0)
        seen += crops(DataLoader(data, 10, sampler=sampler, num_workers=workers))
    assert len(set(seen)) == 60 and len(dict(seen)) == 20


def test_ratio_bounds_the_shape_of_a_random_crop(varied):
    view = open_dataset(varied, size=16, augment=True, ratio=(2, 3), scale=(0.1, 0.3)).view
    boxes = np.array([view.window((900, 900), 0, str(key)).box for key in range(200)])
    ratios = (boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])
    assert 1.98 < ratios.min() < 2.1 and 2.9 < ratios.max() < 3.02


def test_an_option_cannot_be_set_on_an_open_dataset(varied):
    with pytest.raises(AttributeError, match="call open_dataset again with size="):
        open_dataset(varied, size=16).size = 96


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": Views(two=[RANDOM] * 2)}, "mask cannot follow several views"),
        ({"transform": Views(key=RANDOM), **PICTURES}, "key is a column already"),
        ({"transform": Views(a=[RANDOM, v2.CenterCrop(9)]), **PICTURES}, "a name of its own"),
        ({"transform": RANDOM, "normalize": True}, "Leave normalize out"),
        ({"transform": v2.RandomCrop(500)}, "Cannot transform '0'.*pad_if_needed"),
        ({"transform": v1.RandomPerspective(p=1)}, "moves image without mask"),
        ({"ratio": (1, 2)}, "needs augment=True"),
    ],
)
def test_a_mistake_gets_one_sentence(varied, options, message):
    with pytest.raises(RaydataError, match=message):
        open_dataset(varied, **options)[0]
