"""Call the kernel's Python module with spoiled arguments: `python bindings.py FILE SECONDS SEED`.

FILE is a build with sanitizers. A call may raise, but must not corrupt memory or keep a reference.
"""

import collections
import importlib.util
import io
import random
import sys
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from raydata.media import steps

ERRORS = (TypeError, ValueError, OverflowError, BufferError, MemoryError)
NUMBERS = (0, 1, -1, 2, 3, 4, 101, 65500, 65501, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, 2**64)
FLOATS = (0.5, -0.5, 1e-300, 1e300, float("inf"), float("nan"))
STRANGERS = (None, "text", b"", (), [], {}, 1.5, 7, np.zeros(3), np.zeros((), np.uint8))

Call = tuple[str, tuple[Any, ...]]


def load(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("_kernel", path)
    return importlib.util.module_from_spec(spec)


def valid_calls() -> Iterator[Call]:
    pixels = np.random.default_rng(0).integers(0, 256, (2, 20, 30, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels[0]).save(buffer, "jpeg", restart_marker_blocks=1)
    file, levels = buffer.getvalue(), np.arange(3 * 256, dtype=np.float32).tobytes()
    jobs = (
        (0, file, (0.0, 0.0, 30.0, 20.0), (12, 8), (12, 10), False, True, False, 2, False, False),
        (1, file, (3.5, 2.0, 20.0, 9.0), (7, 10), (12, 10), True, False, True, 1, True, True),
    )
    yield "header", (file,)
    yield "decode", (jobs, np.zeros((2, 10, 12, 4), np.uint8), b"")
    yield "decode", (jobs, np.zeros((2, 3, 10, 12), np.float32).transpose(0, 2, 3, 1), levels)
    yield "transcode", (jobs, 3, 90)
    yield "encode", (pixels, 90)
    yield "sums", (pixels[0, ..., 0].copy(), (20, 30), np.zeros((4, 5), np.int64), (4, 5))
    yield "select", (False,)
    program = steps.resize((12, 10), (1, 2, 25, 18)) + steps.blur((3, 3), (1, 1)) + steps.EQUALISE
    views = [(program, np.zeros((10, 12, 3), np.uint8), b"")]
    program += steps.erase_floats((1, 1, 5, 5), (0, 0, 0), (1, 1, 1))
    views += [(program, np.zeros((3, 10, 12), np.float32).transpose(1, 2, 0), levels)]
    yield "augment", ((((file, (False, True, False), True), views), (pixels[1], views)), 3)


def misaligned(array: np.ndarray) -> np.ndarray:
    return np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)


def spoil_array(array: np.ndarray, draw: random.Random) -> Any:
    if array.ndim == 0 or array.size == 0:
        return array[None]
    axis = draw.randrange(array.ndim)
    return draw.choice(
        [
            lambda: array if array.dtype.hasobject else misaligned(array),
            lambda: np.flip(array.copy(), axis),
            lambda: array.copy(order="F"),
            lambda: array.swapaxes(axis, -1),
            lambda: array.take(range(draw.randrange(array.shape[axis])), axis),
            lambda: array.repeat(2, axis),
            lambda: array.repeat(2, axis)[(slice(None),) * axis + (slice(None, None, 2),)],
            lambda: np.zeros(array.shape, draw.choice(["u1", "i1", "u2", "f4", ">f4", "f8", "O"])),
            lambda: np.broadcast_to(array.take([0], axis), array.shape),
            lambda: np.lib.stride_tricks.as_strided(array.copy(), strides=(0,) * array.ndim),
            lambda: array[None],
            lambda: array.take(0, axis),
            lambda: array.tobytes(),
        ]
    )()


def spoil_bytes(data: bytes, draw: random.Random) -> Any:
    at = draw.randrange(len(data) + 1)
    changed = data[:at] + draw.randbytes(1) + data[at + 1 :]
    return draw.choice([data[:at], data + data, changed, changed, bytearray(data)])


def spoil(value: Any, draw: random.Random) -> Any:
    """Return `value` with one change, at any depth."""
    if draw.random() < 0.05:
        return draw.choice(STRANGERS)
    if isinstance(value, tuple | list) and value:
        at, items = draw.randrange(len(value)), list(value)
        if draw.random() < 0.1:
            items[at : at + 1] = draw.choice([[], [value[at]] * 2])
            return draw.choice([tuple, list])(items)
        items[at] = spoil(value[at], draw)
        return type(value)(items)
    if isinstance(value, np.ndarray):
        return spoil_array(value, draw)
    if isinstance(value, bytes):
        return spoil_bytes(value, draw)
    return draw.choice(NUMBERS + FLOATS if isinstance(value, float) else NUMBERS)


def references(value: Any) -> list[int]:
    """Count the references to each container and buffer. One that is not released adds to them."""
    if isinstance(value, tuple | list) and value:
        return [sys.getrefcount(value), *(count for item in value for count in references(item))]
    is_buffer = isinstance(value, np.ndarray | bytes | bytearray) and sys.getsizeof(value) > 50
    return [sys.getrefcount(value)] if is_buffer else []


def outcome(module: ModuleType, name: str, arguments: tuple[Any, ...]) -> str:
    try:
        getattr(module, name)(*arguments)
    except ERRORS:
        return "refused"
    except SystemError as error:  # this is how PyArg_ParseTuple refuses a list
        if "not a tuple" not in str(error):
            raise
        return "refused"
    return "accepted"


def main(path: str, seconds: float, seed: int) -> None:
    module, calls, draw = load(path), list(valid_calls()), random.Random(seed)
    functions = {name for name, value in vars(module).items() if callable(value)}
    assert functions == {name for name, _ in calls}, "each function needs a valid call here"
    for name, arguments in calls:
        getattr(module, name)(*arguments)
    counts, deadline = collections.Counter(), time.monotonic() + seconds
    while time.monotonic() < deadline:
        name, arguments = draw.choice(calls)
        for _ in range(draw.choice([1, 1, 2])):
            spoiled = spoil(arguments, draw)
            arguments = tuple(spoiled) if isinstance(spoiled, tuple | list) else (spoiled,)
        before = references(arguments)
        counts[outcome(module, name, arguments)] += 1
        assert references(arguments) == before, f"{name} kept or dropped a reference: {arguments}"
    print(f"bindings: {counts['accepted']} calls accepted, {counts['refused']} refused")


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
