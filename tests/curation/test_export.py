"""`export` writes files that read back as the same rows, and harms nothing."""

import json
import shutil

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Pillow
from support.datasets import dataset_of
from support.films import film
from support.paths import FIXTURES
from support.pictures import encoded, photo, photo_folder, put, tree

import raydata
from raydata.cli.main import main
from raydata.columns import Caption, Image, Key, Mask, SplitName
from raydata.core import storage
from raydata.curation.export.export import export
from raydata.curation.export.file_names import stem_of

KEEP = {"encode": "keep", "workers": 0}


def files(folder):
    return {name: data for name, data in tree(folder).items() if not name.startswith(".raydata/")}


def rows(path, *names, **options):
    data = raydata.open_dataset(path, **options)
    return [[np.asarray(sample[name]).tolist() for name in names] for sample in data]


def test_pictures_captions_labels_and_splits_read_back(tmp_path, capsys):
    for split in ("train", "val"):
        photo_folder(tmp_path / "in" / split, ("ant", "bee", "cat"), 2)
    put(tmp_path / "in/val/cat/0001.txt", 'ein "Kater"\nläuft')
    built, out = tmp_path / "built", tmp_path / "out"
    raydata.build(raydata.ImageFolder(tmp_path / "in"), built, size=24, format="lmdb", workers=0)
    assert main(["export", str(built), "--out", str(out), "--where", "label != 'ant'"]) == 0
    assert "Exported 8 rows" in capsys.readouterr().out
    assert (out / "val/cat/0001.txt").read_text() == 'ein "Kater"\nläuft'
    raydata.build(raydata.ImageFolder(out, classes=out / "classes.json"), tmp_path / "back", **KEEP)
    names = "key", "image", "label", "caption", "split"
    assert rows(tmp_path / "back", *names) == rows(built, *names, filter="label > 0")
    found = datasets.load_dataset("imagefolder", data_dir=str(out), cache_dir=tmp_path / "hf")
    assert found["train"]["label"][:] == ["bee", "bee", "cat", "cat"]
    last = found["validation"][3]
    assert (last["image"].size, last["caption"]) == ((24, 24), 'ein "Kater"\nläuft')


@pytest.mark.parametrize(
    ("target", "column", "format"),
    [("mask", "mask", "hdf5"), ("depth", "target", "hdf5"), ("image", "target", "parquet")],
)
def test_pairs_read_back(tmp_path, target, column, format):
    values = np.arange(576, dtype=np.uint16).reshape(24, 24)
    for n, name in enumerate(["a/x", f"a/x_{column}", "b/x"]):
        put(tmp_path / f"x/{name}.png", photo(24, 24, n))
        second = photo(48, 48, n) if target == "image" else Pillow.fromarray(values + n)
        put(tmp_path / f"y/{name}.y.png", second)
    built, out, options = tmp_path / "built", tmp_path / "out", {"target": target, "workers": 0}
    pairs = raydata.PairFolders(tmp_path / "x", tmp_path / "y", mask_suffix=".y")
    raydata.build(pairs, built, size=24, format=format, **options)
    export(built, out)
    pairs = raydata.PairFolders(out, out, mask_suffix=f"_{column}")
    raydata.build(pairs, tmp_path / "back", size=24, encode="png", **options)
    wanted = raydata.open_dataset(built)
    for ours, back in zip(wanted, raydata.open_dataset(tmp_path / "back"), strict=True):
        assert ours["label"] == back["label"]
        for name in ("image", column):
            assert (ours[name].float() - back[name].float()).abs().mean() < (
                format != "hdf5"
            ) + 1e-9
    found = datasets.load_dataset("imagefolder", data_dir=str(out), cache_dir=tmp_path / "hf")
    assert target == "image" or np.array_equal(found["train"][2][column], values + 2)


