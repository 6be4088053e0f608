"""An epoch's order is shared among ranks, balanced and resumed."""

import json
import multiprocessing
import os
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.batches import crops, keys, places, ranks
from support.datasets import dataset_of
from torch.utils.data import DataLoader

import raydata
from raydata import EpochSampler, Loader, RaydataError, open_dataset
from raydata.columns import Key, LabelSet
from raydata.core import seeds


def test_the_order_is_the_one_that_released_checkpoints_count_in(data):
    loader = Loader(data, 200)
    loader.load_state_dict({"epoch": 3, "seen": 50, "samples": 120, "seed": 0, "windows": 1})
    wanted = [data[place]["key"] for place in seeds.permutation(120, "order", 0, 3)[50:]]
    assert [batch["key"] for batch in loader] == [wanted]


@pytest.fixture(scope="module")
def key_sets(varied):
    return [open_dataset(varied, columns=["key"], size=64, buckets=b) for b in (False, True)]


@given(st.booleans(), st.sampled_from([None, "label"]), *[st.integers(1, 4)] * 4, st.data())
def test_a_state_resumes_exactly_at_any_world_size(
    key_sets, buckets, balance, size, later_size, before, after, draws
):
    dataset = key_sets[buckets]
    whole = Counter(k for b in Loader(dataset, 60, balance=balance, workers=0) for k in b["key"])
    first = ranks(dataset, size, before, balance=balance)
    steps = draws.draw(st.integers(1, len(first[0]) - 1))
    passes = list(map(iter, first))
    seen = [key for own in passes for _ in range(steps) for key in next(own)["key"]]
    state = json.loads(json.dumps(first[0].state_dict()))
    assert all(loader.state_dict() == state for loader in first)

    same = ranks(dataset, size, before, balance=balance)[-1]
    same.load_state_dict(state)
    assert list(same) == list(passes[-1]) and list(same) == list(first[-1])

    second, rest = ranks(dataset, later_size, after, balance=balance), []
    for loader in second:
        loader.load_state_dict(state)
        rest.append([batch["key"] for batch in loader])
    assert len({tuple(map(len, batches)) for batches in rest}) == 1
    seen += [key for batches in rest for keys in batches for key in keys]
    assert Counter(seen) <= whole and len(seen) == 60 - second[0].left_out
    assert second[0].left_out <= (after - 1) * (4 if buckets else 1)


def test_a_state_from_the_last_batch_goes_on_with_the_next_epoch(data):
    loader, resumed = Loader(data, 50), Loader(data, 50)
    state = [loader.state_dict() for _ in loader][-1]
    resumed.load_state_dict(state)
    assert resumed.epoch == 1 and crops(resumed) == crops(loader)
    resumed.load_state_dict(state)
    resumed.set_epoch(0)  # as a loop does that has saved its own count
    assert list(resumed) == [] and resumed.epoch == 1


def test_a_pass_that_is_left_ends_its_epoch_but_its_state_goes_on_in_it(data):
    loader = Loader(data, 50)
    old = iter(loader)
    next(old)
    assert (loader.state_dict()["epoch"], loader.state_dict()["seen"]) == (0, 50)
    assert len(list(pickle.loads(pickle.dumps(loader)))) == len(list(loader)) == 3
    assert loader.epoch == 2
    with pytest.raises(RaydataError, match="begun another"):
        next(old)


def test_drop_last_and_evaluate(data):
    for loader in ranks(data, 7, 2, drop_last=True):
        assert [len(batch["key"]) for batch in loader] == [7] * 8 and loader.left_out == 8
    assert list(map(len, EpochSampler(data, 17, drop_last=True))) == [17] * 7
    group = ranks(data, 4, 7, evaluate=True)
    seen = [crops(loader) for loader in group]
    assert sorted(key for own in seen for key, _ in own) == [sample["key"] for sample in data]
    assert crops(group[0]) == seen[0]


def test_a_state_of_another_sampling_is_refused(data):
    loader = Loader(data, 4, balance="label")
    next(iter(loader))
    with pytest.raises(RaydataError, match="balance=label"):
        Loader(data, 4).load_state_dict(loader.state_dict())


def test_balance_evens_out_classes_and_gives_each_repeat_its_own_crop(varied):
    dataset = open_dataset(varied, columns=["key", "image"], size=16, augment=True)
    seen = crops(Loader(dataset, 16, balance="label"))
    classes = Counter((int(key) >= 48) + (int(key) >= 57) for key, _ in seen)
    assert len(set(seen)) == 60 and all(abs(classes[label] - 20) <= 5 for label in range(3))
    loader = Loader(open_dataset(varied, columns=["label"]), 60, balance="label", workers=0)
    labels = torch.cat([batch["label"] for _ in range(50) for batch in loader])
    assert labels.bincount().tolist() == pytest.approx([1000] * 3, rel=0.05)
    (batch,) = Loader(open_dataset(varied, columns=["key"]), 60, balance="weight")
    assert Counter(batch["key"]) == {str(n): n % 3 for n in range(60) if n % 3}


def test_balance_takes_several_labels_for_each_row(tmp_path):
    sets = [[0]] * 90 + [[0, 1]] * 8 + [[2, 2]] * 2
    rows = [{"key": str(n), "label": labels} for n, labels in enumerate(sets)]
    dataset_of(tmp_path, {"key": Key(), "label": LabelSet()}, rows, classes="abc")
    (batch,) = Loader(open_dataset(tmp_path), 100, balance="label")
    assert batch["label"].sum(0).tolist() == pytest.approx([67, 36, 33], abs=3)


