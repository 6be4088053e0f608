"""Large indexes and shards in a bucket go through the cache."""

import hashlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.datasets import dataset_of
from support.servers import Proxy

from raydata import Loader, open_dataset
from raydata.columns import Bytes, Caption, Key, Value
from raydata.store import cache, mapped
from raydata.store.formats import FORMATS


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def proxy(s3, monkeypatch):
    running = Proxy(s3.ports[6])
    monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
    yield running
    running.stop()


def blob(number):
    return hashlib.sha256(str(number).encode()).digest() * 8


def numbered(out, count, format="parquet", shard_size=100):
    rows = [{"key": str(n), "n": n, "blob": blob(n)} for n in range(count)]
    columns = {"key": Key(), "n": Value(pa.int64()), "blob": Bytes()}
    return dataset_of(out, columns, rows, format, shard_size)


def numbers(batches):
    pairs = [pair for b in batches for pair in zip(b["n"].tolist(), b["blob"], strict=True)]
    assert all(data == blob(number) for number, data in pairs)
    return [number for number, _ in pairs]


def test_a_large_index_is_mapped_from_the_cache_and_reads_as_a_small_one(
    tmp_path, own_cache, monkeypatch
):
    sites = Value(pa.dictionary(pa.int32(), pa.string()))
    columns = {"key": Key(), "n": Value(pa.int64()), "caption": Caption(), "site": sites}
    rows = [
        {"key": str(n), "n": n, "caption": f"{n:04d}" * 2500, "site": f"s{n // 7}"}
        for n in range(400)
    ]
    out = dataset_of(tmp_path / "out", columns, rows, shard_size=20).uri
    monkeypatch.setattr(mapped, "_CHUNK_BYTES", 500_000)
    before = pa.total_allocated_bytes()
    dataset = open_dataset(out)
    assert pa.total_allocated_bytes() - before < 100_000 and len(pickle.dumps(dataset)) < 100_000
    wanted = [399, 0, 200, 201, 0]
    assert pickle.loads(pickle.dumps(dataset)).__getitems__(wanted) == [rows[n] for n in wanted]
    for chosen in (range(0, 400, 2), [*range(0, 200, 2), 201, *range(202, 400, 2)]):
        assert [s["n"] for s in open_dataset(out, filter=pc.field("n").isin(chosen))] == [*chosen]

    for file in (tmp_path / "out/__raydata/index").iterdir():
        file.unlink()
    assert open_dataset(out)[123] == rows[123]
    dataset_of(out, columns, rows[::-1], shard_size=20)
    assert open_dataset(out)[0] == rows[399]
    assert len(list(own_cache.glob("*.index"))) == 4


@pytest.mark.ray  # SeaweedFS takes as long to start
@pytest.mark.parametrize("format", FORMATS)
def test_a_bucket_costs_a_request_per_shard_and_none_in_the_second_epoch(proxy, format):
    folder = numbered(f"s3://data/streamed-{format}", 1000, format, shard_size=250)
    proxy.reset()
    loader = Loader(open_dataset(folder.uri), 50)
    assert sorted(numbers(loader)) == list(range(1000))
    assert len([request for request in proxy.requests if "/index/" not in request.path]) <= 4 + 2
    assert len(proxy.requests) <= 1000 / 100
    proxy.reset()
    assert sorted(numbers(loader)) == list(range(1000)) and not proxy.requests


@pytest.mark.ray
def test_a_dataset_larger_than_the_cache_streams_through_it_and_resumes(
    proxy, own_cache, monkeypatch
):
    folder = numbered("s3://data/larger", 3200, shard_size=200)
    capacity = folder.finished().counts()["bytes"] * 0.52
    monkeypatch.setenv("RAYDATA_CACHE_GB", str(capacity / 1e9))
    dataset = open_dataset(folder.uri)
    proxy.reset()
    loader, seen, states = Loader(dataset, 10), [], []
    for batch in loader:
        seen += numbers([batch])
        states.append(loader.state_dict())
    assert sorted(seen) == list(range(3200))
    assert len([request for request in proxy.requests if "/index/" not in request.path]) == 16
    assert len({request.path for request in proxy.requests}) == len(proxy.requests)
    assert sum(path.stat().st_size for path in own_cache.glob("*.shard")) <= capacity
    mixed = [len({number // 200 for number in seen[at : at + 100]}) for at in range(0, 3200, 100)]
    assert min(mixed) >= 3  # the index of such small rows takes much of the cache
    loader.load_state_dict(states[299])
    assert numbers(loader) == seen[3000:]

    proxy.reset()
    assert open_dataset(folder.uri, filter=pc.field("n") == seen[0])[0]["blob"] == blob(seen[0])
    assert "Range" in proxy.requests[-1].headers and len(list(own_cache.glob("*.shard"))) <= 8


@pytest.mark.ray
def test_a_slow_download_holds_up_no_other_shard(proxy):
    folder = numbered("s3://data/slow", 2, "lmdb", shard_size=1)
    dataset, asked, release = open_dataset(folder.uri), threading.Event(), threading.Event()

    def stall(request):
        if "part-00000" in request.path:
            asked.set()
            release.wait(30)

    proxy.answer = stall
    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(dataset.__getitem__, 0)
        try:
            assert asked.wait(30) and pool.submit(dataset.__getitem__, 1).result(10)["n"] == 1
        finally:
            release.set()
        assert slow.result()["n"] == 0


def test_what_a_killed_download_leaves_is_cleared(own_cache):
    with cache.draft("live.shard", 10) as live:
        (left := own_cache / "dead.shard.0.draft").write_bytes(bytes(10))
        with cache.draft("next.shard", 10):
            assert live.exists() and not left.exists()
