"""Boxes are (N, 4) arrays of left, top, right and bottom, and are moved as their picture is."""

import numpy as np

from raydata.media.geometry import Warp

_LEAST = 1e-3  # pixels; less is rounding, at the edge of a crop
_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def around(boxes: np.ndarray, warp: Warp) -> np.ndarray:
    """Return the upright boxes around the moved corners."""
    corners = warp.points(boxes[:, _CORNERS])
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def moved(boxes: np.ndarray, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes, cut to the new picture, and which of them still have an area."""
    left, top, right, bottom = warp.shown
    out = around(boxes, warp).clip((left, top, left, top), (right, bottom, right, bottom))
    return out, (out[:, 2:] - out[:, :2] > _LEAST).all(axis=1)
