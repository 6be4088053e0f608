"""A dataset reads the columns and rows that it is asked for."""

import math
import shutil
from collections import Counter

import pyarrow as pa
import pytest
from support.batches import keys
from support.datasets import dataset_of
from support.pictures import photo_folder
from torch.utils.data import DataLoader

import raydata
from raydata import Loader, open_dataset
from raydata.columns import Key, Value


def test_only_the_columns_asked_for_are_read(shards, tmp_path):
    out = shutil.copytree(shards, tmp_path / "out")
    for shard in out.glob("part-*"):
        shard.unlink()
    assert open_dataset(out, columns=["label"])[50] == {"label": 1}
    with pytest.raises(raydata.RaydataError, match="missing.*raydata verify"):
        open_dataset(out)[50]
    with pytest.raises(raydata.RaydataError, match="no column 'lable'.*label"):
        open_dataset(out, columns=["lable"])


def test_one_row_of_parquet_costs_about_its_own_bytes(shards):
    import psutil

    dataset = open_dataset(shards, decode=False)
    dataset[0]
    before = psutil.Process().io_counters().read_chars
    size = len(dataset[70]["image"])
    assert psutil.Process().io_counters().read_chars - before < size + 1000


def test_a_split_is_a_seeded_partition(shards):
    train, val = (keys(open_dataset(shards, split=s, val_fraction=0.25)) for s in ("train", "val"))
    assert sorted(train + val) == keys(open_dataset(shards)) and 15 < len(val) < 45
    assert val != keys(open_dataset(shards, split="val", val_fraction=0.25, split_seed=1))


def test_a_mixture_keeps_its_weights_and_joins_the_label_maps(shards, tmp_path):
    raydata.build(
        raydata.ImageFolder(photo_folder(tmp_path / "in", ["bee2", "cat"], 5)),
        tmp_path / "b",
        size=48,
        format="hdf5",
    )
    mixed = open_dataset(
        [shards, tmp_path / "b"], weights=[3, 1], columns=["key", "label", "width"]
    )
    assert mixed.classes == ["ant", "bee", "cat", "bee2"]
    first = list(mixed)
    assert Counter(sample["width"] for sample in first) == {64: 30, 48: 10}
    assert all(mixed.classes[sample["label"]] == sample["key"].split("/")[0] for sample in first)
    mixed.set_epoch(1)
    assert keys(mixed)[:30] != keys(first)[:30] and len(set(keys(mixed)[:30])) == 30


def test_a_column_has_one_type_in_every_batch_and_exact_values(tmp_path):
    top = 2**64 - 1
    values = {
        "count": (pa.int32(), [1, 2, None, 4]),
        "score": (pa.float32(), [0.5, 1.5, 2.5, None]),
        "hash": (pa.uint64(), [1, 2, top - 1, top]),
    }
    columns = {"key": Key(), **{name: Value(kind) for name, (kind, _) in values.items()}}
    rows = [{"key": str(n), **{name: v[n] for name, (_, v) in values.items()}} for n in range(4)]
    dataset = open_dataset(dataset_of(tmp_path, columns, rows).uri)
    ours = DataLoader(dataset, 2, collate_fn=raydata.collate)
    for first, second in (Loader(dataset, 2, evaluate=True), ours, DataLoader(dataset, 2)):
        assert all(first[name].dtype == second[name].dtype for name in values)
        assert first["count"].tolist() == [1, 2] and math.isnan(second["count"][0])
        assert math.isnan(second["score"][1]) and second["hash"].tolist() == [top - 1, top]
