"""Hugging Face, webdataset, DuckDB and Polars read shards as their users expect."""

import datetime
import decimal
import shutil
import tarfile

import datasets
import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image
from support.datasets import dataset_of, shard_of
from support.paths import FIXTURES
from support.pictures import encoded, photo, photo_folder, put

import raydata
from raydata.cli.main import main
from raydata.columns import Bytes, Key, LabelSet, Tensor, Value
from raydata.store.folder import DatasetFolder
from raydata.store.reader import shard_rows

MASK = np.arange(576, dtype=np.uint16).reshape(24, 24)


@pytest.fixture
def load(tmp_path):
    def load(path, **options):
        return datasets.load_dataset(str(path), split="train", cache_dir=tmp_path / "hf", **options)

    return load


def samples(folder):
    tars = sorted(map(str, folder.glob("*.tar")))
    return webdataset.WebDataset(tars, shardshuffle=False).decode("pil")


def convert(source, out, format):
    assert main(["convert", str(source), f"--out={out}", f"--format={format}", "--workers=0"]) == 0
    return out


@pytest.mark.parametrize(
    ("format", "image", "label"), [("parquet", "image", "label"), ("webdataset", "jpg", "cls")]
)
def test_hugging_face_gives_pictures_and_class_names_also_after_an_append(
    tmp_path, load, format, image, label
):
    root, out = photo_folder(tmp_path / "in", ("no", "yes: 1"), 2), tmp_path / "out"
    put(root / "no/0.jpg", "junk")  # so the first shard has no rows
    options = {"size": 24, "format": format, "shard_size": 1, "workers": 0}
    raydata.build(raydata.ImageFolder(root), out, **options)
    assert load(out).features[label].names == ["no", "yes: 1"]
    photo_folder(root, ["éel"], 1)
    raydata.build(raydata.ImageFolder(root), out, append=True, **options)
    found = load(out)
    assert found.features[label].int2str(found[label][:]) == ["no", "no", "yes: 1", "yes: 1", "éel"]
    ours = raydata.open_dataset(out)[4]["image"].permute(1, 2, 0).numpy()
    assert np.abs(np.asarray(found[4][image], int) - ours).mean() < 2
    assert next(iter(load(out, streaming=True)))[image].size == (24, 24)


def test_tars_with_kept_originals_and_missing_captions_and_labels_read(tmp_path, load):
    root, out = tmp_path / "in", tmp_path / "out"
    for n, kind in enumerate(["png", "jpeg", "webp", "png", "jpeg", "jpeg"]):
        put(root / f"{n}.{kind}", encoded(photo(20 + n, 20), kind))
    put(root / "cat/6.png", photo(26, 20)), put(root / "cat/6.txt", "a cat")
    raydata.build(raydata.ImageFolder(root), out, encode="keep", format="webdataset", workers=0)
    wanted = [(20 + n, "", -1) for n in range(6)] + [(26, "a cat", 0)]
    assert [(i.width, t, c) for i, t, c in samples(out).to_tuple("jpg", "txt", "cls")] == wanted
    assert [(row["jpg"].width, row["txt"], row["cls"]) for row in load(out)] == wanted
    assert [row["json"]["caption"] for row in load(out)] == [""] * 6 + ["a cat"]
    plain = load("webdataset", data_files=str(out / "*.tar"))
    assert [(row["jpg"].width, row["txt"], row["cls"]) for row in plain] == wanted
    manifest = (folder := DatasetFolder.at(out)).finished()
    first = next(shard_rows(folder, manifest.job.spec, manifest.shards[0]))
    assert (first["caption"], first["label"], first["image"][:4]) == (None, None, b"\x89PNG")


