"""Kill part of a run at a seeded moment, and hold the result against an undisturbed run."""

import contextlib
import os
import signal
import subprocess
import time

import psutil

from support.checks import checksums, file_names
from support.clusters import RAYDATA, actors, kill_tree
from support.servers import wait_for

VICTIMS = ("actor", "writer", "node", "driver")


def start(*words, **settings):
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores SIGINT, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return psutil.Popen([*RAYDATA, *map(str, words)], **quiet, **settings)


def finished_shards(out):
    """The identity of each shard that has a receipt. A shard that is written again changes it."""
    found = {}
    for receipt in out.glob("__raydata/receipts/*.json"):
        for shard in out.glob(f"{receipt.stem}.*"):
            with contextlib.suppress(FileNotFoundError):
                status = (shard / "data.mdb" if shard.is_dir() else shard).stat()
                found[shard.name] = status.st_ino, status.st_mtime_ns
    return found


def _writing(candidates, out):
    """An actor, stopped at a moment when it has a shard's draft half written."""
    for actor in candidates:
        with contextlib.suppress(psutil.Error):
            actor.suspend()
            if any(f"{out}/__raydata/tmp/part-" in file.path for file in actor.open_files()):
                return actor
            actor.resume()
    return None


def trial(cluster, words, out, truth, victim, random):
    """Returns whether the kill came while the run was still going, and how many shards that
    had a receipt at that moment were written again."""
    words = [*words, "--out", out, "--address", cluster.address]
    run = start(*words)
    after = random.randrange(1, len(checksums(truth)) // 2)
    wait_for(lambda: len(finished_shards(out)) >= after or run.poll() is not None)
    time.sleep(random.random() * 0.05)
    alive = actors(*cluster.nodes)
    if victim == "writer":
        wait_for(
            lambda: run.poll() is not None or (found := _writing(alive, out)) and not found.kill()
        )
    elif victim == "actor" and alive:
        random.choice(alive).kill()
    elif victim == "node":
        kill_tree(cluster.nodes[-1])
    elif victim == "driver":
        os.kill(run.pid, 9)
    in_time, before = not (out / "__raydata/manifest.json").exists(), finished_shards(out)
    if victim == "node":
        cluster.add_node()
    if victim == "driver":
        run.communicate()
        run = start(*words)
    _, errors = run.communicate()
    assert run.returncode == 0, errors
    assert checksums(out) == checksums(truth) and file_names(out) == file_names(truth)
    now = finished_shards(out)
    return in_time, sum(now[name] != identity for name, identity in before.items())
