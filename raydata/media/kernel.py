"""This module calls the native JPEG kernel, whose C source is in `native/`. Most callers want
`image.py`.

Every call releases the GIL once for its whole batch. The kernel declines any file that it does not
fully understand, or finds damaged, and leaves it to libjpeg-turbo and Pillow.
"""

import functools
import importlib
import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raydata.media.geometry import EXIF_TURNS, UPRIGHT, Size, Turn, Window
from raydata.media.jpeg import shrink_for

# Raise this whenever a stored picture's pixels change. Jobs record it.
VERSION = 1
# Raise this, and INTERFACE in native/module.c, whenever the module's functions change.
_INTERFACE = 2


def _load() -> Any:
    try:
        module = importlib.import_module("raydata.media._kernel")
    except ImportError:
        return None
    return module if getattr(module, "INTERFACE", None) == _INTERFACE else None


_native = _load()


def available() -> bool:
    """Say whether the kernel was built, and is not switched off by RAYDATA_KERNEL=0."""
    return _native is not None and os.environ.get("RAYDATA_KERNEL") != "0"


def described() -> str:
    """Say which kernel is in use, or why none is."""
    if available():
        return f"kernel {VERSION} ({_native.select(False)})"
    return f"no kernel: it {_why_missing()}"


def _why_missing() -> str:
    if _native is None:
        return "is not built. Install a C compiler and Python's headers, then reinstall raydata"
    return "is switched off by RAYDATA_KERNEL=0"


@functools.cache
def warn_if_missing() -> None:
    """Log that the kernel is not available, once in this process."""
    if not available():
        text = "JPEG files will be slower: the native kernel %s."
        logging.getLogger("raydata").warning(text, _why_missing())


class Header(NamedTuple):
    size: Size  # as stored
    turn: Turn | None  # None if the metadata is unusual, and Pillow must read it
    has_profile: bool


class Job(NamedTuple):
    """A job is one file, and the window to take from it."""

    data: bytes
    original: Size  # upright
    window: Window
    turn: Turn
    checked: bool = False  # whether reading may stop below the window
    has_profile: bool = False


def header(data: bytes) -> Header | None:
    """Read the header. None declines the file. So does anything but `bytes`, which no thread can
    change."""
    found = _native.header(data) if isinstance(data, bytes) else None
    if found is None:
        return None
    size, orientation, has_profile = found
    return Header(size, EXIF_TURNS.get(orientation, UPRIGHT) if orientation else None, has_profile)


def _arguments(index: int, job: Job) -> tuple[Any, ...]:
    data, original, window, turn, checked, _ = job
    left, top, right, bottom = window.box
    inside = max(left, 0), max(top, 0), min(right, original[0]), min(bottom, original[1])
    return (
        index,
        data,
        turn.stored_box(inside, original),
        window.size,
        window.output_size,
        turn.swap,
        turn.across != window.flip,
        turn.down,
        shrink_for(window),
        checked,
        window.bicubic,
    )


def decode(
    jobs: Sequence[Job | None], out: np.ndarray, levels: np.ndarray | None = None
) -> list[int]:
    """Write each job to its place in `out`, which is (N, H, W, C) with any strides.

    `out` is uint8, or float32 if `levels`, shaped (C, 256), gives each byte's value.
    Returns the places that were declined or had no job. Those are left as they were.
    """
    arguments = tuple(_arguments(index, job) for index, job in enumerate(jobs) if job)
    table = b"" if levels is None else np.asarray(levels, np.float32).tobytes()
    done = iter(_native.decode(arguments, out, table) if arguments else ())
    return [index for index, job in enumerate(jobs) if not (job and next(done))]


def transcode(jobs: Sequence[Job], channels: int, quality: int) -> list[bytes | None]:
    """Return each job's window as a JPEG file with 1 or 3 channels, or None if it is declined."""
    return _native.transcode(tuple(_arguments(0, job) for job in jobs), channels, quality)


def encode(pixels: np.ndarray, quality: int) -> list[bytes | None]:
    """Return a JPEG file for each picture of uint8 (N, H, W, 1 or 3), or None if it is declined."""
    return _native.encode(pixels, quality)


def sums(luma: np.ndarray, cells: np.ndarray) -> tuple[int, int, int]:
    """Return the whole numbers of `measures.Sums`, from contiguous uint8 luma. Fills the int64
    `cells`."""
    return _native.sums(luma, luma.shape, cells, cells.shape)


def augment(samples: Sequence[Any], channels: int) -> list[int]:
    """Do the work of `steps.run`."""
    return _native.augment(tuple(samples), channels)
