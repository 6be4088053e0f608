import time

import pytest

import raydata
from raydata.store.reader import BlobReader


def slowly(image):
    time.sleep(0.004)
    return image


def one_pass(dataset, step=0.0, **options):
    loader = raydata.Loader(dataset, 20, **options)
    for _ in loader:
        time.sleep(step)
    return loader.waits


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_transform_is_laid_to_decoding(shards, workers):
    waits = one_pass(raydata.open_dataset(shards, size=16, transform=slowly), workers=workers)
    assert waits.decoding > 0.3 and waits.decoding > waits.disk and waits.network == 0
    assert waits.batches == 6 and "for decoding" in str(waits)


def test_the_time_of_training_is_no_wait(shards):
    waits = one_pass(raydata.open_dataset(shards, size=16), 0.2, workers=1)
    assert waits.training >= 1.2 and waits.share == waits.total / (waits.total + waits.training)
    assert waits.total < waits.training


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2}, {"collate_fn": list}])
def test_a_slow_bucket_is_laid_to_the_network(s3, shards, tmp_path, monkeypatch, options):
    for name, value in {**s3.environment, "RAYDATA_CACHE_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    s3.upload(shards, "data/waits")
    read_all = BlobReader.read_all
    monkeypatch.setattr(BlobReader, "read_all", lambda *a: time.sleep(0.2) or read_all(*a))
    waits = one_pass(raydata.open_dataset("s3://data/waits", size=16), **options)
    assert waits.network > 0 and waits.disk == 0
    assert "collate_fn" in options or waits.network > waits.decoding
