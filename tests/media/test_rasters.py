"""Rasters are read exactly, however they were saved, and a region at a time."""

import io
import itertools
import subprocess
import sys
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support.pictures import encoded, photo, put
from support.rasters import as_given, npy, same, tiff, values

from raydata.core.errors import BadInput
from raydata.media import image, mask, targets
from raydata.media.geometry import Window
from raydata.media.raster import values as arrays
from raydata.media.raster.tiles import tiles
from raydata.media.raster_files import open_raster

REGION = 5, 3, 37, 22


def kinds(file):
    return [(entry.kind, entry.count) for entry in file.losses]


def failure(data):
    with pytest.raises(BadInput) as caught:
        open_raster(data).read()
    return caught.value


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32", "float32", "float64"])
def test_every_layout_of_a_tiff_gives_its_values(dtype, tmp_path):
    cuts = {}, {"rowsperstrip": 5}, {"tile": (16, 16)}
    codecs = {}, {"compression": "lzw", "predictor": True}, {"compression": "zstd", "bigtiff": True}
    for bands, planar, order, cut, codec in itertools.product((1, 5), (0, 1), "<>", cuts, codecs):
        pixels = values(dtype, bands)
        data = tiff(pixels, planar, byteorder=order, **cut, **codec)
        assert same(open_raster(data).read(), pixels)
        on_disk = open_raster(str(put(tmp_path / "x.tif", data)))
        assert same(on_disk.read(REGION, [bands - 1, 0]), pixels[3:22, 5:37, [bands - 1, 0]])
        assert not on_disk.losses
        on_disk.close()


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_bands_may_be_pages_and_a_plain_stack_says_what_it_leaves_out(compression):
    pixels = values()
    planes = pixels.transpose(2, 0, 1)
    for array, settings in (
        (pixels, {}),
        (planes, {}),
        (planes, {"ome": True, "metadata": {"axes": "CYX"}}),
        (planes, {"imagej": True}),
    ):
        file = open_raster(as_given(array, compression=compression, **settings))
        assert same(file.read(), pixels) and "pages_dropped" not in dict(kinds(file))
    stack = as_given(planes, metadata=None, compression=compression)
    assert same(open_raster(stack).read(), pixels[..., :1])
    assert kinds(open_raster(stack)) == [("pages_dropped", 12)]
    assert same((file := open_raster(stack, "first")).read(), pixels) and not file.losses


@pytest.mark.parametrize("marked", [0, 1])
def test_overviews_are_neither_read_nor_counted(marked):
    pixels = values(bands=3, size=(128, 96))
    with tifffile.TiffWriter(data := io.BytesIO()) as writer:
        for step in (1, 2, 4):
            kind = {"subfiletype": marked * (step > 1), "photometric": "rgb", "metadata": None}
            writer.write(pixels[::step, ::step], tile=(16, 16), **kind)
    file = open_raster(data.getvalue())
    assert same(file.read(), pixels) and not file.losses