@pytest.mark.parametrize("buckets", [False, True])
def test_repeats_have_their_own_crops_in_one_step_and_keep_the_epochs_length(varied, buckets):
    dataset = open_dataset(
        varied, size=64, buckets=buckets, bucket_step=16, augment=True, scale=(0.2, 1)
    )
    group = [list(loader) for loader in ranks(dataset, 3, 2, repeats=3)]
    seen = [crops(batches) for batches in zip(*group, strict=True)]
    assert len({crop for step in seen for crop in step}) == sum(map(len, seen)) >= 58
    assert all(
        set(Counter(key for key, _ in step).values()) == {3} for step in seen if len(step) == 6
    )


def test_equal_steps_mark_the_padding_which_comes_last(varied):
    dataset = open_dataset(varied, columns=["key"], filter="label = 1")
    group = [list(loader) for loader in ranks(dataset, 2, 3, evaluate=True, equal_steps=True)]
    gathered = [batch for step in zip(*group, strict=True) for batch in step]
    assert [key for batch in gathered for key in batch["key"]][:9] == keys(dataset)
    assert torch.cat([batch["padding"] for batch in gathered]).tolist() == [0] * 9 + [1] * 3


@pytest.fixture(scope="module")
def dataset(shards):
    return open_dataset(shards, size=32, augment=True)


def samplers(dataset, batch_size, workers, **settings):
    group = [
        EpochSampler(dataset, batch_size, rank=r, world_size=workers, **settings)
        for r in range(workers)
    ]
    for sampler in group:
        sampler.set_epoch(0)  # or each look at its batches would be the next epoch
    return group


@given(st.integers(1, 17), st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.data())
def test_an_epoch_resumes_with_just_the_unseen_samples(
    dataset, size, later_size, before, after, data
):
    first = samplers(dataset, size, before)
    assert len({len(places(sampler)) for sampler in first} | {len(first[0])}) == 1
    steps = data.draw(st.integers(0, len(first[0]) - 1))
    seen = [place for sampler in first for batch in places(sampler)[:steps] for place in batch]
    second = samplers(dataset, later_size, after)
    for sampler in second:
        sampler.load_state_dict(json.loads(json.dumps(first[-1].state_dict(steps))))
        sampler.set_epoch(0)
        seen += [place for batch in places(sampler) for place in batch]
    assert len({len(places(sampler)) for sampler in second}) == 1
    assert len(set(seen)) == len(seen) == 120 - second[0].left_out and second[0].left_out < after
    assert second[0].state_dict(len(second[0])).items() >= {"epoch": 1, "seen": 0}.items()


def test_who_is_left_out_changes_and_evaluation_leaves_out_nobody(dataset):
    def unseen(epoch, **settings):
        group, found = samplers(dataset, 4, 11, **settings), Counter()
        for sampler in group:
            sampler.set_epoch(epoch)
            found.update(place for batch in places(sampler) for place in batch)
        assert max(found.values()) == 1 and 120 - len(found) == group[0].left_out
        return set(range(120)) - set(found)

    assert unseen(0) != unseen(1) and len(unseen(0)) == 10
    assert unseen(0, evaluate=True) == set()


def test_classes_mix_as_in_a_true_shuffle_though_shards_are_in_class_order(dataset):
    sampler, same = EpochSampler(dataset, 60, rank=1, world_size=2), []
    for epoch in range(200):
        sampler.set_epoch(epoch)
        labels = np.array(places(sampler)[0]) // 40
        same.append(np.mean(labels[1:] == labels[:-1]))
    assert np.mean(same) == pytest.approx(39 / 119, abs=0.015)


def test_a_checkpoint_from_other_data_is_refused(dataset, shards):
    state = EpochSampler(dataset, 4).state_dict(3)
    with pytest.raises(raydata.RaydataError, match="samples 120"):
        EpochSampler(open_dataset(shards, split="train"), 4).load_state_dict(state)


def train_until_killed(shards, home, rank, workers):
    store = f"file://{home}/store-{workers}"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=workers)
    sampler = EpochSampler(open_dataset(shards, size=16), 7)
    if resumed := (home / "state").exists():
        sampler.load_state_dict(json.loads((home / "state").read_text()))
    for step, batch in enumerate(DataLoader(sampler.dataset, batch_sampler=sampler), 1):
        with open(home / f"seen-{rank}", "a") as file:
            print(*batch["key"], file=file)
        torch.distributed.barrier()
        if rank == 0:
            (home / "state").write_text(json.dumps(sampler.state_dict(step)))
        torch.distributed.barrier()
        if step == 3 and not resumed:
            os.kill(os.getpid(), 9)


def test_ranks_killed_mid_epoch_go_on_with_another_number_of_workers(shards, tmp_path):
    def train(*arguments):
        torch.set_num_threads(1)  # its thread pool does not survive a fork
        train_until_killed(shards, tmp_path, *arguments)

    fork = multiprocessing.get_context("fork")
    for workers, fails in ((2, True), (3, False)):
        group = [fork.Process(target=train, args=(r, workers), daemon=True) for r in range(workers)]
        for process in group:
            process.start()
        for process in group:
            process.join()
        assert [bool(process.exitcode) for process in group] == [fails] * workers
    seen = [key for path in tmp_path.glob("seen-*") for key in path.read_text().split()]
    assert sorted(seen) == keys(open_dataset(shards))
