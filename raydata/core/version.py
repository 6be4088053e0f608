"""This module says which raydata this is, and which libraries decide the bytes that it writes."""

import functools
import platform

VERSION = "0.2.0"
_LIBRARIES = ("pillow", "simplejpeg", "av", "pyarrow", "numpy", "ray")


@functools.cache
def versions() -> dict[str, str]:
    from importlib.metadata import version

    own = {"raydata": VERSION, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}
