"""Each machine reads its own share of a bucket, and an epoch resumes on any other machines."""

import itertools
import json
import os
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.datasets import dataset_of
from support.orders import Sizes
from support.servers import Proxy
from torch.utils.data import DataLoader

import raydata
from raydata import EpochSampler, Loader, RaydataError, open_dataset
from raydata.columns import Bytes, Key, Value
from raydata.store.open_shards import OPEN_SHARDS
from raydata.training.epoch import launcher
from raydata.training.epoch.cursor import EpochCursor
from raydata.training.epoch.schedule import Part, Schedule


def cursors(data, machines, ranks, batch, state=None, **options):
    world = machines * ranks
    options |= {"world_size": world, "ranks_per_machine": ranks}
    made = [EpochCursor(Schedule(data, batch, rank=rank, **options)) for rank in range(world)]
    for cursor in made if state else ():
        cursor.load(json.loads(json.dumps(state)))
    return made


def walk(group, steps=None):
    """Return each rank's requests in the next pass, and the state after them."""
    plans = [cursor.begin() for cursor in group]
    taken = [[plan.request(step) for step in range(len(plan))[:steps]] for plan in plans]
    return taken, group[0].state(len(taken[0]))


def samples(taken):
    own = (request for requests in taken for request in requests)
    return [(place, n) for r in own for place, n in zip(r.places, r.repeats, strict=True)]


layouts = st.tuples(st.integers(1, 5), st.integers(1, 3), st.integers(1, 6))
shard_rows = st.lists(st.integers(0, 60), min_size=1, max_size=12).filter(lambda c: sum(c) > 60)


@settings(max_examples=150)
@given(shard_rows, st.lists(layouts, min_size=1, max_size=4), st.integers(0, 3), st.data())
def test_an_epoch_has_every_sample_once_through_any_resumes(counts, runs, lanes, draws):
    data, state, seen = Sizes(counts, lanes), None, []
    balance = draws.draw(st.sampled_from([None, "weight"]))
    for number, layout in enumerate(runs, 1):
        options = {"balance": balance, "shuffle_gb": draws.draw(st.sampled_from([0.01, 0.2, 9]))}
        group = cursors(data, *layout, state, **options)
        whole = walk(cursors(data, *layout, state, **options))[0]
        steps = draws.draw(st.integers(0, max(0, len(whole[0]) - 1))) if runs[number:] else None
        taken, state = walk(group, steps)
        assert all(cursor.state(len(taken[0])) == state for cursor in group)
        assert len({tuple(len(request.places) for request in own) for own in taken}) == 1
        for requests in zip(*taken, strict=True) if lanes else ():
            assert len({data.buckets()[place] for r in requests for place in r.places}) == 1
        seen += samples(taken)
        if state["epoch"]:
            break
        again = walk(cursors(data, *layout, state, **options))[0]
        assert [a + b for a, b in zip(taken, again, strict=True)] == whole
    left_out = group[0].plan().left_out
    assert len(set(seen)) == len(seen) == len(data) - left_out
    assert left_out <= (len(group) - 1) * max(1, lanes)
    assert all(place % 3 if balance else not repeat for place, repeat in seen)


@given(shard_rows, layouts, layouts, st.integers(0, 3), st.booleans())
def test_evaluation_has_every_sample_once_also_after_a_resume(counts, one, other, lanes, equal):
    data, options = Sizes(counts, lanes), {"evaluate": True, "equal_steps": equal}
    first, state = walk(group := cursors(data, *one, **options), 1)
    if lanes and not equal or len(group[0].plan()) == 1:  # ranks' first steps may be other rounds
        first, state = [], None
    rest = walk(cursors(data, *other, state, **options))[0]
    requests = [request for own in (*first, *rest) for request in own]
    seen = [place for r in requests for place in r.places[: len(r.places) - r.padding]]
    assert sorted(seen) == list(range(len(data))) and all(r.places for r in requests)
    if equal:
        assert len({tuple(len(request.places) for request in own) for own in rest}) == 1


