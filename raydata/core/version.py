"""This module says which raydata this is, and which libraries decide the bytes that it writes."""

import contextlib
import functools
import platform

VERSION = "0.2.0"
_LIBRARIES = ("pillow", "simplejpeg", "av", "pyarrow", "numpy", "ray")


@functools.cache
def versions() -> dict[str, str]:
    from importlib import metadata

    found = {"raydata": VERSION, "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):  # a fork may stand in for it
            found[name] = metadata.version(name)
    return found
