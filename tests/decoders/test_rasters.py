"""Deep pictures and tiles go through builds, readers and every change to a dataset."""

import base64
import io
import json
import tarfile
import zipfile

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.checks import checksums, decoded, failures, reasons
from support.pictures import encoded, opened, photo, put
from support.rasters import channels_last, npy, same, tiff, values
from torchvision.transforms import v2

import raydata
from raydata import ImageFolder, PairFolders
from raydata.cli.main import main
from raydata.core.errors import UsageError
from raydata.decoders import scenes

FORMATS = ["parquet", "webdataset", "lmdb", "hdf5"]


def build(source, out, **options):
    source = source if isinstance(source, ImageFolder | PairFolders) else ImageFolder(source)
    return raydata.build(source, out, workers=0, **options)


def pictures(out, column="image", **options):
    return {s["key"]: channels_last(s[column]) for s in raydata.open_dataset(out, **options)}


def all_same(found, wanted):
    return found.keys() == wanted.keys() and all(same(found[key], wanted[key]) for key in wanted)


def ledger(result):
    return {entry["kind"]: entry["count"] for entry in result["ledger"]}


def scenes_in(folder, count=3, **settings):
    saved = {f"{n}.tif": values(seed=n, **settings) for n in range(count)}
    for name, pixels in saved.items():
        put(folder / name, tiff(pixels, tile=(16, 16), compression="zlib"))
    return saved


def under(sample, whole, side):
    x, y = sample["tile_x"], sample["tile_y"]
    return whole[y : y + side, x : x + side]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("encode", [None, "keep"])