def mixture():
    """A small dataset in 3 shards is to be 30% of the samples, beside a large one in 40."""
    parts = [Part(range(90), 90, 0.3), Part(range(90, 4090), 210, 0.7)]
    return Sizes([30] * 3 + [100] * 40, mixture=parts)


@pytest.mark.parametrize("steps", [None, 50])
@pytest.mark.parametrize("layout", [(1, 1, 4), (3, 2, 2), (2, 1, 5)])
def test_a_mixture_keeps_its_ratio_in_any_20_steps_of_any_rank(layout, steps):
    for requests in walk(cursors(mixture(), *layout, steps=steps, shuffle_gb=0.3))[0]:
        small = [np.mean(np.array(request.places) < 90) for request in requests]
        assert np.abs(np.convolve(small, np.ones(20) / 20, "valid") - 0.3).max() < 0.06


def test_with_steps_a_small_dataset_repeats_and_a_large_one_goes_on():
    state, seen = None, []
    # The last of these has the large one's 4,000th sample.
    for layout, steps in [((2, 1, 10), None), ((2, 1, 10), 7), ((1, 2, 25), None), ((5, 1, 8), 9)]:
        taken, state = walk(group := cursors(mixture(), *layout, state, steps=50), steps)
        assert group[0].steps_per_epoch() == 50
        seen += samples(taken)
    group = cursors(mixture(), 2, 1, 20, state, steps=50)
    seen += samples(walk(group)[0]) + samples(walk(group, 20)[0])
    assert len(seen) == 1000 + 140 + 43 * 50 + 360 + 41 * 40 + 800 == len(set(seen))
    times = Counter(place for place, _ in seen)
    assert {times[place] for place in range(90)} <= {19, 20, 21}
    assert sum(not times[place] for place in range(90, 4090)) < 5  # a cycle's odd rows
    assert {times[place] for place in range(90, 4090)} <= {0, 1, 2}


def test_with_steps_a_dataset_may_have_fewer_rows_than_there_are_machines():
    data = Sizes([2, 50], mixture=[Part(range(2), 2, 1.0), Part(range(2, 52), 2, 1.0)])
    first, state = walk(cursors(data, 1, 1, 2, steps=9), 1)
    times = Counter(place for place, _ in samples(walk(cursors(data, 5, 1, 2, state, steps=9))[0]))
    assert times[0] == times[1] == 20 and len(times) == 42


def test_repeats_keep_an_epochs_length_and_come_in_one_step():
    taken = walk(cursors(Sizes([60] * 12), 2, 2, 9, repeats=3))[0]
    assert len(set(samples(taken))) == 720
    for requests in zip(*taken, strict=True):
        assert set(Counter(place for r in requests for place in r.places).values()) == {3}


