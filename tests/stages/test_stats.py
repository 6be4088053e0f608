"""The built-in statistics agree with their definitions, and the hash tells copies from others."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageStat
from support.films import film
from support.pictures import encoded, opened, photo, put

import raydata
from raydata.media.measures import sums_of


def stats_of(out):
    raydata.annotate(out, stats=True, workers=0)
    return list(raydata.open_dataset(out, columns=["sharpness", "brightness", "contrast", "phash"]))


@pytest.fixture
def measured(tmp_path_factory):
    def run(pictures, **options):
        home = tmp_path_factory.mktemp("stats")
        for number, picture in enumerate(pictures):
            put(home / f"in/{number:03d}.png", picture)
        raydata.build(raydata.ImageFolder(home / "in"), home / "out", workers=0, **options)
        return stats_of(home / "out")

    return run


def distance(a, b):
    return (int(a["phash"], 16) ^ int(b["phash"], 16)).bit_count()


@pytest.mark.parametrize(
    "options",
    [
        {"fit": "none", "encode": "png"},
        {"fit": "none", "encode": "raw"},
        {"fit": "none", "encode": "raw", "mode": "L"},
        {"fit": "none", "mode": "RGBA"},
        {"fit": "pad", "size": 200, "encode": "png"},
        {"fit": "pad", "size": 301, "no_upscale": True, "encode": "raw"},
    ],
    ids=str,
)
def test_the_measures_are_those_of_the_luma_without_padding(measured, options):
    pictures = [photo(200, 150), photo(101, 200, 1).filter(ImageFilter.GaussianBlur(2))]
    for picture, found in zip(pictures, measured(pictures, **options), strict=True):
        grey = picture.convert("L")
        a = np.asarray(grey, float)
        laplacian = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]
        wanted = laplacian.var(), *ImageStat.Stat(grey).mean, *ImageStat.Stat(grey).stddev
        got = found["sharpness"], found["brightness"], found["contrast"]
        assert got == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (2, 70), (65, 2), (3, 3), (67, 130), (5, 4200)], ids=str)
def test_the_kernel_and_numpy_give_the_same_sums(shape, monkeypatch):
    stripes = np.indices(shape).sum(0) % 2 * 255  # whose Laplacian is the largest
    for levels in (stripes, np.random.default_rng(0).integers(0, 256, shape)):
        found = []
        for switch in "10":
            monkeypatch.setenv("RAYDATA_KERNEL", switch)
            found.append(sums_of(levels.astype(np.uint8)[..., None]))
        np.testing.assert_equal(*found)
        assert (found[0].cells.sum(), found[0].squares) == (levels.sum(), (levels**2).sum())


def test_transparent_pixels_do_not_count(measured):
    pictures = np.zeros((3, 60, 60, 4), np.uint8)
    pictures[1, ..., :3] = photo(60, 60)
    pictures[:2, 10:40, 20:50] = 40, 40, 40, 255
    options = {"fit": "none", "mode": "RGBA", "encode": "raw"}
    clean, littered, empty = measured(map(Image.fromarray, pictures), **options)
    assert clean == littered and distance(clean, empty) > 80
    assert (clean["brightness"], clean["contrast"]) == (40, 0)


def test_flat_pictures_are_alike_only_in_one_colour(measured):
    colours = ["black", "white", (200, 0, 0), (0, 102, 0)]  # the last two have one luma
    flat = [Image.new("RGB", (90, 70), colour) for colour in colours]
    *found, dot = measured([*flat, Image.new("RGB", (1, 1), "white")], fit="none")
    assert all(each["sharpness"] == each["contrast"] == 0 for each in [*found, dot])
    assert min(distance(a, b) for a in found for b in found if a is not b) > 80
    assert distance(dot, found[1]) == 0


def test_copies_of_photos_and_drawings_have_close_hashes(measured):
    pictures = [photo(320, 240, seed) for seed in range(3)]
    for box in ((0, 40, 320, 90), (0, 130, 320, 210), (100, 60, 219, 179)):
        pictures.append(Image.new("RGB", (320, 240), "white"))
        ImageDraw.Draw(pictures[-1]).rectangle(box, "navy")
    originals = measured(pictures)
    copies = measured([opened(encoded(each.resize((160, 120)), quality=50)) for each in pictures])
    distances = np.array([[distance(a, b) for a in originals] for b in copies])
    assert distances.diagonal().max() < 20 and distances[~np.eye(6, dtype=bool)].min() > 40


def test_a_clip_is_measured_whatever_its_encoding(tmp_path):
    film(tmp_path / "in/a.mp4")
    found = []
    for encode in ("raw", "jpeg"):
        source = raydata.VideoFolder(tmp_path / "in")
        raydata.build(source, tmp_path / encode, size=64, clip_len=4, encode=encode, workers=0)
        found += stats_of(tmp_path / encode)
    clip = raydata.open_dataset(tmp_path / "raw")[0]["clip"].numpy()
    brightness = np.dot([0.299, 0.587, 0.114], clip.mean((1, 2, 3)))
    assert [each["brightness"] for each in found] == pytest.approx([brightness] * 2, abs=1)
    assert distance(*found) < 20
