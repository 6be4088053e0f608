"""Temporary files hold what is too large for memory."""

import contextlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path

from raydata.core.errors import OutageError


def scratch_folder() -> Path:
    """Return this process's temporary folder, and remove those of dead processes."""
    import psutil

    root = Path(tempfile.gettempdir(), f"raydata-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    for other in root.iterdir():
        if other.name.isdigit() and not psutil.pid_exists(int(other.name)):
            shutil.rmtree(other, ignore_errors=True)
    mine = root / str(os.getpid())
    mine.mkdir(exist_ok=True)
    return mine


class ScratchFile:
    """This local file is removed when the object is dropped."""

    def __init__(self) -> None:
        with _writing():
            self.path = str(scratch_folder() / uuid.uuid4().hex)
            open(self.path, "xb").close()
        self.remove = weakref.finalize(self, _remove, self.path)

    def append(self, data: bytes) -> None:
        with _writing(), open(self.path, "ab") as file:
            file.write(data)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    """Report a full disk as an outage, as it is no input's fault."""
    try:
        yield
    except OSError as error:
        raise OutageError(
            f"Cannot write a temporary file ({error.strerror}); set TMPDIR to a folder with room."
        ) from error
