"""Stored splits are read as they are, and a hashed split never cuts a group."""

from collections import Counter

import pyarrow.compute as pc
import pytest
from support.layouts import build, embedded, files, keys, run, told, values
from support.pictures import put

import raydata
from raydata import ImageFolder, PairFolders, RaydataError, UrlTable


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return files(tmp_path_factory.mktemp("flat"), *(f"{n}.jpg" for n in range(40)))


def sides(dataset, name="key", **options):
    return [list(values(dataset, name, split=s, **options).values()) for s in ("train", "val")]


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_split_folders_are_stored_splits_with_one_label_map(tmp_path, capsys, format):
    files(tmp_path / "in", "train/a/0.jpg", "train/b/0.jpg", "validation/b/0.jpg", "test/a/0.jpg")
    out = build(ImageFolder(tmp_path / "in"), tmp_path / "out", format=format)
    files(tmp_path / "in", "test/c/0.jpg")
    build(ImageFolder(tmp_path / "in"), out, format=format, append=True)
    run(capsys, "convert", out, "--out", tmp_path / "copy", "--format", "parquet")
    for dataset in (out, tmp_path / "copy"):
        assert values(dataset, "label", split="test") == {"test/a/0.jpg": 0, "test/c/0.jpg": 2}
        assert sides(dataset, "label") == [[0, 1], [1]]
    assert keys(out, split="train", filter=pc.field("label") == 1) == {"train/b/0.jpg"}
    with pytest.raises(RaydataError, match="no split 'dev2', only test, train, validation"):
        keys(out, split="dev2")


def test_val_comes_out_of_a_stored_train_only_when_asked(flat, tmp_path):
    rows = "".join(f"{n},{'test' if n < 10 else 'train'}\n" for n in range(40))
    source = ImageFolder(flat, list=put(tmp_path / "t.csv", "file,Split\n" + rows))
    out = build(source, tmp_path / "out")
    assert len(keys(out, split="train")) == 30
    with pytest.raises(RaydataError, match="val_fraction"):
        keys(out, split="val")
    train, val = map(set, sides(out, val_fraction=0.3))
    assert val and not train & val and train | val == keys(out, split="train")


def test_a_column_of_folds_is_a_split_only_when_named(flat, tmp_path):
    table = put(tmp_path / "t.csv", "file,split\n0,1\n1,2\n")
    with pytest.raises(RaydataError, match="stores no splits"):
        keys(build(ImageFolder(flat, list=table), tmp_path / "plain"), split="2")
    out = build(ImageFolder(flat, list=table, split_col="split"), tmp_path / "out")
    assert keys(out, split="2") == {"1.jpg"}


def test_a_patient_who_was_shipped_in_two_splits_is_warned_of(flat, tmp_path):
    table = put(tmp_path / "t.csv", "file,split,patient\n0,train,p\n1,test,p\n2,test,q\n")
    warning = told(ImageFolder(flat, list=table, group_col="patient"))
    assert "groups" in warning and "in several splits: 1, such as p" in warning


def test_vocs_lists_are_splits(tmp_path):
    files(tmp_path, *(f"{kind}/{n}.jpg" for kind in ("JPEGImages", "masks") for n in "abc"))
    lists = {"Main/train": "a\r\nb\r\n", "Main/val": "c\n", "Main/trainval": "a\nb\nc\n"}
    for name, text in (lists | {"Segmentation/train": "c\n", "Segmentation/val": "a\n"}).items():
        put(tmp_path / f"ImageSets/{name}.txt", text)
    out = build(ImageFolder(tmp_path / "JPEGImages"), tmp_path / "out")
    assert sides(out) == [["a.jpg", "b.jpg"], ["c.jpg"]]
    pairs = PairFolders(tmp_path / "JPEGImages", tmp_path / "masks")
    assert sides(build(pairs, tmp_path / "pairs", target="image")) == [["c.jpg"], ["a.jpg"]]


