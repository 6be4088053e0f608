"""A table corrects the labels of a finished dataset."""

import pytest
from support.layouts import build, files, values
from support.pictures import put

import raydata


@pytest.mark.parametrize("cells", [("cat", "dog"), ('"[""cat""]"', '"[""cat"", ""dog""]"')])
def test_the_label_minus_1_leaves_a_row_unlabelled(tmp_path, cells):
    files(tmp_path / "in", "0.jpg", "1.jpg", "2.jpg")
    rows = "file,label\n0.jpg,{0}\n1.jpg,{1}\n2.jpg,{1}".format(*cells)
    source = raydata.ImageFolder(tmp_path / "in", list=put(tmp_path / "t.csv", rows))
    out = build(source, tmp_path / "out")
    before = values(out, "label")
    table = put(tmp_path / "fix.csv", "key,label\n1.jpg,-1\n2.jpg,\n1.jpg,-1\n")
    assert raydata.annotate(out, table=table, workers=0)["classes"] == ["cat", "dog"]
    assert values(out, "label") == before | {"1.jpg": -1 if cells[0] == "cat" else [-1, -1]}
    manifest = (out / "__raydata/manifest.json").read_bytes()
    raydata.annotate(out, table=table, workers=0)
    assert (out / "__raydata/manifest.json").read_bytes() == manifest
