"""These functions work on (height, width, bands) arrays, in which some values may mark no data."""

import math
from typing import Any

import numpy as np
from PIL import Image

from raydata.media.geometry import Window
from raydata.media.pixels import on_canvas

_STRETCH = 2, 98  # percentiles
_MEASURED_AT_ONCE = 1 << 16  # values, so that their float64 copy stays in the cache


def marker(nodata: float | None, dtype: np.dtype) -> float | None:
    """Return `nodata` as values of this type hold it, or None if they cannot."""
    if nodata is None or not math.isfinite(nodata):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return rounded if math.isfinite(rounded := float(dtype.type(nodata))) else None
    limits = np.iinfo(dtype)
    return nodata if nodata % 1 == 0 and limits.min <= nodata <= limits.max else None


def gaps(values: np.ndarray, nodata: float | None) -> np.ndarray | None:
    """Return where there is NaN, infinity or `nodata`, or None if there is none."""
    found = ~np.isfinite(values) if values.dtype.kind == "f" else None
    if (nodata := marker(nodata, values.dtype)) is not None:
        marked = values == values.dtype.type(nodata)
        found = marked if found is None else found | marked
    return found if found is not None and found.any() else None


def render(values: np.ndarray, window: Window, nodata: float | None = None) -> np.ndarray:
    """Apply a window, and keep the type. A crop with no change of scale changes no value. Padding
    is `nodata`, or else 0."""
    left, top, right, bottom = edges = [round(edge) for edge in window.box]
    is_whole = all(abs(a - b) < 1e-6 for a, b in zip(edges, window.box, strict=True))
    if is_whole and (right - left, bottom - top) == window.size:
        out = values[top:bottom, left:right]
    else:
        out = _resized(values, window, nodata)
    out = out[:, ::-1] if window.flip else out
    return on_canvas(out, window.canvas, marker(nodata, values.dtype) or 0)


def _resized(values: np.ndarray, window: Window, nodata: float | None) -> np.ndarray:
    """Resize each band as Pillow does floats. Gaps keep their place, and mix into no value."""
    values, box = _under_the_filter(values, window)
    filters = Image.Resampling

    def resized(plane: np.ndarray, kind: Image.Resampling) -> np.ndarray:
        return np.asarray(Image.fromarray(plane).resize(window.size, kind, box))

    with np.errstate(over="ignore"):
        planes = np.ascontiguousarray(values.transpose(2, 0, 1), np.float32)
    missing, fill = gaps(values, nodata), marker(nodata, values.dtype)
    out = np.empty((len(planes), window.size[1], window.size[0]), values.dtype)
    for band, plane in enumerate(planes):
        if missing is None or not (absent := missing[..., band]).any():
            kind = filters.BICUBIC if window.bicubic else filters.BILINEAR
            out[band] = _in_type(resized(plane, kind), out.dtype)
            continue
        present = (~absent).astype(np.float32)
        total = resized(np.where(absent, np.float32(0), plane), filters.BILINEAR)
        out[band] = _in_type(total / resized(present, filters.BILINEAR).clip(1e-30), out.dtype)
        out[band][resized(present, filters.NEAREST) == 0] = math.nan if fill is None else fill
    return out.transpose(1, 2, 0)


def _under_the_filter(
    values: np.ndarray, window: Window
) -> tuple[np.ndarray, tuple[float, float, float, float]]:
    """Return the part that a resize reads, and the window's box within it."""
    height, width = values.shape[:2]
    left, top, right, bottom = np.clip(window.box, 0, (width, height) * 2).tolist()
    reach = 2 * max(1, (right - left) / window.size[0], (bottom - top) / window.size[1]) + 1
    x, y = max(0, int(left - reach)), max(0, int(top - reach))
    part = values[y : math.ceil(bottom + reach), x : math.ceil(right + reach)]
    return part, (left - x, top - y, right - x, bottom - y)


def _in_type(plane: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return plane
    limits = np.iinfo(dtype)
    highest = np.nextafter(np.float32(limits.max), 0) if dtype.itemsize > 2 else limits.max
    return np.rint(plane).clip(limits.min, highest)


def levels(values: np.ndarray, low: float, high: float) -> tuple[np.ndarray, bool]:
    """Map `low` to 0 and `high` to 255. Also says whether any value lay outside."""
    exact: Any = np.float32 if values.itemsize <= 2 else np.float64
    with np.errstate(over="ignore"):
        scaled = (values.astype(exact) - low) * (255 / (high - low)) + 0.5
    is_clipped = bool(scaled.min() < 0 or scaled.max() >= 256)
    return scaled.clip(0, 255, out=scaled).astype(np.uint8), is_clipped


def stretched(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Show the first three bands as RGB, or else the first as grey, each stretched between two of
    its own percentiles. Gaps are black."""
    shown = values[..., : 3 if values.shape[2] >= 3 else 1]
    missing, out = gaps(shown, nodata), np.zeros(shown.shape, np.uint8)
    for band in range(shown.shape[2]):
        known = np.s_[...] if missing is None else ~missing[..., band]
        if (own := shown[..., band][known]).size:
            low, high = np.percentile(own.astype(np.float64), _STRETCH).tolist()
            if low == high:  # nearly flat
                low, high = float(own.min()), float(own.max())
            out[..., band][known] = levels(own, low, high)[0] if low < high else 128
    return np.ascontiguousarray(np.broadcast_to(out, (*out.shape[:2], 3)))


def moments(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Return each band's count, mean and variance, as (3, bands), without the gaps."""
    flat = values.reshape(-1, values.shape[2])
    step = max(256, _MEASURED_AT_ONCE // flat.shape[1])
    parts = []
    for start in range(0, len(flat), step):
        some = np.ascontiguousarray(flat[start : start + step].T)
        missing, some = gaps(some, nodata), some.astype(np.float64)
        counts = np.full(len(some), some.shape[1])
        if missing is not None:
            some[missing], counts = 0, counts - missing.sum(1)
        with np.errstate(over="ignore", invalid="ignore"):
            some -= (means := some.sum(1) / counts.clip(1))[:, None]
        if missing is not None:
            some[missing] = 0
        parts.append([counts, means, np.einsum("ij,ij->i", some, some) / counts.clip(1)])
    return pooled(np.array(parts))


def pooled(parts: np.ndarray) -> np.ndarray:
    """Return the moments of a whole, from those of its parts, shaped (parts, 3, bands)."""
    counts, means, variances = parts.transpose(1, 0, 2)
    shares = counts / counts.sum(0).clip(1)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (shares * means).sum(0)
        variance = (shares * (variances + (means - mean) ** 2)).sum(0)
    return np.nan_to_num(np.stack([counts.sum(0), mean, variance]))