def test_machines_keep_their_shards_begin_with_few_and_mix_many():
    data = Sizes([200] * 320)
    group = cursors(data, 4, 1, 64, shuffle_gb=8)  # 40 shards
    epochs = [[[np.array(r.places) // 200 for r in own] for own in walk(group)[0]] for _ in "ab"]
    for first, second in zip(*epochs, strict=True):
        assert {*np.concatenate(first)} == {*np.concatenate(second)}
        assert len({*np.concatenate(first)}) == 80 and len({*first[0]}) <= 2
        assert np.mean([len({*batch}) for batch in first]) > 28
        assert not np.array_equal(first[100], second[100])
        spans = {shard: [n for n, b in enumerate(first) if shard in b] for shard in {*first[120]}}
        assert len(spans) <= 37


@pytest.mark.parametrize(
    ("told", "world_size", "ranks", "cores"),
    [
        ("", 4, 1, 16),
        ("WORLD_SIZE=16 GROUP_WORLD_SIZE=2 LOCAL_WORLD_SIZE=8", 16, 8, 2),
        ("WORLD_SIZE=16 GROUP_WORLD_SIZE=2 LOCAL_WORLD_SIZE=8", 4, 2, 2),  # tensor parallelism
        ("WORLD_SIZE=7 GROUP_WORLD_SIZE=2 LOCAL_WORLD_SIZE=4", 7, 1, 4),
        ("SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_CPUS_ON_NODE=16", 20, 4, 2),
        ("SLURM_STEP_TASKS_PER_NODE=10(x2) SLURM_CPUS_ON_NODE=160", 20, 10, 16),  # bound tasks
        ("SLURM_STEP_TASKS_PER_NODE=10(x2) SLURM_CPUS_PER_TASK=6", 20, 10, 6),
        ("SLURM_STEP_TASKS_PER_NODE=10(x2) SLURM_DISTRIBUTION=cyclic", 20, 1, 1),
    ],
)
def test_launchers_say_how_ranks_lie_on_machines(monkeypatch, told, world_size, ranks, cores):
    told += " SLURM_NTASKS=20 SLURM_STEP_NUM_TASKS=20" * ("SLURM" in told)
    monkeypatch.setattr(os, "environ", dict(word.split("=") for word in told.split()))
    monkeypatch.setattr(launcher.cpus, "cores", lambda: 16)
    assert (launcher.ranks_per_machine(world_size), launcher.cores()) == (ranks, cores)


def blob(number):
    return np.random.default_rng(number).bytes(4000)


def stored(name, count, shard_size, format="parquet"):
    rows = [{"key": str(n), "n": n, "blob": blob(n)} for n in range(count)]
    columns = {"key": Key(), "n": Value(pa.int64()), "blob": Bytes()}
    folder = dataset_of(f"s3://data/machines-{name}", columns, rows, format, shard_size)
    return folder.uri, {each.file: each.bytes for each in folder.finished().shards}


@pytest.fixture
def machine(s3, tmp_path, monkeypatch):
    """Give a function that makes this process the machine of that number, with its own cache."""
    proxy = Proxy(s3.ports[6])
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)

    def become(number, cache_bytes=1e9):
        # A download that the last machine has begun would go into this one's cache and count.
        for thread in threading.enumerate():
            if thread.name.endswith("(_download)"):
                thread.join(10)
        monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path / str(number)))
        monkeypatch.setenv("RAYDATA_CACHE_GB", str(cache_bytes / 1e9))
        OPEN_SHARDS._shards.clear()
        proxy.reset()
        return proxy

    yield become
    proxy.stop()


def downloaded(proxy, sizes):
    total = 0
    for request in proxy.requests:
        name = request.path.split("/", 3)[-1]
        if request.method == "GET" and "__raydata" not in request.path and name in sizes:
            start, stop = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
            total += min(stop + 1, sizes[name]) - start
    return total / sum(sizes.values())


def numbers(batches):
    pairs = [pair for b in batches for pair in zip(b["n"].tolist(), b["blob"], strict=True)]
    assert all(data == blob(number) for number, data in pairs)
    return [number for number, _ in pairs]


@pytest.mark.ray  # SeaweedFS takes as long to start
@pytest.mark.parametrize("evaluate", [False, True])
@pytest.mark.parametrize(
    ("format", "shard_size"), [("parquet", 70), ("webdataset", 400), ("lmdb", 50)]
)
def test_a_machine_downloads_its_share_once(machine, format, shard_size, evaluate):
    uri, sizes = stored(f"{format}-{evaluate}", 800, shard_size, format)
    seen = []
    for rank in range(4):
        proxy = machine(rank)
        loader = Loader(open_dataset(uri), 10, evaluate=evaluate, rank=rank, world_size=4)
        seen += numbers(loader)
        assert len(loader) == 20 and 0.15 < downloaded(proxy, sizes) <= 1.15 / 4
        indexes = [request for request in proxy.requests if "/index/" in request.path]
        assert len(indexes) <= len(sizes) / 4 + 3 and len(proxy.requests) < 20
        proxy.reset()
        assert len(numbers(loader)) == 200 and not proxy.requests
    assert sorted(seen) == list(range(800))


