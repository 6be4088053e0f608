"""Benchmarks read from a real S3 server, over links that may be slow."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from support.servers import S3, free_ports

from benchmarks import inputs


@contextlib.contextmanager
def served(job: str) -> Iterator[tuple[S3, Path]]:
    """Yield a server that is starting, and a folder for the job's files. Both go at the end."""
    server, home = S3(), inputs.fresh(job)
    (home / "s3").mkdir(parents=True)
    server.launch(home / "s3")
    try:
        yield server, home
    finally:
        server.stop()
        shutil.rmtree(home)


@contextlib.contextmanager
def links(server: S3, count: int, seconds: float, rate: float | None = None) -> Iterator[list[int]]:
    """Yield the ports of links that delay each request, and may limit the bytes a second."""
    ports, script = free_ports(count), Path(__file__).with_name("delay.py")
    with contextlib.ExitStack() as cleanup:
        for port in ports:
            words = [script, port, server.ports[6], seconds, *([rate] if rate else [])]
            cleanup.callback(subprocess.Popen([sys.executable, *map(str, words)]).kill)
        yield ports
