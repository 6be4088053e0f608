"""Data stored by commit 4109d66, and programs written for it, go on working.

These tests use only public calls and the command, and pass on that commit. They and their fixtures
stay as they are: a failure here is a broken promise, to be mended in raydata.
"""

import inspect
import json
import os
import re
import shlex
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from fixtures import version_1
from fixtures.version_1 import RECIPES, STORED, counts, outlines, sides, stored_rows
from support.films import film
from support.paths import FIXTURES
from support.pictures import photo_folder, psnr

import raydata
from raydata.cli.main import main

RELEASE = FIXTURES / "release"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
FINISHED = [name for name, recipe in RECIPES.items() if recipe.finished]
UNFINISHED = [name for name in RECIPES if name not in FINISHED]
MISSING = "no-such-input"
# A value for each flag that takes one, and for the keyword of the same name.
VALUES = {
    **dict.fromkeys(("size", "quality", "shard_size", "shuffle", "limit", "workers", "seed"), 2),
    **dict.fromkeys(("clip_len", "clips_per_video", "frame_step", "per_class", "mask_ignore"), 2),
    **dict.fromkeys(("max_bytes", "retries", "connections", "per_host", "min_size", "max_area"), 2),
    **dict.fromkeys(("decode_timeout", "timeout", "fps", "folder_fps", "max_aspect"), 2.5),
    **dict.fromkeys(("url_col", "caption_col", "image_col", "label_col", "hash_col"), "a"),
    **dict.fromkeys(("bbox_col", "keep_cols", "column_names", "user_agent", "mask_suffix"), "a"),
    "max_failures": 0.5,
    "address": "local",
    "lmdb_key": "256-{:05d}",
    "mask_map": "0=0,255=1",
    "text_encoder": "google-t5/t5-small",
    "classes": "classes.txt",
    "list": "list.csv",
}


def test_the_examples_in_the_released_docs_run(local_ray, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    photo_folder(tmp_path / "photos")
    film(tmp_path / "videos/a/x.mp4")
    for page in re.split("^## ", (RELEASE / "examples.txt").read_text(), flags=re.M):
        names = {"__name__": "example"}
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M):
            if language == "python":
                exec(code, names)
            else:
                for line in code.splitlines():
                    assert main(shlex.split(line)[1:]) == 0, line
    rows = {"train": 12, "shards": 12, "tars": 12, "bright": 12, "wide": 12, "clips": 2}
    assert {name: len(raydata.open_dataset(name)) for name in rows} == rows
    assert {"report.html", "frames", "samples.lmdb"} <= set(os.listdir())


def settings(command):
    """Each flag of a command as keywords: once for each of its choices, with what it needs."""
    for flag, choices in INTERFACE["flags"][command].items():
        name = flag[2:].replace("-", "_")
        for value in choices or [VALUES.get(name, True)]:
            if command == "videos" and (name == "srgb" or value == "keep"):
                continue  # the release listed these, and refused them
            yield {name: value} | ({"format": "lmdb"} if name == "lmdb_key" else {})


@pytest.fixture
def no_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("classes.txt").write_text("cat\n")
    Path("list.csv").write_text("path\ncat/0.jpg\n")


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_released_flag_is_accepted(command, no_inputs, capsys):
    """A command that complains of its missing input has got past its flags."""

    def complaint(*flags):
        paths = [MISSING] * (2 if command == "pairs" else 1)
        out = [] if command in ("inspect", "verify") else ["--out", "out.html"]
        assert main([command, *paths, *out, *flags]) != 0
        return capsys.readouterr().err

    assert MISSING in complaint() and MISSING not in complaint("--never-a-flag")
    for setting in settings(command):
        words = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in setting.items()
        ]
        assert MISSING in complaint(*words), words


@pytest.mark.parametrize(
    ("command", "source"),
    {
        "images": "ImageFolder",
        "pairs": "PairFolders",
        "videos": "VideoFolder",
        "urls": "UrlTable",
    }.items(),
)
def test_build_takes_every_released_flag_as_a_keyword(command, source, no_inputs):
    paths = [MISSING] * (2 if command == "pairs" else 1)
    own = INTERFACE["arguments"][f"raydata:{source}"]["keywords"]
    for setting in settings(command):
        of_source = {name: setting.pop(name) for name in own if name in setting}
        with pytest.raises(raydata.RaydataError, match=MISSING):
            raydata.build(getattr(raydata, source)(*paths, **of_source), "out", **setting)


@pytest.mark.parametrize("name", INTERFACE["arguments"])
def test_every_released_argument_keeps_its_name_and_place(name):
    released, signature = INTERFACE["arguments"][name], inspect.signature(resolve_name(name))
    ordered = released["ordered"]
    assert list(signature.parameters)[: len(ordered)] == ordered
    signature.bind_partial(*ordered, **dict.fromkeys(released["keywords"]))
    signature.bind_partial(**dict.fromkeys(ordered))


