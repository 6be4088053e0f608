"""Pools grow as nodes join a cluster, and a job that has no resources says so."""

import os
import subprocess
import sys

import pytest
from support import sources
from support.clusters import Cluster
from support.pictures import put
from support.servers import wait_for

from raydata.store.folder import DatasetFolder

PROGRAM = """
import functools, pathlib, time, ray, raydata

def until_on_two_nodes(step, value):
    "The job can end only if a second node joins in."
    seen = pathlib.Path({home!r}, step)
    seen.mkdir(exist_ok=True)
    (seen / ray.get_runtime_context().get_node_id()).touch()
    while len(list(seen.iterdir())) < 2:
        time.sleep(0.05)
    return value

stages = [raydata.Stage(lambda batch: until_on_two_nodes("stage", {{}}))] if {staged} else []
transform = None if stages else functools.partial(until_on_two_nodes, "decode")
raydata.build(
    raydata.{source}(*{paths}), {out!r}, size=16, shard_size=1, transform=transform, stages=stages,
    **{options},
)
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster(head_cpus=0) as running:
        yield running


@pytest.mark.parametrize("kind", ["videos", "urls", "stage"])  # each has other settings of its pool
def test_every_node_that_joins_a_head_with_no_cpus_publishes_shards(cluster, site, tmp_path, kind):
    staged, kind = kind == "stage", kind.replace("stage", "images")
    paths, out = list(map(str, sources.made(kind, tmp_path, site, 10))), tmp_path / "out"
    settings = {"source": sources.TYPES[kind].__name__, "options": sources.OPTIONS[kind]}
    text = PROGRAM.format(home=str(tmp_path), out=str(out), paths=paths, staged=staged, **settings)
    log, environment = tmp_path / "log", {**os.environ, "RAY_ADDRESS": cluster.address}
    with open(log, "w") as file:
        words = [sys.executable, put(tmp_path / "program.py", text)]
        job = subprocess.Popen(words, stderr=file, env=environment)
    try:
        if staged:
            wait_for(lambda: "Waiting for a node with 1 CPU for decoding" in log.read_text())
        wait_for(lambda: list(out.glob("__raydata/tmp/*")))
        cluster.add_node(1 + staged)
        wait_for((tmp_path / ("stage" if staged else "decode")).exists)
        cluster.add_node(1 + staged)
        assert job.wait(180) == 0, log.read_text()
    finally:
        job.kill()
        while len(cluster.nodes) > 1:
            cluster.remove_node()
    receipts = DatasetFolder.at(out).receipts()
    assert len({receipt.worker.partition(":")[0] for receipt in receipts}) == 2
