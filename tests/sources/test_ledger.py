"""A listing tells what it has left out or assumed, and a clean one tells nothing."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.layouts import build, column, embedded, files, listing, run, told, values
from support.pictures import put

from raydata import ImageFolder, UrlTable
from raydata.sources.tables import read


def test_a_clean_folder_tells_nothing(tmp_path):
    files(tmp_path, *(f"{s}/{c}/0.jpg" for s in ("train", "val") for c in ("0", "1", "2")))
    put(tmp_path / "README.txt", "photos")
    assert not told(ImageFolder(tmp_path))


@pytest.mark.parametrize(
    "names, words",
    [
        (range(11), "so 10 has the label 2"),
        ((1, 2, 3), "so 1 has the label 0"),
        (("class2", "class10"), "so class10 has the label 0"),
        (("01", "02", "10"), None),
    ],
)
def test_numbered_classes_that_get_other_labels_are_told(tmp_path, names, words):
    files(tmp_path, *(f"{name}/0.jpg" for name in names))
    assert words in told(ImageFolder(tmp_path)) if words else not told(ImageFolder(tmp_path))
    assert not told(ImageFolder(tmp_path, classes=names))


def test_long_names_that_were_taken_as_captions_name_the_flag_for_labels(tmp_path, capsys):
    files(tmp_path / "in", "0.jpg", "1.jpg", "2.jpg")
    shark = "great white shark fin"
    table = put(tmp_path / "t.txt", f"0.jpg {shark}\n1.jpg red sea urchin spine\n2.jpg {shark}\n")
    words = "images", tmp_path / "in", "--list", table, "--size", 8
    assert "--label-col caption" in run(capsys, *words, "--out", tmp_path / "captions")
    assert "warning" not in run(capsys, *words, "--label-col", "caption", "--out", tmp_path / "out")
    assert values(tmp_path / "out", "label") == {"0.jpg": 0, "1.jpg": 1, "2.jpg": 0}


@pytest.mark.parametrize(
    "name, text, words",
    [
        ("csv", "file_name,age\n0.jpg,31\n1.jpg,4O\n2.jpg,27\n", "age of metadata.csv"),
        ("jsonl", '{"file_name": "0.jpg", "n": 1}\n{"file_name": "1.jpg", "n": "4O"}', "'4O'"),
        ("csv", "", "empty: 1, such as metadata.csv"),
        ("jsonl", "\n", "empty: 1, such as metadata.jsonl"),
        ("csv", "0.jpg\n1.jpg\n", "no file_name"),
        ("csv", "file_name,,age\n0.jpg,x,3\n", "column 2 of"),
        ("csv", ",file_name,age,\n0,0.jpg,3,\n1,1.jpg,NA,\n2,2.jpg,1e3,\n", None),
    ],
)
def test_what_a_metadata_file_loses_is_told(tmp_path, name, text, words):
    source = ImageFolder(files(tmp_path, "0.jpg", "1.jpg", "2.jpg"))
    put(tmp_path / f"metadata.{name}", text)
    assert words in told(source) if words else not told(source)


def test_a_column_with_no_name_is_stored_under_one(tmp_path):
    files(tmp_path / "in", "0.jpg")
    pq.write_table(pa.table({"file_name": ["0.jpg"], "": [7]}), tmp_path / "in/metadata.parquet")
    assert values(build(ImageFolder(tmp_path / "in"), tmp_path / "a"), "table_") == {"0.jpg": 7}
    table = UrlTable(embedded(tmp_path / "t.parquet", **{"": [7]}), image_col="image")
    assert list(values(build(table, tmp_path / "b"), "table_").values()) == [7]


def test_lists_that_spell_a_column_in_two_ways_give_one_column(tmp_path):
    files(tmp_path / "in", "0.jpg", "1.jpg")
    lists = [put(tmp_path / "a.csv", "file,split\n0.jpg,train"), tmp_path / "b.csv"]
    put(lists[1], "File,Split\n1.jpg,val")
    source = ImageFolder(tmp_path / "in", list=lists)
    assert column(source, "split") == {"0.jpg": "train", "1.jpg": "val"}


def test_a_field_that_comes_late_in_a_streamed_table_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "_BATCH", 2)
    rows = [{"url": "a"}, {"url": "b"}, {"url": "c", "licence": "by"}]
    found = listing(UrlTable(put(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows)))))
    assert sum(map(len, found.references())) == 3
    assert "'licence'" in str(*found.ledger)


def test_sidecars_and_links_without_a_partner_are_told(tmp_path):
    files(tmp_path, "cat/0.jpg", "cat/1.jpg")
    for name in ("cat/0.txt", "cat/01.txt", "cat/0.json", "README.txt"):
        put(tmp_path / name, "a cat")
    (tmp_path / "dog").symlink_to(tmp_path / "not mounted")
    assert {entry.kind: entry.keys for entry in listing(ImageFolder(tmp_path)).ledger} == {
        "broken_links": ("dog",),
        "sidecars_missing": ("cat/1.jpg",),
        "sidecars_unmatched": ("cat/01.txt",),
        "unread_sidecars": ("cat/0.json",),
    }