def test_what_the_files_do_not_show_is_told(tmp_path, capsys):
    columns = {"key": Key(), "image": Image(), "split": SplitName()}
    made = [("a", encoded(photo(4, 4)), None), ("b", None, "val")]
    dataset_of(tmp_path / "built", columns, [dict(zip(columns, row, strict=True)) for row in made])
    for _ in range(2):
        assert main(["export", str(tmp_path / "built"), "--out", str(tmp_path / "out")]) == 0
        said = capsys.readouterr().out
        assert "only in metadata.parquet: 1, such as b" in said and "unsplit/: 1, such as a" in said


def test_boxes_read_back(tmp_path):
    photo_folder(tmp_path / "in", ["all"], 2)
    coco = {
        "images": [{"id": n, "file_name": f"all/000{n}.jpg"} for n in range(2)],
        "categories": [{"id": 3, "name": "zebra"}, {"id": 9, "name": "ant"}],
        "annotations": [{"image_id": 1, "category_id": 9, "bbox": [8, 4, 30.5, 20], "iscrowd": 1}],
    }
    source = raydata.ImageFolder(tmp_path / "in", boxes=put(tmp_path / "c.json", json.dumps(coco)))
    raydata.build(source, tmp_path / "built", size=40, fit="longest", workers=0)
    export(tmp_path / "built", out := tmp_path / "out")
    assert export(tmp_path / "built", tmp_path / "ants", where="box_labels = 'ant'")["rows"] == 1
    with pytest.raises(raydata.RaydataError, match="use box_labels = 'ant'"):
        export(tmp_path / "built", tmp_path / "ants", where="label = 'ant'")
    back = raydata.ImageFolder(out, boxes=out / "annotations.json")
    assert raydata.build(back, tmp_path / "back", **KEEP)["classes"] == ["zebra", "ant"]
    wanted = [[[], [], []], [[[4, 2, 19.25, 12]], [1], [True]]]
    assert rows(tmp_path / "back", "boxes", "box_labels", "box_crowd") == wanted
    assert pq.read_table(out / "metadata.parquet")["box_labels"].to_pylist() == [[], ["ant"]]


@pytest.mark.parametrize("encode", ["jpeg", "raw", "h264"])
def test_clips_read_back(tmp_path, encode):
    film(tmp_path / "in/run/x.mp4"), film(tmp_path / "in/sit/x.mp4")
    options = {"size": 32, "clip_len": 4, "workers": 0}
    videos, built, out = raydata.VideoFolder(tmp_path / "in"), tmp_path / "built", tmp_path / "out"
    raydata.build(videos, built, clips_per_video=2, encode=encode, **options)
    export(built, out)
    assert (out / ("run/x_1.mp4" if encode == "h264" else "run/x_1")).exists()
    back = raydata.VideoFolder(out, path_col=None if encode == "h264" else "frames_folder")
    raydata.build(back, tmp_path / "back", encode="raw", **options)
    assert rows(tmp_path / "back", "label") == [[0], [0], [1], [1]]
    assert np.abs(np.subtract(rows(tmp_path / "back", "clip"), rows(built, "clip"))).mean() < 1.5