@pytest.mark.ray
@pytest.mark.parametrize("shuffle_gb", [None, 0.0006])
def test_unequal_caches_lose_no_sample_and_cost_no_more_bytes(machine, shuffle_gb, caplog):
    uri, sizes = stored(f"caches-{shuffle_gb}", 1200, 25)
    seen, state = [], None
    for caches, steps in (([0, 6e5, 1e9], 30), ([6e5, 7e5], None)):
        for rank, size in enumerate(caches):
            proxy = machine(f"{steps}-{rank}", size)
            place = {"rank": rank, "world_size": len(caches), "shuffle_gb": shuffle_gb}
            loader = Loader(open_dataset(uri), 5, workers=1, **place)
            if not steps:
                loader.load_state_dict(state)
            seen += numbers(itertools.islice(loader, steps))
            state = loader.state_dict() if steps else state
            assert not steps or downloaded(proxy, sizes) <= 1.15 / 3
            assert not (shuffle_gb and size) or len(proxy.requests) < 70
    assert sorted(seen) == list(range(1200))
    assert ("shuffle_gb" in caplog.text) == (shuffle_gb is None)


@pytest.mark.ray
def test_a_data_loaders_workers_read_the_same_shares_of_a_mixture(machine):
    (small, _), (large, _) = stored("small", 60, 60), stored("large", 900, 50)
    proxy, options = machine(0), {"rank": 1, "world_size": 2, "steps": 12}
    data = open_dataset([small, large], weights=[1, 3])
    sampler = EpochSampler(data, 8, **options)
    sampled = DataLoader(data, batch_sampler=sampler, collate_fn=raydata.collate, num_workers=1)
    loader = Loader(data, 8, **options)
    assert [numbers(sampled) for _ in "ab"] == [numbers(loader) for _ in "ab"]
    assert len(proxy.requests) < 40


@pytest.mark.ray
def test_a_null_in_another_machines_shard_still_makes_the_column_floats(machine):
    rows = [{"key": str(n), "n": n if n < 39 else None, "blob": b"x"} for n in range(40)]
    columns = {"key": Key(), "n": Value(pa.int64()), "blob": Bytes()}
    machine(0)
    uri = dataset_of("s3://data/machines-null", columns, rows, shard_size=10).uri
    assert type(open_dataset(uri)[0]["n"]) is float


def test_a_state_is_refused_on_other_rows_and_names_the_way_on(shards, varied):
    def mixed(*paths, **options):
        return Loader(open_dataset(paths, columns=["key"], **options), 8, workers=0)

    for saved, other in (
        (mixed(shards, varied), mixed(varied, shards)),
        (mixed(shards, filter="label = 0"), mixed(shards, filter="label = 1")),
    ):
        next(iter(saved))
        with pytest.raises(RaydataError, match=r"of other rows.*set_epoch\(1\)"):
            other.load_state_dict(saved.state_dict())


def test_steps_on_local_data_go_through_true_shuffles_and_resume(shards, varied):
    data = open_dataset([shards, varied], weights=[1, 3], columns=["key"])
    loader = Loader(data, 8, steps=20, workers=0)
    seen = [batch["key"] for _ in range(3) for batch in loader]
    times = Counter(key for keys in seen for key in keys)
    assert len(loader) == 20 and Counter(times.values()) == {1: 120, 6: 60}
    loader.set_epoch(1)
    assert [batch["key"] for batch in itertools.islice(loader, 5)] == seen[20:25]
    resumed = Loader(data, 8, steps=20, workers=0)
    resumed.load_state_dict(loader.state_dict())
    assert [batch["key"] for _ in range(2) for batch in resumed] == seen[25:]
