"""Masks keep their indices and follow their images."""

import base64
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support.checks import decoded, manifest, reasons
from support.layouts import build, run, values
from support.pictures import encoded, opened, photo, put
from torch.nn.functional import avg_pool2d
from torchvision.transforms import InterpolationMode, functional

import raydata
from raydata import PairFolders, RaydataError
from raydata.core.options import Pixels
from raydata.media import geometry, mask
from raydata.store.layout import Layout

VALUES = np.random.default_rng(0).choice(np.array([0, 1, 7, 255], np.uint8), (30, 40))


def pair(tmp_path, saved, image=None, **options):
    put(tmp_path / "x/a.jpg", image or encoded(photo(40, 30)))
    put(tmp_path / "y/a.png", saved)
    (rows,) = decoded(
        PairFolders(tmp_path / "x", tmp_path / "y"), **{"fit": "none", **options}
    ).values()
    return np.asarray(opened(rows[0]["mask"])) if isinstance(rows, list) else rows


def with_palette(values):
    picture = Image.fromarray(values)
    picture.putpalette(np.random.default_rng(1).integers(0, 256, 768, np.uint8).tobytes())
    return picture


@pytest.mark.parametrize(
    "picture, wanted",
    [
        (with_palette(VALUES), VALUES),
        (Image.fromarray(VALUES), VALUES),
        (Image.fromarray(VALUES).convert("RGB"), VALUES),
        (Image.fromarray(VALUES > 0), VALUES > 0),
        (Image.fromarray(VALUES * np.uint16(200)), VALUES * np.uint16(200)),
    ],
    ids=["palette", "grey", "grey-as-rgb", "1-bit", "16-bit"],
)
def test_class_indices_are_unchanged(tmp_path, picture, wanted):
    assert (pair(tmp_path, picture) == wanted).all()


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([7, 64, 256]))
def test_resampling_is_pillows_nearest_neighbour(width, height, size):
    values = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    scaled = functional.resize(Image.fromarray(values), size, InterpolationMode.NEAREST)
    ours = mask.render(values, geometry.fit((width, height), Pixels(size=size)))
    assert (ours == np.asarray(functional.center_crop(scaled, size))).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_takes_its_images_orientation(tmp_path, orientation):
    upright = ImageOps.exif_transpose(opened(encoded(Image.fromarray(VALUES), "png", orientation)))
    image = encoded(photo(40, 30), orientation=orientation)
    assert (pair(tmp_path, Image.fromarray(VALUES), image) == upright).all()
    if orientation > 4:  # drawn on the upright photo, as its size shows
        assert (pair(tmp_path, Image.fromarray(np.asarray(upright)), image) == upright).all()


def test_padding_is_the_ignore_value(tmp_path):
    padded = pair(tmp_path, Image.fromarray(VALUES), fit="pad", size=40)
    assert (
        (padded[5:35] == VALUES).all() and (padded[:5] == 255).all() and (padded[35:] == 255).all()
    )


def test_colours_need_a_map_and_a_map_must_cover_the_mask(tmp_path):
    colours = Image.fromarray(np.where((VALUES > 1)[..., None], np.uint8([255, 0, 0]), np.uint8(0)))
    assert "--mask-map" in pair(tmp_path, colours).message
    file = put(tmp_path / "map.csv", "Colours\nr;g;b;class\n0;0;0;0\n\n255;0;0;3\n")
    for mapping in (
        "#000000=0, #FF0000=3",
        "0,0,0=0;255,0,0=3",
        {(0, 0, 0): 0, (255, 0, 0): 3},
        file,
    ):
        assert (pair(tmp_path, colours, mask_map=mapping) == 3 * (VALUES > 1)).all()
    grey = Image.fromarray(VALUES)
    assert (pair(tmp_path, grey, mask_map="0=0,1=0,7=0,255=1") == (VALUES == 255)).all()
    assert "value 7" in pair(tmp_path, grey, mask_map="0=0,1=0,255=1").message
    with pytest.raises(RaydataError, match="cannot read 'red=1'"):
        pair(tmp_path, grey, mask_map="red=1")


