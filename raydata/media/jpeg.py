"""libjpeg-turbo scales JPEG files down as it decodes them, into reused memory."""

import itertools
import math
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg

from raydata.core.errors import BadInput, one_line
from raydata.media.geometry import Size, Window

MAGIC = b"\xff\xd8\xff"
_BASELINE, _RESTARTS, _SCAN, _METADATA, _FILL = 0xC0, 0xDD, 0xDA, 0xE1, 0xFF
_PROFILE = 0xE2
_RESTART_MARKER, _END = re.compile(rb"\xff[\xd0-\xd7]"), b"\xff\xd9"
_SCRATCH_BYTES = 16 << 20
_local = threading.local()


class Header(NamedTuple):
    size: Size
    grey: bool


def header(data: bytes) -> Header | None:
    """Read the header. None leaves the file to Pillow, which forgives stray bytes and reads
    CMYK."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # KeyError: a subsampling that simplejpeg has no name for
        return None
    return Header((width, height), colours == "Gray") if colours in ("YCbCr", "Gray") else None


def _segments(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield each marker up to the first scan's, and its place. Stray bytes end them early."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _FILL:
        yield data[at + 1], at
        if data[at + 1] == _SCAN:
            return
        at += 2 + (data[at + 2] << 8 | data[at + 3])


def has_metadata(data: bytes) -> bool:
    """Say whether it may hold EXIF or XMP. Most files do not, and are spared Pillow's parser."""
    markers = dict(_segments(data))
    return _METADATA in markers or _SCAN not in markers


def profile(data: bytes) -> bytes | None:
    """Return the file's ICC profile, which may lie in several segments."""
    parts = [
        data[at + 18 : at + 2 + (data[at + 2] << 8 | data[at + 3])]
        for marker, at in _segments(data)
        if marker == _PROFILE and data.startswith(b"ICC_PROFILE\0", at + 4)
    ]
    return b"".join(parts) or None


def plain_size(data: bytes) -> Size | None:
    """Return the size of a colour or grey JPEG that needs no turning, which any decoder gets
    right."""
    found = header(data)
    return found.size if found and not has_metadata(data) else None


def shrink_for(window: Window) -> int:
    """Return the most that an IDCT may scale down. Below twice the output, or four times a
    thumbnail, PSNR falls under 45 dB. Scales other than 1/2, 1/4 and 1/8 are slower than a full
    decode."""
    left, top, right, bottom = window.box
    width, height = (max(2 * side, min(4 * side, 448), 192) for side in window.size)
    room = min((right - left) / width, (bottom - top) / height)
    return next((shrink for shrink in (8, 4, 2) if room >= shrink), 1)


def rows_for(window: Window, shrink: int) -> int:
    """Return how far down the resize reads, with a margin for the upsampling of colour."""
    _, top, _, bottom = window.box
    return math.ceil(bottom + (1 + window.bicubic) * (bottom - top) / window.size[1]) + 4 * shrink


def decode(
    data: bytes, found: Header, shrink: int, own: bool, rows: int | None = None
) -> np.ndarray | None:
    """Return pixels that last until this thread's next call, unless they are to be the caller's
    `own`. With `rows`, decoding may stop after that many. None leaves the file to Pillow."""
    width, height = found.size
    if rows and rows < height and (shorter := _with_height(data, rows)):
        data, height = shorter, rows
    shape = -(-height // shrink), -(-width // shrink), 1 if found.grey else 4
    pixels = np.empty(shape, np.uint8) if own else _scratch(shape)
    try:
        simplejpeg.decode_jpeg(
            data,
            "GRAY" if found.grey else "RGBX",
            min_width=shape[1] if shrink > 1 else 0,
            min_height=shape[0] if shrink > 1 else 0,
            buffer=pixels.reshape(-1),
        )
    except ValueError as error:
        if "premature end of data" in str(error):  # Pillow would fill the rest with grey
            raise BadInput("truncated", one_line(error)) from None
        # The rows that were left out are found last, on the way to the end marker.
        if height == found.size[1] or "extraneous bytes before marker 0xd9" not in str(error):
            return None
    return pixels if found.grey else pixels[..., :3]


def _with_height(data: bytes, height: int) -> bytes | None:
    """A baseline file runs from top to bottom, so with a lower height it is its own top part."""
    markers = dict(_segments(data))
    if _BASELINE not in markers or _SCAN not in markers:
        return None
    at, end = markers[_BASELINE] + 5, _end_of_rows(data, markers, height)
    rest = memoryview(data)[at + 2 : end]
    return b"".join((data[:at], height.to_bytes(2), rest, _END if end else b""))


def _end_of_rows(data: bytes, markers: dict[int, int], rows: int) -> int | None:
    """Return the place of the first restart marker past these rows, which libjpeg would take for
    damage."""
    at = markers.get(_RESTARTS)
    if not at or not (interval := int.from_bytes(data[at + 4 : at + 6])):
        return None
    frame = data[markers[_BASELINE] + 7 : markers[_BASELINE] + 12]  # from the width on
    across, down = divmod(frame[4], 16) if frame[2] > 1 else (1, 1)
    mcus = math.ceil(int.from_bytes(frame[:2]) / (8 * across)) * math.ceil(rows / (8 * down))
    found = _RESTART_MARKER.finditer(data, markers[_SCAN])
    last = next(itertools.islice(found, (mcus - 1) // interval, None), None)
    return last.start() if last else None


def _scratch(shape: tuple[int, int, int]) -> np.ndarray:
    """Return memory that this thread decodes into again and again, which spares the page faults."""
    if math.prod(shape) > _SCRATCH_BYTES:
        return np.empty(shape, np.uint8)
    if len(getattr(_local, "scratch", b"")) < math.prod(shape):
        _local.scratch = bytearray(math.prod(shape))
    return np.ndarray(shape, np.uint8, _local.scratch)
