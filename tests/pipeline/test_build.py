"""`build` and the command, on a real Ray."""

import json
import os
import shutil
import subprocess
import sys

import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from support.checks import checksums, failures, manifest
from support.clusters import command
from support.pictures import encoded, opened, photo, photo_folder, psnr, put, reference, tree

import raydata
from raydata import ImageFolder, RaydataError
from raydata.cli.main import main
from raydata.pipeline.request import _shard_size

AS_BUILT = ["--size", "48", "--fit", "shortest", "--shard-size", "20"]


def run(capsys, *words):
    status = main(list(map(str, words)))
    return status, *capsys.readouterr()


def test_every_input_is_accounted_for(shards, photos, capsys):
    facts = json.loads(run(capsys, "inspect", shards, "--json")[1])
    wanted = {"complete": True, "format": "parquet", "inputs": 122, "written": 120, "failed": 2}
    wanted |= {"rows": 120, "shards": 7, "failures": {"empty": 1, "not_image": 1}}
    assert facts.items() >= {**wanted, "classes": ["ant", "bee", "cat"]}.items()
    assert failures(shards)["bee/text.jpg"]["source"] == str(photos / "bee/text.jpg")
    assert "1 other files: 1 .md" in run(capsys, "inspect", shards)[1]


def test_other_programs_read_the_output_of_a_run_with_failures(local_ray, tmp_path):
    import datasets

    root, out = photo_folder(tmp_path / "in", each=2), tmp_path / "out"
    for name in ("a.jpg", "b.jpg"):  # the whole first shard fails
        put(root / name, "junk")
    raydata.build(ImageFolder(root), out, size=32, shard_size=2, workers=1)
    keys = ["cat/0000.jpg", "cat/0001.jpg", "dog/0000.jpg", "dog/0001.jpg"]
    assert pq.read_table(out).select(["key", "label"]).to_pydict() == {
        "key": keys,
        "label": [0, 0, 1, 1],
    }
    assert sorted(row["key"] for row in ray.data.read_parquet(str(out)).take_all()) == keys
    hub = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "cache"))
    assert list(hub["key"]) == keys
    assert hub.cast_column("image", datasets.Image())[0]["image"].size == (32, 32)


def test_one_and_two_workers_write_the_same_shards_even_past_200_mb(local_ray, tmp_path):
    first = put(tmp_path / "in/a/0.jpg", encoded(photo(1024, 1024)))
    for n in range(1, 70):
        os.link(first, tmp_path / f"in/a/{n}.jpg")
    for n in range(70):
        put(tmp_path / f"in/b/{n}.jpg", "junk")
    put(tmp_path / "in/c/0.jpg", encoded(photo()))
    for workers in (1, 2):
        options = {"size": 1024, "encode": "raw", "shard_size": 70, "workers": workers}
        raydata.build(ImageFolder(tmp_path / "in"), tmp_path / str(workers), **options)
    assert checksums(tmp_path / "1") == checksums(tmp_path / "2")
    large, failed, _ = manifest(tmp_path / "2")["shards"]
    assert large["bytes"] > 200e6 and (large["rows"], failed["rows"]) == (70, 0)
    last = raydata.open_dataset(tmp_path / "2")[70]["image"].permute(1, 2, 0)
    assert psnr(last.numpy(), reference(encoded(photo()), 1024)) >= 45


