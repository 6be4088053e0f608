"""This module turns pixels into the bytes that a shard stores."""

import io

import numpy as np
import simplejpeg

from raydata.core.errors import BadInput
from raydata.media import kernel
from raydata.media.pixels import packed, padded, to_pillow

_MAX_SIDE = {"jpeg": 65500, "webp": 16383}


def encode(pixels: np.ndarray, encoding: str, quality: int, *, native: bool = True) -> bytes:
    """Encode pixels. `encoding` is raw, or the name of a format that Pillow writes.

    Without `native`, JPEG is written by libjpeg-turbo even if the kernel is available.
    """
    height, width, channels = pixels.shape
    if encoding == "raw":
        return packed(pixels).tobytes()
    if max(width, height) > _MAX_SIDE.get(encoding, 1 << 31):
        message = f"{width}x{height} has a side past {encoding}'s {_MAX_SIDE[encoding]} pixels"
        raise BadInput("too_large", message)
    if encoding == "jpeg":
        if native and kernel.available() and channels in (1, 3) and 1 <= quality <= 100:
            (data,) = kernel.encode(pixels[None], quality)
            if data is not None:
                return data
        if channels == 1:
            return simplejpeg.encode_jpeg(packed(pixels), quality, "GRAY", "Gray")
        base = padded(pixels)
        source = packed(pixels) if base is None else base
        layout = "RGB" if source.shape[2] == 3 else "RGBX"
        return simplejpeg.encode_jpeg(source, quality, layout, "420")  # Pillow's subsampling
    buffer = io.BytesIO()
    # zlib's level 1 is several times faster than its default, for about a tenth more bytes.
    to_pillow(packed(pixels)).save(buffer, encoding, quality=quality, compress_level=1)
    return buffer.getvalue()