@pytest.mark.parametrize("format", ["tiff", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_regions_are_of_the_upright_picture(format, orientation):
    data = encoded(photo(44, 40), format, orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert same(open_raster(data).read(REGION), upright[3:22, 5:37])


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "YCbCr"])
def test_colours_that_are_no_bands_are_converted(mode):
    picture = photo(40, 24).convert(mode)
    data = encoded(picture, "tiff", compression="jpeg" if mode == "YCbCr" else None)
    wanted = np.atleast_3d(Image.open(io.BytesIO(data)).convert("L" if mode == "1" else "RGB"))
    assert np.abs(open_raster(data).read().astype(int) - wanted).max() <= 2


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_16_bit_png_and_jpeg_2000_keep_every_bit(bands):
    pixels = values(bands=bands)
    assert same(open_raster(imagecodecs.png_encode(pixels.squeeze())).read(), pixels)
    assert same(open_raster(imagecodecs.jpeg2k_encode(pixels.squeeze(), 0)).read(), pixels)


def test_nan_survives_where_gdal_leaves_it_out_of_the_values():
    pixels = values("float32", 1, (32, 16))
    pixels[:, 16:] = np.nan
    layout = {"shape": (16, 32), "dtype": "f4", "tile": (16, 16), "metadata": None}
    sparse = iter([pixels[:, :16, 0], None])
    nan = [(42113, "s", 0, "nan", True)]
    assert same(
        open_raster(as_given(sparse, compression="zlib", extratags=nan, **layout)).read(), pixels
    )
    pixels[3, 4] = np.nan
    halves = np.ascontiguousarray(np.split(pixels[..., 0], 2, axis=1))
    masked = (imagecodecs.lerc_encode(np.nan_to_num(h), masks=~np.isnan(h)) for h in halves)
    assert same(open_raster(as_given(masked, compression="lerc", **layout)).read(), pixels)
    masked = imagecodecs.lerc_encode(np.nan_to_num(halves), masks=~np.isnan(halves), planar=True)
    layout |= {"shape": (16, 16, 2), "planarconfig": "contig", "photometric": "minisblack"}
    two_bands = open_raster(as_given(iter([masked]), compression="lerc", **layout))
    assert same(two_bands.read(), halves.transpose(1, 2, 0))


def test_12_bits_are_not_stretched_to_16():
    pixels = values(bands=1) >> 4
    pgm = b"P5 40 24 4095\n" + pixels.astype(">u2").tobytes()
    for data in (pgm, imagecodecs.jpeg2k_encode(pixels[..., 0], 0, bitspersample=12)):
        assert same(open_raster(data).read(), pixels)


def test_arrays_in_any_order_and_a_guess_at_their_bands_is_told():
    pixels = values("int16")
    for array in (pixels, np.asfortranarray(pixels), pixels.astype(">i2"), pixels[None]):
        assert same((file := open_raster(npy(array))).read(), pixels) and not file.losses
    assert same(open_raster(npy(pixels[..., 0])).read(), pixels[..., :1])
    assert same(open_raster(npy(pixels[..., 0]), "first").read(), pixels[..., :1])
    first = open_raster(npy(pixels.transpose(2, 0, 1)))
    assert same(first.read(), pixels) and "--band-axis last" in str(*first.losses)
    cube = values(bands=200)
    assert same((unclear := open_raster(npy(cube))).read(), cube)
    assert "--band-axis first" in str(*unclear.losses)
    told = open_raster(npy(cube.transpose(2, 0, 1)), "first")
    assert same(told.read(), cube) and not told.losses


def test_bad_files_fail_with_their_cause():
    pixels = values()
    for data in (npy(pixels), tiff(pixels), tiff(pixels, tile=(16, 16), compression="zlib")):
        assert failure(data[:-100]).reason == "truncated"
    assert failure(b"").reason == "empty" and failure(b"II*\0junk").reason == "corrupt"
    assert "pickle" in failure(npy(np.array([[{}]]))).message
    assert (
        failure(npy(np.zeros(9))).reason == failure(npy(np.zeros((2,) * 4))).reason == "not_image"
    )
    assert failure(npy(np.zeros((9, 9), complex))).reason == "unsupported"
    assert failure(npy(np.zeros((0, 9)))).reason == "empty"
    assert "4,096" in failure(tiff(np.zeros((2, 2, 4097), np.uint8))).message


def test_damage_anywhere_is_a_bad_input_or_a_picture():
    random, pixels = np.random.default_rng(0), values(bands=5, size=(20, 18))
    samples = tiff(pixels), tiff(pixels, True, tile=(16, 16), compression="lzw"), npy(pixels)
    for data in (*samples, as_given(pixels, compression="zlib")):
        for _ in range(100):
            damaged = bytearray(data)
            damaged[random.integers(4, 400)] = random.integers(256)
            for read in (image.decode, lambda data: open_raster(data).read()):
                try:
                    read(bytes(damaged))
                except BadInput as error:
                    assert error.message


def test_a_scene_past_the_limits_is_refused_whole_and_read_in_tiles(tmp_path):
    """All but one of its segments are left out, as GDAL does where there is no data."""
    corner, side = values(bands=4, size=(512, 512)), 40 * 512
    segments = (corner if at == 0 else None for at in range(40 * 40))
    layout = {"photometric": "minisblack", "planarconfig": "contig", "tile": (512, 512)}
    tifffile.imwrite(
        path := tmp_path / "x.tif",
        segments,
        shape=(side, side, 4),
        dtype="uint16",
        compression="zlib",
        extratags=[(42113, "s", 0, "7", True)],
        **layout,
    )
    assert failure(path.read_bytes()).reason == "too_large"
    assert "--tile" in failure(path.read_bytes()).message
    file = open_raster(str(path))
    tracemalloc.start()
    firsts = [
        file.read(tile.box)[0, 0].tolist()
        for tile in itertools.islice(tiles(file.size, 500, 0), 90)
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    file.close()
    assert firsts[:3] == [corner[0, 0].tolist(), corner[0, 500].tolist(), [7] * 4]
    assert peak < 64 << 20
    with pytest.raises(BadInput, match="1,000,000"):
        next(tiles(file.size, 16, 0))


@pytest.mark.parametrize("scene", [(100, 64), (32, 32), (33, 20), (5, 200)])
@pytest.mark.parametrize("overlap", [0, 7, 31])
def test_tiles_are_whole_and_cover_the_scene(scene, overlap):
    found, covered = list(tiles(scene, 32, overlap)), np.zeros(scene, bool)
    for tile in found:
        left, top, right, bottom = tile.box
        covered[left:right, top:bottom] = True
        assert right <= scene[0] and bottom <= scene[1]
    assert covered.all() and len({tile.box for tile in found}) == len(found)
    assert {tile.size for tile in found} == {(min(32, scene[0]), min(32, scene[1]))}
    assert [tile.is_last for tile in found] == [False] * (len(found) - 1) + [True]
    assert set(np.diff(sorted({tile.box[0] for tile in found}))[:-1]) <= {32 - overlap}


def test_tiffs_that_pillow_refuses_or_misreads_are_pictures_masks_and_depth_maps():
    deep = values()
    wanted = np.rint(deep[..., :3] / 257)
    planar = tiff(deep[..., :3], True, photometric="rgb")
    floats = tiff((deep[..., :3] / 65535).astype("f4"), photometric="rgb")
    for data in (tiff(deep), as_given(deep), planar, floats):
        assert np.abs(image.decode(data).pixels - wanted).max() <= 1
        assert image.upright_size(data) == (40, 24)
    assert sorted(kinds(image.decode(tiff(deep)))) == [("bands_dropped", 1), ("bits_dropped", 1)]
    swapped = {"byteorder": ">", "compression": "zlib"}
    depth, classes = values("float32", 1)[..., 0], (deep[..., 0] >> 7).astype("i2")
    assert same(targets.decode_depth(tiff(depth, **swapped)).array, depth)
    assert (mask.decode(tiff(classes, **swapped)).array == classes).all()


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
@pytest.mark.parametrize("bicubic", [False, True])
def test_a_resize_is_pillows_in_each_band(dtype, bicubic):
    pixels, box = values(dtype, 5, (90, 70)), (30.5, 20.25, 70, 51)
    out = arrays.render(pixels, Window(box, (17, 12), flip=True, bicubic=bicubic))
    for band in range(5):
        plane = Image.fromarray(pixels[..., band].astype("f4"))
        wanted = np.asarray(plane.resize((17, 12), 3 if bicubic else 2, box))[:, ::-1]
        assert np.abs(out[..., band] - wanted).max() <= (0.01 if dtype == "float32" else 0.51)
    assert out.dtype == dtype
    assert same(arrays.render(pixels, Window(REGION, (32, 19))), pixels[3:22, 5:37])


@pytest.mark.parametrize(("dtype", "gap"), [("int16", -9999), ("float32", np.nan), ("f4", -3.4e38)])
def test_no_data_mixes_into_no_value_and_counts_in_no_statistic(dtype, gap):
    pixels = np.full((40, 40, 2), 300, dtype)
    pixels[:, :20, 0] = gap
    out = arrays.render(pixels, Window((0, 0, 40, 40), (16, 16)), gap)
    assert same(out[:, :8, 0], pixels[:16, :8, 0])
    assert np.allclose(out[:, 8:, 0], 300) and np.allclose(out[..., 1], 300)
    assert arrays.moments(pixels, gap).tolist() == [[800, 1600], [300, 300], [0, 0]]
    assert not arrays.stretched(pixels, gap)[:, :20].any()


@pytest.mark.slow
def test_a_build_of_photos_imports_neither_library(photos, tmp_path):
    code = (
        "import sys; from raydata.cli.main import main\n"
        f"main(['images', {str(photos)!r}, '--out', {str(tmp_path / 'out')!r}, '--workers', '0'])\n"
        "assert 'raydata.media.image' in sys.modules\n"
        "assert not {'tifffile', 'imagecodecs'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