def test_a_mixed_folder_loses_no_bit_in_any_format_conversion_or_export(format, encode, tmp_path):
    saved = {
        "a.tif": values(),
        "b.tiff": values("float32", 3, (9, 30)),
        "c.png": values("uint16", 3),
        "d.npy": values("int16", 7),
        "e.png": values("uint8", 4),
        "f.npy": values("float32", 1),
    }
    saved["b.tiff"][0, :3, 0] = np.nan, np.inf, -0.0
    for name, pixels in saved.items():
        save = {"png": imagecodecs.png_encode, "npy": npy}.get(name[2:], tiff)
        put(tmp_path / "in" / name, save(pixels))
    result = build(
        tmp_path / "in", out := tmp_path / "out", dtype="keep", format=format, encode=encode
    )
    assert ledger(result) == {"mixed_bands": 0} and all_same(pictures(out), saved)
    assert list(pictures(out, filter="bands = 3 and dtype = 'uint16'")) == ["c.png"]
    other = FORMATS[FORMATS.index(format) - 1]
    assert main(f"convert {out} --out {tmp_path}/copy --format {other} --workers 0".split()) == 0
    assert all_same(pictures(tmp_path / "copy"), saved) and main(["verify", str(out)]) == 0
    raydata.export(out, tmp_path / "files")
    build(tmp_path / "files", tmp_path / "again", dtype="keep")
    again = pictures(tmp_path / "again")
    assert all_same({key[0]: again[key] for key in again}, {key[0]: saved[key] for key in saved})


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("encode", ["raw", "tiff"])
def test_tiles_survive_an_update_and_a_repair(format, encode, tmp_path):
    saved, out = scenes_in(source := tmp_path / "in"), tmp_path / "out"
    put(source / "0.tif", tiff(saved["0.tif"] % 200, nodata=0))  # which 8 bits could hold
    saved["0.tif"] %= 200
    put(source / "bad.tif", tiff(values(), tile=(16, 16))[:-100])  # in its last tile
    options = {"dtype": "keep", "tile": 20, "overlap": 4, "format": format, "encode": encode}

    def check(result):
        assert (result["inputs"], result["failed"]) == (len(saved) + 1, 1)
        samples = list(raydata.open_dataset(out))
        assert len(samples) == result["rows"] == 6 * len(saved)
        for sample in samples:
            assert same(channels_last(sample["image"]), under(sample, saved[sample["source"]], 20))
            assert (sample["scene_width"], sample["original_width"]) == (40, 20)

    check(build(source, out, shard_size=4, **options))
    assert failures(out)["bad.tif"]["reason"] == "truncated"
    saved |= {"1.tif": values(seed=8), "x#1.tif": values(seed=9)}
    for name in ("1.tif", "x#1.tif"):
        put(source / name, tiff(saved[name]))
    check(build(source, out, shard_size=4, update=True, **options))
    before = checksums(out)
    shard = out / before[0][0]
    data = bytearray(shard.read_bytes())
    data[data.find(raydata.open_dataset(out, decode=False)[7]["image"][:400]) + 390] ^= 1
    shard.write_bytes(data)
    (source / "0.tif").unlink()  # its tiles are sound, so they are copied
    assert main(["verify", str(out)]) == 1
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0
    assert checksums(out) == before
    raydata.export(out, tmp_path / "files")
    with tifffile.TiffFile(tmp_path / "files/0_0.tiff") as file:
        assert same(file.asarray(), saved["0.tif"][:20, :20])
        assert file.pages.first.tags[42113].value == "0"


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_a_crop_keeps_the_values_and_inspect_gives_what_normalize_takes(dtype, tmp_path, capsys):
    saved = scenes_in(tmp_path / "in", dtype=dtype, size=(40, 24))
    build(tmp_path / "in", out := tmp_path / "out", dtype="keep")
    middle = {key: pixels[:, 8:32] for key, pixels in saved.items()}
    assert all_same(pictures(out, size=24), middle)
    build(tmp_path / "in", tmp_path / "cut", dtype="keep", size=24, format="hdf5")
    assert all_same(pictures(tmp_path / "cut"), middle)
    (batch,) = raydata.Loader(raydata.open_dataset(out, size=24), 3, evaluate=True)
    assert all_same(
        dict(zip(batch["key"], map(channels_last, batch["image"]), strict=True)), middle
    )

    main(["inspect", str(out), "--json"])
    bands = json.loads(capsys.readouterr().out)["bands"]
    every = np.stack([*saved.values()]).reshape(-1, 13).astype(float)
    assert np.allclose(bands["mean"], every.mean(0)) and np.allclose(bands["std"], every.std(0))
    main(["inspect", str(out)])
    assert f"normalize   {bands['mean'], bands['std']}\n" in capsys.readouterr().out
    wanted = (saved["0.tif"] - every.mean(0)) / every.std(0)
    normalize = bands["mean"], bands["std"]
    assert np.allclose(pictures(out, normalize=normalize)["0.tif"], wanted, atol=1e-4)
    (batch,) = raydata.Loader(
        raydata.open_dataset(out, size=24, normalize=normalize), 3, evaluate=True
    )
    assert np.allclose(channels_last(batch["image"][0]), wanted[:, 8:32], atol=1e-4)
    flipped = pictures(out, normalize=normalize, transform=v2.RandomHorizontalFlip(1))
    assert np.allclose(flipped["0.tif"], wanted[:, ::-1], atol=1e-4)
    with pytest.raises(UsageError, match="raydata inspect"):
        pictures(out, normalize=True)


@pytest.mark.parametrize("given", [False, True])
def test_no_data_is_stored_left_out_of_statistics_and_normalised_to_0(given, tmp_path):
    pixels = values("int16", 2, (24, 24)) // 100
    pixels[:8] = -9999
    put(tmp_path / "in/a.tif", tiff(pixels, nodata=None if given else -9999))
    nodata = {"nodata": -9999} if given else {}
    bands = build(tmp_path / "in", out := tmp_path / "out", dtype="keep", **nodata)["bands"]
    assert np.allclose(bands["mean"], pixels[8:].mean((0, 1)))
    sample = raydata.open_dataset(out)[0]
    assert same(channels_last(sample["image"]), pixels) and sample["nodata"] == -9999
    for transform in (None, v2.Identity()):
        normalize = bands["mean"], bands["std"]
        (normalised,) = pictures(out, size=12, normalize=normalize, transform=transform).values()
        assert not normalised[:4].any() and 0 < np.abs(normalised).max() < 3
    result = build(tmp_path / "in", tmp_path / "grey", range="-400,400", bands=1, **nodata)
    assert ledger(result) == {"nodata_blackened": 1}


