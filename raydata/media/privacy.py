"""These functions blur boxes, such as faces, and read EXIF tags."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, ImageFilter

from raydata.core.errors import BadInput
from raydata.media import image
from raydata.media.pixels import from_pillow, packed, to_pillow


def parse_boxes(value: Any) -> list[list[float]]:
    """Read boxes as [left, top, right, bottom] in shares of the image's sides, or that as JSON."""
    try:
        value = json.loads(value) if isinstance(value, str) and value.strip() else value
        boxes = np.array(value or [], float).reshape(-1, 4)
    except (ValueError, TypeError):
        raise BadInput(
            "bad_row", f"the boxes are not lists of four numbers: {value!r:.80}"
        ) from None
    # Boxes in pixels, or as left, top, width, height, would leave the faces sharp.
    if not ((boxes >= -0.5) & (boxes <= 1.5)).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise BadInput("bad_row", "boxes must be left, top, right, bottom, from 0 to 1")
    return boxes.tolist()


def blurred(decoded: image.Decoded, boxes: Sequence[Sequence[float]]) -> np.ndarray:
    """Blur after resizing, when there are few pixels, a tenth beyond each box."""
    window, pixels = decoded.window, np.array(packed(decoded.pixels))
    origin, end = np.array(window.box[:2]), np.array(window.box[2:])
    canvas = np.array(pixels.shape[1::-1])
    for box in boxes:
        corners = (
            (np.reshape(box, (2, 2)) * decoded.original - origin) * window.size / (end - origin)
        )
        corners += (canvas - window.size) // 2
        margin = max(1.0, 0.1 * float(np.ptp(corners, axis=0).max()))
        left, top = np.floor(corners[0] - margin).clip(0, canvas).astype(int)
        right, bottom = np.ceil(corners[1] + margin).clip(0, canvas).astype(int)
        if (part := pixels[top:bottom, left:right]).size:
            part[...] = from_pillow(to_pillow(part).filter(ImageFilter.GaussianBlur(margin)))
    return pixels


def exif_json(data: bytes) -> str:
    header = image.open_image(data)
    try:
        exif = header.getexif()
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
        named = {ExifTags.TAGS.get(tag, str(tag)): value for tag, value in tags.items()}
        gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
        named |= {ExifTags.GPSTAGS.get(tag, f"GPS{tag}"): value for tag, value in gps.items()}
        return json.dumps({n: str(v) for n, v in named.items() if not isinstance(v, bytes)})
    except Exception:  # broken metadata, of any kind, does not spoil the pixels
        return "{}"
