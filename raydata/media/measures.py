"""This module measures sharpness, brightness and contrast, on a picture's luma from 0 to 255."""

from typing import NamedTuple

import numpy as np

from raydata.media import kernel, pixels
from raydata.media.geometry import Size

_BACKGROUND = 128  # on which both black and white drawings show
_CELLS = 64  # along each side


class Measures(NamedTuple):
    sharpness: float  # the variance of the Laplacian
    brightness: float  # the mean
    contrast: float  # the standard deviation


class Sums(NamedTuple):
    """The sums are all that the measures and the hash need of the luma. They are whole numbers, and
    so the same anywhere."""

    size: Size
    cells: np.ndarray  # of the levels between `cell_edges`
    squares: int
    laplacian: int  # of the pixels that have four neighbours
    laplacian_squares: int


def cell_edges(length: int) -> np.ndarray:
    count = min(_CELLS, length)
    return np.arange(count + 1) * length // count


def opaque(picture: np.ndarray) -> np.ndarray:
    """Lay RGBA on a grey background, so that the colours of transparent pixels do not count."""
    if picture.shape[2] < 4:
        return picture
    image = pixels.to_pillow(picture)
    background = pixels.to_pillow(np.full_like(picture[..., :3], _BACKGROUND)).copy()
    background.paste(image, mask=image)
    return pixels.from_pillow(background)


def sums_of(picture: np.ndarray) -> Sums:
    luma = np.ascontiguousarray(pixels.in_mode(opaque(picture), "L")[..., 0])
    height, width = luma.shape
    cells = np.empty((min(_CELLS, height), min(_CELLS, width)), np.int64)
    add_up = kernel.sums if kernel.available() else _sums
    return Sums((width, height), cells, *add_up(luma, cells))


def _sums(luma: np.ndarray, cells: np.ndarray) -> tuple[int, int, int]:
    """Compute the sums that the kernel gives."""
    tops, lefts = (cell_edges(side)[:-1] for side in luma.shape)
    cells[...] = np.add.reduceat(np.add.reduceat(luma, lefts, 1, np.uint32), tops, 0, np.int64)
    a = luma.astype(np.int16)
    laplacian = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]
    squares = (np.square(each, dtype=np.int32) for each in (a, laplacian))
    of_levels, of_laplacian = (int(each.sum(dtype=np.int64)) for each in squares)
    return of_levels, int(laplacian.sum(dtype=np.int64)), of_laplacian


def measure(picture: np.ndarray, sums: Sums) -> Measures:
    """Brightness and contrast weigh the pixels by their alpha."""
    width, height = sums.size
    count, total, squares = width * height, int(sums.cells.sum()), sums.squares
    if picture.shape[2] == 4 and (alpha := picture[..., 3]).min() < 255 and alpha.any():
        weights = np.bincount(pixels.in_mode(picture, "L").ravel(), alpha.ravel(), 256)
        count, total, squares = (int(weights @ np.arange(256) ** power) for power in range(3))
    inner = max(1, (width - 2) * (height - 2))
    sharpness = _variance(inner, sums.laplacian, sums.laplacian_squares)
    return Measures(sharpness, total / count, _variance(count, total, squares) ** 0.5)


def _variance(count: int, total: int, squares: int) -> float:
    return (count * squares - total**2) / count**2
