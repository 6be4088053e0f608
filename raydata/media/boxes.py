"""Boxes are (N, 4) arrays of left, top, right and bottom, and are moved as their picture is."""

import numpy as np

from raydata.media.geometry import Size, Turn, Window

_LEAST = 1e-3  # pixels; less is rounding, at the edge of a crop


def upright(boxes: np.ndarray, turn: Turn, size: Size) -> np.ndarray:
    """Move boxes from the stored picture to the upright one, whose size is `size`."""
    left, top, right, bottom = (boxes[:, [1, 0, 3, 2]] if turn.swap else boxes).T
    if turn.across:
        left, right = size[0] - right, size[0] - left
    if turn.down:
        top, bottom = size[1] - bottom, size[1] - top
    return np.stack([left, top, right, bottom], axis=1)


def moved(boxes: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 boxes that the window shows, cut to it, and which of `boxes` they are."""
    left, top, right, bottom = window.box
    size = np.tile(window.size, 2)
    out = (boxes - np.tile([left, top], 2)) * (size / np.tile([right - left, bottom - top], 2))
    out = out.clip(0, size)
    if window.flip:
        out[:, [0, 2]] = window.size[0] - out[:, [2, 0]]
    out = (out + (np.tile(window.output_size, 2) - size) // 2).astype(np.float32)
    kept = (out[:, 2:] - out[:, :2] > _LEAST).all(axis=1)
    return out[kept], kept
