"""The kernel's augmentation steps against torchvision, Pillow and timm."""

import itertools
import math
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.pictures import encoded, opened, photo, psnr
from support.steps import by_library, cases, native

from raydata.media import kernel, steps
from raydata.media.geometry import EXIF_TURNS, UPRIGHT

pytestmark = pytest.mark.skipif(not kernel.available(), reason="the kernel is not built")

EXACT = {"flip", "crop", "pad", "erase", "solarise", "solarise_add", "posterise", "invert"}
EXACT |= {"equalise", "resize_nearest", "resize_nearest-exact"}
EXACT_IN = {
    steps.TENSOR: EXACT | {"brightness", "autocontrast"},
    steps.PILLOW: EXACT | {"brightness", "autocontrast", "contrast", "grey"},
    steps.FLOAT: EXACT,
}
PIXELS = np.asarray(photo(90, 70))
LEVELS = np.linspace(-2, 2, 768, dtype=np.float32).reshape(3, 256)


def pictures():
    """Generated ones, and some from the folder of real photos that RAYDATA_PHOTOS may name."""
    yield np.asarray(photo(96, 96))
    yield np.asarray(photo(101, 75, seed=1).convert("L"))[..., None]
    if folder := os.environ.get("RAYDATA_PHOTOS"):
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        for path in paths[:: max(1, len(paths) // 20)]:
            yield np.asarray(Image.open(path).convert("RGB").resize((224, 224)))


@pytest.mark.parametrize("flavour", [steps.TENSOR, steps.PILLOW, steps.FLOAT])
def test_each_step_gives_the_librarys_pixels(flavour):
    for pixels in pictures():
        for place, (name, step, function) in enumerate(cases(flavour, pixels)):
            expected = by_library(pixels, flavour, function)
            found = native(pixels, step, expected.shape, pixels.shape[2])
            assert psnr(found, expected) >= (130 if name in EXACT_IN[flavour] else 45), (
                name,
                place,
            )


def test_steps_in_a_row_give_what_they_give_one_by_one():
    """Tables are joined and put off, which must not show."""
    firsts = steps.INVERT, steps.contrast(1.4, steps.PILLOW), steps.EQUALISE + steps.posterise(3)
    for name, step, function in list(cases(steps.PILLOW, PIXELS))[::2]:
        shape = by_library(PIXELS, steps.PILLOW, function).shape
        for first in firsts:
            apart = native(native(PIXELS, first, PIXELS.shape), step, shape)
            assert (native(PIXELS, first + step, shape) == apart).all(), name


def test_the_portable_loops_give_the_same_bytes():
    same_size = ("hue", "saturation", "sharpness", "blur", "affine", "contrast")
    chosen = [s for f in range(3) for name, s, _ in cases(f, PIXELS) if name.startswith(same_size)]
    fastest = [native(PIXELS, step, PIXELS.shape) for step in chosen]
    kernel._native.select(True)
    try:
        assert np.array_equal([native(PIXELS, step, PIXELS.shape) for step in chosen], fastest)
    finally:
        kernel._native.select(False)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_leading_crops_flips_and_a_resize_become_the_decoders_window(orientation):
    data = encoded(photo(150, 150), orientation=orientation)
    source = steps.Jpeg(data, EXIF_TURNS.get(orientation, UPRIGHT))
    upright = np.asarray(ImageOps.exif_transpose(opened(data)))
    moves = [
        steps.crop((3, 9, 60, 50)),
        steps.resize((70, 60)),
        steps.resize((80, 90), (5, 2, 50, 40), steps.BICUBIC),
        steps.resize((64, 64), (1.5, 2.25, 50, 40), cropped=False),
        steps.FLIP_ACROSS,
        steps.FLIP_DOWN,
    ]
    for chosen in itertools.permutations(moves, 3):
        apart = steps.INVERT * 2 + b"".join(chosen)  # a first step that cannot be joined
        last = next(step for step in chosen[::-1] if step not in moves[4:])
        shape = (*[(41, 57), (60, 70), (90, 80), (64, 64)][moves.index(last)], 3)
        expected = native(upright, apart, shape)
        assert psnr(native(source, b"".join(chosen), shape), expected) > 50
        assert psnr(native(upright, b"".join(chosen), shape), expected) > 50


def test_a_large_photo_is_shrunk_as_it_is_decoded():
    data, box = encoded(photo(1000, 900)), (100, 50, 950, 880)
    expected = opened(data).crop(box).resize((64, 64), Image.Resampling.BILINEAR)
    assert psnr(native(steps.Jpeg(data), steps.resize((64, 64), box), (64, 64, 3)), expected) > 45


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_views_of_one_source_are_each_what_they_would_be_alone(mode, channels):
    data = encoded(photo().convert(mode))
    pixels = np.atleast_3d(opened(data))
    boxes = (0, 0, 200, 150), (31, 17, 99, 140), (150, 100, 200, 150)
    ends = b"", steps.hue(0.2, steps.TENSOR), steps.box_blur(1)
    programs = [steps.resize((40, 30), box) + end for box, end in zip(boxes, ends, strict=True)]
    converted = np.atleast_3d(opened(data).convert("L" if channels == 1 else "RGB"))
    for source in (steps.Jpeg(data), pixels, np.asfortranarray(pixels)):
        out = np.zeros((3, channels, 30, 40), np.uint8).transpose(0, 2, 3, 1)
        views = [(program, out[place], b"") for place, program in enumerate(programs)]
        assert steps.run([(source, views)], channels) == []
        for program, found in zip(programs, out, strict=True):
            assert (found == native(source, program, found.shape, channels)).all()
            assert psnr(found, native(converted, program, found.shape, channels)) > 50


def test_declined_files_are_named_and_the_others_are_written():
    good = encoded(photo(40, 30))
    files = b"no JPEG", good, encoded(photo(40, 30), progressive=True), good[:-200]
    out = np.zeros((4, 30, 40, 3), np.uint8)
    samples = [(steps.Jpeg(data), [(steps.INVERT, out[i], b"")]) for i, data in enumerate(files)]
    assert steps.run(samples) == [0, 2, 3]
    assert (out[1] == 255 - np.asarray(opened(good))).all()


def floats(program, source=PIXELS):
    out = np.zeros((3, 70, 90), np.float32).transpose(1, 2, 0)
    assert steps.run([(source, [(program, out, LEVELS.tobytes())])]) == []
    return out


def test_floats_are_the_levels_of_the_bytes_except_where_erased():
    data = encoded(photo(90, 70))
    erased = steps.erase_floats((5, 6, 50, 60), (0.5, -7, 9))
    for source, first in itertools.product((PIXELS, steps.Jpeg(data)), (b"", steps.solarise(99))):
        expected = LEVELS[range(3), native(source, first, PIXELS.shape)]
        assert (floats(first, source) == expected).all()
        expected[6:60, 5:50] = 0.5, -7, 9
        assert (floats(first + erased, source) == expected).all()


def test_erased_noise_is_normal_independent_and_fixed_by_its_seed():
    mean, deviation = np.array([0, 3, -1]), np.array([1, 0.5, 4])
    drawn = [floats(steps.erase_floats((0, 0, 90, 70), mean, deviation, s)) for s in (0, 1, 2, 0)]
    assert (drawn[0] == drawn[3]).all()
    noise = (np.stack(drawn[:3]) - mean) / deviation
    shares = [(1 + math.erf(value / math.sqrt(2))) / 2 for value in np.sort(noise, axis=None)]
    assert np.abs(shares - np.linspace(0, 1, noise.size)).max() < 1.63 / math.sqrt(noise.size)
    assert noise.std() == pytest.approx(1, abs=0.01)
    for axis in range(4):
        assert abs(np.mean(noise * np.roll(noise, 1, axis))) < 0.015


@pytest.mark.parametrize(
    "program",
    [
        b"\xfe" * 72,
        steps.INVERT[:-1],
        steps.crop((0, 0, 91, 70)),
        steps.crop((0, 0, 89, 70)),  # which is not the array's shape
        steps.resize((90, 70), (0, 0, math.nan, 70)),
        steps.resize((60000, 60000)) + steps.resize((90, 70)),
        steps.pad((2**31 - 1, 0, 2**31 - 1, 0)),
        steps.pad((-1, 0, 1, 0)),
        steps.affine([math.inf] * 6, (90, 70), steps.NEAREST, None, steps.PILLOW),
        steps.blur((4, 4), (1, 1)),
        steps.blur((3, 3), (0, 1)),
        steps.box_blur(1e9),
        steps.saturation(33, steps.TENSOR),
        steps.erase((50, 0, 40, 70)),
        steps.erase_floats((0, 0, 9, 9), (0, 0, 0)),  # of an array of bytes
    ],
    ids=itertools.count(),
)
def test_an_invalid_program_is_refused_and_writes_nothing(program):
    out = np.zeros(PIXELS.shape, np.uint8)
    with pytest.raises(ValueError, match="step"):
        steps.run([(PIXELS, [(program, out, b"")])])
    assert not out.any()


def test_arguments_of_the_wrong_kind_are_refused():
    out = np.zeros(PIXELS.shape, np.uint8)
    for sample in (
        None,
        (PIXELS, None),
        (PIXELS, [None]),
        (PIXELS, [(bytearray(), out, b"")]),
        (PIXELS, [(b"", PIXELS, b"")]),  # which is read-only
        (PIXELS, [(b"", out, LEVELS.tobytes())]),
        (PIXELS, [(b"", out.astype(np.float32), b"four")]),
        (PIXELS, [(b"", out[..., :1], b"")]),
        (PIXELS[..., :2], [(b"", out, b"")]),
        (PIXELS[:0], [(b"", out[:0], b"")]),
        (PIXELS / 255, [(b"", out, b"")]),
        (steps.Jpeg(bytearray(9)), [(b"", out, b"")]),
    ):
        with pytest.raises((TypeError, ValueError)):
            steps.run([(PIXELS, []), sample])
