"""A manifest that is lost or cut short is made again, with all that only it described."""

import os
import shlex

import pytest
from support.pictures import photo_folder, put, tree

import raydata
from raydata.cli.main import main

DAMAGE = {"lost": os.remove, "cut": lambda path: os.truncate(path, 500)}
MANIFEST, REPAIR = "out/__raydata/manifest.json", shlex.split("verify out --repair --workers 0")
BUILD = shlex.split("images in --out out --size 8 --shard-size 2 --workers 0")


@pytest.fixture(autouse=True)
def built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "in", each=2)
    put(tmp_path / "fixes.csv", "key,label\ncat/0000.jpg,fox\n")
    assert main(BUILD) == 0


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("remedy", [BUILD, REPAIR], ids=["build", "repair"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_the_dataset_is_again_as_it_was(tmp_path, capsys, damage, remedy, corrected):
    if corrected:
        raydata.annotate("out", table="fixes.csv")
    before = tree(tmp_path / "out")
    DAMAGE[damage](MANIFEST)
    assert main(["verify", "out"]) == 1
    assert ("--repair" if damage == "cut" else "again") in capsys.readouterr().err
    assert main(remedy) == 0 and tree(tmp_path / "out") == before
    data = raydata.open_dataset("out")
    assert data.classes[data[0]["label"]] == ("fox" if corrected else "cat")


def test_corrections_with_no_copy_of_the_manifest_are_not_dropped_unasked(tmp_path, capsys):
    raydata.annotate("out", table="fixes.csv")
    os.remove(MANIFEST), os.remove("out/__raydata/manifest-copy.json")
    before = tree(tmp_path / "out")
    assert main(BUILD) == 1 and "annotated columns" in capsys.readouterr().err
    assert tree(tmp_path / "out") == before
    assert main([*BUILD, "--overwrite"]) == 0 == main(["verify", "out"])


def test_a_shard_whose_receipt_is_lost_too_is_built_again(capsys):
    DAMAGE["cut"](MANIFEST), os.remove("out/__raydata/receipts/part-00001.json")
    assert main(REPAIR) == 1 and "with 1 of 2 shards: run `" in capsys.readouterr().err
    assert main(BUILD) == 0 == main(["verify", "out"])