def test_a_range_maps_every_file_alike_and_bands_are_taken_in_the_order_given(tmp_path):
    ramp = np.linspace(-1000, 400, 40 * 24 * 5).reshape(24, 40, 5)
    hot = ramp.copy()
    hot[0, 0] = 3000
    saved = {"a.tif": ramp.astype("f4"), "b.npy": hot.astype("f4"), "c.tif": ramp.astype("i2")}
    for name, pixels in saved.items():
        put(tmp_path / "in" / name, npy(pixels) if name.endswith("npy") else tiff(pixels))
    put(tmp_path / "in/d.png", encoded(photo(40, 24), "png"))
    for bands, encode in (([3, 2, 1], "png"), ([4], "raw"), ([4, 0, 1, 2, 3], "tiff")):
        out, names = tmp_path / encode, ",".join(map(str, bands))
        flags = f"--bands {names} --range -1000,400 --fit none --encode {encode} --workers 0"
        assert main(f"images {tmp_path}/in --out {out} {flags}".split()) == 0
        result = build(
            tmp_path / "in", out, bands=bands, range=(-1000, 400), fit="none", encode=encode
        )
        assert ledger(result) == {"values_clipped": 1}
        assert failures(out)["d.png"]["reason"] == "missing_band"
        found = pictures(out)
        for name, pixels in saved.items():
            wanted = ((pixels[..., bands].astype(float) + 1000) / 1400 * 255).clip(0, 255)
            assert found[name].dtype == np.uint8 and np.abs(found[name] - wanted).max() <= 0.501
        normalised = pictures(out, normalize=(result["bands"]["mean"], result["bands"]["std"]))
        every = np.stack([*normalised.values()])
        assert np.allclose([every.mean(), every.std()], [0, 1], atol=1e-3)


def test_without_the_flags_the_ledger_names_them(tmp_path):
    put(tmp_path / "in/a.tif", tiff(values()))
    put(tmp_path / "in/b.tif", tiff(values("float32", 3), photometric="rgb"))
    put(tmp_path / "in/c.npy", npy(values()))
    result = build(tmp_path / "in", tmp_path / "out")
    assert result["written"] == 2 and all("--dtype keep" in line for line in result["warnings"])
    assert ledger(result) == {"bands_dropped": 1, "bits_dropped": 2, "passed_over": 1}
    put(tmp_path / "arrays/c.npy", npy(values()))
    with pytest.raises(UsageError, match="dtype keep"):
        build(tmp_path / "arrays", tmp_path / "none")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L"])
def test_a_tile_of_any_file_is_a_part_of_the_picture_that_it_would_be(mode, tmp_path):
    clear = photo(50, 40).convert("RGBA")
    clear.putalpha(photo(50, 40, seed=1).convert("L"))
    floats = np.linspace(0, 200, 2000, dtype="f4").reshape(40, 50)  # the first tile is under 1
    floats[:32, :32] /= 200
    files = {"a.jpg": encoded(photo(50, 40), orientation=6), "d.tif": tiff(floats)}
    files |= {f"b.{kind}": encoded(clear, kind) for kind in ("png", "tiff")}
    files |= {"c.tif": encoded(photo(50, 40).convert("P"), "tiff")}
    for name, data in files.items():
        put(tmp_path / "in" / name, data)
    whole = build(tmp_path / "in", tmp_path / "whole", fit="none", encode="png", mode=mode)
    tiled = build(tmp_path / "in", tmp_path / "tiles", tile=32, encode="png", mode=mode)
    assert ledger(tiled) == ledger(whole) and tiled["rows"] == 20
    wanted = pictures(tmp_path / "whole")
    for sample in raydata.open_dataset(tmp_path / "tiles"):
        assert same(channels_last(sample["image"]), under(sample, wanted[sample["source"]], 32))


