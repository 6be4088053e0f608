"""Buckets are sizes of about one area. Each picture takes the one closest to its own ratio."""

import math

import numpy as np

from raydata.media.geometry import Size

_WIDEST = 4  # to 1


class Buckets:
    def __init__(self, size: Size, step: int) -> None:
        area = size[0] * size[1]
        sizes = set()
        for short in range(step, math.isqrt(area) + step, step):
            long = max(1, round(area / short / step)) * step
            if long <= _WIDEST * short:
                sizes |= {(short, long), (long, short)}
        self.sizes: list[Size] = sorted(sizes, key=lambda size: size[0] / size[1])
        ratios = np.array([width / height for width, height in self.sizes])
        self._borders = np.sqrt(ratios[:-1] * ratios[1:])

    def numbers(self, widths: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Return the bucket of each of these pictures, as an index into `sizes`."""
        return np.searchsorted(self._borders, widths / heights).astype(np.int16)

    def size_for(self, source: Size) -> Size:
        return self.sizes[self._borders.searchsorted(source[0] / source[1])]
