"""Frameworks, plain DataLoaders and wrappers get their epochs without saying so."""

import importlib
import json
import pickle
import subprocess
import sys

import pytest
import torch
from support import recipes
from support.batches import crops, in_epoch
from support.paths import PROJECT
from support.servers import free_ports
from torch.utils.data import ConcatDataset, DataLoader, Subset

import raydata
from raydata import EpochSampler, Loader, RaydataError, open_dataset
from raydata.training.compat import pickles


@pytest.mark.parametrize(
    "settings", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_each_pass_of_a_plain_data_loader_has_new_crops(shards, settings):
    dataset = open_dataset(shards, size=16, augment=True)
    loader, first = DataLoader(dataset, 32, shuffle=True, **settings), dataset[7]["image"]
    for epoch in range(3):
        assert dict(crops(loader)) == in_epoch(shards, epoch)
    assert torch.equal(dataset[7]["image"], first)
    dataset.set_epoch(9)
    assert dict(crops(loader)) == dict(crops(loader)) == in_epoch(shards, 9)


def test_persistent_workers_draw_a_new_mixture_in_each_epoch(shards, varied):
    mixed = open_dataset([shards, varied], weights=[1, 1], columns=["key"])
    loader = DataLoader(mixed, 40, num_workers=1, persistent_workers=True)
    passes = [{key for batch in loader for key in batch["key"]} for _ in range(2)]
    mixed.set_epoch(5)
    passes.append({key for batch in loader for key in batch["key"]})
    assert list(map(len, passes)) == [120] * 3 and len(set(map(frozenset, passes))) == 3


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return {"key": self.inner[index]["key"], "image": self.inner[index]["image"]}


@pytest.mark.parametrize("wrap", [lambda d: Subset(d, range(120)), lambda d: ConcatDataset([d])])
def test_subsets_and_wrappers_get_their_epochs(shards, wrap):
    def wrapped():
        return Wrapper(wrap(open_dataset(shards, size=16, augment=True)))

    outer = wrapped()
    sampled = DataLoader(outer, batch_sampler=EpochSampler(outer, 50))
    for loader in (DataLoader(wrapped(), 50), sampled, Loader(wrapped(), 50, workers=1)):
        assert [dict(crops(loader)) for _ in range(2)] == [in_epoch(shards, e) for e in range(2)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [1, 3, 4])
@pytest.mark.parametrize("way", ["sampler", "set_epoch", "no sampler"])
def test_a_stateful_data_loader_resumes_exactly(shards, workers, steps, way):
    """From the middle of a pass of 3 steps, from its last batch, and from after its end."""
    from torchdata.stateful_dataloader import StatefulDataLoader

    def made():
        dataset = open_dataset(shards, columns=["key", "image"], size=8, augment=True)
        order = {"batch_sampler": EpochSampler(dataset, 40)}
        order = {"batch_size": 40} if way == "no sampler" else order
        return StatefulDataLoader(dataset, num_workers=workers, **order)

    def epoch(loader, number):
        if way == "set_epoch":
            loader.batch_sampler.set_epoch(number)
        return iter(loader)

    loader, resumed = made(), made()
    list(epoch(loader, 0))
    rest = epoch(loader, 1)
    for _ in range(steps):
        next(rest, None)
    resumed.load_state_dict(loader.state_dict())
    if steps <= 3:
        assert crops(epoch(resumed, 1)) == crops(rest)
    assert crops(epoch(resumed, 2)) == crops(epoch(loader, 2))


def test_a_sampler_that_cannot_know_its_place_names_the_loader(data):
    sampler = EpochSampler(data, 8)
    assert sampler.state_dict()["seen"] == 0
    next(iter(DataLoader(data, batch_sampler=sampler)))
    with pytest.raises(RaydataError, match="raydata.Loader"):
        sampler.state_dict()


def check_run(home, shards):
    """Though it was stopped, the run had the batches of one that never was."""
    assert not (home / "error").exists(), (home / "error").read_text()
    assert home.name == "Fabric, sampler" or list(home.glob("seen-0-stopped-*"))
    logs = [(home / f"seen-{rank}").read_text().splitlines() for rank in (0, 1)]
    seen = [list(map(json.loads, log)) for log in logs]
    for rank in (0, 1):
        loader = raydata.Loader(recipes.dataset(shards), 16, rank=rank, world_size=2)
        assert seen[rank] == [recipes.outline(**batch) for _ in range(3) for batch in loader]
    every = sorted(sample["key"] for sample in raydata.open_dataset(shards, columns=["key"]))
    epochs = [
        [key for own in seen for keys, _ in own[start : start + 4] for key in keys]
        for start in (0, 4, 8)
    ]
    assert all(sorted(keys) == every for keys in epochs)
    assert len(set(map(tuple, epochs))) == 3


@pytest.fixture(scope="module")
def runs(shards, tmp_path_factory):
    """The docs' recipes run on two processes of each real framework."""
    home = tmp_path_factory.mktemp("frameworks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_ports()[0]}"]
    command = [*torchrun, "-m", "support.recipes", shards, home]
    done = subprocess.run(command, capture_output=True, text=True, cwd=home, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]
    return home


@pytest.mark.ray  # torchrun starts several processes, which takes as long
@pytest.mark.parametrize("name", recipes.programs())
def test_ranks_share_every_sample_once_epochs_differ_and_a_resume_is_exact(name, runs, shards):
    check_run(runs / name, shards)


@pytest.mark.ray
@pytest.mark.parametrize("name", recipes.EVALUATIONS)
def test_ranks_that_wait_for_each_other_get_what_one_process_would(name, runs, shards):
    data, model = recipes.nine_samples(shards), recipes.classifier()
    (whole,), (shuffled,) = Loader(data, 9, evaluate=True), Loader(data, 9)
    wanted = {
        "gather_for_metrics": whole["label"],
        "FSDP": torch.tensor([(model(whole["image"]).argmax(1) == whole["label"]).sum(), 9.0]),
        "Tensor parallelism": model(shuffled["image"]),
    }
    for rank in (0, 1):
        found = torch.tensor(json.loads((runs / f"{name}-{rank}").read_text()))
        torch.testing.assert_close(found, wanted[name])


@pytest.mark.ray
def test_a_resume_that_would_lose_samples_raises_and_names_a_way(runs):
    assert "or from a checkpoint at the end" in (runs / "larger batch/error").read_text()
    assert "set_epoch before each pass" in (runs / "no set_epoch/error").read_text()


def test_ray_train_resumes_exactly_after_its_workers_fail(shards, local_ray, tmp_path):
    class Recorder(recipes.Recorder):
        def before_stop(self):
            import ray.train

            ray.train.get_all_reported_checkpoints()  # waits until the controller has them
            super().before_stop()

    recipes.run(recipes.RECIPES["Ray Train"], shards, tmp_path, Recorder(tmp_path, (2, 4)))
    check_run(tmp_path, shards)


def test_a_wrapper_tells_the_epoch_to_all_that_it_holds_and_to_nothing_else(shards):
    inner = [open_dataset(shards, columns=["key"], seed=seed) for seed in range(3)]
    mentioned = open_dataset(shards, columns=["key"])
    outer = ConcatDataset([Subset(inner[2], [0]), *inner * 40])
    outer.callback = lambda: mentioned
    sampler = EpochSampler(outer, 4)
    sampler.set_epoch(7)
    next(iter(sampler))
    assert [each.epoch for each in (*inner, mentioned)] == [7, 7, 7, 0]
    assert sampler.state_dict(1)["seed"] == 2


def test_every_name_that_an_old_pickle_may_hold_leads_somewhere():
    for name, moved in pickles._MOVED.items():
        assert not (PROJECT / "raydata" / f"{name.replace('.', '/')}.py").exists()  # or hidden
        module = importlib.import_module(f"raydata.{name}")
        assert all(callable(getattr(module, old)) for old in moved)


def test_a_tool_that_looks_at_every_module_imports_nothing_through_the_former_ones():
    program = """
import inspect, sys, raydata
for name, module in list(sys.modules.items()):
    if name.startswith("raydata."):
        inspect.getmembers(module), repr(module), getattr(module, "__warningregistry__", None)
assert not {"numpy", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class OwnLoader(Loader):
    pass


def test_a_users_subclass_of_loader_takes_the_attributes_of_an_old_pickle(data):
    old = vars(Loader(data, 50))
    old["_progress"], old["_feed"] = old.pop("_cursor"), old.pop("_producer")
    loaded = OwnLoader.__new__(OwnLoader)
    loaded.__setstate__(old)
    loaded._progress = "the subclass's own"
    again = pickle.loads(pickle.dumps(loaded))
    assert len(list(again)) == 3 and again._progress == "the subclass's own"