@pytest.mark.parametrize(
    ("target", "column", "values"), [("mask", "mask", MASK), ("depth", "target", MASK / 8)]
)
def test_masks_and_depth_keep_their_values(tmp_path, load, target, column, values):
    put(tmp_path / "x/0.png", photo(24, 24))
    put(tmp_path / "y/0.tif", Image.fromarray(values.astype("f4") if target == "depth" else values))
    pairs, out = raydata.PairFolders(tmp_path / "x", tmp_path / "y"), tmp_path / "out"
    raydata.build(pairs, out, size=24, target=target, format="webdataset", workers=0)
    (sample,) = samples(out)
    assert np.array_equal(sample[f"{column}.npy.gz"], values)
    ending = "png" if target == "mask" else "tiff"
    assert np.array_equal(load(out)[0][f"{column}.{ending}"], values)
    assert np.array_equal(load(convert(out, tmp_path / "tables", "parquet"))[0][column], values)
    raydata.build(pairs, tmp_path / "raw", size=24, target=target, format="hdf5", workers=0)
    raw = load(convert(tmp_path / "raw", tmp_path / "tars", "webdataset"))[0]
    assert np.array_equal(np.squeeze(raw[f"{column}.npy"]), values)
    assert np.array_equal(raw["npy"], photo(24, 24))


def test_hugging_face_reads_every_sort_of_column(tmp_path, load):
    small = {
        "when": datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC),
        "day": datetime.date(2020, 1, 2),
        "price": decimal.Decimal("1.50"),
        "meta": {"sizes": [1.5], "name": "x"},
    }
    columns = {name: Value(pa.array([value]).type) for name, value in small.items()}
    columns |= {"key": Key(), "label": LabelSet(), "blob": Bytes(), "empty": Value()}
    columns |= {"vector": Tensor.of("float32", [2])}
    row = small | {"key": "b", "label": [1], "blob": b"\xff", "empty": None, "vector": [1.0, 2.0]}
    rows = [dict.fromkeys(row) | {"key": "a"}, row]
    dataset_of(tmp_path / "out", columns, rows, classes=["ant", "bee"])
    found = load(tmp_path / "out")
    assert list(found) == rows and found.features["label"].feature.names == ["ant", "bee"]
    last = load(convert(tmp_path / "out", tmp_path / "tars", "webdataset"))[1]
    assert (last["vector.npy"], last["blob.bin"]) == ([1.0, 2.0], b"\xff")
    assert (last["json"]["meta"], last["json"]["day"]) == (small["meta"], "2020-01-02")


def test_the_description_follows_the_dataset_unless_it_is_the_users(tmp_path):
    source, out = raydata.ImageFolder(photo_folder(tmp_path / "in", each=1)), tmp_path / "out"
    raydata.build(source, out, workers=0)
    shutil.rmtree(out / "__raydata"), (out / "part-00000.parquet").unlink()  # as `rm -r out/*` does
    raydata.build(source, out, format="lmdb", workers=0)
    assert not (out / ".huggingface.yaml").exists()
    mine = put(out / ".huggingface.yaml", "license: mit")
    raydata.build(source, out, overwrite=True, workers=0)
    assert mine.read_text() == "license: mit"


def test_tars_of_version_1_keep_their_members_names_when_written_again(tmp_path):
    out = shutil.copytree(FIXTURES / "version-1/webdataset", tmp_path / "out")
    manifest = DatasetFolder.at(out).finished()

    def names():
        with tarfile.open(out / "part-00000.tar") as tar:
            return set(tar.getnames())

    before = names()
    rows = list(shard_rows(DatasetFolder.at(out), manifest.job.spec, manifest.shards[0]))
    shard_of(DatasetFolder.at(out), manifest.job.spec, 0, rows)
    assert names() >= before


def test_duckdb_polars_and_pyarrow_count_each_row_once(shards):
    query = f"select label, count(*) from '{shards}/*.parquet' group by all order by all"
    assert duckdb.sql(query).fetchall() == [(0, 40), (1, 40), (2, 40)]
    frame = polars.scan_parquet(shards / "*.parquet").select("key").collect()
    assert frame["key"].to_list() == pq.read_table(shards)["key"].to_pylist() and len(frame) == 120
