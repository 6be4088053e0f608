"""Tars are read as WebDataset defines them, and numbered archives as parts of one dataset."""

import tarfile

import pytest
import webdataset
from support.layouts import JPEG, archive, build, column, keys, listing, told
from support.pictures import put

import raydata
from raydata import ImageFolder


def scenes(count, described=True):
    members = {}
    for n in range(count):
        members |= {f"s{n}.left.jpg": None, f"s{n}.right.jpg": None}
        members |= {f"s{n}.cls": str(n % 2), f"s{n}.txt": f"scene {n}"} if described else {}
    return members


def test_each_view_has_the_label_and_caption_that_webdataset_gives_its_sample(tmp_path):
    tar = archive(tmp_path / "0.tar", scenes(12))
    wanted = {
        f"{sample['__key__']}.{view}": (int(sample["cls"]), sample["txt"].decode())
        for sample in webdataset.WebDataset(str(tar), shardshuffle=False)
        for view in ("left.jpg", "right.jpg")
    }
    out = build(ImageFolder(tar), tmp_path / "out")
    assert {s["key"]: (s["label"], s["caption"]) for s in raydata.open_dataset(out)} == wanted
    assert not told(ImageFolder(tar))


@pytest.mark.parametrize("described", [True, False])
def test_no_split_parts_the_views_of_a_scene(tmp_path, described):
    archive(tmp_path / "0.tar", scenes(12, described))
    out = build(ImageFolder(tmp_path / "*.tar"), tmp_path / "out")
    val = keys(out, split="val", val_fraction=0.5)
    assert 0 < len(val) < 24 and val == {key.replace("left", "right") for key in val} | {
        key.replace("right", "left") for key in val
    }
    assert listing(ImageFolder(tmp_path / "*.tar")).classes == (["0", "1"] if described else [])


def test_a_number_after_a_dot_makes_no_group(tmp_path):
    tar = archive(tmp_path / "x.tar", {f"{c}.{n}.jpg": None for c in ("cat", "dog") for n in "123"})
    assert not listing(ImageFolder(tar)).types


def test_members_that_no_row_holds_are_told(tmp_path):
    members = {"0.jpg": None, "0.cls": "1", "0.depth.npy": "x", "1.jpg": None, "7.cls": "0"}
    tar = archive(tmp_path / "0.tar", members)
    with tarfile.open(tar, "a") as file:
        file.add(put(tmp_path / "again.jpg", JPEG), "1.jpg")
    assert {e.kind: (e.count, e.keys) for e in listing(ImageFolder(tar)).ledger} == {
        "members_dropped": (1, ("0.depth.npy",)),
        "members_repeated": (1, ("1.jpg",)),
        "sidecars_missing": (1, ("1.jpg",)),
        "sidecars_unmatched": (1, ("7.cls",)),
    }


@pytest.mark.parametrize(
    "archives",
    [
        {"part0.zip": ["cat/0.jpg", "dog/0.jpg"], "part1.zip": ["cat/1.jpg", "dog/1.jpg"]},
        {"pets_part1.tar": ["cat/0.jpg"], "pets_part2.tar": ["dog/1.jpg"]},
        {"x-001.zip": ["pets/cat/0.jpg", "pets/dog/0.jpg"], "x-002.zip": ["pets/dog/1.jpg"]},
        {"cat.zip": ["images/0.jpg"], "dog.zip": ["images/0.jpg"]},
    ],
)
def test_archives_are_classes_unless_they_are_numbered_parts(tmp_path, archives):
    for name, members in archives.items():
        archive(tmp_path / name, dict.fromkeys(members))
    source = ImageFolder(tmp_path / f"*{name[-4:]}")
    assert all(name in key for key, name in column(source, "class_name").items())
    assert listing(source).classes == ["cat", "dog"] and not told(source)


def test_archives_that_may_be_either_are_told(tmp_path):
    for name in ("north.zip", "south.zip"):
        archive(tmp_path / name, {"cat/0.jpg": None, "dog/0.jpg": None})
    assert "--class-depth" in told(ImageFolder(tmp_path / "*.zip"))
    source = ImageFolder(tmp_path / "*.zip", class_depth=2)
    assert listing(source).classes == ["cat", "dog"] and not told(source)


def test_archives_that_the_shell_named_one_by_one_are_told_how_to_be_classes(tmp_path):
    tars = [archive(tmp_path / f"{name}.tar", {"0.jpg": None}) for name in ("cat", "dog")]
    assert "quoted pattern" in listing(ImageFolder(tars)).interpretation["labels"]
