"""Datasets as they are shipped give the right labels, and say how they were read."""

import json
import math
import tarfile

import pytest
from support.checks import decoded, failures, listed, reasons
from support.layouts import JPEG, archive, build, column, files, listing, run, told, values
from support.pictures import put

import raydata
from raydata import ImageFolder, RaydataError, VideoFolder

SPLITS = [
    "train/a/0.jpg",
    "train/b/0.jpg",
    "train/c/0.jpg",
    "val/a/0.jpg",
    "val/c/0.jpg",
    "test/b/0.jpg",
]


def read(source):
    """Each input's split and class."""
    return [(row.get("split"), row["class_name"]) for row in listed(source)]


@pytest.mark.parametrize(
    "names, wanted",
    [
        ("train/a/0 val/b/0", [("train", "a"), ("val", "b")]),
        ("data/train/a/0 data/valid/b/0", [("train", "a"), ("valid", "b")]),
        ("a/test/0 a/train/0 b/train/0", [("test", "a"), ("train", "a"), ("train", "b")]),
        ("seg_test/seg_test/a/0 seg_train/seg_train/b/0", [("seg_test", "a"), ("seg_train", "b")]),
        ("test/0 train/a/0 train/b/0", [("test", None), ("train", "a"), ("train", "b")]),
        ("train/a/images/0 val/images/0", [("train", "a"), ("val", None)]),
        ("train/a/0 train/b/0", [("train", "a"), ("train", "b")]),
        ("pets/cat/0 pets/dog/0", [(None, "cat"), (None, "dog")]),
        ("bus/0 train/0", [(None, "bus"), (None, "train")]),
        ("bullet_train/0 freight_train/0", [(None, "bullet_train"), (None, "freight_train")]),
        ("cat/indoors/0 dog/outdoors/0", [(None, "cat"), (None, "dog")]),
    ],
)
def test_splits_and_wrappers_are_not_classes(tmp_path, names, wanted):
    assert read(ImageFolder(files(tmp_path, *(f"{n}.jpg" for n in names.split())))) == wanted


@pytest.mark.parametrize("depth, wanted", [(1, "val"), (2, "bird"), (-1, "owl"), (0, None)])
def test_class_depth_says_which_folder_is_the_class(tmp_path, depth, wanted):
    source = ImageFolder(files(tmp_path, "val/bird/owl/0.jpg", "train/1.jpg"), class_depth=depth)
    assert column(source, "class_name")["val/bird/owl/0.jpg"] == wanted


def test_splits_that_are_built_apart_share_one_label_map(tmp_path):
    files(tmp_path, *SPLITS)
    for split in ("train", "val"):
        assert column(ImageFolder(tmp_path / split), "label")["c/0.jpg"] == 2
    together = ImageFolder(tmp_path / "train", tmp_path / "val")
    assert read(together)[-2:] == [("val", "a"), ("val", "c")]


def test_the_summary_says_what_was_understood_and_what_looks_wrong(tmp_path, capsys):
    files(tmp_path / "in", *SPLITS, "test/d/0.jpg")
    said = run(capsys, "images", tmp_path / "in", "--out", tmp_path / "all", "--size", 8)
    assert "the folders at depth 2 (--class-depth" in said
    assert "3 train, 2 test, 2 val, from the folders" in said
    assert "2 of a, 2 of b, 2 of c, 1 of d" in said
    assert "the class d has examples, but none in train" in said
    said = run(capsys, "images", tmp_path / "in/train", "--out", tmp_path / "train", "--size", 8)
    assert "the class d has no examples" in said
    assert "the class d has no examples" in run(capsys, "inspect", tmp_path / "train")
    files(tmp_path / "one", "cat/0.jpg")
    assert "a single class, cat" in run(capsys, "images", tmp_path / "one", "--out", tmp_path / "o")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archives_wrapper_folder_is_no_class(tmp_path, name):
    wrapped = archive(tmp_path / name, {"pets/cat/0.jpg": None, "pets/dog/0.jpg": None})
    assert column(ImageFolder(wrapped), "class_name") == {
        "pets/cat/0.jpg": "cat",
        "pets/dog/0.jpg": "dog",
    }
    assert listing(ImageFolder(archive(tmp_path / name, {"photos/0.jpg": None}))).classes == []


