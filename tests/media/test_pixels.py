"""Pixels against Pillow and torchvision."""

import struct
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from support.pictures import encoded, opened, photo, psnr, reference

from raydata.core.errors import BadInput
from raydata.core.options import Pixels
from raydata.core.seeds import Draws
from raydata.media import geometry, image
from raydata.media.encode import encode

pillow_heif.register_heif_opener()


@pytest.fixture(autouse=True, scope="module", params=["1", "0"], ids=["kernel", "no kernel"])
def kernel_switch(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYDATA_KERNEL", request.param)
        yield


def decode(data, **options):
    pixels = Pixels(**options)
    return image.decode(data, lambda s: geometry.fit(s, pixels), pixels.mode, pixels.srgb).pixels


def png(width, height, depth, colour, rows, *extra):
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)), *extra]
    chunks += [(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))), (b"IEND", b"")]
    framed = (
        struct.pack(">I", len(b)) + n + b + struct.pack(">I", zlib.crc32(n + b)) for n, b in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@given(
    st.integers(8, 1400), st.integers(8, 1400), st.sampled_from([24, 64, 256]), st.integers(1, 8)
)
def test_any_jpeg_scores_45_db_against_the_reference(width, height, size, orientation):
    data = encoded(photo(width, height), orientation=orientation)
    assert psnr(decode(data, size=size), reference(data, size)) >= 45


@pytest.mark.parametrize("size", [(2101, 1403), (4101, 4503)])
def test_scaled_decoding_of_large_photos_scores_45_db(size):
    data = encoded(photo(*size), orientation=6)
    assert psnr(decode(data), reference(data)) >= 45


@pytest.mark.parametrize("format", ["png", "webp", "tiff", "bmp", "gif", "avif", "heif"])
def test_every_format_matches_the_reference(format):
    settings = {"compression": "jpeg"} if format == "tiff" else {}
    data = encoded(photo(), format, None if format in ("bmp", "gif") else 6, **settings)
    assert psnr(decode(data, size=64), reference(data, 64)) >= 45


@pytest.mark.parametrize(
    "mode, settings", [("CMYK", {}), ("L", {}), ("RGB", {"progressive": True})]
)
def test_every_kind_of_jpeg_matches_the_reference(mode, settings):
    data = encoded(photo().convert(mode), **settings)
    assert psnr(decode(data, size=64), reference(data, 64)) >= 45


def test_stray_bytes_that_pillow_forgives_are_forgiven():
    data = encoded(photo()).replace(b"\xff\xda", b"\0\0\0\xff\xda", 1)
    assert psnr(decode(data, size=64), reference(data, 64)) >= 45


def test_a_result_is_not_overwritten_by_the_next_image():
    for options in ({"fit": "none"}, {"size": 64}, {"size": 150}, {"fit": "shortest", "size": 150}):
        first = decode(encoded(photo(seed=1)), **options)
        before = first.copy()
        decode(encoded(photo(seed=2)), **options)
        assert (first == before).all()


@given(
    st.sampled_from([(341, 256), (97, 403), (900, 1100)]),
    st.sampled_from([8, 48, 224]),
    st.sampled_from(
        [
            {"subsampling": "4:2:0"},
            {"subsampling": "4:4:4"},
            {"progressive": True},
            {"restart_marker_rows": 1},
            {"orientation": 3},
        ]
    ),
    st.sampled_from(["RGB", "L"]),
    st.integers(0, 1000),
)
def test_stopping_below_the_crop_changes_no_pixel(size, side, settings, mode, seed):
    data = encoded(photo(*size).convert(mode), **settings)
    box = geometry.random_box(*size, (0.08, 1), (-0.29, 0.29), Draws(seed).uniform)
    whole, stopped = (
        image.decode(data, lambda _: geometry.Window(box, (side, side)), checked=checked).pixels
        for checked in (False, True)
    )
    assert (whole == stopped).all()


def test_only_a_checked_file_may_be_damaged_below_the_crop():
    data = encoded(photo(200, 600))
    data, top = data[: len(data) // 2] + b"\xff\xd9", geometry.Window((0, 0, 200, 200), (64, 64))
    wanted = photo(200, 600).resize((64, 64), Image.Resampling.BILINEAR, top.box)
    assert psnr(image.decode(data, lambda _: top, checked=True).pixels, wanted) >= 35
    with pytest.raises(BadInput, match="truncated"):
        image.decode(data, lambda _: top)


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_16_bits_are_scaled_not_clipped(format):
    ramp = Image.fromarray(np.array([[0, 257 * 64, 257 * 200, 65535]], np.uint16))
    data = encoded(ramp, format, quality=None)
    assert decode(data, fit="none")[0, :, 0].tolist() == [0, 64, 200, 255]


def test_transparency_is_composited_on_white_or_kept():
    pixels = [[[255, 0, 0, 0], [0, 0, 0, 128], [0, 0, 255, 255]]]
    data = encoded(Image.fromarray(np.array(pixels, np.uint8)), "png")
    assert decode(data, fit="none").tolist() == [[[255] * 3, [127] * 3, [0, 0, 255]]]
    assert decode(data, fit="none", mode="RGBA").tolist() == pixels


@pytest.mark.parametrize(
    "data",
    [
        png(2, 1, 8, 3, [b"\1\0"], (b"PLTE", b"\0\0\0\x09\x09\x09"), (b"tRNS", b"\xff\0")),
        png(2, 1, 4, 0, [b"\x50"], (b"tRNS", b"\0\5")),
        png(2, 1, 16, 0, [b"\x12\x34\0\0"], (b"tRNS", b"\x12\x34")),
        png(2, 1, 16, 2, [b"\x12\x34" * 3 + bytes(6)], (b"tRNS", b"\x12\x34" * 3)),
    ],
    ids=["palette", "grey-4", "grey-16", "rgb-16"],
)
def test_a_transparent_colour_becomes_white(data):
    assert decode(data, fit="none").tolist() == [[[255] * 3, [0] * 3]]


def test_colour_profiles_are_converted_only_on_request():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    data = encoded(Image.new("RGB", (16, 16), (250, 0, 0)), icc_profile=swapped)
    assert np.abs(decode(data, size=8)[4, 4] - np.array([250, 0, 0])).max() < 6
    assert np.abs(decode(data, size=8, srgb=True)[4, 4] - np.array([0, 0, 250])).max() < 6


@pytest.mark.parametrize(
    "options, size",
    [
        ({"size": "64x32"}, (64, 32)),
        ({"size": 60, "fit": "shortest"}, (80, 60)),
        ({"size": 60, "fit": "longest"}, (60, 45)),
        ({"size": 60, "fit": "pad"}, (60, 60)),
        ({"size": (30, 90), "fit": "stretch"}, (30, 90)),
        ({"fit": "none"}, (200, 150)),
        ({"size": 300, "fit": "shortest"}, (400, 300)),
        ({"size": 180, "no_upscale": True}, (200, 150)),
        ({"size": 300, "fit": "pad", "no_upscale": True}, (300, 300)),
    ],
)
def test_each_fit_gives_its_size(options, size):
    assert decode(encoded(photo()), **options).shape == (size[1], size[0], 3)


def test_padding_letterboxes_and_grey_is_pillows():
    data = encoded(photo(200, 100))
    boxed = ImageOps.pad(opened(data), (60, 60), Image.Resampling.BILINEAR)
    assert psnr(decode(data, size=60, fit="pad"), boxed) >= 45
    assert psnr(decode(data, size=60, fit="pad", mode="L")[..., 0], boxed.convert("L")) >= 45


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("encoding, least", [("png", 99), ("jpeg", 30), ("webp", 30)])
def test_encodings_hold_the_pixels(mode, encoding, least):
    pixels = decode(encoded(photo()), size=128, mode=mode)
    stored = opened(encode(pixels, encoding, 95))
    assert stored.format.lower() == encoding
    assert psnr(stored.convert(mode), pixels.squeeze()) >= least


JPEG = encoded(photo())


@pytest.mark.parametrize(
    "data, reason",
    [
        (b"", "empty"),
        (b"<html></html>", "not_image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not_image"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "truncated"),
        (encoded(photo(), "png")[:3000], "truncated"),
        (png(17000, 17000, 8, 0, [b""]), "too_large"),
        (png(90000, 90000, 8, 0, [b""]), "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_fail_with_their_reason(data, reason):
    with pytest.raises(BadInput) as failure:
        decode(data)
    assert failure.value.reason == reason


def test_a_200_megapixel_photo_is_within_the_limit():
    data = encoded(Image.new("L", (16320, 12240), 90), orientation=1)
    assert (decode(data) == 90).all()


def test_a_sliver_is_not_blown_up_past_the_limit():
    with pytest.raises(BadInput, match="too_large"):
        decode(encoded(Image.new("L", (1, 60000))), fit="shortest")


def test_heic_without_its_extra_says_what_to_install(monkeypatch):
    data = encoded(photo(), "heif")
    image._heif_reader.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(BadInput, match="unsupported.*`heic` extra"):
        decode(data)


@given(st.sampled_from(["jpeg", "png", "webp", "gif", "tiff", "bmp"]), st.randoms())
def test_damaged_bytes_give_pixels_or_a_failure_and_never_another_error(format, random):
    data = bytearray(encoded(photo(40, 30), format, quality=None if format == "tiff" else 80))
    for _ in range(4):
        data[random.randrange(min(len(data), 400))] = random.randrange(256)
    try:
        assert decode(bytes(data), size=16).shape == (16, 16, 3)
    except BadInput as failure:
        assert failure.message


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_pillow_resizes_alike_where_the_resizer_is_not_installed(channels, monkeypatch):
    from raydata.media import pixels

    whole = np.asarray(
        photo().convert("L" if channels == 1 else "RGBX" if channels == 4 else "RGB")
    )
    source = whole.reshape(150, 200, -1)[..., :3]  # with 4, colours lie in four bytes each
    arguments = source, (10.5, 4, 180, 140.25), (64, 48)
    wanted = pixels.resize(*arguments)
    monkeypatch.setattr(pixels, "_has_resizer", lambda: False)
    got = pixels.resize(*arguments)
    assert got.shape == wanted.shape and np.abs(got.astype(int) - wanted).max() <= 1
