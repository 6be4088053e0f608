"""A dataset keeps the reading of its sources that began it, however sources are read today."""

import json
import tarfile

import pytest
from fixtures import version_2
from support.checks import manifest
from support.layouts import JPEG, archive, embedded, files, run, values
from support.pictures import put

import raydata
from raydata.sources.listing import Source


@pytest.fixture
def released(monkeypatch, capsys, tmp_path):
    """Runs a command under listing version 1, and drops the fields that it did not have."""
    monkeypatch.chdir(tmp_path)

    def build(command):
        words = [*command.split(), "--out", "out", "--size", "8"]
        with monkeypatch.context() as patch:
            patch.setattr(Source, "listing_version", 1)
            run(capsys, *words)
        for path in (tmp_path / "out/__raydata").glob("*.json"):
            stored = json.loads(path.read_text())
            later = "reading", "understood", "warnings"
            path.write_text(json.dumps({n: v for n, v in stored.items() if n not in later}))
        assert "nothing to do" in run(capsys, *words)
        return words

    return build


def test_split_folders_stay_classes_until_the_dataset_is_overwritten(released, tmp_path, capsys):
    files(tmp_path / "in", "train/a/0.jpg", "val/b/0.jpg")
    words = released("images in")
    files(tmp_path / "in", "test/a/0.jpg")
    assert "the classes are named like splits" in run(capsys, *words, "--append")
    assert manifest(tmp_path / "out")["classes"] == ["train", "val", "test"]
    assert "earlier raydata" in run(capsys, *words, "--class-depth", 2, status=2)
    (tmp_path / "out/__raydata/manifest.json").unlink()
    run(capsys, *words, "--overwrite")
    assert manifest(tmp_path / "out")["classes"] == ["a", "b"]


def test_tars_keep_their_names_as_classes_and_their_links_empty(released, tmp_path, capsys):
    archive(tmp_path / "0.tar", {"a.jpg": None, "a.cls": "5", "a.txt": "0 .5 .5 .1 .1"})
    with tarfile.open(tmp_path / "1.tar", "w") as tar:
        link = tarfile.TarInfo("link.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, "real.jpg"
        tar.addfile(link)
        tar.add(put(tmp_path / "real.jpg", JPEG), "real.jpg")
    released("images *.tar")
    assert values("out", "label") == {"0.tar/a.jpg": 0, "1.tar/real.jpg": 1}
    assert values("out", "caption")["0.tar/a.jpg"] == "0 .5 .5 .1 .1"


def test_a_lists_floats_stay_class_names_and_its_split_a_plain_column(released, tmp_path, capsys):
    files(tmp_path / "in", "0.jpg", "1.jpg")
    put(tmp_path / "t.csv", text := "file,label,split\n0.jpg,10.1,test\n")
    words = released("images in --list t.csv")
    put(tmp_path / "t.csv", text + "1.jpg,1.35,train\n")
    run(capsys, *words, "--append")
    assert manifest(tmp_path / "out")["classes"] == ["10.1", "1.35"]
    assert manifest(tmp_path / "out")["column_types"]["split"] == {"type": "value"}


def test_tables_keep_the_columns_of_their_first_file(released, tmp_path, capsys):
    embedded(tmp_path / "in/0.parquet", label=[0.5])
    words = released("urls in --image-col image")
    embedded(tmp_path / "in/1.parquet", label=[0.25], caption=["only here"])
    run(capsys, *words, "--append")
    assert values("out", "label") == {"000000000": 0, "000000001": 1}
    assert "caption" not in manifest(tmp_path / "out")["columns"]


VOC = "<annotation><object><name>a</name><bndbox>{}</bndbox></object></annotation>".format(
    "<xmin>5</xmin><ymin>5</ymin><xmax>9</xmax><ymax>9</ymax>"
)
YOLO = {"images/0.jpg": JPEG, "images/1.jpg": JPEG, "labels/0.txt": "2 .5 .5 .2 .2"}
# A command, its files, a column, and that column's first value under version 2 and today.
CORRECTED = {
    "parts": (
        "images *.zip",
        {"part0.zip": {"dog/0.jpg": None}, "part1.zip": {"cat/1.jpg": None}},
        ("label", 0, 1),
    ),
    "views": (
        "images 0.tar",
        {"0.tar": {"0.left.jpg": None, "0.cls": "3", "1.jpg": None, "1.cls": "1"}},
        ("label", -1, 3),
    ),
    "voc": (
        "images in --boxes in",
        {"in/0.jpg": JPEG, "in/0.xml": VOC},
        ("boxes", [[5, 5, 9, 9]], [[4, 4, 9, 9]]),
    ),
    "names": (
        "images images --boxes data.yaml",
        {**YOLO, "data.yaml": "names: [a, a, b]"},
        ("box_labels", [1], [2]),
    ),
    "objects": (
        "images in",
        {
            "in/0.jpg": JPEG,
            "in/metadata.jsonl": '{"file_name": "0.jpg", "objects": {"bbox": [[2, 2, 4, 4]]}}',
        },
        ("boxes", None, [[2, 2, 6, 6]]),
    ),
}


@pytest.mark.parametrize("name", CORRECTED)
def test_version_2_keeps_its_misreading_and_says_how_to_correct_it(
    name, tmp_path, monkeypatch, capsys, caplog
):
    command, contents, (column, before, now) = CORRECTED[name]
    monkeypatch.chdir(tmp_path)
    for path, content in contents.items():
        (archive if isinstance(content, dict) else put)(tmp_path / path, content)
    words = [*command.split(), "--out", "out", "--fit", "none"]
    with monkeypatch.context() as patch:
        patch.setattr(Source, "listing_version", 2)
        run(capsys, *words)
    caplog.clear()
    printed = run(capsys, *words)
    assert "nothing to do" in printed and "--overwrite builds it again" in printed + caplog.text
    assert _first(column) == before
    assert "earlier raydata" not in run(capsys, *words, "--overwrite")
    assert _first(column) == now


def _first(column):
    value = raydata.open_dataset("out")[0].get(column)
    return value.tolist() if hasattr(value, "tolist") else value


def test_a_dataset_that_the_release_misread_is_told_so_when_its_command_runs(tmp_path, caplog):
    with version_2.working_copy(tmp_path):
        version_2.run("voc")
    assert "Pascal VOC's pixels" in caplog.text and "--overwrite" in caplog.text