def test_imagenets_tars_are_classes_and_webdatasets_are_not(tmp_path):
    for name in ("n01440764", "n01443537"):
        archive(tmp_path / f"imagenet/{name}.tar", {f"{name}_1.JPEG": None})
    assert listing(ImageFolder(tmp_path / "imagenet/*.tar")).classes == ["n01440764", "n01443537"]
    for shard in range(2):
        members = {"a.jpg": None, "a.cls": f"{10 * shard + 2}\n", "a.txt": "a cat", "b.jpg": None}
        members |= {"a.json": json.dumps({"score": shard / 2, "width": 9}), "b.json": "{"}
        archive(tmp_path / f"tars/{shard}.tar", members)
    results = decoded(ImageFolder(tmp_path / "tars/*.tar"))
    assert reasons(results) == {"0.tar/b.jpg": "bad_row", "1.tar/b.jpg": "bad_row"}
    assert "b.json in" in results["1.tar/b.jpg"].message
    (row,) = results["1.tar/a.jpg"]
    assert [row[n] for n in ("label", "caption", "score", "table_width")] == [12, "a cat", 0.5, 9]
    with pytest.raises(RaydataError, match=r"tars/\*.tar"):
        listing(ImageFolder(tmp_path / "tars"))


def test_a_symlink_in_a_tar_is_its_target_wherever_that_stands(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for name, target in (("a/first.jpg", "second.jpg"), ("a/second.jpg", "../b/real.jpg")):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            tar.addfile(link)
        tar.add(put(tmp_path / "real.jpg", JPEG), "b/real.jpg")
    results = decoded(ImageFolder(tmp_path / "a.tar"), encode="keep")
    assert [rows[0]["image"] for rows in results.values()] == [JPEG] * 3


@pytest.mark.parametrize("packed", [False, True])
def test_hugging_faces_metadata_files_describe_their_folders(tmp_path, packed):
    members = dict.fromkeys(["train/0.jpg", "train/1.jpg", "test/0.jpg"])
    members["train/metadata.jsonl"] = '{"file_name": "0.jpg", "text": "noise", "score": 1}\n'
    members["test/metadata.csv"] = "file_name,caption,score\n0.jpg,more noise,0.5\ngone.jpg,x,1\n"
    for name, content in members.items():
        put(tmp_path / "hub" / name, content or JPEG)
    source = ImageFolder(archive(tmp_path / "hub.zip", members) if packed else tmp_path / "hub")
    assert {r["key"]: (r["caption"], r["score"], r["split"]) for r in listed(source)} == {
        "test/0.jpg": ("more noise", 0.5, "test"),
        "test/gone.jpg": ("x", 1, None),
        "train/0.jpg": ("noise", 1, "train"),
        "train/1.jpg": (None, None, "train"),
    }
    assert reasons(decoded(source)) == {"test/gone.jpg": "missing"}
    assert "1, such as train/1.jpg" in told(source)


def listing_of(tmp_path, name, text, **arguments):
    if not (tmp_path / "in").exists():
        files(tmp_path / "in", "0.jpg", "1.jpg", "2.jpg")
    return ImageFolder(tmp_path / "in", list=put(tmp_path / name, text), **arguments)


@pytest.mark.parametrize(
    "cells, arguments, labels, classes",
    [
        ("10|2|NA", {}, [10, 2, None], 11),
        ("10|#DIV/0!|2", {}, [10, None, 2], 11),
        ("-1|1|250000", {}, [-1, 1, 250000], 0),
        ("10.1|1.35|2.0", {}, [10.1, 1.35, 2.0], 0),
        ("3|4|", {"label_type": "number"}, [3.0, 4.0, None], 0),
        ('"1,5"|2|3', {"label_type": "number"}, [1.5, 2.0, 3.0], 0),
        ("1.1|1.2|1.1", {"label_type": "class"}, [0, 1, 0], 2),
        ("007|12|007", {}, [0, 1, 0], 2),
        ("0 2|1|", {}, [[0, 2], [1], None], 3),
        ("\"['b', 'a']\"|[]|['c']", {}, [[1, 0], [], [2]], 3),
        ('"[0, 1, 1]"|"[1, 0, 0]"|"[0, 0, 0]"', {}, [[1, 2], [0], []], 3),
        ("haze road|road|haze", {"label_type": "multi"}, [[0, 1], [1], [0]], 2),
        ("-1|1|1", {"classes": ["-1", "1"]}, [0, 1, 1], 2),
        ("2|0|-1", {"classes": ["ant", "bee", "cat"]}, [2, 0, None], 3),
    ],
)
def test_labels_are_classes_numbers_or_several(tmp_path, cells, arguments, labels, classes):
    text = "file,label\n" + "".join(f"{n}.jpg,{c}\n" for n, c in enumerate(cells.split("|")))
    source = listing_of(tmp_path, "t.csv", text, **arguments)
    assert repr(list(column(source, "label").values())) == repr(labels)
    assert len(listing(source).classes) == classes


def test_labels_with_two_readings_name_the_flag(tmp_path):
    source = listing_of(tmp_path, "t.csv", "file,label\n0,haze road\n1,road\n2,haze\n")
    assert "--label-type multi" in told(source)
    for name, text in (
        ("t.csv", "file;label\n0;1,5\n1;2\n"),
        ("t.csv", "file;label\n0;1,5\n1;2,5\n2;1.200,5\n"),
        ("t.txt", "0.jpg 120 3\n"),
    ):
        with pytest.raises(RaydataError, match="label_type multi"):
            listing(listing_of(tmp_path, name, text))


def test_a_column_of_numbers_may_have_decimal_commas_and_gaps(tmp_path):
    text = "file;score;land\n0;1,5;NA\n1;n/a;NA\n2;-2;NA\n"
    source = listing_of(tmp_path, "t.csv", text)
    assert list(column(source, "score").values()) == [1.5, None, -2]
    assert list(column(source, "land").values()) == ["NA"] * 3


@pytest.mark.parametrize("other", ["Caf\xe9", "cafe\u0301", "caf\xe9."])
def test_two_spellings_of_a_class_are_warned_of(tmp_path, capsys, other):
    files(tmp_path / "in", "caf\xe9/0.jpg", f"{other}/0.jpg")
    assert "spellings of one" in run(capsys, "images", tmp_path / "in", "--out", tmp_path / "out")


def test_float_and_multi_hot_targets_reach_a_batch(tmp_path):
    floats = listing_of(tmp_path, "t.csv", "file,label\n0,10.1\n1,\n2,1.35\n2,broken\n")
    batch = raydata.collate(list(raydata.open_dataset(build(floats, tmp_path / "floats"))))
    assert batch["label"][[0, 2]].tolist() == [10.1, 1.35] and math.isnan(batch["label"][1])
    assert failures(tmp_path / "floats")["2.jpg~2"]["reason"] == "bad_row"
    text = '{"file": "0.jpg", "label": [0, 2]}\n{"file": "1.jpg", "label": []}\n'
    several = build(listing_of(tmp_path, "t.jsonl", text), tmp_path / "several", format="hdf5")
    batch = raydata.collate(list(raydata.open_dataset(several)))
    assert batch["label"].tolist() == [[1, 0, 1], [0, 0, 0]]


def test_multi_hot_targets_follow_an_append_and_a_mixture(tmp_path):
    text = "file,label\n0,dog|fox\n"
    out = build(listing_of(tmp_path, "t.csv", text, label_type="multi"), tmp_path / "out")
    longer = listing_of(tmp_path, "t.csv", text + "1,ant|fox\n", label_type="multi")
    build(longer, out, append=True)
    assert values(out, "label") == {"0.jpg": [1, 1, 0], "1.jpg": [0, 1, 1]}
    flags = listing_of(tmp_path, "u.csv", "file,ant,bee\n2,1,1\n", label_col="ant,bee")
    mixed = values([out, build(flags, tmp_path / "other")], "label")
    assert (mixed["0.jpg"], mixed["2.jpg"]) == ([1, 1, 0, 0], [0, 0, 1, 1])


def test_kaggles_own_column_names_take_the_flags_that_the_messages_name(tmp_path):
    text = "id_code,diagnosis\n0,4\n1,0\n"
    with pytest.raises(RaydataError, match="'id_code', 'diagnosis'.*path_col"):
        listing(listing_of(tmp_path, "train.csv", text))
    found = listing(listing_of(tmp_path, "train.csv", text, path_col="id_code"))
    assert found.interpretation["labels"] == "none; --label-col names one of diagnosis"
    source = listing_of(tmp_path, "train.csv", text, path_col="id_code", label_col="diagnosis")
    assert column(source, "label") == {"0.jpg": 4, "1.jpg": 0}
    put(tmp_path / "in/train.csv", text)
    assert "--list" in listing(ImageFolder(tmp_path / "in")).interpretation["labels"]


@pytest.mark.parametrize(
    "name, text",
    [
        ("val.txt", "0.jpg 2\n1.jpg 0\n2.jpg 1\n"),
        ("val.csv", '"0.jpg",n03\n1.jpg,n01\n,\n2.jpg,n02\n'),
        ("ids.txt", "0 n03\n1 n01\n2 n02\n"),
        ("val_annotations.txt", "0.jpg\tn03\t0\t9\n1.jpg\tn01\t1\t9\n2.jpg\tn02\t2\t9\n"),
        ("synset_labels.txt", "n03\nn01\nn02\n"),
        ("LOC_val_solution.csv", "ImageId,PredictionString\n0,n03 1 2 3 4 \n1,n01 1 2\n2,n02 1\n"),
    ],
)
def test_imagenets_flat_validation_folder_gets_the_labels_of_its_file(tmp_path, name, text):
    for classes in (None, put(tmp_path / "synsets.txt", "n01 tench\nn02 shark\nn03 ray\n")):
        source = listing_of(tmp_path, name, text, classes=classes)
        assert column(source, "label") == {"0.jpg": 2, "1.jpg": 0, "2.jpg": 1}


def test_a_headerless_list_may_have_spaces_in_its_paths_or_hold_captions(tmp_path):
    files(tmp_path / "in", "my cat.jpg", "my dog.jpg")
    for text, name, wanted in (
        ("my cat.jpg\n", "label", None),
        ("my cat.jpg tabby cat\n", "class_name", "tabby cat"),
        ("my cat.jpg#0\tA cat, on a mat .\n", "caption", "A cat, on a mat ."),
    ):
        source = ImageFolder(tmp_path / "in", list=put(tmp_path / "t.txt", text))
        assert column(source, name) == {"my cat.jpg": wanted}


def test_ucf101s_lists_give_the_same_labels_alone_or_together(tmp_path):
    for name in ("Archery/v_1.avi", "Bowling/v_2.avi", "Bowling/v_3.avi"):
        put(tmp_path / "in" / name, "not opened")
    train = put(tmp_path / "trainlist01.txt", "Archery/v_1.avi 1\r\nBowling/v_2.avi 2\r\n")
    test = put(tmp_path / "testlist01.txt", "Bowling/v_3.avi\r\n")
    for classes in (None, put(tmp_path / "classInd.txt", "1 Archery\r\n2 Bowling\r\n")):
        for lists, labels in ((train, [0, 1]), (test, [1]), ([train, test], [0, 1, 1])):
            source = VideoFolder(tmp_path / "in", list=lists, classes=classes)
            assert list(column(source, "label").values()) == labels
            assert listing(source).classes == ["Archery", "Bowling"]
    assert list(column(source, "split").values()) == ["train", "train", "test"]
    assert len(raydata.open_dataset(source, split="train")) == 2


def test_every_caption_of_a_photo_is_kept(tmp_path):
    coco = {
        "images": [{"id": 7, "file_name": "0.jpg"}, {"id": 8, "file_name": "1.jpg"}],
        "annotations": [{"image_id": i, "caption": c} for i, c in ((7, "a"), (8, "c"), (7, "b"))],
    }
    lines = '{"file": "0.jpg", "caption": ["a", "b"]}\n{"file": "1.jpg", "caption": "c"}\n'
    for name, text in (("captions.json", json.dumps(coco)), ("t.jsonl", lines)):
        found = column(listing_of(tmp_path, name, text), "caption")
        assert found == {"0.jpg": "a", "0.jpg~2": "b", "1.jpg": "c"}


@pytest.mark.parametrize(
    "name, text, bad",
    [
        ("t.csv", 'file,caption\n0.jpg,"Hello" she said\n1.jpg,b\n', []),
        ("t.csv", 'file,caption\n0.jpg,"never closed\n1.jpg,b\n', ["bad_row"]),
        ("t.csv", "file,caption\n0.jpg,a cat, asleep\n1.jpg,b\n", ["bad_row"]),
        (
            "t.jsonl",
            '{"file": "0", "caption": "\\ud83d"}\n{"file": "1", "caption": "b"}',
            ["bad_row"],
        ),
        ("t.jsonl", '{"file": "0", "capt\n{"file": "1", "caption": "b"}\n', ["bad_row"]),
        ("t.jsonl", '{"file": "0", "extra": {}}\n{"file": "1", "caption": "b"}\n', []),
    ],
)
def test_an_odd_cell_costs_at_most_its_row(tmp_path, name, text, bad):
    summary = raydata.build(listing_of(tmp_path, name, text), tmp_path / "out", workers=0, size=8)
    captions = values(tmp_path / "out", "caption")
    assert list(summary["failures"]) == bad and summary["inputs"] == 2 and captions["1.jpg"] == "b"
    assert "Hello" not in text or captions["0.jpg"] == '"Hello" she said'


def test_yolo_files_beside_photos_are_a_hint_and_not_captions(tmp_path):
    put(files(tmp_path, "0.jpg") / "0.txt", "3 0.5 0.5 0.25 0.25\r\n0 0.1 0.1 0.1 0.1\r\n")
    found = listing(ImageFolder(tmp_path))
    assert "caption" not in found.schema.names and "--boxes" in str(*found.ledger)


def test_an_edited_label_file_is_named_and_costs_one_shard(tmp_path, capsys):
    for n in range(4):
        put(files(tmp_path / "in", f"{n}.jpg") / f"{n}.cls", "dog")
    words = "images", tmp_path / "in", "--out", tmp_path / "out", "--size", 8, "--shard-size", 1
    run(capsys, *words)
    put(tmp_path / "in/2.cls", "ant")
    assert "2.cls has changed" in run(capsys, *words, status=2)
    assert "3 of the shards were there already" in run(capsys, *words, "--update")
    assert list(values(tmp_path / "out", "label").values()) == [0, 0, 1, 0]
