"""Kills, poison, a full disk and rival runs: the result is that of an undisturbed run."""

import ctypes
import itertools
import os
import random
import shutil
import signal
import subprocess

import psutil
import pyarrow.parquet as pq
import pytest
from support import chaos, killed, sources
from support.checks import checksums, decoded, failures, file_names, reasons, references
from support.clusters import Cluster, kill_tree, title
from support.pictures import encoded, photo, photo_folder, put
from support.servers import wait_for

import raydata
from raydata import ImageFolder
from raydata.cli.main import main
from raydata.core.errors import OutageError
from raydata.decoders.images import ImageDecoder
from raydata.pipeline.request import Request
from raydata.pipeline.workers.runner import BuildWork, ShardRunner
from raydata.store.folder import DatasetFolder


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A command that takes a few seconds, and its undisturbed result."""
    home = tmp_path_factory.mktemp("crashes")
    photo_folder(home / "in", each=32)
    put(home / "in/cat/bad.jpg", "junk")
    words = ["images", str(home / "in"), "--encode", "webp", "--size", "320", "--shard-size", "4"]
    words += ["--format", "webdataset"]
    assert main([*words, "--out", str(home / "truth"), "--workers", "0"]) == 0
    return words, home / "truth"


def same(out, truth):
    return checksums(out) == checksums(truth) and file_names(out) == file_names(truth)


def survivors(processes, seconds):
    left = psutil.wait_procs(processes, timeout=seconds)[1]
    return [process for process in left if process.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(head_cpus=1) as running:
        running.add_node()
        yield running


@pytest.mark.parametrize("victim", chaos.VICTIMS)
def test_a_kill_costs_only_the_shards_in_flight(job, cluster, tmp_path, victim):
    words, truth = job
    in_time, redone = chaos.trial(
        cluster, words, tmp_path / "out", truth, victim, random.Random(victim)
    )
    assert in_time and not redone


def test_a_retry_after_the_receipt_repeats_its_reports_and_not_its_work(site, tmp_path):
    source, out = raydata.UrlTable(*sources.made("urls", tmp_path, site, 4)), tmp_path / "out"
    request = Request(source, {"size": 16, "allow_private": True})
    folder, request.decoder.tick = DatasetFolder.at(out), 2
    work = BuildWork(folder, request.plan_all(folder), request.decoder, (), None, "run")
    folder.write(work.marker(), b"")
    first = list(ShardRunner(work)(0))
    written = chaos.finished_shards(out)
    again = list(ShardRunner(work)(0))
    assert [report.done for report in again] == [report.done for report in first] == [2, 4, 5]
    assert again[-1] == first[-1] and chaos.finished_shards(out) == written


@pytest.mark.ray
def test_a_rival_is_refused_and_ctrl_c_stops_cleanly(job, tmp_path, capsys):
    words, out = [*job[0], "--out", str(tmp_path / "out")], tmp_path / "out"
    run = chaos.start(*words, "--address", "local", start_new_session=True)  # with a Ray of its own
    wait_for(lambda: chaos.finished_shards(out))
    family = run.children(recursive=True)
    assert any("raylet" in title(process) for process in family)
    run.suspend()
    assert main(words) == 2 and "Another raydata run" in capsys.readouterr().err
    run.resume()
    os.killpg(run.pid, signal.SIGINT)
    _, errors = run.communicate(timeout=30)
    assert run.returncode == 130 and "Traceback" not in errors
    assert errors.endswith("Interrupted. Run the same command again to resume.\n")
    assert survivors(family, 3) == []
    assert main(words) == 0 and same(out, job[1])


@pytest.mark.ray
def test_a_killed_driver_takes_its_own_ray_with_it(job, tmp_path):
    words, out = [*job[0], "--out", str(tmp_path / "out")], tmp_path / "out"
    run = chaos.start(*words, "--address", "local", start_new_session=True)
    wait_for(lambda: chaos.finished_shards(out))
    family = run.children(recursive=True)
    agents = [process for process in family if process.name().endswith("Agent")]
    run.kill()
    assert survivors(set(family) - set(agents), 30) == []
    for agent in agents:  # Ray's agents idle on for a while, trying to report the death
        kill_tree(agent)
    assert main(words) == 0 and same(out, job[1])


@pytest.mark.parametrize("kind", sources.TYPES)
def test_an_input_that_crashes_or_hangs_native_code_is_isolated(site, tmp_path, kind):
    check_poison_is_isolated(site, tmp_path, kind)


@pytest.mark.parametrize("kind", ["images", "urls"])  # an actor of URLs has several threads
def test_an_input_that_kills_an_actor_is_isolated(local_ray, site, tmp_path, kind):
    check_poison_is_isolated(site, tmp_path, kind)


def check_poison_is_isolated(site, tmp_path, kind):
    source, out = sources.TYPES[kind](*sources.made(kind, tmp_path, site, 6)), tmp_path / "out"
    options = {"size": 16, **sources.OPTIONS[kind]}
    undisturbed = decoded(source, **options)
    keys = list(undisturbed)
    poison = {keys[1]: "crashed", **({keys[4]: "hung"} if kind == "images" else {})}

    def poisoned(sample):
        how = poison.get(sample["key"].partition("#")[0])
        if how == "crashed":
            ctypes.string_at(0)
        if how == "hung":
            ctypes.PyDLL(None).sleep(600)  # holding the GIL
        return sample

    raydata.build(source, out, shard_size=3, transform=poisoned, decode_timeout=2, **options)
    failed = {key: row["reason"] for key, row in failures(out).items()}
    assert failed == poison | reasons(undisturbed) and len(failed) == len(poison) + 1
    wanted = [row for key in keys if key not in failed for row in undisturbed[key]]
    assert pq.read_table(out).to_pylist() == wanted
    assert not (out / "__raydata/tmp").exists()


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_a_full_disk_stops_the_run_and_blames_no_input(photos, tmp_path, capsys, format):
    def mount(options):
        return subprocess.run(
            ["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], capture_output=True
        )

    if mount("size=2m").returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        words = ["images", photos, "--out", tmp_path / "out", "--format", format, "--encode", "raw"]
        words = [*map(str, words), "--size", "96", "--workers", "0"]
        assert main(words) == 1
        assert (
            "again to resume" in capsys.readouterr().err
            and not (tmp_path / "out/__raydata/tmp").exists()
        )
        kept = chaos.finished_shards(tmp_path / "out")
        mount("remount,size=20m")
        assert main(words) == 0 and "122 = 120 written + 2 failed" in capsys.readouterr().out
        assert kept and chaos.finished_shards(tmp_path / "out").items() >= kept.items()
        assert main(["verify", str(tmp_path / "out")]) == 0
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_kill_at_any_step_of_an_overwrite_leaves_the_old_dataset_or_the_new(tmp_path):
    root, old = photo_folder(tmp_path / "in", each=2), tmp_path / "old"
    put(root / "cat/bad.jpg", "junk")
    raydata.build(ImageFolder(root), old, size=16, shard_size=2, workers=0)
    found = []
    for step in itertools.count(1):
        out = shutil.copytree(old, tmp_path / str(step))
        words = ["images", root, "--out", out, "--size", 8, "--shard-size", 3, "--workers", 0]
        if killed.run([*words, "--overwrite"], step) != killed.KILLED:
            break
        try:
            found.append({sample["image"].shape[1] for sample in raydata.open_dataset(out)})
            assert main(["verify", str(out)]) == 0
        except raydata.RaydataError as error:
            assert "is being committed" in str(error)
            found.append(None)
        assert killed.run([*words, "--overwrite"]) == 0 == main(["verify", str(out)])
        assert [sample["image"].shape for sample in raydata.open_dataset(out)] == [(3, 8, 8)] * 4
    assert [sizes for sizes, _ in itertools.groupby(found)] == [{16}, None, {8}]


def test_an_input_that_changed_before_the_resume_is_noticed(tmp_path):
    root, out = photo_folder(tmp_path / "in", each=1), tmp_path / "out"
    with pytest.raises(Exception, match="division"):
        raydata.build(ImageFolder(root), out, transform=(bug := lambda _: 1 / 0), workers=0)
    put(root / "dog/0000.jpg", encoded(photo(seed=5)))
    with pytest.raises(raydata.RaydataError, match="dog/0000.jpg has changed"):
        raydata.build(ImageFolder(root), out, transform=bug)


def test_one_lost_file_is_a_failure_but_a_lost_disk_is_an_outage(tmp_path):
    source = ImageFolder(photo_folder(tmp_path / "disk"))
    inputs, decoder = references(source), ImageDecoder({}, source.paths)
    (tmp_path / "disk/cat/0000.jpg").unlink()
    put(tmp_path / "disk/cat/0001.jpg", "shorter")
    assert [failure.reason for _, failure in decoder.fetch(inputs[:2])] == [
        "missing",
        "changed",
    ]
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    (tmp_path / "disk").mkdir()
    with pytest.raises(OutageError, match="does not answer"):
        list(decoder.fetch(inputs))
