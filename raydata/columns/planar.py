"""These functions give pictures as training wants them: channels first, contiguous, and normalised
if asked."""

from collections.abc import Sequence

import numpy as np

from raydata.columns.base import Affine, Allocate, Viewport
from raydata.media import image, pixels

Stored = bytes | np.ndarray  # a file, or raw (H, W, C) pixels


def rendered(picture: Stored, viewport: Viewport, mode: str) -> np.ndarray:
    """Return one picture seen through the viewport, as (H, W, C)."""
    if isinstance(picture, bytes):
        return image.decode(picture, viewport.window, mode, checked=True).pixels
    size = picture.shape[1], picture.shape[0]
    return pixels.render(picture, size, viewport.window(size), mode)


def empty(
    shape: tuple[int, ...], affine: Affine | None, allocate: Allocate = np.empty
) -> np.ndarray:
    return allocate(shape, np.uint8 if affine is None else np.float32)


def put(frame: np.ndarray, out: np.ndarray, affine: Affine | None) -> None:
    """Copy (H, W, C) pixels into (C, H, W)."""
    planes = frame.transpose(2, 0, 1)
    if affine is None:
        out[...] = planes
        return
    times, plus = affine(len(out))
    out[...] = np.ascontiguousarray(planes)  # several times faster than converting as it goes
    out *= times[:, None, None]
    out += plus[:, None, None]


def planar(frames: Sequence[np.ndarray], affine: Affine | None) -> np.ndarray:
    """Return (H, W, C) frames as one (C, T, H, W) array."""
    height, width, channels = frames[0].shape
    out = empty((channels, len(frames), height, width), affine)
    for at, frame in enumerate(frames):
        put(frame, out[:, at], affine)
    return out


def render_into(
    pictures: Sequence[Stored], viewports: Sequence[Viewport], mode: str, out: np.ndarray
) -> None:
    """Fill (N, C, H, W). JPEG files go to the kernel in one call, and straight to their places."""
    affine, levels = viewports[0].affine, None
    left: Sequence[int] = range(len(pictures))
    if files := [picture for picture in pictures if isinstance(picture, bytes)]:
        if affine is not None:
            times, plus = affine(out.shape[1])
            levels = np.arange(256, dtype=np.float32) * times[:, None] + plus[:, None]
        windows = [viewport.window for viewport in viewports]
        left = image.decode_into(
            files, windows, out, channels_first=True, levels=levels, checked=True
        )
    for at in left:
        put(rendered(pictures[at], viewports[at], mode), out[at], affine)
