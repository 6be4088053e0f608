"""A head and worker nodes as separate processes, and commands run against them."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from support.servers import free_ports, wait_for

RAYDATA = [sys.executable, "-m", "raydata"]


def share_a_token():
    """Give every Ray that this process starts or joins from now on the same new token."""
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())


def command(*words, env=None):
    words = [*RAYDATA, *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True, env={**os.environ, **(env or {})})


def kill_tree(process):
    family = [process]
    with contextlib.suppress(psutil.Error):
        family += process.children(recursive=True)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
    psutil.wait_procs([process], timeout=2)  # the others may stay as zombies that nobody reaps


def title(process):
    """Its first word, where Ray names an actor. A process that has ended has none."""
    with contextlib.suppress(psutil.Error, IndexError):
        return process.cmdline()[0]
    return ""


def actors(*roots, kind="MapWorker"):
    """Ray's actors below these processes: by default, those that decode or run a stage."""
    family = []
    for root in roots:
        with contextlib.suppress(psutil.Error):
            family += root.children(recursive=True)
    return [process for process in family if title(process).startswith(f"ray::{kind}")]


class Cluster:
    def __init__(self, head_cpus=0, dashboard=False, more=()):
        # Ray's socket paths must be short, which pytest's folders are not.
        self.home = Path(tempfile.mkdtemp(prefix="ray"))
        # With this file present, the dashboard does not ask metadata addresses where it runs.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        port, dashboard_port = free_ports(2)
        self.address, self.jobs = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard_port}"
        self.nodes = []
        flags = [f"--port={port}", f"--temp-dir={self.home}", f"--dashboard-port={dashboard_port}"]
        self._start(
            head_cpus, ["--head", "--no-monitor", f"--include-dashboard={dashboard}", *flags, *more]
        )
        wait_for(lambda: self._listens(dashboard_port if dashboard else port))

    @staticmethod
    def _listens(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def add_node(self, cpus=1, wrapper=(), gpus=0):
        """Its GPUs are only logical ones."""
        joining = ["env", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1"]  # else Ray allows one node only
        return self._start(
            cpus, [f"--address={self.address}", f"--num-gpus={gpus}"], [*wrapper, *joining]
        )

    def remove_node(self):
        """The last one, in good order, so that the head knows of it at once."""
        node = self.nodes.pop()
        with contextlib.suppress(psutil.Error):
            for raylet in (child for child in node.children() if child.name() == "raylet"):
                raylet.terminate()
                psutil.wait_procs([raylet], timeout=2)
        kill_tree(node)

    def _start(self, cpus, flags, wrapper=()):
        start = [*wrapper, sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *flags]
        start += [f"--num-cpus={cpus}", "--node-ip-address=127.0.0.1", "--disable-usage-stats"]
        start += ["--object-store-memory=100000000", "--min-worker-port=0", "--max-worker-port=0"]
        start += ["--include-log-monitor=false"]  # each of Ray's processes costs a second
        start += [f"--dashboard-agent-listen-port={free_ports()[0]}"]
        env = {
            **os.environ,
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            # Notice a dead node in seconds.
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_failure_threshold": "5",
        }
        log = self.home / f"node-{len(self.nodes)}.log"
        with open(log, "w") as file:
            node = psutil.Popen(start, stdout=file, stderr=file, env=env, cwd=self.home)
        self.nodes.append(node)
        wait_for(lambda: node.poll() is not None or "runtime started" in log.read_text())
        assert node.poll() is None, log.read_text()
        return node

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes):
            kill_tree(node)
        shutil.rmtree(self.home, ignore_errors=True)
