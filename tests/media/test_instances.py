"""Runs of pixels hold what pycocotools decodes, and move as a mask of pixels does."""

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as reference

from raydata.core.options import Pixels
from raydata.core.seeds import Draws
from raydata.media import geometry, mask
from raydata.media.geometry import Warp, Window
from raydata.media.instances import Runs

SIZE = 97, 61


def masks() -> np.ndarray:
    random = np.random.default_rng(0)
    y, x = np.mgrid[: SIZE[1], : SIZE[0]]
    some = [x < 0, x >= 0, x > 60, (x == 0) & (y == 0), (x == 96) & (y == 60), y < 3]
    some += [(x - 30) ** 2 + (y - 20) ** 2 < 300, random.random(x.shape) < 0.3]
    return np.array(some, np.uint8)


def texts(some: np.ndarray) -> list[bytes]:
    return [reference.encode(np.asfortranarray(one))["counts"] for one in some]


def test_the_text_is_that_of_pycocotools_in_both_directions():
    assert np.array_equal(Runs.from_rle(texts(masks()), SIZE).to_array(), masks())
    assert Runs.from_array(masks()).to_rle() == texts(masks())
    assert Runs.from_rle([], SIZE).to_array().shape == (0, 61, 97)
    assert Runs.from_array(masks()[:0]).to_rle() == []


@pytest.mark.parametrize("text", [b"", b"0", b"a", b"\xff0", b"oooooooooo0", b"O0"])
def test_text_that_is_no_mask_of_this_size_is_refused(text):
    with pytest.raises(ValueError, match="counts"):
        Runs.from_rle([text], SIZE)


def test_a_window_gives_the_pixels_that_it_gives_of_a_mask():
    fits = "crop", "pad", "stretch", "longest", "shortest", "none"
    windows = [geometry.fit(SIZE, Pixels(size=n, fit=fit)) for n in (32, 150) for fit in fits]
    for seed in range(40):
        draws = Draws("test", seed)
        box = geometry.random_box(*SIZE, (0.05, 1), (-0.1, 0.47), draws.uniform)
        windows.append(Window(box, (48, 40), flip=draws.coin()))
        windows.append(geometry.scale_jitter(SIZE, (64, 64), (0.1, 2), draws)._replace(flip=True))
    runs = Runs.from_array(masks())
    for window in windows:
        expected = np.array([mask.render(one, window, 0) for one in masks()])
        moved = runs.moved(Warp.of(window))
        assert np.array_equal(moved.to_array(), expected), window
        assert moved.to_rle() == texts(expected)


@pytest.mark.parametrize("turn", geometry.EXIF_TURNS.values())
def test_an_exif_turn_loses_no_pixel(turn):
    moved = Runs.from_array(masks()).moved(turn.warp(turn.size(SIZE)))
    assert np.array_equal(moved.to_array(), [mask.upright(one, turn) for one in masks()])


def test_any_warp_gives_what_pillow_gives():
    warp = Warp((0.9, 0.37, -8.13, -0.41, 1.1, 20.07), (90, 80))
    back = warp.inverse(SIZE).matrix
    expected = [Image.fromarray(one).transform(warp.size, Image.AFFINE, back) for one in masks()]
    moved = Runs.from_array(masks()).moved(warp).to_array()
    assert (moved != np.array(expected)).mean() < 0.001
