"""This type holds a mask for each of a picture's objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raydata.columns.base import described
from raydata.columns.objects import Shapes
from raydata.columns.opaque import Binary
from raydata.core.errors import UsageError
from raydata.core.limits import MAX_INSTANCE_BYTES
from raydata.media import boxes, overlay
from raydata.media.geometry import Size, Warp
from raydata.media.instances import Runs

INSTANCES = "instances"


@dataclass(frozen=True)
class Instances(Shapes, Binary):
    """Instances are stored as a line of COCO's run-length text for each object. They load as uint8
    (N, H, W) masks of 0 and 1."""

    name = "instances"

    def store(self, value: Any) -> bytes | None:
        if value is None or isinstance(value, bytes):
            return value
        if not isinstance(value, Runs):
            if (masks := np.asarray(value)).shape == (0,):
                return b""
            if masks.ndim != 3 or masks.dtype.kind not in "biu":
                raise UsageError(f"Instances must be (N, H, W) integers, not {described(masks)}.")
            value = Runs.from_array(masks)
        return b"".join(text + b"\n" for text in value.to_rle())

    def extension(self, stored: bytes) -> str:
        return "rle"

    def entries(self, value: Any, size: Size) -> Runs:
        if isinstance(value, Runs):
            return value
        return Runs.from_rle((self.store(value) or b"").splitlines(), size)

    def moved(self, entries: Runs, size: Size, warp: Warp) -> tuple[Runs, np.ndarray | bool]:
        """An object has left if the picture's edge cuts it, and no pixel remains. One that is
        merely too small for a pixel stays, as does one that never had a mask."""
        after = entries.moved(warp)
        if (remains := after.areas() > 0).all():
            return after, True
        extents = entries.extents()
        whole = np.isclose(boxes.moved(extents, warp)[0], boxes.around(extents, warp)).all(axis=1)
        return after, remains | whole | (entries.areas() == 0)

    def to_array(self, entries: Runs) -> np.ndarray:
        width, height = entries.size
        if len(entries) * width * height > MAX_INSTANCE_BYTES:
            raise UsageError(
                f"{len(entries):,} masks of {width}x{height} are past the limit of "
                f"{MAX_INSTANCE_BYTES:,} bytes for one picture: use a smaller size, or tiles."
            )
        return entries.to_array()

    def problem(self, shape: tuple[int, ...], size: Size | None) -> str | None:
        if len(shape) == 3 and size in (None, (shape[2], shape[1])):
            return None
        return f"(N, {size[1]}, {size[0]}), as its image is" if size else "(N, H, W)"

    def draw(self, picture: np.ndarray, entries: Runs, colours: np.ndarray) -> None:
        for (left, top, patch), colour in zip(entries.patches(), colours, strict=True):
            area = picture[top : top + patch.shape[0], left : left + patch.shape[1]]
            overlay.draw_instance(area, patch, colour)
