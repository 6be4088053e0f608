import json
import os
import re

import pytest
import requests
from support.clusters import Cluster, command
from support.servers import free_ports, wait_for


@pytest.mark.ray
def test_rows_bytes_and_failures_reach_the_metrics_of_ray(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_enable_metrics_collection", "1")
    (port,) = free_ports()
    with Cluster(head_cpus=1, more=[f"--metrics-export-port={port}"]) as cluster:
        words = "images", photos, "--out", tmp_path / "out", "--size", 16, "--shard-size", 50
        built = json.loads(command(*words, "--address", cluster.address, "--json").stdout)
        wanted = {"rows": built["rows"], "bytes": built["bytes"], "failures": built["failed"]}

        token = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}

        def scraped():
            page = requests.get(f"http://127.0.0.1:{port}/metrics", headers=token).text
            own = "\n".join(line for line in page.splitlines() if str(tmp_path) in line)
            found = dict.fromkeys(wanted, 0)
            for name, value in re.findall(r"ray_raydata_(\w+)_total\{.*\} (\S+)", own):
                found[name] += float(value)
            return found == wanted and all(f'reason="{r}"' in own for r in built["failures"])

        wait_for(scraped, 30)