def test_no_photo_with_five_captions_is_on_both_sides(flat, tmp_path):
    rows = "".join(f"{n}.jpg,caption {copy}\n" for n in range(20) for copy in range(5))
    source = ImageFolder(flat, list=put(tmp_path / "t.csv", "file,caption\n" + rows))
    both = sides(build(source, tmp_path / "out"), val_fraction=0.3)
    train, val = ({key.partition("~")[0] for key in side} for side in both)
    assert val and not train & val and len(train | val) == 20


def test_images_in_a_table_are_split_like_any_others(tmp_path):
    table = embedded(tmp_path / "t.parquet", label=[n % 2 for n in range(100)])
    train, val = sides(build(UrlTable(table, image_col="image"), tmp_path / "out"))
    assert 3 <= len(val) <= 20 and len(train) + len(val) == 100


def test_the_names_of_hugging_faces_tables_are_splits(tmp_path):
    for name, count in (("train-00000-of-00001", 3), ("validation-00000-of-00001", 2)):
        embedded(tmp_path / f"data/{name}.parquet", label=[0] * count)
    out = build(UrlTable(tmp_path / "data", image_col="image"), tmp_path / "out")
    assert list(map(len, sides(out))) == [3, 2]


@pytest.mark.parametrize("stratify", [False, True])
def test_no_patient_is_on_both_sides_even_across_a_mixture(flat, tmp_path, stratify):
    rows = "".join(f"{n},{n % 10},{'xy'[n % 2]}\n" for n in range(40))
    table = put(tmp_path / "t.csv", "file,patient,label\n" + rows)
    photos = build(ImageFolder(flat, list=table, group_col="patient"), tmp_path / "photos")
    scans = embedded(tmp_path / "t.parquet", patient=[0.0, 1, 2, 3], label=[0, 0, 0, 1])
    scans = build(UrlTable(scans, image_col="image", group_col="patient"), tmp_path / "scans")
    for seed in range(3):
        options = {"val_fraction": 0.4, "split_seed": seed, "stratify": stratify}
        train, val = map(set, sides([photos, scans], "patient", **options))
        assert val and not train & val and len(train | val) == 10
    with pytest.raises(RaydataError, match="built with group_col patient"):
        build(ImageFolder(flat, list=table), photos)


def test_a_stratified_split_gives_every_class_its_share(flat, tmp_path):
    rows = "".join(f"{n},{0 if n < 30 else 1 if n < 38 else 2}\n" for n in range(40))
    source = ImageFolder(flat, list=put(tmp_path / "t.csv", "file,label\n" + rows))
    out = build(source, tmp_path / "out", shard_size=16)
    for seed in range(3):
        train, val = sides(out, "label", val_fraction=0.2, stratify=True, split_seed=seed)
        assert (Counter(train), Counter(val)) == ({0: 24, 1: 6, 2: 1}, {0: 6, 1: 2, 2: 1})


def test_splits_groups_and_label_sets_survive_a_users_own_pipeline(local_ray, flat, tmp_path):
    rows = "".join(f"{n},{n % 5},0 {n % 3},{'train' if n else 'test'}\n" for n in range(20))
    table = put(tmp_path / "t.csv", "file,patient,label,split\n" + rows)
    out = build(ImageFolder(flat, list=table, group_col="patient"), tmp_path / "out")
    raydata.write(raydata.read_dataset(out, decode=False), tmp_path / "copy")
    references = raydata.read_images(flat, list=table, group_col="patient")
    settings = {"fn_constructor_kwargs": {"size": 16}, "concurrency": 1}
    raydata.write(references.map_batches(raydata.DecodeImages, **settings), tmp_path / "own")
    for copy in (tmp_path / "copy", tmp_path / "own"):
        assert values(copy, "label") == values(out, "label")
        assert sides(copy, val_fraction=0.5) == sides(out, val_fraction=0.5)
        assert keys(copy, split="test") == {"0.jpg"}
