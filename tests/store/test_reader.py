"""A reader gives the bytes that its index describes, or an error that says what happened."""

import datetime
import decimal
import shutil
import tarfile
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.datasets import dataset_of, shard_of
from support.paths import FIXTURES

import raydata
from raydata.columns import Bytes, Caption, Image, Key, Label, Mask, Tensor, Value
from raydata.core.errors import DamagedError
from raydata.store.folder import DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.reader import BlobReader, check_shard, read_index, shard_rows

SIZE = dict.fromkeys(("width", "height"), Value(pa.int32()))
PAIRS = {"key": Key(), "image": Image(raw=True), "mask": Mask(raw=True), "label": Label(), **SIZE}
every_format = pytest.mark.parametrize("format", FORMATS)


def pairs(out, format, shuffle=0):
    """Each row's pixels hold its label, and its mask 100 more. Any order gives equal sizes."""
    rows = [
        {"key": f"{n:02d}", "image": bytes([n]) * 192, "mask": bytes([100 + n]) * 64, "label": n}
        for n in np.random.default_rng(shuffle).permutation(range(10, 74)).tolist()
    ]
    return dataset_of(out, PAIRS, [{**row, "width": 8, "height": 8} for row in rows], format, 16)


def right_or_replaced(dataset):
    refused = 0
    for index in range(len(dataset)):
        try:
            sample = dataset[index]
        except DamagedError as error:
            assert "was replaced" in str(error)
            refused += 1
        else:
            assert sample["image"].unique().tolist() == [sample["label"]]
    return refused


@every_format
def test_an_overwrite_under_an_open_reader_is_an_error_and_never_a_wrong_label(tmp_path, format):
    dataset = raydata.open_dataset(pairs(tmp_path, format).uri)
    dataset[0]
    pairs(tmp_path, format, shuffle=1)
    assert right_or_replaced(dataset) > 40
    assert right_or_replaced(raydata.open_dataset(tmp_path)) == 0


@every_format
def test_an_overwrite_in_a_bucket_leaves_nothing_wrong_in_the_cache(
    s3, tmp_path, monkeypatch, format
):
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path))
    out = f"s3://data/replaced-{format}"
    dataset = raydata.open_dataset(pairs(out, format).uri)
    dataset[0]
    pairs(out, format, shuffle=1)
    assert right_or_replaced(dataset) > 40
    folder = pairs(out, format)  # the first one again, whose checksums name the cache's files
    assert right_or_replaced(raydata.open_dataset(out)) == 0
    for copy in tmp_path.glob("*.shard"):
        copy.write_bytes(copy.read_bytes().replace(bytes([20]) * 192, bytes(192)))
    assert right_or_replaced(raydata.open_dataset(out)) == 0
    manifest = folder.finished()
    assert len(list(shard_rows(folder, manifest.job.spec, manifest.shards[0]))) == 16


@every_format
def test_damage_to_any_blob_or_to_the_index_is_an_error(tmp_path, format):
    folder = pairs(tmp_path, format)
    for shard in folder.finished().shards:
        path = tmp_path / shard.file
        path.write_bytes(path.read_bytes().replace(bytes([120]) * 64, bytes(64)))
    assert len(list(raydata.open_dataset(tmp_path, columns=["image"]))) == 64
    with pytest.raises(DamagedError, match="the mask of row .*raydata verify"):
        list(raydata.open_dataset(tmp_path))
    index = tmp_path / "__raydata/index"
    shutil.copy(index / "part-00001.parquet", index / "part-00000.parquet")
    with pytest.raises(DamagedError, match="index of part-00000.*raydata verify"):
        raydata.open_dataset(tmp_path)


@every_format
def test_version_1_masks_have_no_digest_but_a_replaced_dataset_is_noticed(tmp_path, format):
    out = shutil.copytree(FIXTURES / "version-1" / format, tmp_path / "out")
    folder = DatasetFolder.at(out)
    manifest = folder.finished()
    spec, shard = manifest.job.spec, manifest.shards[0]
    row = read_index(folder, manifest, 0).to_pylist()[0]
    assert not BlobReader(folder, spec, manifest.shards).has_digests(row)
    masks = raydata.open_dataset(out, columns=["mask"])
    rows = list(shard_rows(folder, spec, shard))
    dataset_of(out, spec.columns, rows[::-1], format)
    with pytest.raises(DamagedError, match="was replaced"):
        masks[0]
    with pytest.raises(DamagedError, match="was replaced"):
        check_shard(folder, shard)
    new = folder.finished()
    assert BlobReader(folder, spec, new.shards).has_digests(
        read_index(folder, new, 0).to_pylist()[0]
    )


