"""`cluster.yaml` and the KubeRay manifest, as Ray's autoscaler reads them. No cloud is asked."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil
from support.paths import PROJECT

PAGE = (PROJECT / "docs/clusters.md").read_text()
BUILT_FROM = {
    "pyproject.toml",
    "setup.py",
    "MANIFEST.in",
    "README.md",
    "constraints.txt",
    "raydata",
}


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.S | re.M)[1]


@pytest.fixture
def config():
    """With Ray's defaults filled in."""
    return prepare_config(yaml.safe_load((PROJECT / "cluster.yaml").read_text()))


def test_cluster_yaml_passes_rays_own_schema(config):
    validate_config(config)
    assert all((PROJECT / source).exists() for source in config["file_mounts"].values())
    version = config["docker"]["image"].split(":")[1].split("-")[0]
    assert f"ray=={version}" in (PROJECT / "constraints.txt").read_text().split()
    assert config["docker"]["image"] in block("dockerfile") and version in block("yaml")


def test_no_node_gets_rays_default_image_or_role_or_keeps_its_disk(config):
    assert config["provider"]["cache_stopped_nodes"] is False
    passed_on = re.search(r'"iam:PassRole", "Resource": ".*:role/(.*?)"', PAGE)[1]
    for name, kind in config["available_node_types"].items():
        node = kind["node_config"]
        assert node["ImageId"].startswith("ami-")
        assert all(disk["Ebs"]["DeleteOnTermination"] for disk in node["BlockDeviceMappings"])
        is_head = name == config["head_node_type"]
        assert node["IamInstanceProfile"]["Name"] == ("raydata-head" if is_head else passed_on)


def test_no_demand_for_cpus_starts_a_gpu_node(config):
    detected = {"decode": {"CPU": 16}, "train": {"CPU": 16, "GPU": 1}}  # as AWS describes them
    kinds = {
        name: NodeTypeConfig(name, 0, kind["max_workers"], resources=own | kind["resources"])
        for name, own in detected.items()
        for kind in [config["available_node_types"][name]]
    }

    def started(bundle, count):
        wanted = ResourceRequestUtil.group_by_count([ResourceRequestUtil.make(bundle)] * count)
        request = SchedulingRequest(True, kinds, config["max_workers"], resource_requests=wanted)
        reply = ResourceDemandScheduler().schedule(request)
        return {launch.instance_type: launch.count for launch in reply.to_launch}

    assert started({"CPU": 1}, 400) == {"decode": 20}
    assert started({"GPU": 1}, 2) == {"train": 2}


def test_nodes_get_all_that_the_kernel_is_built_from_and_check_for_it(config):
    assert {Path(source).name for source in config["file_mounts"].values()} == BUILT_FROM
    assert set(block("dockerfile").split()) >= BUILT_FROM
    for commands in (config["head_setup_commands"], config["worker_setup_commands"]):
        for script in ("\n".join(commands), block("dockerfile")):
            assert re.search(
                "install -y gcc.*pip install.*import raydata.media._kernel", script, re.S
            )


def test_a_second_ray_up_builds_from_the_new_source(config, tmp_path):
    (copy,) = (command for command in config["setup_commands"] if "cp -r" in command)
    mounted = tmp_path / "mounted"
    for name in ("first", "second"):
        shutil.rmtree(mounted, ignore_errors=True)
        (mounted / name).mkdir(parents=True)
        script = copy.replace("/tmp/raydata", str(mounted))
        subprocess.run(["bash", "-c", script], env={**os.environ, "HOME": tmp_path}, check=True)
        assert os.listdir(tmp_path / "raydata-src") == [name]


def test_the_kuberay_manifest_scales_and_every_pod_has_an_identity():
    account, job = yaml.safe_load_all(block("yaml"))
    cluster = job["spec"]["rayClusterSpec"]
    resource = {"metadata": {"name": "test", "namespace": "default"}, "spec": cluster}
    kinds = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"].values()
    assert [(kind["resources"]["CPU"], kind["max_workers"]) for kind in kinds] == [(0, 0), (16, 20)]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    names = {group["template"]["spec"]["serviceAccountName"] for group in groups}
    assert account["kind"] == "ServiceAccount" and names == {account["metadata"]["name"]}
    assert (PROJECT / job["spec"]["entrypoint"].split()[1]).exists()
