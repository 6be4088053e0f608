"""Start or join Ray, and check that its nodes can do the job."""

import contextlib
import importlib
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

from raydata.core import storage
from raydata.core.errors import RaydataError, UsageError, one_line

_BACKEND_LOG_LEVEL = "RAY_BACKEND_LOG_LEVEL"
_QUIET = {"ray": logging.ERROR, "ray.data": logging.CRITICAL}
_working_folder = ""


def connect(address: str | None = None, verbose: bool = False) -> None:
    """Unless connected, join the cluster at `address` or RAY_ADDRESS, or start a local Ray."""
    import ray

    _keep_working_folder()
    if ray.is_initialized():
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    check_address(address)
    settings: dict[str, Any] = {} if verbose else {"logging_level": "ERROR", "log_to_driver": False}
    if address == "local":
        settings["include_dashboard"] = False  # it asks cloud metadata addresses where it runs
    # ray.init mostly waits, which leaves a core for this import.
    importing = threading.Thread(target=importlib.import_module, args=("ray.data",))
    importing.start()
    try:
        with contextlib.nullcontext() if verbose else _quiet_start():
            ray.init(address, **settings)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"Cannot join Ray at {address} ({one_line(error)}).") from error
    finally:
        importing.join()


def _keep_working_folder() -> None:
    """Enter the working folder again if Ray has replaced it since the last call.

    Each node unpacks a job's `--working-dir` afresh. Nodes that share a disk do so in one place,
    which leaves the driver in a deleted folder, where `ray.init` and relative paths fail.
    """
    global _working_folder
    try:
        _working_folder = os.getcwd()
    except FileNotFoundError:
        with contextlib.suppress(OSError):
            os.chdir(_working_folder)


@contextlib.contextmanager
def _quiet_start() -> Iterator[None]:
    """Silence the Ray that is being started, and leave this process's own settings as they were.

    Ray's C++ core logs an error for every actor that Ray Data starts. It also writes straight to
    the descriptor, if only to say that it will be quiet.
    """
    with contextlib.ExitStack() as undo:
        if _BACKEND_LOG_LEVEL not in os.environ:
            os.environ[_BACKEND_LOG_LEVEL] = "fatal"
            undo.callback(os.environ.pop, _BACKEND_LOG_LEVEL)
        undo.enter_context(_log_level("ray", logging.ERROR))
        undo.callback(os.close, saved := os.dup(2))
        undo.callback(os.dup2, saved, 2)
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield


@contextlib.contextmanager
def _log_level(name: str, level: int) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def check_address(address: str) -> None:
    """Refuse an address that cannot work, which Ray itself would keep trying for minutes."""
    if address.startswith("ray://"):
        raise UsageError(
            f"Ray Client ({address}) cannot run Ray Data: use `ray job submit`, or run this on "
            "a node of the cluster."
        )
    host, _, port = address.rpartition(":")
    if port.isdigit() and "/" not in host:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise UsageError(f"No Ray cluster answers at {address} ({error}).") from error


@contextlib.contextmanager
def session(address: str | None, verbose: bool) -> Iterator[None]:
    """Connect to Ray for one run. A connection that the user made stays as it is."""
    with contextlib.ExitStack() as undo:
        _keep_working_folder()
        undo.callback(_keep_working_folder)
        if not is_connected():
            undo.enter_context(_own_connection(address, verbose))
        importlib.import_module("ray.data")  # which sets its logger's level
        for name, level in () if verbose else _QUIET.items():
            undo.enter_context(_log_level(name, level))
        yield


@contextlib.contextmanager
def _own_connection(address: str | None, verbose: bool) -> Iterator[None]:
    """Connect, and afterwards take back the variables and the signal handler that Ray has set."""
    import ray

    before, on_term = dict(os.environ), signal.getsignal(signal.SIGTERM)
    connect(address, verbose)
    changed = [name for name, value in os.environ.items() if before.get(name) != value]
    try:
        yield
    finally:
        ray.shutdown()
        for name in changed:
            os.environ.pop(name, None)
        os.environ.update({name: before[name] for name in changed if name in before})
        if on_term is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)


def worker_settings() -> dict[str, Any]:
    """Return the remote arguments that pass on this process's settings for object stores."""
    variables = storage.worker_environment()
    return {"runtime_env": {"env_vars": variables}} if variables else {}


def check_visible(paths: list[str]) -> None:
    """Refuse local paths that some node cannot see."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    local = [storage.local_path(path) for path in paths if not storage.is_remote(path)]
    here = ray.get_runtime_context().get_node_id()
    nodes = [n for n in ray.nodes() if n["Alive"] and n["NodeID"] != here]
    if not local or not nodes:
        return

    @ray.remote(num_cpus=0)
    def unseen(paths: list[str]) -> str | None:
        return next((path for path in paths if not os.path.exists(path)), None)

    answers = [
        unseen.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote(local)
        for node in nodes
    ]
    for node, path in zip(nodes, ray.get(answers), strict=True):
        if path:
            shown = path.partition("/__raydata/")[0]
            raise UsageError(
                f"The node {node['NodeManagerAddress']} cannot see {shown}, which is on this "
                "machine's own disk; on a cluster, use s3://, gs:// or a folder that every node "
                "mounts."
            )


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise an actor's RaydataError as itself, without Ray's wrappers and tracebacks."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            inner = getattr(cause, "cause", None)
            if isinstance(cause, RaydataError) and inner is None:
                raise cause from None
            cause = inner or cause.__cause__
        raise