def test_no_key_leaves_the_folder_or_takes_anothers_file(tmp_path):
    keys = ["../../up.jpg", f"{tmp_path}/absolute.jpg", "..\\up.png", "C:\\x.jpg", "", ".", "a\0b"]
    keys += ["a.jpg", "a.png", "A.JPG", "a~2", "a", "a.jpg/b", "a.txt/b", "a.jpg.png", "a_mask"]
    keys += ["é.jpg", "e\u0301.jpg", "x" * 999, "x" * 1000, "d/" * 3000, "nul.jpg", "__x/.y"]
    keys += ["metadata.parquet/x", ".raydata/export.json", "https://example.com/a?b=c#d"]
    mask, columns = np.ones((4, 4), np.uint8), {"key": Key(), "image": Image(), "mask": Mask()}
    made = [
        {"key": key, "image": encoded(photo(4, 4, n)), "mask": mask * n, "caption": f"row {n}"}
        for n, key in enumerate(keys)
    ]
    dataset_of(tmp_path / "built", columns | {"caption": Caption()}, made, shard_size=7)
    before, out = tree(tmp_path), tmp_path / "a/b/out"
    assert export(tmp_path / "built", out)["renamed"] > 0
    assert {n: d for n, d in tree(tmp_path).items() if not n.startswith("a/b/out/")} == before
    assert len({name.casefold() for name in files(out)}) == 3 * len(keys) + 1
    for n, row in enumerate(pq.read_table(out / "metadata.parquet").to_pylist()):
        path = out / row["file_name"]
        assert (row["key"], path.read_bytes()) == (keys[n], made[n]["image"])
        assert path.with_suffix(".txt").read_text() == f"row {n}"
        assert Pillow.open(out / row["mask_file_name"]).getpixel((0, 0)) == n
    back = raydata.build(raydata.PairFolders(out, out), tmp_path / "back", size=4, workers=0)
    assert (back["written"], back["failed"]) == (len(keys), 0)


@given(st.text(st.sampled_from("./\\ _a:\n\u2028é#") | st.characters(codec="utf-8"), max_size=12))
def test_every_part_of_a_path_is_an_ordinary_visible_name(key):
    for part in stem_of(key).split("/"):
        assert part and not part.startswith((".", "__")) and not part.endswith((".", " "))
        assert not set(part) & set('\\:\0\n"')


def test_a_stopped_export_goes_on_and_replaces_nothing(shards, tmp_path, monkeypatch, capsys):
    export(shards, tmp_path / "whole")
    out, write = tmp_path / "out", storage.Folder.write

    def until_bee(folder, name, data):
        if name == "bee/0020.jpg":
            raise KeyboardInterrupt
        write(folder, name, data)

    with monkeypatch.context() as patch:
        patch.setattr(storage.Folder, "write", until_bee)
        assert main(["export", str(shards), "--out", str(out)]) == 130
    assert not (out / "metadata.parquet").exists()
    assert main(["export", str(shards), "--out", str(out), "--where", "label = 0"]) == 2
    assert "holds an export of every row" in capsys.readouterr().err
    mine = {"ant/0000.jpg": b"retouched", "notes.md": b"mine"}
    for name, data in mine.items():
        put(out / name, data)
    assert not export(shards, out)["already"]
    assert files(out) == files(tmp_path / "whole") | mine
    (out / "ant/0001.jpg").unlink()
    assert export(shards, out)["already"] and not (out / "ant/0001.jpg").exists()


def test_a_folder_with_anything_else_is_left_alone(shards, tmp_path):
    old = shutil.copytree(FIXTURES / "version-1/hdf5", tmp_path / "old")
    put(tmp_path / "mine/ant/0000.jpg", "mine")
    assert export(old, tmp_path / "other")["rows"] == 3
    before = tree(tmp_path)
    for dataset, out, said in [
        (shards, "mine", "is not empty"),
        (shards, "mine/ant/0000.jpg", "is a file"),
        (shards, "other", "export of another"),
        (old, "old/files", "inside the dataset"),
    ]:
        with pytest.raises(raydata.RaydataError, match=said):
            export(dataset, tmp_path / out)
    assert tree(tmp_path) == before


def test_an_export_goes_from_a_bucket_to_a_bucket(s3, shards, tmp_path):
    where, out = "label = 'cat' and key like '%0.jpg'", storage.Folder("s3://data/exported files")
    source = s3.upload(shards, "data/to export")
    assert export(source, out.uri, where=where)["rows"] == 4
    export(shards, tmp_path / "out", where=where)
    names = [name for name in out.files() if not name.startswith(".raydata/")]
    assert {name: storage.read_bytes(out.path(name)) for name in names} == files(tmp_path / "out")
    assert export(source, out.uri, where=where)["already"]
