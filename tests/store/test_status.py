import json
import signal
import threading
import time

import pytest
from support.chaos import start
from support.checks import manifest
from support.layouts import build, run
from support.pictures import photo_folder, put, tree
from support.servers import wait_for

import raydata
from raydata.store import lock, status
from raydata.store.folder import DatasetFolder


def state(capsys, out):
    return json.loads(run(capsys, "status", out, "--json"))


def pausing(gate, key):
    """A transform that waits at one key, so that a test can look at a job in its midst."""

    def transform(sample):
        if sample["key"] == f"{key}.jpg":
            gate["reached"].set()
            assert gate["go"].wait(60)
            if gate.get("interrupt"):
                raise KeyboardInterrupt
        return sample

    return transform


@pytest.fixture
def paused(monkeypatch):
    """Starts a build on a thread, and returns once it waits at `key`. Gives a way to end it."""
    monkeypatch.setattr("raydata.pipeline.tracker._NOTE_SECONDS", 1e-6)
    gates = []

    def begin(root, out, key, **options):
        gates.append(gate := {"reached": threading.Event(), "go": threading.Event()})

        def job():
            try:
                own = {"transform": pausing(gate, key), "version": "1", "shard_size": 4}
                build(raydata.ImageFolder(root), out, **own, **options)
            except KeyboardInterrupt:
                pass

        (thread := threading.Thread(target=job)).start()
        assert gate["reached"].wait(30)

        def end(interrupt=False):
            gate["interrupt"] = interrupt
            gate["go"].set()
            thread.join()

        return end

    yield begin
    for gate in gates:
        gate["go"].set()


@pytest.fixture
def root(tmp_path):
    return put(photo_folder(tmp_path / "photos") / "cat/0.jpg", "junk").parents[1]


@pytest.mark.parametrize("scheme", ["file", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_job_is_running_stalled_stopped_and_complete(
    scheme, root, tmp_path, paused, capsys, monkeypatch, request
):
    out = tmp_path / "out"
    if scheme == "s3":
        for name, value in request.getfixturevalue("s3").environment.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
        out = "s3://data/status"
    end = paused(root, out, "dog/0002")
    now = state(capsys, out)
    assert (now["state"], now["shards"], now["planned_shards"]) == ("running", 2, 4)
    assert (now["done"], now["total"], now["rows"], now["readable"]) == (8, 13, 7, False)
    assert now["failed"] == sum(now["failures"].values()) == 1
    assert now["seconds_left"] == pytest.approx(5 / now["per_second"], abs=0.06)
    text = run(capsys, "status", out)
    assert "2 of 4" in text and "time left" in text and "inputs a second" in text
    assert "still running" in run(capsys, "inspect", out)
    refusal = run(capsys, "report", out, "--out", tmp_path / "r.html", status=1)
    assert "is still running" in refusal and "2 of 4 shards" in refusal

    with monkeypatch.context() as patch:
        patch.setattr(status, "_STALLED_SECONDS", 0)
        patch.setattr(status, "_STALLED_GAPS", 0)
        now = state(capsys, out)
        assert (now["state"], now["seconds_left"]) == ("stalled", None)

    end(interrupt=True)
    now = state(capsys, out)
    assert (now["state"], now["shards"], now["done"], now["failed"]) == ("stopped", 2, 8, 1)
    assert "still running" not in run(capsys, "inspect", out)

    paused(root, out, "dog/0002")()
    now = state(capsys, out)
    assert (now["state"], now["shards"], now["rows"], now["readable"]) == ("complete", 4, 12, True)


def test_a_change_is_seen_beside_the_dataset_that_it_changes(root, tmp_path, paused, capsys):
    out = tmp_path / "out"
    paused(root, out, "dog/0002")()
    photo_folder(root, ("eel",), 8)
    end = paused(root, out, "eel/0006", append=True)
    now = state(capsys, out)
    assert (now["state"], now["readable"], now["done"], now["total"]) == ("running", True, 17, 21)
    assert "readers get the dataset as it was" in run(capsys, "inspect", out)
    run(capsys, "report", out, "--out", tmp_path / "r.html")
    assert "still running" in (tmp_path / "r.html").read_text()
    end(interrupt=True)
    now = state(capsys, out)
    assert (now["state"], now["readable"], now["shards"]) == ("stopped", True, 1)


@pytest.mark.slow
def test_a_killed_job_is_stopped_at_once_and_names_its_command(site, tmp_path, capsys):
    table = put(tmp_path / "u.txt", "".join(f"{site.url}/slow/{n}\n" for n in range(2000)))
    out = tmp_path / "out"
    job = start("urls", table, "--out", out, "--allow-private", "--per-host", 2, "--shard-size", 8)
    try:
        wait_for(lambda: out.exists() and list(out.glob("__raydata/receipts/*")))
        assert state(capsys, out)["state"] == "running"
    finally:
        job.send_signal(signal.SIGKILL)
        job.communicate()
    now = state(capsys, out)
    assert now["state"] == "stopped" and now["command"].startswith("raydata urls")


def test_a_dead_lease_is_not_a_running_job(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "_DEAD_AFTER_SECONDS", 0.2)
    folder = DatasetFolder.at(tmp_path)
    with lock._lease(folder):  # as on a file system without locks
        assert lock.is_held(folder)
    folder.write_json(lock.LOCK, {"run": "dead", "beat": "last"})
    assert not lock.is_held(folder)


def test_a_fresh_note_from_another_machine_counts_where_locks_are_not_shared(tmp_path):
    folder = DatasetFolder.at(tmp_path)
    note = {"host": "elsewhere", "longest_gap": 0, "figures": {"shards": 3, "later": 1}}
    folder.write_json(status.NOTE, note | {"time": time.time()})
    assert status.status(folder).state == "running"
    folder.write_json(status.NOTE, note | {"time": time.time() - 100})
    assert status.status(folder).state == "stopped"


def test_status_changes_nothing_and_explains_a_missing_folder(shards, tmp_path, capsys):
    before = tree(shards)
    assert "complete" in run(capsys, "status", shards)
    assert tree(shards) == before
    assert "does not exist" in run(capsys, "status", tmp_path / "none", status=2)


def test_a_dataset_records_each_raydata_that_built_it(root, tmp_path, capsys, monkeypatch):
    out = build(raydata.ImageFolder(root), tmp_path / "out")
    (first,) = manifest(out)["built_by"]
    assert first["raydata"] == raydata.__version__ and "pillow" in first
    monkeypatch.setattr("raydata.store.job.versions", lambda: first | {"raydata": "9.0"})
    build(raydata.ImageFolder(root), out)
    assert manifest(out)["built_by"] == [first]
    build(raydata.ImageFolder(photo_folder(root, ("eel",))), out, append=True)
    assert [each["raydata"] for each in manifest(out)["built_by"]] == [first["raydata"], "9.0"]
    assert "; then raydata 9.0" in run(capsys, "inspect", out)


def test_version_names_the_kernel(capsys, monkeypatch):
    for switch, words in (("1", "kernel 1 ("), ("0", "no kernel")):
        monkeypatch.setenv("RAYDATA_KERNEL", switch)
        with pytest.raises(SystemExit, match="0"):
            run(capsys, "--version")
        assert capsys.readouterr().out.startswith(f"raydata {raydata.__version__}, {words}")