def test_pairing_accounts_for_every_image_and_counts_lone_masks(tmp_path):
    for name in ("voc", "carvana", "none", "two", "small", "deep/x"):
        put(tmp_path / f"x/{name}.JPG", encoded(photo(40, 30)))
    for name in ("voc.png", "carvana_mask.gif", "two.png", "two.tif", "lone.png", "deep/x.PNG"):
        put(tmp_path / "y" / name, Image.fromarray(VALUES))
    put(tmp_path / "y/small.png", Image.fromarray(VALUES[:5]))
    source = PairFolders(tmp_path / "x", tmp_path / "y")
    assert reasons(decoded(source)) == {
        "none.JPG": "missing_mask",
        "two.JPG": "ambiguous",
        "small.JPG": "size_mismatch",
    }
    assert source.scan(Layout()).passed_over == {"masks without an image": 1}


def test_masks_beside_their_images_are_told_apart_by_a_suffix(tmp_path):
    put(tmp_path / "a.jpg", photo(40, 30))
    put(tmp_path / "a-seg.png", Image.fromarray(VALUES))
    results = decoded(PairFolders(tmp_path, tmp_path, mask_suffix="-seg"))
    assert list(results) == ["a.jpg"] and not reasons(results)


def test_augmentation_moves_image_and_mask_together(tmp_path):
    blocks = np.kron(np.random.default_rng(0).integers(0, 2, (4, 6)), np.ones((32, 32))).astype(
        np.uint8
    )
    put(tmp_path / "x/a.png", Image.fromarray(blocks * 255))
    put(tmp_path / "y/a.png", Image.fromarray(blocks))
    raydata.build(PairFolders(tmp_path / "x", tmp_path / "y"), tmp_path / "out", fit="none")
    dataset, seen = raydata.open_dataset(tmp_path / "out", size=64, augment=True), set()
    for epoch in range(12):
        dataset.set_epoch(epoch)
        sample = dataset[0]
        assert ((sample["image"][0] > 127) == sample["mask"]).float().mean() > 0.99
        seen.add(sample["mask"].numpy().tobytes())
    assert len(seen) > 8


def test_cityscapes_needs_no_flag(tmp_path):
    for split in ("train", "val"):
        put(tmp_path / f"x/{split}/ulm/u_0_leftImg8bit.png", photo(40, 30))
        for value, kind in enumerate(("labelIds", "color", "instanceIds"), 7):
            put(tmp_path / f"y/{split}/ulm/u_0_gtFine_{kind}.png", Image.new("L", (40, 30), value))
    for suffix, wanted in ((None, 7), ("_gtFine_instanceIds", 9)):
        results = decoded(PairFolders(tmp_path / "x", tmp_path / "y", mask_suffix=suffix), size=8)
        (row,) = results["val/ulm/u_0_leftImg8bit.png"]
        assert (np.asarray(opened(row["mask"])) == wanted).all() and len(results) == 2
        assert (row["split"], row["label"]) == ("val", None)


def scales(root, remainder=0):
    """An image of blocks, and its target at four times the size."""
    low = (
        np.random.default_rng(0).integers(0, 2, (5, 7, 3), np.uint8).repeat(7, 0).repeat(7, 1) * 255
    )
    high = np.pad(low.repeat(4, 0).repeat(4, 1), [(0, remainder), (0, remainder), (0, 0)], "edge")
    put(root / "low/0x4.png", Image.fromarray(low))
    put(root / "high/0.png", Image.fromarray(high))
    return PairFolders(root / "low", root / "high", image_suffix="x4")


def check_four_times(sample):
    """The target is sharper, so the two differ at edges. One pixel's shift costs over 15."""
    image, target = sample["image"].float(), sample["target"].float()
    assert target.shape == (3, 4 * image.shape[1], 4 * image.shape[2])
    assert (avg_pool2d(target, 4) - image).abs().mean() < 9


@pytest.mark.parametrize(
    "how",
    [
        {"fit": "crop", "size": 35, "format": "hdf5"},
        {"fit": "pad", "size": (49, 50), "format": "lmdb", "encode": "png"},
        {"fit": "none", "format": "webdataset", "encode": "png"},
        {"encode": "keep"},
    ],
)
def test_a_target_image_keeps_its_scale_and_gets_its_images_crop_and_flip(tmp_path, how):
    out = build(scales(tmp_path, remainder=3), tmp_path / "out", target="image", **how)
    if how.get("encode") != "keep":
        check_four_times(raydata.open_dataset(out)[0])
    data, seen = raydata.open_dataset(out, size=35, augment=True, scale=(0.9, 1)), set()
    for epoch in range(6):
        data.set_epoch(epoch)
        check_four_times(sample := data[0])
        seen.add(sample["target"].numpy().tobytes())
    assert len(seen) > 1


