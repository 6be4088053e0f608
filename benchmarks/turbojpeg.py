"""The parts of TurboJPEG 3 that simplejpeg does not offer, for trying ideas."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np

_DECOMPRESS, _RGBX = 1, 2
_SUBSAMPLING, _WIDTH, _HEIGHT = 4, 5, 6


class _Scale(ctypes.Structure):
    _fields_ = [("num", c_int), ("denom", c_int)]


class _Region(ctypes.Structure):
    _fields_ = [(name, c_int) for name in "xywh"]


class TurboJpeg:
    def __init__(self, library: Path) -> None:
        self._calls = ctypes.CDLL(str(library))
        self._calls.tj3Init.restype = c_void_p
        self._handle = c_void_p(self._calls.tj3Init(_DECOMPRESS))
        self._memory = bytearray()

    def _call(self, name: str, *arguments: object) -> int:
        if (result := getattr(self._calls, f"tj3{name}")(self._handle, *arguments)) < 0:
            raise ValueError(f"tj3{name} failed")
        return result

    def _begin(self, data: bytes, shrink: int) -> tuple[c_char_p, c_size_t]:
        source = c_char_p(data), c_size_t(len(data))
        self._call("DecompressHeader", *source)
        self._call("SetCroppingRegion", _Region())
        self._call("SetScalingFactor", _Scale(1, shrink))
        return source

    def _reused(self, size: int) -> bytearray:
        if len(self._memory) < size:
            self._memory = bytearray(size)
        return self._memory

    def region(self, data: bytes, shrink: int, box: tuple[int, int, int, int]) -> np.ndarray:
        """Four-byte pixels of a box in the scaled image, whose left edge is on a block."""
        source = self._begin(data, shrink)
        left, top, right, bottom = box
        shape = bottom - top, right - left, 4
        self._call("SetCroppingRegion", _Region(left, top, shape[1], shape[0]))
        out = np.ndarray(shape, np.uint8, self._reused(4 * shape[0] * shape[1]))
        self._call("Decompress8", *source, c_void_p(out.ctypes.data), 0, _RGBX)
        return out

    def planes(self, data: bytes, shrink: int) -> list[np.ndarray]:
        """Y, Cb and Cr, each at the resolution that the file has."""
        source = self._begin(data, shrink)
        width, height = (-(-self._call("Get", side) // shrink) for side in (_WIDTH, _HEIGHT))
        kind, room = self._call("Get", _SUBSAMPLING), (width + 4) * (height + 4)
        planes = []
        for at in range(3):
            rows = self._calls.tj3YUVPlaneHeight(at, height, kind)
            shape = rows, self._calls.tj3YUVPlaneWidth(at, width, kind), 1
            planes.append(np.ndarray(shape, np.uint8, self._reused(3 * room), at * room))
        addresses = (c_void_p * 3)(*(plane.ctypes.data for plane in planes))
        self._call("DecompressToYUVPlanes8", *source, addresses, None)
        return planes
