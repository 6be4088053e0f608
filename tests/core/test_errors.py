"""A message names an option as its reader wrote it, and leaves the user's own text alone."""

import ast
import os
import pickle

import pytest
from support.layouts import build, files, keys, run
from support.paths import PROJECT
from support.pictures import put

from raydata import ImageFolder, RaydataError
from raydata.core.errors import flag

LATIN = os.fsdecode(b"caf\xe9")


def test_an_option_is_an_argument_in_python_and_a_flag_in_the_command(tmp_path, capsys):
    files(tmp_path / "in", "0.jpg")
    with pytest.raises(RaydataError, match="^shard_size must be") as caught:
        build(ImageFolder(tmp_path / "in"), tmp_path / "out", shard_size=0)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    words = "images", tmp_path / "in", "--out", tmp_path / "out", "--shard-size", 0
    assert "raydata: --shard-size must be" in run(capsys, *words, status=2)


def test_a_users_text_that_looks_like_a_flag_stays_as_it_is(tmp_path):
    files(tmp_path / "in", "0.jpg")
    table = put(tmp_path / "t.csv", "file,label\n0.jpg,--no-answer or --shard-size\n")
    with pytest.raises(RaydataError, match="'--no-answer or --shard-size' is not in"):
        build(ImageFolder(tmp_path / "in", list=table, classes=["yes"]), tmp_path / "out")


def test_no_error_spells_a_flag_by_hand():
    """Python's users would see it. A message may quote a whole command, in backquotes."""
    spelt = []
    for path in (PROJECT / "raydata").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "UsageError":
                texts = [n.value for n in ast.walk(node) if isinstance(n, ast.Constant)]
                text = "".join(map(str, texts))
                if f" {flag('')}" in text and "`" not in text:
                    spelt.append(f"{path.name}:{node.lineno}")
    assert not spelt


def test_inputs_may_have_names_that_are_not_utf8(tmp_path):
    files(
        tmp_path / LATIN, *(f"{s}/{c}/{LATIN}.jpg" for s in ("train", "val") for c in ("a", LATIN))
    )
    out = build(ImageFolder(tmp_path / LATIN / "train"), tmp_path / "out")
    assert keys(out) == {"a/caf\\xe9.jpg", "caf\\xe9/caf\\xe9.jpg"}


@pytest.mark.parametrize("name", ["--out", "--list"])
def test_any_other_such_name_gets_one_sentence(tmp_path, capsys, name):
    files(tmp_path / "in", "0.jpg")
    path = tmp_path / LATIN if name == "--out" else put(tmp_path / f"{LATIN}.txt", "0.jpg")
    words = "images", tmp_path / "in", "--out", tmp_path / "out", name, path
    assert "is not UTF-8; use another." in run(capsys, *words, status=2)
