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
        running.add_node(gpus=1)
        yield running


def submit(cluster, entrypoint, folder=PROJECT / "jobs"):
    """With the code shipped, as in docs/clusters.md. Gives a function that waits for the end."""
    client = JobSubmissionClient(cluster.jobs)
    shipped = {"working_dir": str(folder), "py_modules": [str(PROJECT / "raydata")]}
    job = client.submit_job(entrypoint=entrypoint, runtime_env=shipped)

    def result():
        wait_for(lambda: client.get_job_status(job).is_terminal(), 400)
        logs = client.get_job_logs(job)
        assert client.get_job_status(job) == "SUCCEEDED", logs[-4000:]
        return json.loads([line for line in logs.splitlines() if line.startswith('{"')][-1])

    return result


TWO_CALLS = """
import json, logging, os, signal, sys, ray, ray.data, raydata

def settings():
    levels = [logging.getLogger(name).level for name in ("ray", "ray.data")]
    context = ray.data.DataContext.get_current()
    return dict(os.environ), levels, signal.getsignal(signal.SIGTERM), context.enable_progress_bars

before, source = settings(), raydata.ImageFolder(sys.argv[1])
stages = [raydata.Stage(lambda batch: {}, num_gpus=1) for _ in range(2)]
rows = [
    raydata.build(source, f"{sys.argv[2]}/{len(own)}", size=8, limit=2, stages=own)["rows"]
    for own in ([], stages)
]
assert settings() == before and not ray.is_initialized() and os.path.exists("script.py")
print(json.dumps({"rows": rows}))
"""


def test_a_job_calls_raydata_twice_and_two_stages_share_its_one_gpu(cluster, photos, tmp_path):
    script = put(tmp_path / "job/script.py", TWO_CALLS)
    result = submit(cluster, f"python script.py {photos} {tmp_path}", script.parent)
    assert result() == {"rows": [2, 2]}


def test_submitted_jobs_build_on_every_node_then_train_through_a_lost_worker(cluster, tmp_path):
    for colour in ("red", "blue"):
        first = put(
            tmp_path / f"in/{colour}/0.webp",
            Image.blend(photo(600, 600), Image.new("RGB", (600, 600), colour), 0.5),
        )
        for copy in range(1, 200):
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
    assert built()["written"] == 400
    assert folder.finished().job.kernel == kernel.VERSION * kernel.available()  # or nodes refuse

    flags = "--size 32 --epochs 2 --batch-size 32 --checkpoint-steps 3 --decode ray"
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
    assert metrics["steps"] == 2 * -(-(samples // 2) // 32)  # none repeated, and none lost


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
