"""The native JPEG kernel against Pillow, and against the path that runs without it."""

import contextlib
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from support.pictures import encoded, opened, photo, psnr

from raydata.core.errors import BadInput
from raydata.media import geometry, image, jpeg, kernel
from raydata.media.encode import encode
from raydata.media.geometry import Window
from raydata.media.pixels import CHANNELS

pytestmark = pytest.mark.skipif(not kernel.available(), reason="the kernel is not built")


def saturated(width, height, seed=0):
    """Specks of pure colour, whose decoded values overshoot and are clipped."""
    random = np.random.default_rng(seed)
    specks = random.integers(0, 2, (1 + height // 3, 1 + width // 3, 3), np.uint8) * 255
    return Image.fromarray(specks).resize((width, height), Image.Resampling.NEAREST)


def expected(data, window, mode="RGB"):
    picture = ImageOps.exif_transpose(opened(data)).convert("RGB")
    picture = picture.resize(window.size, Image.Resampling.BILINEAR, window.box)
    picture = (ImageOps.mirror(picture) if window.flip else picture).convert(mode)
    canvas = Image.new(mode, window.output_size)
    canvas.paste(
        picture, ((canvas.width - picture.width) // 2, (canvas.height - picture.height) // 2)
    )
    return np.asarray(canvas).reshape(canvas.height, canvas.width, -1)


def from_kernel(data, window, mode="RGB", checked=False):
    """None if the kernel declines the file."""
    out = np.full((1, *window.output_size[::-1], CHANNELS[mode]), 7, np.uint8)
    return None if image.decode_into([data], [lambda _: window], out, checked=checked) else out[0]


@contextlib.contextmanager
def portable_routines():
    kernel._native.select(True)
    try:
        yield
    finally:
        kernel._native.select(False)


sides = st.one_of(st.integers(1, 20), st.integers(1, 190))


@st.composite
def files(draw):
    picture = draw(st.sampled_from([photo, saturated]))(draw(sides), draw(sides))
    quality = draw(st.sampled_from([3, 40, 75, 92, 100]))
    sampling = draw(st.sampled_from(["4:2:0", "4:2:2", "4:4:4", "grey", "440", "411"]))
    if sampling.isdigit():  # Pillow does not write these
        return simplejpeg.encode_jpeg(np.asarray(picture), quality, colorsubsampling=sampling)
    return encoded(
        picture.convert("L") if sampling == "grey" else picture,
        orientation=draw(st.integers(0, 8)),
        quality=quality,
        subsampling="4:2:0" if sampling == "grey" else sampling,
        # Pillow's buffer for optimising is too small for noise at the highest quality.
        optimize=draw(st.booleans()) and quality < 100,
        restart_marker_blocks=draw(st.sampled_from([0, 0, 1, 3, 50])),
    )


@st.composite
def files_and_windows(draw):
    data = draw(files())
    edges = []
    for side in image.upright_size(data):
        steps = draw(st.sampled_from([1, 8]))  # whole pixels or fractions
        start = draw(st.integers(0, side * steps - 1))
        edges.append(
            (start / steps, (side * steps - draw(st.integers(0, side * steps - start - 1))) / steps)
        )
    (left, right), (top, bottom) = edges
    size = draw(sides), draw(sides)
    canvas = draw(st.sampled_from([None, (size[0] + 5, size[1] + 2)]))
    return data, Window((left, top, right, bottom), size, canvas, draw(st.booleans()))


@settings(max_examples=250)
@given(files())
def test_a_whole_picture_has_exactly_pillows_pixels(data):
    window = geometry.whole(image.upright_size(data))
    assert np.array_equal(from_kernel(data, window), expected(data, window))


@settings(max_examples=400)
@given(files_and_windows(), st.sampled_from(list(CHANNELS)), st.booleans())
def test_any_window_scores_45_db(case, mode, checked):
    assert psnr(from_kernel(*case, mode, checked), expected(*case, mode)) >= 45


@settings(max_examples=100)
@given(files_and_windows(), st.integers(1, 100))
def test_every_cpu_gives_the_same_bytes(case, quality):
    data, window = case
    pixels, stored = from_kernel(data, window), image.transcode(data, lambda _: window, quality)
    with portable_routines():
        assert np.array_equal(from_kernel(data, window), pixels)
        assert image.transcode(data, lambda _: window, quality) == stored


@pytest.mark.parametrize("sampling", ["420", "422", "444", "440", "411", "Gray"])
def test_large_photos_are_shrunk_as_they_are_decoded_and_score_45_db(sampling):
    smooth = photo(567, 535).resize((1701, 1603), Image.Resampling.BICUBIC)
    data = simplejpeg.encode_jpeg(np.asarray(smooth), 90, colorsubsampling=sampling)
    for side, shrink in ((300, 2), (90, 4), (40, 8)):
        window = Window((30.5, 0, 1701, 1603), (side, side - 3))
        assert jpeg.shrink_for(window) == shrink
        pixels = from_kernel(data, window)
        assert psnr(pixels, expected(data, window)) >= 45
        with portable_routines():
            assert np.array_equal(from_kernel(data, window), pixels)


def text(side, ink, paper):
    page = Image.new("RGB", (side, side), paper)
    line = Image.new("RGB", (side, 19), paper)
    ImageDraw.Draw(line).text(
        (3, 0), "The quick brown fox jumps. " * (side // 150), ink, font_size=16
    )
    for top in range(0, side, line.height):
        page.paste(line, (0, top))
    return page


def stripes(side, period, contrast):
    wave = 128 + contrast * np.sin(np.arange(side) * 2 * np.pi / period)
    return Image.fromarray(np.tile(wave.astype(np.uint8), (side, 1)))


@pytest.mark.parametrize("quality", [30, 92])
@pytest.mark.parametrize(
    "make",
    [
        lambda side: text(side, "black", "white"),
        lambda side: text(side, "lightgrey", "white"),
        lambda side: text(side, "black", "yellow"),
        lambda side: stripes(side, 3.1, 30),
        lambda side: stripes(side, 9, 120),
        lambda side: saturated(side, side),
    ],
    ids=["text", "faint text", "text on yellow", "faint stripes", "stripes", "specks"],
)
def test_detail_that_shrinking_would_spoil_scores_45_db(make, quality):
    data = encoded(make(1031), quality=quality)
    for side in (256, 64):
        window = Window((0, 0, 1031, 1031), (side, side))
        assert psnr(from_kernel(data, window), expected(data, window)) >= 45


@given(files_and_windows(), st.sampled_from(["RGB", "L"]), st.integers(1, 100))
def test_transcoding_gives_the_bytes_of_decoding_and_encoding(case, mode, quality):
    data, window = case
    decoded = image.decode(data, lambda _: window, mode)
    stored = image.transcode(data, lambda _: window, quality, mode)
    assert stored[:2] == (encode(decoded.pixels, "jpeg", quality), window.output_size)
    assert stored[2:6] == decoded[1:5]
    assert opened(stored.data).size == stored.size
    assert opened(stored.data).mode == mode
    simplejpeg.decode_jpeg(stored.data, strict=True)


@pytest.mark.parametrize("make", [photo, saturated])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("quality", [1, 30, 75, 95, 100])
def test_a_stored_picture_is_as_good_and_as_small_as_pillows(make, mode, quality):
    data, window = encoded(make(333, 250)), Window((40, 0, 290, 250), (171, 165))
    wanted = expected(data, window, mode).squeeze()
    ours = image.transcode(data, lambda _: window, quality, mode).data
    pillows = encoded(Image.fromarray(wanted), quality=quality)
    assert opened(ours).quantization == opened(pillows).quantization
    assert len(ours) < 1.05 * len(pillows)
    # At the highest quality, grey loses less to encoding than to the rounding of any resize.
    assert psnr(opened(ours), wanted) > min(psnr(opened(pillows), wanted) - 0.5, 50)


def test_the_encoder_takes_pixels_in_any_layout():
    pixels = np.asarray(photo(37, 21))
    four = np.dstack([pixels, pixels[..., :1]])[..., :3]
    planar = np.ascontiguousarray(pixels.transpose(2, 0, 1)).transpose(1, 2, 0)
    backwards = pixels[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    assert len({encode(view, "jpeg", 90) for view in (pixels, four, planar, backwards)}) == 1


JPEG = encoded(photo())
CROP = Window((20, 10, 120, 70), (32, 24))


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("floats", [False, True])
def test_a_batch_is_filled_in_place_but_for_what_is_declined(channels_first, floats):
    batch = [
        JPEG,
        encoded(photo(), "png"),
        encoded(photo(seed=1).convert("L")),
        encoded(photo(), progressive=True),
        JPEG[:-200],
        JPEG,
        encoded(photo(seed=2), orientation=6),
    ]
    choose = [lambda _: CROP] * 5 + [geometry.whole, lambda _: CROP]
    levels = np.arange(768, dtype=np.float32).reshape(3, 256) / 7 if floats else None
    out = np.full((7, 3, 24, 32) if channels_first else (7, 24, 32, 3), 9, "f4" if floats else "u1")
    declined = image.decode_into(batch, choose, out, channels_first=channels_first, levels=levels)
    assert declined == [1, 3, 4, 5]
    assert (out[declined] == 9).all()
    for at in (0, 2, 6):
        pixels = image.decode(batch[at], lambda _: CROP).pixels
        wanted = levels[np.arange(3), pixels] if floats else pixels
        assert np.array_equal(out[at], wanted.transpose(2, 0, 1) if channels_first else wanted)


@given(files_and_windows(), st.floats(-9, 9, width=32), st.floats(-9, 9, width=32), st.booleans())
def test_levels_are_given_exactly_whether_or_not_they_lie_on_a_line(case, times, plus, bent):
    data, window = case
    levels = np.tile(
        np.arange(256, dtype=np.float32) * np.float32(times) + np.float32(plus), (3, 1)
    )
    levels[1, 100:200] += bent * 1e-5
    out = np.empty((1, 3, *window.output_size[::-1]), np.float32)
    assert not image.decode_into(
        [data], [lambda _: window], out, channels_first=True, levels=levels
    )
    assert np.array_equal(
        out[0].transpose(1, 2, 0), levels[np.arange(3), from_kernel(data, window)]
    )


@pytest.mark.parametrize(
    "out",
    [
        np.empty((0, 24, 32, 3), np.uint8),
        np.empty((1, 24, 32, 2), np.uint8),
        np.empty((1, 24, 32, 3), np.float32),
        np.broadcast_to(np.uint8(0), (1, 24, 32, 3)),
    ],
    ids=["short", "channels", "type", "read-only"],
)
def test_an_array_that_does_not_fit_is_refused(out):
    with pytest.raises(ValueError):
        image.decode_into([JPEG], [lambda _: CROP], out)


def test_the_image_loader_fills_batches_from_any_format(tmp_path):
    from raydata.loaders.image_text import get_images_dataloader

    colours = {"a.jpg": (200, 30, 30), "b.png": (30, 200, 30), "c.jpg": (30, 30, 200)}
    for name, colour in colours.items():
        Image.new("RGB", (40, 30), colour).save(tmp_path / name)
    (batch,) = get_images_dataloader(
        tmp_path, batch_size=3, image_size=16, shuffle=False, pin_memory=False
    )
    wanted = np.array(list(colours.values()))[:, :, None, None] / 255
    assert batch.shape == (3, 3, 16, 16)
    assert np.abs(batch.numpy() - wanted).max() < 0.01


def test_threads_do_not_disturb_each_other():
    batch = [encoded(photo(300, 200, seed), optimize=True) for seed in range(4)]
    together = threading.Barrier(len(batch))

    def repeatedly(data):
        together.wait()
        return {image.transcode(data, geometry.whole, 90).data for _ in range(30)}

    with ThreadPoolExecutor(len(batch)) as pool:
        results = list(pool.map(repeatedly, batch))
    assert results == [{image.transcode(data, geometry.whole, 90).data} for data in batch]


def outcome(data, **options):
    try:
        return image.decode(data, **options).pixels
    except BadInput as failure:
        return failure.reason


@settings(max_examples=400)
@given(files(), st.randoms(use_true_random=False), st.sampled_from(["cut", "close", "change"]))
def test_a_damaged_file_fails_as_it_does_without_the_kernel(data, random, damage):
    at = random.randrange(len(data))
    end = {"cut": b"", "close": b"\xff\xd9", "change": random.randbytes(1) + data[at + 1 :]}
    data = data[:at] + end[damage]
    if (header := kernel.header(data)) and header.size[0] * header.size[1] > 1 << 20:
        return
    ours, theirs = outcome(data), outcome(data, native=False)
    if isinstance(ours, str) or isinstance(theirs, str):
        assert str(ours) == str(theirs)
    else:
        assert ours.shape == theirs.shape


def test_only_a_checked_file_is_not_read_to_its_end():
    damaged = JPEG[:-200] + b"\xff\xd9"
    assert from_kernel(damaged, CROP) is None
    assert np.array_equal(from_kernel(damaged, CROP, checked=True), from_kernel(JPEG, CROP))


def test_fill_bytes_may_precede_the_end_marker():
    assert np.array_equal(
        from_kernel(JPEG[:-2] + b"\xff\xff\xff\xd9", CROP), from_kernel(JPEG, CROP)
    )


def test_a_file_in_rgb_is_declined():
    data = encoded(photo(), keep_rgb=True)
    assert from_kernel(data, CROP) is None
    assert psnr(image.decode(data, lambda _: CROP).pixels, expected(data, CROP)) >= 45


@pytest.mark.parametrize(
    "metadata",
    [
        {"xmp": b'<x tiff:Orientation="6"/>'},
        {"xmp": b'<x tiff:Orientation="6"/>', "orientation": 3},
        {"exif": b"Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\x08\0\0\0\0\0\0\0"},
        {"exif": b"Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\4\0\1\0\0\0\x08\0\0\0\0\0\0\0"},
        {"exif": b"Exif\0\0not a TIFF header"},
        {"orientation": 9},
    ],
    ids=["xmp", "both", "little-endian", "long", "broken", "out-of-range"],
)
def test_any_metadata_turns_a_picture_as_in_pillow(metadata):
    data = encoded(photo(), **metadata)
    assert np.array_equal(from_kernel(data, CROP), image.decode(data, lambda _: CROP).pixels)
    assert np.array_equal(outcome(data), outcome(data, native=False))


def test_a_declined_file_has_its_window_chosen_once():
    sizes = []
    image.transcode(JPEG[:-2] + b"extra\xff\xd9", lambda size: sizes.append(size) or CROP, 90)
    assert sizes == [(200, 150)]


@pytest.mark.parametrize("how", ["argument", "environment", "not built"])
def test_without_the_kernel_libjpeg_turbo_does_the_work(how, monkeypatch, caplog):
    if how == "environment":
        monkeypatch.setenv("RAYDATA_KERNEL", "0")
    # Any use of this stand-in raises.
    monkeypatch.setattr(kernel, "_native", None if how == "not built" else object())
    native = how != "argument"
    stored = image.transcode(JPEG, lambda _: CROP, 95, native=native)
    assert psnr(opened(stored.data), expected(JPEG, CROP)) >= 30
    out = np.empty((1, 24, 32, 3), np.uint8)
    assert image.decode_into([JPEG], [lambda _: CROP], out, native=native) == [0]

    kernel.warn_if_missing.cache_clear()
    with caplog.at_level(logging.WARNING, "raydata"):
        kernel.warn_if_missing()
        kernel.warn_if_missing()
    kernel.warn_if_missing.cache_clear()
    assert len(caplog.records) == (0 if how == "argument" else 1)
