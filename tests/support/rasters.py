"""Deep pictures, and the many ways in which they are saved."""

import io

import numpy as np
import tifffile


def values(dtype="uint16", bands=13, size=(40, 24), seed=0):
    """Noise over the type's whole range, shaped (height, width, bands)."""
    random, shape = np.random.default_rng(seed), (size[1], size[0], bands)
    if np.dtype(dtype).kind == "f":
        return (random.normal(size=shape) * 1000).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def tiff(pixels, planar=False, nodata=None, **settings):
    """A TIFF of one page with bands, as GDAL writes them."""
    pixels = np.atleast_3d(pixels)
    settings = {"photometric": "minisblack", "metadata": None, **settings}
    if nodata is not None:
        settings["extratags"] = [(42113, "s", 0, str(nodata), True)]
    if pixels.shape[2] == 1:
        return as_given(pixels[..., 0], **settings)
    if planar:
        return as_given(pixels.transpose(2, 0, 1), planarconfig="separate", **settings)
    return as_given(pixels, planarconfig="contig", **settings)


def as_given(array, **settings):
    tifffile.imwrite(file := io.BytesIO(), array, **settings)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def channels_last(image):
    """A sample's picture as (height, width, bands)."""
    return np.asarray(image).transpose(1, 2, 0)


def same(a, b):
    """Say whether two arrays have one type, one shape and the same bits, NaN included."""
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
