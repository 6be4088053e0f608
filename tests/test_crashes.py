"""Kills, poison, a full disk and rival runs: the result is that of an undisturbed run."""

import ctypes
import os
import random
import shutil
import signal
import subprocess

import psutil
import pytest
from support import chaos
from support.checks import checksums, decoded, failures, file_names, listed
from support.clusters import Cluster
from support.pictures import encoded, photo, photo_folder, put
from support.servers import wait_for

import raydata
from raydata import ImageFolder
from raydata.cli.main import main
from raydata.errors import OutageError
from raydata.stages.images import ImageDecoder
from raydata.store.folder import DatasetFolder


@pytest.fixture(scope="module")
def job(local_ray, tmp_path_factory):
    """A command that takes a few seconds, and its undisturbed result."""
    home = tmp_path_factory.mktemp("crashes")
    photo_folder(home / "in", each=60)
    put(home / "in/cat/bad.jpg", "junk")
    words = ["images", str(home / "in"), "--encode", "webp", "--size", "320", "--shard-size", "6"]
    words += ["--format", "webdataset"]
    assert main([*words, "--out", str(home / "truth")]) == 0
    return words, home / "truth"


def same(out, truth):
    return checksums(out) == checksums(truth) and file_names(out) == file_names(truth)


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
    assert in_time and redone <= 1  # one whose receipt was written, but not yet reported


def test_a_rival_is_refused_and_ctrl_c_stops_cleanly(job, tmp_path, capsys):
    words, out = [*job[0], "--out", str(tmp_path / "out")], tmp_path / "out"
    run = chaos.start(*words, start_new_session=True)  # with a Ray of its own
    wait_for(lambda: chaos.finished_shards(out))
    family = run.children(recursive=True)
    run.suspend()
    assert main(words) == 2 and "Another raydata run" in capsys.readouterr().err
    run.resume()
    os.killpg(run.pid, signal.SIGINT)
    _, errors = run.communicate(timeout=30)
    assert run.returncode == 130 and "Traceback" not in errors
    assert errors.endswith("Interrupted. Run the same command again to resume.\n")
    left = psutil.wait_procs(family, timeout=3)[1]
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
    assert main(words) == 0 and same(out, job[1])


def test_an_input_that_crashes_or_hangs_native_code_is_isolated(local_ray, tmp_path):
    def poisoned(sample):
        if sample["key"] == "cat/0001.jpg":
            ctypes.string_at(0)
        if sample["key"] == "dog/0001.jpg":
            ctypes.PyDLL(None).sleep(600)  # holding the GIL
        return sample

    source, out = ImageFolder(photo_folder(tmp_path / "in", each=3)), tmp_path / "out"
    raydata.build(source, out, size=16, shard_size=3, transform=poisoned, decode_timeout=2)
    assert {key: row["reason"] for key, row in failures(out).items()} == {
        "cat/0001.jpg": "crashed",
        "dog/0001.jpg": "hung",
    }
    wanted = [rows[0] for key, rows in decoded(source, size=16).items() if key not in failures(out)]
    assert list(raydata.open_dataset(out, decode=False)) == wanted
    assert not (out / "__raydata/tmp").exists()


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_a_full_disk_stops_the_run_and_blames_no_input(local_ray, photos, tmp_path, capsys, format):
    def mount(options):
        return subprocess.run(
            ["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path], capture_output=True
        )

    if mount("size=2m").returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        words = ["images", photos, "--out", tmp_path / "out", "--format", format, "--encode", "raw"]
        words = [*map(str, words), "--size", "96", "--workers", "1"]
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


@pytest.mark.parametrize("steps", range(1, 20))
def test_a_kill_at_any_step_of_an_overwrite_never_mixes_two_datasets(
    shards, photos, tmp_path, steps
):
    """The run dies before its Nth change to the folder. What is left must be the old dataset,
    whole, or one that readers refuse and whose receipts are all true."""
    out = shutil.copytree(shards, tmp_path / "out")
    words = ["images", str(photos), "--out", str(out), "--size", "8", "--overwrite"]
    if not (child := os.fork()):
        from itertools import count

        from raydata.pipeline import build

        changes = count(1)

        def dying(change):
            return lambda *given: os._exit(9) if next(changes) >= steps else change(*given)

        DatasetFolder.delete, DatasetFolder._rename = map(
            dying, (DatasetFolder.delete, DatasetFolder._rename)
        )
        build.finish = lambda *_: os._exit(9)
        os._exit(main(words))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    folder = DatasetFolder.at(out)
    if folder.manifest():
        assert main(["verify", str(out)]) == 0
    elif job := folder.job():
        assert len(folder.receipts()) == (7 if job.options["size"] == [48, 48] else 0)
    if steps in (5, 12):
        assert main(words) == 0 and main(["verify", str(out)]) == 0
        assert raydata.open_dataset(out)[119]["image"].shape == (3, 8, 8)


def test_an_input_that_changed_before_the_resume_is_noticed(local_ray, tmp_path):
    root, out = photo_folder(tmp_path / "in", each=1), tmp_path / "out"
    with pytest.raises(Exception, match="division"):
        raydata.build(ImageFolder(root), out, transform=(bug := lambda _: 1 / 0), workers=1)
    put(root / "dog/0000.jpg", encoded(photo(seed=5)))
    with pytest.raises(raydata.RaydataError, match="dog/0000.jpg has changed"):
        raydata.build(ImageFolder(root), out, transform=bug)


def test_one_lost_file_is_a_failure_but_a_lost_disk_is_an_outage(tmp_path):
    source = ImageFolder(photo_folder(tmp_path / "disk"))
    references, decoder = listed(source), ImageDecoder({}, source.paths)
    (tmp_path / "disk/cat/0000.jpg").unlink()
    put(tmp_path / "disk/cat/0001.jpg", "shorter")
    assert [failure.reason for _, failure in decoder.fetch(references[:2])] == [
        "missing",
        "changed",
    ]
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    (tmp_path / "disk").mkdir()
    with pytest.raises(OutageError, match="does not answer"):
        list(decoder.fetch(references))