def test_tiles_are_fitted_and_small_scenes_are_told(tmp_path):
    put(tmp_path / "in/a.png", encoded(large := photo(64, 32), "png"))
    put(tmp_path / "in/b.png", encoded(photo(20, 32), "png"))
    assert ledger(build(tmp_path / "in", tmp_path / "out", tile=32)) == {"small_scenes": 1}
    build(tmp_path / "in", tmp_path / "pad", tile=32, fit="pad", no_upscale=True)
    assert {each.shape for each in pictures(tmp_path / "pad").values()} == {(32, 32, 3)}
    rows = decoded(ImageFolder(tmp_path / "in"), tile=32, size=16, encode="png")["a.png"]
    wanted = large.crop((32, 0, 64, 32)).resize((16, 16), Image.Resampling.BILINEAR)
    assert np.abs(np.asarray(opened(rows[1]["image"]), int) - wanted).max() <= 1


def test_no_split_cuts_a_scene_and_a_tables_columns_keep_their_values(tmp_path):
    saved = scenes_in(tmp_path / "in", 12, bands=1)
    lines = [f"{name},p{at // 2},RGB,7" for at, name in enumerate(saved)]
    put(tmp_path / "list.csv", "\n".join(["path,patient,bands,tile_x", *lines]).encode())
    for group in (None, "patient"):
        source = ImageFolder(tmp_path / "in", list=tmp_path / "list.csv", group_col=group)
        build(source, out := tmp_path / f"by-{group}", dtype="keep", tile=16)
        sides = [raydata.open_dataset(out, split=s, val_fraction=0.5) for s in ("train", "val")]
        train, val = ({sample[group or "source"] for sample in side} for side in sides)
        assert train and val and not train & val
    assert {(s["table_bands"], s["table_tile_x"]) for s in sides[0]} == {("RGB", 7)}


