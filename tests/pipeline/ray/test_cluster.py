"""A real head and worker nodes, and the Jobs API."""

import json
import shutil
import subprocess

import pytest
from PIL import Image
from ray.job_submission import JobSubmissionClient
from support.clusters import Cluster, actors, command
from support.paths import PROJECT
from support.pictures import photo, put
from support.servers import wait_for

import raydata
from raydata.media import kernel
from raydata.store.folder import DatasetFolder


@pytest.fixture(scope="module")
def cluster():
    with Cluster(head_cpus=1, dashboard=True) as running:
        running.add_node()
        yield running


def submit(cluster, entrypoint):
    """With the code shipped, as in docs/kernel.md. Gives a function that waits for the end."""
    client = JobSubmissionClient(cluster.jobs)
    shipped = {"working_dir": str(PROJECT / "jobs"), "py_modules": [str(PROJECT / "raydata")]}
    job = client.submit_job(entrypoint=entrypoint, runtime_env=shipped)

    def result():
        wait_for(lambda: client.get_job_status(job).is_terminal(), 400)
        logs = client.get_job_logs(job)
        assert client.get_job_status(job) == "SUCCEEDED", logs[-4000:]
        return json.loads([line for line in logs.splitlines() if line.startswith('{"')][-1])

    return result


def test_submitted_jobs_build_on_every_node_then_train_through_a_lost_worker(cluster, tmp_path):
    for colour in ("red", "blue"):
        first = put(
            tmp_path / f"in/{colour}/0.webp",
            Image.blend(photo(600, 600), Image.new("RGB", (600, 600), colour), 0.5),
        )
        for copy in range(1, 500):
            first.with_stem(str(copy)).hardlink_to(first)
    built = submit(cluster, f"python build_images.py {tmp_path}/in {tmp_path}/shards --size 40")
    folder = DatasetFolder.at(tmp_path / "shards")

    def nodes():
        return len({receipt.worker.partition(":")[0] for receipt in folder.receipts()})

    paused = {}  # a node's actor stops after a shard, which leaves work for the next node

    def pause_those_with_a_shard():
        done = {int(receipt.worker.rpartition(":")[2]) for receipt in folder.receipts()}
        for actor in actors(*cluster.nodes):
            if actor.pid in done - set(paused):
                paused.setdefault(actor.pid, actor).suspend()
        return len(paused) == 2

    wait_for(pause_those_with_a_shard)
    cluster.add_node()
    wait_for(lambda: nodes() == 3)
    for actor in paused.values():
        actor.resume()
    assert built()["written"] == 1000
    assert folder.finished().job.kernel == kernel.VERSION * kernel.available()  # or nodes refuse

    flags = "--size 32 --epochs 2 --batch-size 64 --checkpoint-steps 3 --decode ray"
    flags += " --model shufflenet_v2_x0_5"
    trained = submit(
        cluster, f"python train_classifier.py {folder.uri} --storage {tmp_path}/runs {flags}"
    )
    # A checkpoint on disk counts only once Ray Train's controller has recorded it.
    record = tmp_path / "runs/run/checkpoint_manager_snapshot.json"
    wait_for(lambda: record.exists() and "checkpoint_20" in record.read_text(), 300)
    actors(*cluster.nodes, kind="RayTrainWorker")[0].kill()
    metrics = trained()
    samples = len(raydata.open_dataset(folder.uri, split="train"))
    assert metrics["resumed_at"]["seen"] or metrics["resumed_at"]["epoch"]
    assert metrics["steps"] == 2 * -(-(samples // 2) // 64)  # none repeated, and none lost


def test_a_path_that_a_node_cannot_see_is_refused_at_once(cluster, photos, tmp_path):
    own_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs tmpfs {tmp_path} && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*own_disk, "true"]).returncode:
        pytest.skip("needs the right to give a node a disk of its own")
    cluster.add_node(wrapper=own_disk)
    done = command("images", photos, "--out", tmp_path / "out", "--address", cluster.address)
    assert done.returncode == 2 and f"cannot see {tmp_path}/out" in done.stderr
    assert not list(tmp_path.glob("out/part-*"))
