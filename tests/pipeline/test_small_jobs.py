"""Jobs that would not repay Ray's start-up run without it, and keep every promise."""

import inspect
import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import chaos, sources
from support.checks import checksums, failures
from support.pictures import photo_folder
from support.servers import wait_for

import raydata
from raydata.cli.arguments import parser
from raydata.cli.main import main
from raydata.core import cpus
from raydata.decoders.decoder import Decoder
from raydata.pipeline.ray import cluster

SCRIPT = """
import ctypes, sys, raydata
print("started")
def poison(sample):
    return ctypes.string_at(0) if sample["key"] == "bee/0007.jpg" else sample
raydata.build(raydata.ImageFolder(sys.argv[1]), sys.argv[2], size=16, transform=poison)
assert not {"ray", "torch", "av", "h5py", "lmdb", "aiohttp"} & set(sys.modules)
"""


def test_a_plain_script_needs_no_ray_and_a_poison_file_is_a_failure(photos, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    words = [sys.executable, tmp_path / "script.py", photos, tmp_path / "out"]
    assert subprocess.check_output(words, text=True) == "started\n"
    found = failures(tmp_path / "out")
    assert len(found) == 3 and found["bee/0007.jpg"]["reason"] == "crashed"


class StartedRay(Exception):
    pass


@pytest.mark.parametrize(
    ("minutes", "staged", "starts"),
    [(9, False, False), (11, False, True), (0.2, True, False), (0.3, True, True)],
)
def test_ray_starts_for_a_long_job_and_sooner_with_stages(
    tmp_path, monkeypatch, minutes, staged, starts
):
    def session(*_):
        raise StartedRay

    root = photo_folder(tmp_path / "in", each=2)
    count = len(list(root.rglob("*.jpg")))
    monkeypatch.setattr(Decoder, "seconds_per_input", 60 * minutes * cpus.cores() / count)
    monkeypatch.setattr(cluster, "is_connected", lambda: False)
    monkeypatch.setattr(cluster, "session", session)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    options = {"size": 16, "stages": [raydata.Stage(lambda batch: {})] if staged else []}
    if starts:
        with pytest.raises(StartedRay):
            raydata.build(raydata.ImageFolder(root), tmp_path / "out", **options)
    else:
        assert (
            raydata.build(raydata.ImageFolder(root), tmp_path / "out", **options)["rows"] == count
        )


def test_workers_0_runs_in_the_calling_process(photos, tmp_path):
    seen = set()

    def spy(sample):
        seen.add(os.getpid())
        return sample

    raydata.build(raydata.ImageFolder(photos), tmp_path / "out", transform=spy, workers=0, limit=3)
    assert seen == {os.getpid()}


@pytest.mark.parametrize("kind", sources.TYPES)
def test_ray_and_small_jobs_write_the_same_bytes(local_ray, site, tmp_path, kind):
    paths = sources.made(kind, tmp_path, site, 4)
    flags = {"videos": ["--clip-len", 2], "urls": ["--allow-private"]}.get(kind, [])
    words = list(map(str, [kind, *paths, "--size", 16, "--shard-size", 2, *flags, "--out"]))
    small = chaos.start(*words, tmp_path / "small")
    assert (
        main([*words, f"{tmp_path}/ray"]) == 0 == main([*words, f"{tmp_path}/0", "--workers", "0"])
    )
    assert small.communicate() and small.returncode == 0
    assert checksums(tmp_path / "ray") == checksums(tmp_path / "small") == checksums(tmp_path / "0")
    nodes = [
        (tmp_path / f"{n}/__raydata/receipts/part-00000.json").read_text() for n in ("ray", "small")
    ]
    assert ['"worker": "local:' in text for text in nodes] == [False, True]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_small_job_leaves_no_process_and_resumes(tmp_path, how):
    root, out = photo_folder(tmp_path / "in", each=10), tmp_path / "out"
    words = list(
        map(
            str,
            ["images", root, "--out", out, "--encode", "webp", "--size", 500, "--shard-size", 2],
        )
    )
    run = chaos.start(*words)
    wait_for(lambda: chaos.finished_shards(out))
    workers = run.children()
    run.send_signal(how)
    assert "Traceback" not in run.communicate()[1] and run.returncode in (130, -9) and workers
    left = psutil.wait_procs(workers, timeout=1)[1]
    assert [worker for worker in left if worker.status() != psutil.STATUS_ZOMBIE] == []
    kept = chaos.finished_shards(out)
    assert main(words) == 0 and chaos.finished_shards(out).items() > kept.items()


def test_build_has_an_argument_for_every_flag_and_names_arguments_in_its_errors(photos, tmp_path):
    commands = parser()._subparsers._group_actions[0].choices
    wanted = {"transform", "version", "columns", "stages", "source"}
    for kind, source in sources.TYPES.items():
        flags = {action.dest for action in commands[kind]._actions} - {"help", "paths", "json"}
        wanted |= flags - set(inspect.signature(source).parameters)
    assert set(inspect.signature(raydata.build).parameters) == wanted
    for options, why in [
        ({"shard_size": 0}, "^shard_size must be"),
        ({"shardsize": 1}, "did you mean shard_size"),
        ({"clip_len": 2}, "no option clip_len here"),
    ]:
        with pytest.raises(raydata.RaydataError, match=why):
            raydata.build(raydata.ImageFolder(photos), tmp_path / "out", **options)