def expected(name):
    return json.loads((STORED / f"expected/{name}.json").read_text())


def as_released(rows, released):
    """`rows` with only the columns that the release gave."""
    return [{column: row[column] for column in released[0]} for row in rows]


def shard_bytes(dataset):
    files = [*dataset.glob("part-*"), *dataset.glob("part-*/*")]
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A working copy of the fixtures, whose links all answer."""
    monkeypatch.chdir(tmp_path)
    with version_1.serving(tmp_path / "inputs/photos") as server:
        version_1.relocate(tmp_path, server.server_port)
        yield tmp_path


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_dataset_opens_whole_and_verifies(name):
    dataset, released = STORED / "datasets" / name, expected(name)
    assert counts(dataset) == released["counts"]
    assert raydata.open_dataset(dataset).classes == released["counts"]["classes"]
    assert as_released(stored_rows(dataset), released["rows"]) == released["rows"]
    assert sides(dataset) == released["sides"]
    decoded = version_1.pixels(dataset)
    for column, pictures in np.load(STORED / f"expected/{name}.npz").items():
        assert decoded[column].dtype == pictures.dtype
        if RECIPES[name].lossy and column != "mask":
            assert min(psnr(*pair) for pair in zip(decoded[column], pictures, strict=True)) >= 45
        else:
            assert np.array_equal(decoded[column], pictures)
    assert main(["verify", str(dataset)]) == 0


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_dataset_converts_with_the_same_rows_and_sides(name, tmp_path):
    released, out = expected(name), tmp_path / "out"
    format = "webdataset" if released["counts"]["format"] == "parquet" else "parquet"
    flags = ["--out", str(out), "--format", format, "--workers", "1"]
    assert main(["convert", str(STORED / "datasets" / name), *flags]) == 0
    assert as_released(stored_rows(out), released["rows"]) == released["rows"]
    assert outlines(out) == outlines(STORED / "datasets" / name)
    assert sides(out) == released["sides"]
    assert counts(out)["failures"] == released["counts"]["failures"]
    assert main(["verify", str(out)]) == 0


def says_nothing_to_do(name, capsys):
    dataset = Path("datasets", name)
    before = shard_bytes(dataset), counts(dataset)
    capsys.readouterr()
    version_1.run(name)
    said = name == "transformed" or "nothing to do" in capsys.readouterr().out  # `build` is silent
    return said and (shard_bytes(dataset), counts(dataset)) == before


@pytest.mark.parametrize("name", [name for name in FINISHED if name != "written"])
def test_the_command_that_built_a_released_dataset_has_nothing_to_do(name, home, capsys, request):
    if name == "embedded":
        request.getfixturevalue("t5")
    assert says_nothing_to_do(name, capsys)


@pytest.mark.parametrize("name", [name for name in FINISHED if RECIPES[name].next_flags])
def test_a_released_dataset_grows_and_keeps_its_shards_and_sides(name, home, request):
    if name == "embedded":
        request.getfixturevalue("t5")
    dataset, released = home / "datasets" / name, expected(name)
    old_shards, old_rows = shard_bytes(dataset), released["rows"]
    version_1.add_later_inputs(home)
    version_1.run(name, RECIPES[name].next_flags)

    assert counts(dataset) == released["next"]["counts"]
    after = released["next"]["outlines"]
    assert len(after) > len(old_rows) and as_released(outlines(dataset), after) == after
    assert shard_bytes(dataset).items() > old_shards.items()
    assert as_released(stored_rows(dataset), old_rows)[: len(old_rows)] == old_rows
    assert all(set(keys) >= set(released["sides"][side]) for side, keys in sides(dataset).items())
    assert main(["verify", str(dataset)]) == 0


@pytest.mark.parametrize("name", UNFINISHED)
def test_a_run_that_the_release_left_unfinished_resumes(name, home, capsys):
    dataset, released = home / "datasets" / name, expected(name)
    assert counts(dataset) == released["counts"]
    with pytest.raises(raydata.RaydataError, match="unfinished"):
        raydata.open_dataset(dataset)
    (first,) = dataset.glob("part-00000.*")
    finished = first.read_bytes(), first.stat().st_mtime_ns
    version_1.run(name, RECIPES[name].next_flags)

    assert counts(dataset) == released["next"]["counts"]
    after = released["next"]["outlines"]
    assert as_released(outlines(dataset), after) == after
    assert (first.read_bytes(), first.stat().st_mtime_ns) == finished
    # A link's side follows its URL, and the link that was fetched just now had another port.
    fetched = {"000000001"}
    for side, keys in sides(dataset).items():
        assert set(keys) - fetched == set(released["sides"][side]) - fetched
    assert main(["verify", str(dataset)]) == 0
    assert says_nothing_to_do(name, capsys)
