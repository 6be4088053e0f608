"""`raydata verify` and `--repair`."""

import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
from support import sources
from support.chaos import finished_shards
from support.checks import checksums, failures, manifest
from support.pictures import photo_folder, put, tree

import raydata
from raydata.cli.main import main


@pytest.fixture
def out(shards, tmp_path):
    return shutil.copytree(shards, tmp_path / "out")


@pytest.fixture
def forking(monkeypatch):
    """The site's idle thread would make each repair start Python anew to read a shard."""
    monkeypatch.setattr("raydata.pipeline.changes.repair.can_fork", lambda: True)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def edit(out, change):
    stored = manifest(out)
    change(stored)
    put(out / "__raydata/manifest.json", json.dumps(stored))


DAMAGE = {
    "part-00001.parquet: its checksum": lambda out: flip(out / "part-00001.parquet"),
    "part-00003.parquet: it is missing": lambda out: (out / "part-00003.parquet").unlink(),
    "part-00004.parquet: 100 bytes": lambda out: os.truncate(out / "part-00004.parquet", 100),
    "part-00099.parquet: a stray": lambda out: put(out / "part-00099.parquet", "mine"),
    "part-00005.parquet: 20 rows": lambda out: edit(out, lambda m: m["shards"][5].update(rows=21)),
    "part-00000.parquet: the checksum of its index": lambda out: flip(
        out / "__raydata/index/part-00000.parquet"
    ),
    "part-00002.parquet: its list of failures is missing": lambda out: (
        out / "__raydata/failures/part-00002.parquet"
    ).unlink(),
    "manifest.json: gives rows as 7": lambda out: edit(out, lambda m: m.update(rows=7)),
}


@pytest.mark.parametrize("finding", DAMAGE)
def test_damage_is_found_and_named(out, capsys, finding):
    DAMAGE[finding](out)
    assert main(["verify", str(out)]) == 1
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(finding)


def test_repair_rebuilds_just_the_damaged_shards_and_deletes_no_stray(out, shards):
    sound = finished_shards(out)["part-00006.parquet"]
    for damage in DAMAGE.values():
        damage(out)
    assert main(["verify", str(out), "--repair"]) == 0
    assert (
        checksums(out) == checksums(shards) and finished_shards(out)["part-00006.parquet"] == sound
    )
    assert [path.read_text() for path in (out / "__raydata/strays").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "kind, format", [("pairs", "hdf5"), ("videos", "webdataset"), ("urls", "lmdb")]
)
def test_other_sources_and_formats_are_repaired_too(site, forking, tmp_path, kind, format):
    source, out = sources.TYPES[kind](*sources.made(kind, tmp_path, site, 4)), tmp_path / "out"
    raydata.build(
        source, out, size=16, format=format, shard_size=3, workers=0, **sources.OPTIONS[kind]
    )
    damaged = out / manifest(out)["shards"][1]["file"]
    whole = damaged.read_bytes()
    flip(damaged)
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0
    assert damaged.read_bytes() == whole


def test_repair_does_not_trade_a_damaged_shard_for_lost_sources(tmp_path, capsys):
    out = tmp_path / "out"
    raydata.build(raydata.ImageFolder(photo_folder(tmp_path / "in")), out, size=16, format="lmdb")
    (out / "part-00000.lmdb/data.mdb").unlink()
    (tmp_path / "in/dog/0002.jpg").unlink()
    before = tree(out)
    assert main(["verify", str(out), "--repair"]) == 1
    assert "dog/0002.jpg is gone" in capsys.readouterr().err and tree(out) == before
    assert main(["verify", str(out), "--repair", "--drop-lost", "--workers", "0"]) == 0
    assert manifest(out)["rows"] == 11 and failures(out)["dog/0002.jpg"]["reason"] == "lost"


def zero(out, row, column):
    blob = raydata.open_dataset(out, decode=False)[row][column]
    path = out / manifest(out)["shards"][0]["file"]
    path.write_bytes(path.read_bytes().replace(blob, bytes(len(blob))))


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_repair_keeps_the_rows_of_links_that_have_died(site, forking, tmp_path, capsys, format):
    table = put(tmp_path / "t.txt", "".join(f"{site.url}/flaky/{n}\n" for n in range(8)))
    out, site.recovered = tmp_path / "out", True
    options = {"size": 16, "shard_size": 4, "allow_private": True, "retries": 0, "workers": 0}
    raydata.build(raydata.UrlTable(table), out, format=format, **options)
    whole, site.recovered = checksums(out), False
    repair = ["verify", str(out), "--repair", "--workers", "0"]
    (out / "__raydata/index/part-00001.parquet").unlink()
    assert main(repair) == 0 and checksums(out) == whole
    zero(out, 2, "image")
    damaged = tree(out)
    assert main(repair) == 1 and "--drop-lost" in capsys.readouterr().err and tree(out) == damaged
    site.recovered = True
    site.hits.clear()
    assert main(repair) == 0 and checksums(out) == whole and list(site.hits) == ["/flaky/2"]


def test_a_damaged_mask_is_neither_converted_nor_repaired_from_a_source_that_is_gone(
    site, tmp_path, capsys
):
    out, copy = tmp_path / "out", tmp_path / "copy"
    raydata.build(raydata.PairFolders(*sources.made("pairs", tmp_path, site, 2)), out, workers=0)
    convert = ["convert", str(out), "--out", str(copy), "--workers", "0", "--overwrite"]
    assert main(convert) == 0
    zero(out, 0, "mask")
    assert main(convert) == 1 and "the mask of row 0" in capsys.readouterr().err
    assert main(["verify", str(copy)]) == 0
    shutil.rmtree(out)
    zero(copy, 0, "mask")
    before = tree(copy)
    assert main(["verify", str(copy), "--repair"]) == 1
    assert "is gone" in capsys.readouterr().err and tree(copy) == before


def test_verify_finds_a_key_that_stands_twice(out, capsys):
    plan = out / "__raydata/plan/part-00000.parquet"
    table = pq.read_table(plan)
    keys = table["key"].to_pylist()
    pq.write_table(table.set_column(0, "key", [[*keys[:-1], keys[0]]]), plan, row_group_size=20)
    assert main(["verify", str(out)]) == 1
    assert "two inputs have the key ant/0000.jpg" in capsys.readouterr().out


@pytest.mark.parametrize(
    "change, why",
    [
        (lambda m: m.update(format_version=99), "format version 99.*upgrade"),
        (lambda m: m["shards"][0].update(file="../secret.parquet"), "own shard files"),
        (lambda m: m["shards"][0].update(file="/etc/hostname"), "own shard files"),
        (lambda m: m.pop("shards"), "damaged"),
    ],
)
def test_a_newer_or_wayward_manifest_is_refused(out, change, why):
    edit(out, change)
    with pytest.raises(raydata.RaydataError, match=why):
        raydata.open_dataset(out)
    assert main(["verify", str(out), "--repair"]) == (0 if why == "damaged" else 1)  # made again
