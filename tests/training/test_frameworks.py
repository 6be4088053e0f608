"""The docs' recipes, on two processes of each real framework."""

import json
import subprocess
import sys

import pytest
from support import recipes
from support.servers import free_ports

import raydata

pytestmark = pytest.mark.ray  # they start several processes, which takes as long


def check_run(home, shards):
    """Though it was stopped, the run had the batches of one that never was."""
    assert not (home / "error").exists(), (home / "error").read_text()
    assert list(home.glob("seen-0-stopped-*"))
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
    home = tmp_path_factory.mktemp("frameworks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_ports()[0]}"]
    command = [*torchrun, "-m", "support.recipes", shards, home]
    done = subprocess.run(command, capture_output=True, text=True, cwd=home, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]
    return home


@pytest.mark.parametrize("name", recipes.programs())
def test_ranks_share_every_sample_once_epochs_differ_and_a_resume_is_exact(name, runs, shards):
    check_run(runs / name, shards)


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