def test_a_target_of_the_wrong_kind_or_shape_says_so(tmp_path):
    source = scales(tmp_path)
    assert "--target image" in decoded(source)["0x4.png"].message
    assert reasons(decoded(source, target="depth")) == {"0x4.png": "bad_depth"}
    put(tmp_path / "high/0.png", photo(196, 100))
    assert reasons(decoded(source, target="image")) == {"0x4.png": "size_mismatch"}


DEPTH = np.random.default_rng(0).uniform(0.5, 9, (30, 40)).astype(np.float32)


def depths(root, name="a.tiff", values=DEPTH):
    put(root / "x/a.png", Image.fromarray((values / values.max() * 255).astype(np.uint8)))
    if name.endswith(".npy"):
        np.save(put(root / "y" / name, b""), values)
    else:
        put(root / "y" / name, Image.fromarray(values))
    return PairFolders(root / "x", root / "y")


@pytest.mark.parametrize(
    "name, values, format",
    [
        ("a.tiff", DEPTH, "parquet"),
        ("a.png", (DEPTH * 7000).astype(np.uint16), "hdf5"),
        ("a.npy", DEPTH, "lmdb"),
        ("a.pfm", DEPTH, "webdataset"),
    ],
)
def test_depth_is_exact_and_its_padding_is_invalid(tmp_path, capsys, name, values, format):
    how = {"target": "depth", "fit": "pad", "size": 40, "format": format}
    out = build(depths(tmp_path, name, values), tmp_path / "out", **how)
    before = manifest(out)
    put(next(p for p in (*out.glob("part-*/*.mdb"), *out.glob("part-*"))), "damaged")
    run(capsys, "verify", out, "--repair", "--workers", 0)
    assert manifest(out) == before
    run(capsys, "convert", out, "--out", tmp_path / "copy", "--format", "webdataset")
    for dataset in (out, tmp_path / "copy"):
        depth = raydata.open_dataset(dataset, normalize=True)[0]["target"].numpy()
        assert (
            (depth[5:35] == values).all()
            and np.isnan(depth[:5]).all()
            and np.isnan(depth[35:]).all()
        )


def test_depth_gets_its_images_crop_and_flip_and_no_new_values(tmp_path):
    values = DEPTH[:3, :4].repeat(32, 0).repeat(32, 1)
    how = {"target": "depth", "fit": "none", "encode": "png"}
    out = build(depths(tmp_path, values=values), tmp_path / "out", **how)
    data = raydata.open_dataset(out, size=48, augment=True)
    for epoch in range(6):
        data.set_epoch(epoch)
        image, depth = data[0]["image"][0].numpy(), data[0]["target"].numpy()
        assert np.isin(depth, values).all()
        assert (np.abs(depth / values.max() * 255 - image) < 2).mean() > 0.85


def test_the_report_shows_a_target_beside_its_image(tmp_path, capsys):
    for target, source in (("image", scales(tmp_path)), ("depth", depths(tmp_path))):
        out = build(source, tmp_path / target, target=target)
        run(capsys, "report", out, "--out", page := tmp_path / "report.html")
        picture = opened(base64.b64decode(re.search('base64,([^"]+)', page.read_text())[1]))
        assert picture.size == (320, 160)


def test_targets_survive_a_users_own_pipeline(local_ray, tmp_path):
    for target, source in (("image", scales(tmp_path)), ("depth", depths(tmp_path))):
        encode = "raw" if target == "depth" else "png"
        out = build(source, tmp_path / target, target=target, encode=encode)
        raydata.write(raydata.read_dataset(out, decode=False), copy := tmp_path / f"{target}-copy")
        references = raydata.read_pairs(*source.paths, image_suffix="x4" * (target == "image"))
        settings = {"fn_constructor_kwargs": {"target": target, "encode": encode, "size": 16}}
        samples = references.map_batches(raydata.DecodeImages, concurrency=1, **settings)
        raydata.write(samples, own := tmp_path / f"{target}-own")
        for made in (copy, own):
            assert manifest(made)["column_types"] == manifest(out)["column_types"]
            assert values(made, "target", size=8) == values(out, "target", size=8)