def members(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


@pytest.mark.parametrize(
    "manifest_file",
    sorted(FIXTURES.glob("**/__raydata/manifest.json")),
    ids=lambda path: path.parents[1].name,
)
def test_the_rows_of_a_released_shard_give_that_shard_again(manifest_file, tmp_path):
    folder = DatasetFolder.at(manifest_file.parents[1])
    manifest = folder.finished()
    for shard in manifest.shards:
        rows = list(shard_rows(folder, manifest.job.spec, shard))
        keys = read_index(folder, manifest, shard.number)["key"].to_pylist()
        assert [row["key"] for row in rows] == keys
        again = shard_of(DatasetFolder.at(tmp_path), manifest.job.spec, shard.number, rows)
        if manifest.job.spec.format == "webdataset":  # today's have more, for other tools
            then, now = (members(Path(home, shard.file)) for home in (folder.uri, tmp_path))
            assert then.items() <= now.items()
            continue
        # A Parquet file names the version of pyarrow that wrote it, so only its size is fixed.
        assert again.bytes == shard.bytes
        assert again.sha256 == shard.sha256 or manifest.job.spec.format == "parquet"


MOMENT = datetime.datetime(2020, 1, 2, 3, 4, 5, 6, datetime.UTC)
AWKWARD = {
    "label": (Label(), [0, None, 2]),
    "caption": (Caption(), ["a\0é\n", "", None]),
    "day": (Value(pa.date32()), [MOMENT.date(), None, datetime.date.max]),
    "when": (Value(pa.timestamp("us", "UTC")), [MOMENT, None, None]),
    "second": (Value(pa.timestamp("s")), [datetime.datetime(2020, 1, 2), None, None]),
    "fine": (Value(pa.timestamp("ns")), [pd.Timestamp(1), pd.Timestamp(0), None]),
    "time": (Value(pa.time64("us")), [MOMENT.time(), None, datetime.time()]),
    "took": (Value(pa.duration("us")), [datetime.timedelta(-1, 2, 3), datetime.timedelta(), None]),
    "took_ns": (Value(pa.duration("ns")), [pd.Timedelta(-1), pd.Timedelta(0), None]),
    "price": (Value(pa.decimal128(9, 2)), [decimal.Decimal("1.10"), None, decimal.Decimal("0.00")]),
    "big": (Value(pa.uint64()), [2**64 - 1, 0, None]),
    "score": (Value(pa.float32()), [np.float32(0.1), float("inf"), None]),
    "id": (Value(pa.uuid()), [uuid.UUID(int=5), None, None]),
    "map": (Value(pa.map_(pa.string(), pa.date32())), [[("a", MOMENT.date())], [], None]),
    "nested": (
        Value(pa.list_(pa.struct({"b": pa.binary(), "s": pa.string()}))),
        [[{"b": b"\xff", "s": "x"}], [None], None],
    ),
    "a.b/c": (Bytes(), [None, b"", b"\xff\0"]),
    "tokens": (Tensor.of("float32", (None, 2)), [bytes(range(16)), b"", None]),
    "codes": (Tensor.of("int8", (2, 2)), [None, b"\xff\x01\x80\x7f", bytes(4)]),
    "half": (Tensor(pa.fixed_shape_tensor(pa.float16(), [1, 2])), [b"\0<\0@", None, bytes(4)]),
    "image": (Image(raw=True), [bytes(12), bytes(range(12)), bytes(12)]),
    "other": (Image("L", raw=True), [None, bytes(range(4)), None]),
    "mask": (Mask(raw=True), [bytes(range(4)), bytes(range(8)), bytes(4)]),
}


@every_format
def test_awkward_values_come_back_with_and_without_the_index(tmp_path, format):
    columns = {"key": Key(), **SIZE, **{name: kind for name, (kind, _) in AWKWARD.items()}}
    rows = [
        {"key": str(n), "width": 2, "height": 2, **{name: v[n] for name, (_, v) in AWKWARD.items()}}
        for n in range(3)
    ]
    folder = dataset_of(tmp_path / "first", columns, rows, format)
    manifest = folder.finished()
    spec, (shard,) = manifest.job.spec, manifest.shards
    assert spec.columns == columns
    reader, index = BlobReader(folder, spec, [shard]), read_index(folder, manifest, 0).to_pylist()
    assert reader.read_all(index, spec.blobs) == [{n: row[n] for n in spec.blobs} for row in rows]
    shutil.rmtree(tmp_path / "first/__raydata/index")
    found = list(shard_rows(folder, spec, shard))
    assert found == rows
    assert shard_of(DatasetFolder.at(tmp_path / "again"), spec, 0, found) == shard
