"""Any picture file opens as a raster, with the values and bands that it stores."""

from typing import Any

import numpy as np

from raydata.core.errors import BadInput
from raydata.core.limits import MAX_FILE_BYTES
from raydata.media import image, losses
from raydata.media.geometry import Turn
from raydata.media.pixels import packed
from raydata.media.raster import arrays, tiff
from raydata.media.raster.file import (
    ArrayFile,
    Content,
    RasterFile,
    blaming_the_file,
    check_held,
    turned,
)

_PNG_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type


def open_in_parts(
    content: Content, band_axis: str | None = None, indices: bool = False
) -> RasterFile | None:
    """Open a TIFF or a `.npy` file, of which a region can be read alone. Others give None."""
    head = arrays.head(content)
    if head.startswith(arrays.MAGIC):
        return arrays.open_npy(content, band_axis)
    return tiff.open_tiff(content, band_axis, indices) if head.startswith(tiff.MAGIC) else None


def open_raster(content: Content, band_axis: str | None = None) -> RasterFile:
    return open_in_parts(content, band_axis) or _decoded(whole_file(content))


def open_photo(content: Content, mode: str, srgb: bool, native: bool) -> RasterFile:
    """Open a file for tiles of the pixels that it would have as one 8-bit picture."""
    if file := open_in_parts(content):
        return file
    decoded = image.decode(whole_file(content), mode=mode, srgb=srgb, native=native)
    file = _in_memory(packed(decoded.pixels), decoded.turn)
    file.has_alpha, file.losses = mode == "RGBA", decoded.losses
    return file


def whole_file(content: Content) -> bytes:
    if (size := arrays.length(content)) > MAX_FILE_BYTES:
        message = f"{size:,} bytes is past the limit of {MAX_FILE_BYTES:,}; save it as a tiled TIFF"
        raise BadInput("too_large", message)
    with arrays.stream(content) as file:
        return file.read()


def _in_memory(upright: np.ndarray, turn: Turn) -> RasterFile:
    file = ArrayFile(lambda: upright)
    file.turn = turn
    return file


def _decoded(data: bytes) -> RasterFile:
    """Pillow decodes what it keeps whole. It would cut the rest to 8 bits, or scale it."""
    picture: Any = image.open_image(data)
    bits = losses.bits(picture, data)
    has_alpha, lost = picture.mode.endswith("A"), losses.of_pages(picture, data)
    if picture.format in ("PNG", "JPEG2000") and bits > 8:
        import imagecodecs  # few runs need it

        check_held((picture.height, picture.width, len(picture.getbands())), np.dtype(np.uint16))
        turn = image.turn_of(picture)
        with blaming_the_file():
            if picture.format == "PNG":  # a transparent colour is no band
                values = np.atleast_3d(imagecodecs.png_decode(data))[..., : _PNG_BANDS[data[25]]]
            else:
                values = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1)
    else:
        picture, turn = image.load(data)
        if not picture.mode.startswith(("I", "F")):
            lost += (losses.BITS_UNREAD,) if bits > 8 else ()
            has_alpha, grey = picture.has_transparency_data, picture.mode in ("1", "L", "LA")
            picture = picture.convert(("L" if grey else "RGB") + "A" * has_alpha)
        values = np.asarray(picture)
        if picture.format == "PPM" and picture.mode == "I":  # which Pillow has stretched
            values = np.rint(values * (losses.ppm_top(data) / 65535)).astype(np.uint16)
    file = _in_memory(turned(values, turn), turn)
    file.has_alpha, file.losses, file.profile = has_alpha, lost, picture.info.get("icc_profile")
    return file