@pytest.mark.ray
def test_the_command_runs_on_one_cpu_and_writes_lmdb_that_stylegan_reads(tmp_path):
    root, out = photo_folder(tmp_path / "in"), tmp_path / "out"
    put(root / "cat/bad\x1b[31m.jpg", "junk")
    flags = ["--format", "lmdb", "--lmdb-key", "256-{:05d}", "--max-failures", "0.01"]
    flags += ["--address", "local"]
    done = command(
        "images", root, "--out", out, *flags, env={"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    )
    assert done.returncode == 1 and "13 = 12 written + 1 failed" in done.stdout
    assert "\x1b" not in done.stdout
    bar, sentence = done.stderr.strip().rsplit("\n", 1)
    assert "13/13" in bar and all(
        "inputs/s" in line or "s/ inputs" in line for line in bar.splitlines()
    )
    assert sentence.startswith("raydata: 1 of 13 inputs failed (1 not_image)")
    with (
        lmdb.open(str(out / "part-00000.lmdb"), readonly=True, lock=False) as env,
        env.begin() as txn,
    ):
        assert txn.get(b"length") == b"12"
        assert opened(txn.get(b"256-00011")).size == (256, 256)


def test_the_same_command_again_has_nothing_to_do(shards, photos, capsys):
    before = tree(shards)
    status, out, _ = run(capsys, "images", photos, "--out", shards, *AS_BUILT)
    assert status == 0 and "nothing to do" in out and tree(shards) == before


def test_an_unfinished_dataset_is_refused_by_readers_and_resumed(shards, photos, tmp_path, capsys):
    out = shutil.copytree(shards, tmp_path / "out")
    for name in ("__raydata/manifest.json", "__raydata/receipts/part-00002.json"):
        (out / name).unlink()
    put(out / "part-00002.parquet", "half")
    for reader in (raydata.open_dataset, raydata.read_dataset):
        with pytest.raises(RaydataError, match="unfinished, with 6 of 7 shards.*again"):
            reader(out)
    assert json.loads(run(capsys, "inspect", out, "--json")[1])["complete"] is False
    untouched = (out / "part-00001.parquet").stat().st_ino
    assert "6 of the shards were there" in run(capsys, "images", photos, "--out", out, *AS_BUILT)[1]
    assert checksums(out) == checksums(shards)
    assert (out / "part-00001.parquet").stat().st_ino == untouched


def test_differences_are_refused_and_append_and_overwrite_are_not(tmp_path):
    root, out = photo_folder(tmp_path / "in", each=2), tmp_path / "out"
    raydata.build(ImageFolder(root), out, size=16, workers=0)
    put(out / "README.md", "mine")
    before = tree(out)

    def refused(why, **options):
        with pytest.raises(RaydataError, match=why):
            raydata.build(ImageFolder(root), out, **{"size": 16, **options})
        assert tree(out) == before

    refused("with size 16x16, not 32x32", size=32)
    refused("with format parquet, not lmdb", format="lmdb")
    refused("has 4 inputs already, more than limit 3 takes", limit=3)
    photo_folder(root, ["ant"], 1)
    refused("ant/0000.jpg is new; append")

    summary = raydata.build(ImageFolder(root), out, size=16, append=True, workers=0)
    assert (summary["classes"], summary["inputs"]) == (["cat", "dog", "ant"], 5)
    assert (out / "part-00000.parquet").read_bytes() == before["part-00000.parquet"]
    assert pq.read_table(out / "part-00001.parquet")["label"].to_pylist() == [2]
    assert raydata.build(ImageFolder(root), out, size=16, workers=0) == summary

    before = tree(out)
    put(root / "cat/0001.jpg", encoded(photo(seed=9)))
    refused("cat/0001.jpg has changed")
    refused("cat/0001.jpg has changed", append=True)
    raydata.build(ImageFolder(root), out, size=16, format="webdataset", overwrite=True)
    assert sorted(os.listdir(out)) == [
        ".huggingface.yaml",
        "README.md",
        "__raydata",
        "part-00000.tar",
    ]


@pytest.mark.parametrize(
    "words, why",
    [
        ("images nowhere --out new", "nowhere does not exist"),
        ("images theirs --out new", "no images in"),
        ("images in --out theirs", "not a raydata dataset"),
        ("images in --out theirs --overwrite", "not a raydata dataset"),
        ("images in --out theirs/thesis.doc", "is a file"),
        ("images in --out new --size 0", "--size must be"),
        ("images in --out new --fit squash", "crop, shortest"),
        ("images in --out new --quality 101", "from 1 to 100"),
        ("images in --out new --max-failures nan", "from 0 to 1"),
        ("images in --out new --mode RGBA --encode jpeg", "no alpha"),
        ("images in --out new --encode keep --fit crop", "original bytes"),
        ("images in --out new --format hdf5 --fit shortest", "needs one size"),
        ("images in --out new --format lmdb --lmdb-key {0.real}", "one place for the index"),
        ("images in --out new --text-encoder t5", "needs captions"),
        ("images in --out new --classes absent.txt", "does not exist"),
        ("images in --out new --list theirs", "is a folder"),
        ("images in --out new --colour red", "--colour"),
        ("images in", "--out"),
        ("videos in --out new --fps 5 --frame-step 2", "Choose one"),
        ("pairs in theirs --out new", "no masks"),
        ("urls theirs/thesis.doc --out new", "no column 'url'"),
        ("convert theirs --out new", "is not a raydata dataset"),
        ("inspect theirs", "not a raydata dataset"),
    ],
)
def test_a_mistake_gets_one_sentence_and_touches_nothing(tmp_path, monkeypatch, capsys, words, why):
    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "in", each=1)
    put(tmp_path / "theirs/thesis.doc", "years of work")
    before = tree(tmp_path)
    status, out, err = run(capsys, *words.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and why in err
    assert tree(tmp_path) == before and not (tmp_path / "new").exists()


def test_a_summary_prints_in_an_ascii_locale(shards, tmp_path):
    out = shutil.copytree(shards, tmp_path / "café")
    done = command("inspect", out, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and "caf\\xe9" in done.stdout


def test_help_mistakes_and_actors_import_neither_torch_nor_more_than_they_need():
    program = """
import sys
from raydata.cli.main import main
assert main(["images", "nowhere", "--out", "new"]) == 2 and "ray" not in sys.modules
import raydata.pipeline.workers.runner, raydata.decoders.images
assert not {"torch", "av", "h5py", "lmdb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_transform_changes_drops_and_adds(tmp_path):
    def darken(sample):
        if sample["label"] == 1:
            return None
        sample["image"] //= 2
        return {**sample, "image": sample["image"][:8], "mean": float(sample["image"].mean())}

    source, out = ImageFolder(photo_folder(tmp_path / "in", each=2)), tmp_path / "out"
    options = {"size": 16, "encode": "raw", "columns": {"mean": pa.float32()}}
    assert raydata.build(source, out, transform=darken, **options)["failures"] == {"filtered": 2}
    sample = raydata.open_dataset(out)[0]
    assert sample["image"].shape == (3, 8, 16) and sample["image"].max() < 128
    assert 20 < sample["mean"] < 110
    with pytest.raises(RaydataError, match="with transform"):
        raydata.build(source, out, transform=lambda sample: sample, **options)


def test_a_bug_in_a_transform_stops_the_run_and_blames_no_input(local_ray, tmp_path):
    with pytest.raises(Exception, match="division by zero"):
        raydata.build(
            ImageFolder(photo_folder(tmp_path / "in")), tmp_path / "out", transform=lambda _: 1 / 0
        )
    assert not (tmp_path / "out/__raydata/manifest.json").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"transform": lambda _: 1 / 0},
        {"transform": lambda _: "no sample"},
        {"stages": [raydata.Stage(lambda _: 1 / 0)]},
        {"transform": lambda _: None, "max_failures": 0},
    ],
    ids=["bug", "mistake", "stage", "failures"],
)
def test_a_build_that_fails_gives_back_its_cpus_though_the_error_is_kept(
    local_ray, tmp_path, options
):
    import ray

    source = ImageFolder(photo_folder(tmp_path / "in"))
    with pytest.raises(Exception, match="zero|must return|max_failures") as kept:
        raydata.build(source, tmp_path / "out", shard_size=2, **options)
    assert ray.get(ray.remote(num_cpus=2)(lambda: "ran").remote(), timeout=60) == "ran"
    assert kept.value


@pytest.mark.parametrize(
    "count, file_bytes, least, most",
    [(1000, 1e5, 16, 64), (262_144, 1e5, 4096, 4096), (262_144, 2e6, 500, 600)],
)
def test_default_shards_keep_cores_busy_without_tiny_files(count, file_bytes, least, most):
    assert least <= _shard_size(pa.table({"size": np.full(count, file_bytes)}), 32, 4096) <= most
