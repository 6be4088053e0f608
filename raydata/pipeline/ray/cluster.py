"""Start or join Ray, and check that its nodes can do the job."""

import contextlib
import importlib
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

from raydata.core import storage
from raydata.core.errors import RaydataError, UsageError, one_line


def connect(address: str | None = None, verbose: bool = False) -> None:
    """Unless connected, join the cluster at `address` or RAY_ADDRESS, or start a local Ray."""
    import ray

    if ray.is_initialized():
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not verbose:  # Ray's C++ core logs an error for every actor that Ray Data starts
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    check_address(address)
    settings: dict[str, Any] = {} if verbose else {"logging_level": "ERROR", "log_to_driver": False}
    if address == "local":
        settings["include_dashboard"] = False  # it asks cloud metadata addresses where it runs
    # ray.init mostly waits, which leaves a core for this import.
    importing = threading.Thread(target=importlib.import_module, args=("ray.data",))
    importing.start()
    try:
        with contextlib.nullcontext() if verbose else _muted():
            ray.init(address, **settings)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"Cannot join Ray at {address} ({one_line(error)}).") from error
    finally:
        importing.join()


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """Ray's C++ core writes straight to the descriptor, if only to say that it will be quiet."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def check_address(address: str) -> None:
    """Ray itself keeps trying a wrong address for minutes."""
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
    """Ray for one run. A connection that the user made stays as it is."""
    import ray

    ours = not ray.is_initialized()
    logger = logging.getLogger("ray.data")
    level = logger.level
    try:
        connect(address, verbose)
        import ray.data  # which sets the logger's level

        level = logger.level
        if not verbose:
            logger.setLevel(logging.CRITICAL)
        yield
    finally:
        logger.setLevel(level)
        if ours:
            ray.shutdown()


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
