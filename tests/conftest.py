import gc
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support import clusters, pictures, servers

import raydata

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Before Ray starts, so that its workers inherit all this. Nothing here leaves loopback.
_S3 = servers.S3()
os.environ.update(_S3.environment, RAY_USAGE_STATS_ENABLED="0", HF_HUB_OFFLINE="1")
clusters.share_a_token()
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"  # one process less for each trainer
os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.2"  # each checkpoint waits for a check
os.environ["OMP_NUM_THREADS"] = "1"  # the tests' networks are so small that threads only wait
# Ray's reports on itself keep each of its processes busy, and nothing here reads them.
os.environ.update(RAY_enable_metrics_collection="0", RAY_task_events_report_interval_ms="0")
_TESTS = Path(__file__).parent
_PATHS = _TESTS, _TESTS / "support/startup", *filter(None, [os.environ.get("PYTHONPATH")])
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, _PATHS))
gc.set_threshold(100_000)  # see support/startup
for _name in ("RAY_ADDRESS", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
    os.environ.pop(_name, None)
# The builds sync thousands of small files, which is quicker in memory, if that has room.
if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 8 << 30:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
# These run whole programs, servers or the releases' datasets, so `make check` leaves them out.
_SLOW = {"released", "project", "test_buckets", "test_crashes", "test_model", "test_small_jobs"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need Ray, and run them last: once one is running, every build uses it."""
    for item in items:
        if item.get_closest_marker("on_ray") and "local_ray" not in item.fixturenames:
            item.fixturenames = [*item.fixturenames, "local_ray"]
        if {"local_ray", "cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.ray)
        has_model = {"t5", "dinov2"} & set(item.fixturenames)
        if has_model or _needs_s3(item) or _SLOW & {item.path.parent.name, item.path.stem}:
            item.add_marker(pytest.mark.slow)
        if "local_ray" not in item.fixturenames:  # a file's tests share fixtures, so also a process
            kind = "ray" if item.get_closest_marker("ray") else "s3" if _needs_s3(item) else "plain"
            name = "models" if has_model and kind == "plain" else f"{item.path.stem}-{kind}"
            item.add_marker(pytest.mark.xdist_group(name))
    items.sort(key=_needs_s3)  # while it warms up, the others run
    items.sort(
        key=lambda item: ("local_ray" in item.fixturenames, bool(item.get_closest_marker("ray")))
    )


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all that the tests have imported


def _needs_s3(item):
    scheme = item.callspec.params.get("scheme") if hasattr(item, "callspec") else None
    return "s3" in item.fixturenames or scheme == "s3"


@pytest.fixture(scope="session")
def local_ray():
    """One Ray for the tests that need it, with a small object store. Gives its address."""
    import ray

    context = ray.init(
        "local", num_cpus=2, include_dashboard=False, object_store_memory=150_000_000
    )
    yield context.address_info["address"]
    ray.shutdown()


@pytest.fixture(autouse=True)
def _ship_test_functions(request):
    """Send a test's functions to Ray's workers whole, or each would import the test's module."""
    if "local_ray" not in request.fixturenames:
        yield
        return
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(request.module)
    yield
    cloudpickle.unregister_pickle_by_value(request.module)
    gc.collect()  # a pipeline that the test has left behind may still hold its actors' CPUs


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    """Runs one of jobs/ in this process, which has torch already. Gives the JSON that it prints."""

    def run(name, *words):
        if name.startswith(("train", "curate")):
            common = "--workers 1 --loader-workers 0 --size 32 --lr 0.005 --val-fraction 0.3"
            words = [*common.split(), "--storage", tmp_path / "runs", *words]
        monkeypatch.syspath_prepend(_TESTS.parent / "jobs")
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        runpy.run_path(str(_TESTS.parent / "jobs" / name), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return [json.loads(line) for line in lines if line.startswith('{"')]

    return run


@pytest.fixture
def site():
    server = servers.Site()
    yield server
    server.stop()


@pytest.fixture(scope="session", autouse=True)
def _launch_s3(request, tmp_path_factory):
    wanted = servers.WEED and any(map(_needs_s3, request.session.items))
    if wanted:
        _S3.launch(tmp_path_factory.mktemp("s3"))
    yield
    if wanted:
        _S3.stop()


@pytest.fixture(scope="session")
def s3():
    if not servers.WEED:
        pytest.skip("needs SeaweedFS's `weed`")
    _S3.wait()
    return _S3


def _model(name, file="model.safetensors"):
    from huggingface_hub import try_to_load_from_cache

    if not try_to_load_from_cache(name, file):
        pytest.skip(f"needs {name}, which `make install` downloads")
    return name


@pytest.fixture(scope="session")
def t5():
    return _model("google-t5/t5-small")


@pytest.fixture(scope="session")
def dinov2():
    return _model("facebook/dinov2-small")


@pytest.fixture(scope="session")
def smolvlm():
    return _model("HuggingFaceTB/SmolVLM-256M-Instruct", "tokenizer.json")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three classes of 40, and two files that fail."""
    root = pictures.photo_folder(tmp_path_factory.mktemp("photos"), ("ant", "bee", "cat"), 40)
    pictures.put(root / "ant/empty.jpg", b"")
    pictures.put(root / "bee/text.jpg", "no image")
    pictures.put(root / "notes.md", "passed over")
    return root


@pytest.fixture(scope="session")
def shards(photos, tmp_path_factory):
    """`photos` in class order. Tests that change it must copy it."""
    out = tmp_path_factory.mktemp("shards") / "out"
    raydata.build(
        raydata.ImageFolder(photos), out, size=48, fit="shortest", shard_size=20, workers=0
    )
    return out
