"""The JPEG files that the kernel writes: plain baseline files, with restart markers to jump to."""

import hashlib
import itertools
import re

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from support.pictures import encoded, opened, photo

from raydata.core.errors import BadInput
from raydata.media import geometry, image, jpeg, kernel
from raydata.media.encode import encode
from raydata.media.geometry import Window

pytestmark = pytest.mark.skipif(not kernel.available(), reason="the kernel is not built")

QUALITIES = [1, 59, 60, 89, 90, 100]  # both ends of each set of tables
RESTART = re.compile(rb"\xff[\xd0-\xd7]")


def stored(width=200, height=150, quality=95, mode="RGB"):
    return encode(np.atleast_3d(photo(width, height).convert(mode)), "jpeg", quality)


def read(data, window, checked):
    """None if the kernel declines the file."""
    out = np.empty((1, *window.size[::-1], 3), np.uint8)
    return None if image.decode_into([data], [lambda _: window], out, checked=checked) else out[0]


def restarts(data):
    return [found.start() for found in RESTART.finditer(data, data.index(b"\xff\xda"))]


@pytest.mark.parametrize("quality", QUALITIES)
def test_the_tables_have_a_code_for_every_symbol_of_baseline_jpeg(quality):
    data = stored(quality=quality)
    tables = [
        sorted(data[at + 21 : at + 2 + int.from_bytes(data[at + 2 : at + 4])])
        for marker, at in jpeg._segments(data)
        if marker == 0xC4
    ]
    ac = sorted([0x00, 0xF0, *(16 * run + size for run in range(16) for size in range(1, 11))])
    assert tables == [list(range(12)), ac] * 2
    assert 0xC0 in dict(jpeg._segments(data))


@pytest.mark.parametrize("quality", QUALITIES)
@pytest.mark.parametrize("channels", [1, 3])
def test_other_decoders_give_the_kernels_pixels_without_a_warning(quality, channels):
    noise = np.random.default_rng(0).integers(0, 2, (40, 40, channels), np.uint8) * 255
    for zoom, (width, height) in itertools.product((1, 8), [(1, 1), (48, 16), (49, 17), (300, 99)]):
        pixels = noise.repeat(zoom, 0).repeat(zoom, 1)[:height, :width]
        data = encode(pixels, "jpeg", quality)
        ours = read(data, geometry.whole(pixels.shape[1::-1]), checked=False)
        assert np.array_equal(ours, opened(data).convert("RGB"))
        assert np.array_equal(ours, simplejpeg.decode_jpeg(data, strict=True))


def test_stored_pixels_are_those_of_the_first_version():
    """Datasets record `kernel.VERSION`, and resume with it. The digest is from commit 76313e1."""
    y, x = np.mgrid[:211, :307]
    pixels = np.dstack([x * y // 7, x * x // 50 + y, (x ^ y) * 3]).astype(np.uint8)
    digest = hashlib.sha256()
    for quality, side, mode in itertools.product((30, 75, 95), (17, 96, 200, 401), ("RGB", "L")):
        window = Window((3.5, 2, 300, 202), (side, side), bicubic=side in (96, 401))
        data = image.transcode(
            encode(pixels, "jpeg", 98), lambda _, w=window: w, quality, mode
        ).data
        digest.update(opened(data).tobytes())
    assert (kernel.VERSION, digest.hexdigest()[:16]) == (1, "a6448b87b56d0e00")


@st.composite
def files_and_boxes(draw):
    width, height = draw(st.integers(1, 260)), draw(st.integers(1, 130))
    if draw(st.booleans()):
        mode = draw(st.sampled_from(["RGB", "L"]))
        data = stored(width, height, draw(st.sampled_from(QUALITIES)), mode)
    else:
        blocks, sampling = draw(st.integers(1, 40)), draw(st.integers(0, 2))
        data = encoded(photo(width, height), restart_marker_blocks=blocks, subsampling=sampling)
    left, top = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    right, bottom = draw(st.integers(left + 1, width)), draw(st.integers(top + 1, height))
    return data, (left, top, right, bottom)


@settings(max_examples=200)
@given(files_and_boxes())
def test_a_read_that_jumps_gives_exactly_pillows_crop(case):
    data, box = case
    wanted = opened(data).convert("RGB").crop(box)
    assert np.array_equal(read(data, Window(box, wanted.size), checked=True), wanted)


MIDDLE = Window((100, 70, 130, 90), (30, 20))


@pytest.mark.parametrize("interval", [0, -2], ids=["above", "below"])
def test_only_a_checked_read_passes_over_damage_outside_its_window(interval):
    data = stored()
    at = restarts(data)[interval] + 2
    damaged = data[:at] + b"\xff\x00" * 4 + data[at:]  # no code is all ones
    assert read(damaged, MIDDLE, checked=False) is None
    assert np.array_equal(read(damaged, MIDDLE, checked=True), read(data, MIDDLE, checked=False))


@pytest.mark.parametrize("checked", [False, True])
def test_damage_inside_the_window_is_declined(checked):
    data = stored()
    for at in restarts(data):
        damaged = data[:at] + b"\x55" + data[at:]
        assert read(damaged, geometry.whole((200, 150)), checked) is None


@pytest.mark.parametrize("checked", [False, True])
def test_a_file_that_has_lost_or_gained_intervals_is_declined(checked):
    data = stored()
    places = restarts(data)
    for at, after, much_later in zip(places, places[1:], places[8:], strict=False):
        for damaged in (
            data[:at] + data[at + 2 :],
            data[:at] + data[after:],
            data[:at] + data[much_later:],  # the markers' numbers still follow each other
            data[:much_later] + data[at:],
            data[:at],
            data[:at] + b"\xff\xd9",
        ):
            assert read(damaged, MIDDLE, checked) is None


def test_fill_bytes_may_precede_a_marker_that_is_passed_over():
    data = stored()
    filled = RESTART.sub(lambda found: b"\xff" * 20 + found[0], data)
    assert np.array_equal(read(filled, MIDDLE, checked=True), read(data, MIDDLE, checked=False))


@pytest.mark.parametrize("native", [True, False])
def test_a_stored_file_that_is_cut_short_fails_as_truncated(native):
    data = stored()
    with pytest.raises(BadInput) as caught:
        image.decode(data[: restarts(data)[5] + 9], checked=True, native=native)
    assert caught.value.reason == "truncated"


@settings(max_examples=60)
@given(files_and_boxes())
def test_without_the_kernel_a_read_stops_below_its_window(case):
    data, (left, top, right, bottom) = case
    pixels = jpeg.decode(data, jpeg.header(data), 1, own=True, rows=bottom + 4)
    wanted = np.atleast_3d(opened(data))
    assert len(pixels) == min(bottom + 4, len(wanted))
    assert np.array_equal(pixels[top:bottom, left:right], wanted[top:bottom, left:right])