@pytest.mark.parametrize("container", ["folder", "zip", "tar"])
@pytest.mark.parametrize("kind", ["tif", "png", "npy"])
def test_masks_are_cut_with_their_scene_wherever_it_lies(container, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_HELD_BYTES", 100)
    pixels, classes = values(), values("uint8", 1, seed=1)[..., 0] % 151
    save = {"tif": lambda a: tiff(a, tile=(16, 16)), "png": imagecodecs.png_encode, "npy": npy}
    paths = []
    for folder, name, data in (
        ("x", "a.tif", tiff(pixels)),
        ("y", f"a.{kind}", save[kind](classes)),
    ):
        file = put(tmp_path / folder / name, data)
        paths.append(file.parent if container == "folder" else tmp_path / f"{folder}.{container}")
        if container == "zip":
            with zipfile.ZipFile(paths[-1], "w") as archive:
                archive.write(file, name)
        elif container == "tar":
            with tarfile.open(paths[-1], "w") as archive:
                archive.add(file, name)
    options = {"dtype": "keep", "tile": 16, "mask_map": "0=255,1-150=0-149"}
    assert build(PairFolders(*paths), tmp_path / "out", **options)["rows"] == 6
    shifted = np.where(classes == 0, 255, classes - 1)
    for sample in raydata.open_dataset(tmp_path / "out"):
        assert same(channels_last(sample["image"]), under(sample, pixels, 16))
        assert (sample["mask"].numpy() == under(sample, shifted, 16)).all()


def test_a_mask_that_does_not_fit_fails_its_whole_scene(tmp_path):
    late = np.zeros((24, 40), np.uint8)
    late[-1, -1] = 9
    for name, classes in (("a", late), ("b", late[:, :39]), ("c", late * 0)):
        put(tmp_path / f"x/{name}.tif", tiff(values()))
        put(tmp_path / f"y/{name}.tif", tiff(classes))
    source = PairFolders(tmp_path / "x", tmp_path / "y")
    found = reasons(decoded(source, dtype="keep", tile=16, mask_map="0=0"))
    assert found == {"a.tif": "unmapped_mask", "b.tif": "size_mismatch"}


@pytest.mark.parametrize("encode", ["tiff", "raw"])
def test_target_rasters_and_depth_maps_follow_tiles_and_crops(encode, tmp_path):
    pixels, large, depth = values(bands=2), values("f4", 5, (80, 48)), values("f4", 1)[..., 0]
    for folder, array in (("x", pixels), ("large", large), ("depth", depth)):
        put(tmp_path / folder / "a.tif", tiff(array))
    options = {"dtype": "keep", "tile": 20, "encode": encode}
    for folder, target in (("large", "image"), ("depth", "depth")):
        source = PairFolders(tmp_path / "x", tmp_path / folder)
        build(source, tmp_path / f"to-{target}", target=target, **options)
    for sample in raydata.open_dataset(tmp_path / "to-image", size=(20, 10)):
        x, y = 2 * sample["tile_x"], 2 * sample["tile_y"] + 10
        assert same(channels_last(sample["target"]), large[y : y + 20, x : x + 40])
    for sample in raydata.open_dataset(tmp_path / "to-depth"):
        assert same(sample["target"].numpy(), under(sample, depth, 20))


def test_a_transform_may_change_the_bands_and_drop_tiles(tmp_path):
    saved = scenes_in(tmp_path / "in", 1)["0.tif"].astype("f4")

    def index(sample):
        near, red = (sample["image"][..., band].astype("f4") for band in (7, 3))
        return None if sample["tile_y"] else {**sample, "image": near - red}

    result = build(tmp_path / "in", out := tmp_path / "out", dtype="keep", tile=20, transform=index)
    wanted = saved[:20, :, 7:8] - saved[:20, :, 3:4]
    assert all_same(pictures(out), {"0.tif#0": wanted[:, :20], "0.tif#1": wanted[:, 20:]})
    assert np.allclose(result["bands"]["mean"], wanted.mean(dtype=float))


def test_the_report_and_the_measures_see_rasters_stretched_and_say_so(tmp_path, capsys):
    dim = np.asarray(photo(64, 48)).astype("u2")
    put(tmp_path / "in/a.tif", tiff(np.dstack([dim, dim]) + 1000))
    put(tmp_path / "in/b.tif", tiff(np.dstack([dim, dim]) * 7))
    build(tmp_path / "in", out := tmp_path / "out", dtype="keep")
    assert main(f"annotate {out} --stats --workers 0".split()) == 0
    assert "seen stretched" in "".join(capsys.readouterr())
    assert len({sample["phash"] for sample in raydata.open_dataset(out)}) == 1
    assert main(f"report {out} --out {tmp_path}/page.html".split()) == 0
    page = (tmp_path / "page.html").read_text()
    shown = page.partition("base64,")[2].partition('"')[0]
    thumbnail = np.asarray(Image.open(io.BytesIO(base64.b64decode(shown))))
    assert thumbnail.min() < 10 and thumbnail.max() > 245 and "are stretched" in page


def test_other_tools_read_the_values(tmp_path):
    (pixels,) = scenes_in(tmp_path / "in", 1).values()
    build(tmp_path / "in", tmp_path / "tars", dtype="keep", format="webdataset")
    with tarfile.open(tmp_path / "tars/part-00000.tar") as tar:
        assert same(
            tifffile.imread(io.BytesIO(tar.extractfile("000000000000.tiff").read())), pixels
        )
    build(tmp_path / "in", tmp_path / "h5", dtype="keep", format="hdf5", tile=24)
    with h5py.File(tmp_path / "h5/part-00000.h5") as file:
        assert same(file["x_data"][1], pixels[:, 16:])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dtype keep --range 0,1", "give one"),
        ("--dtype keep --encode jpeg", "--encode tiff or raw"),
        ("--dtype keep --mode L", "no --mode"),
        ("--bands 0-4 --encode png", "5 bands"),
        ("--bands 1,x", "--bands must be"),
        ("--bands 0-5000", "limit of 4,096"),
        ("--range 5,5", "lower first"),
        ("--range 0,inf", "LOW,HIGH"),
        ("--overlap 4", "needs a --tile"),
        ("--tile 4 --overlap 4", "larger"),
        ("--tile 20000", "16384"),
        ("--tile 8 --encode keep", "cannot do --tile"),
        ("--nodata inf", "finite"),
        ("--mask-map 1-150=0-148", "150 values to 149 classes"),
    ],
)
def test_a_wrong_request_gets_one_sentence(flags, words, tmp_path, capsys):
    assert main(f"pairs {tmp_path} {tmp_path} --out {tmp_path}/out {flags}".split()) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()
