import json
import shutil

import pytest
from support.layouts import build, run
from support.pictures import encoded, photo, photo_folder, put, tree
from support.sources import made

import raydata
from raydata.pipeline.dry_run import sample


def dry(source, out, **options):
    return raydata.build(source, out, dry_run=True, **{"size": 16, "workers": 0, **options})


@pytest.mark.parametrize("kind", ["images", "pairs", "videos", "urls"])
def test_a_dry_run_writes_nothing_and_foretells_the_build(kind, site, tmp_path, capsys):
    own = {"videos": ["--clip-len", 4], "urls": ["--allow-private"]}.get(kind, [])
    words = [kind, *made(kind, tmp_path, site, 6), "--out", tmp_path / "out", "--size", 32, *own]
    text = run(capsys, *words, "--dry-run")
    assert "nothing was written" in text and "core-hours" in text and "about 14.3%" in text
    assert ", such as " in text
    told = json.loads(run(capsys, *words, "--dry-run", "--json"))
    assert not (tmp_path / "out").exists()
    built, _ = json.JSONDecoder().raw_decode(run(capsys, *words, "--json"))
    for name in ("inputs", "classes", "columns", "planned_shards", "understood"):
        assert told[name] == built[name]
    assert [told["estimate"][n] for n in ("rows", "failures")] == [6, built["failures"]]
    again = json.loads(run(capsys, *words, "--dry-run", "--json"))
    assert (again["action"], again["to_build"], again["sample"]) == ("nothing", 0, None)


def test_the_sample_is_spread_and_weighs_rare_large_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "_ENOUGH", 40)
    small, large = encoded(photo(200, 150), "png"), encoded(photo(1600, 1200), "png")
    for n in range(400):
        put(tmp_path / f"in/a/{n:03}.png", large if n in (7, 8, 9) else small)
    for n in range(100):
        put(tmp_path / f"in/z/{n:03}.png", small[:-2000])  # the last folder is cut short
    source, options = raydata.ImageFolder(tmp_path / "in"), {"size": None, "encode": "keep"}
    told = dry(source, tmp_path / "out", workers=2, format="webdataset", **options)
    built = raydata.build(source, tmp_path / "out", workers=0, format="webdataset", **options)
    assert told["sample"]["inputs"] < 60
    assert told["estimate"]["bytes"] == pytest.approx(built["bytes"], rel=0.1)
    assert told["estimate"]["failed_share"] == pytest.approx(0.2, abs=0.04)
    assert told["estimate"]["core_hours"] > 0


def test_the_layout_is_that_of_all_the_inputs(tmp_path, capsys):
    photo_folder(tmp_path / "in/train", each=3)
    photo_folder(tmp_path / "in/val", ("cat", "eel"), 1)
    put(tmp_path / "in/train/cat/x.cr2", "raw")
    told = dry(raydata.ImageFolder(tmp_path / "in"), tmp_path / "out")
    assert told["splits"] == {"train": 6, "val": 2}
    assert told["examples"] == {"cat": 4, "dog": 3, "eel": 1}
    assert {"classes_not_in_train", "passed_over"} <= {each["kind"] for each in told["ledger"]}


def test_an_update_is_foretold_and_the_dataset_stays(tmp_path, capsys):
    root, out = photo_folder(tmp_path / "in"), tmp_path / "out"
    build(raydata.ImageFolder(root), out, shard_size=4)
    photo_folder(root, ("eel",), 3)
    put(root / "cat/0001.jpg", encoded(photo(50, 50)))
    (root / "dog/0005.jpg").unlink()
    before, words = tree(out), ["images", root, "--out", out, "--size", 16, "--shard-size", 4]
    told = dry(raydata.ImageFolder(root), out, shard_size=4, update=True)
    assert (told["changes"], told["to_build"]) == ({"added": 3, "rebuilt": 1, "removed": 1}, 4)
    assert told["examples"] == {"cat": 6, "dog": 5, "eel": 3}
    assert "has changed" in run(capsys, *words, "--dry-run", status=2)
    assert "would replace" in run(capsys, *words, "--dry-run", "--overwrite")
    assert "3 added, 1 rebuilt, 1 removed" in run(capsys, *words, "--dry-run", "--update")
    assert tree(out) == before
    assert "3 added, 1 rebuilt, 1 removed" in run(capsys, *words, "--update")


def test_an_unfinished_build_is_foretold_by_what_is_left(tmp_path):
    source, out = raydata.ImageFolder(photo_folder(tmp_path / "in")), tmp_path / "out"
    build(source, out, shard_size=4)
    for name in ("manifest.json", "receipts/part-00002.json"):
        (out / "__raydata" / name).unlink()
    told = dry(source, out, shard_size=4)
    assert (told["action"], told["to_build"], told["estimate"]["rows"]) == ("resume", 4, 4)


def test_a_bound_that_will_be_passed_is_told(photos, tmp_path):
    told = dry(raydata.ImageFolder(photos), tmp_path / "out", max_failures=0.001)
    assert "too_many_failures" in [each["kind"] for each in told["ledger"]]


def test_a_conversion_is_foretold(shards, tmp_path, capsys):
    shutil.copytree(shards, tmp_path / "in")
    words = "convert", tmp_path / "in", "--out", tmp_path / "out", "--format", "lmdb"
    told = json.loads(run(capsys, *words, "--dry-run", "--json"))
    assert (told["estimate"]["rows"], told["format"]) == (120, "lmdb")
