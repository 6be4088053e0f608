"""A GPU decodes, crops, flips and normalises whole batches. The same code runs on CPU tensors.

Threads only fetch bytes and choose windows. This module needs no Ray, PyAV or lmdb.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torchvision.io import ImageReadMode, decode_jpeg

from raydata.columns import ColumnType, Image, Viewport, first_of
from raydata.core.errors import UsageError
from raydata.core.records import Row
from raydata.media import jpeg
from raydata.media.pixels import CHANNELS
from raydata.training.augment.view import View
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.collate import collate
from raydata.training.dataset.samples import SampleReader
from raydata.training.dataset.shards import ShardDataset
from raydata.training.epoch.batch_request import BatchRequest
from raydata.training.loader.device import Device

_LONGEST_SIDE = 1024  # past it, the CPU's scaled decode wins, and one image would pad its batch


class _DeviceReader(SampleReader):
    """This reader gives the main image as (bytes, [height, width, is a JPEG, *box, flip], its new
    size). One that the device cannot take is decoded and cropped here, into bytes of pixels."""

    def cells(
        self, name: str, kind: ColumnType, rows: list[Row], viewports: list[Viewport]
    ) -> list[Row]:
        if name != first_of(self.columns, Image) or not isinstance(kind, Image):
            return super().cells(name, kind, rows, viewports)
        pairs = zip(rows, viewports, strict=True)
        return [{name: _deferred(kind, row[name], row, viewport)} for row, viewport in pairs]


def _deferred(kind: Image, data: bytes, row: Row, viewport: Viewport) -> tuple[Any, ...]:
    size = None if kind.raw or kind.mode == "RGBA" else jpeg.plain_size(data)
    if size and max(size) <= _LONGEST_SIDE:
        window = viewport.window(size)
        return data, [size[1], size[0], True, *window.box, window.flip], viewport.size
    pixels = kind.decode(data, row, viewport).transpose(2, 0, 1)
    height, width = pixels.shape[1:]
    return pixels.tobytes(), [height, width, False, 0, 0, width, height, False], viewport.size


def _packed(name: str, samples: list[Row]) -> Row:
    """Collate samples, with all their images' bytes in one tensor that is copied in one piece."""
    files, facts, sizes = zip(*(sample.pop(name) for sample in samples), strict=True)
    data = torch.from_numpy(np.frombuffer(bytearray().join(files), np.uint8))
    lengths = [len(file) for file in files]
    packed = data, lengths, torch.tensor(facts, dtype=torch.float32), sizes[0]
    return {**collate(samples), name: packed}


def _weights(
    low: torch.Tensor, high: torch.Tensor, length: torch.Tensor, count: int, room: int, view: View
) -> torch.Tensor:
    """Return Pillow's antialiased filter along one axis of each image, as (n, count, room)."""
    step = ((high - low) / count)[:, None, None]
    centres = low[:, None, None] + step * (torch.arange(count, device=low.device)[:, None] + 0.5)
    places = torch.arange(room, device=low.device) + 0.5
    x = (places - centres).abs() / step.clamp(min=1)
    if view.interpolation == "bicubic":
        outer = (((-0.5 * x + 2.5) * x - 4) * x + 2) * (x < 2)
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, outer)
    else:
        weights = (1 - x).clamp_(min=0)
    weights *= places < length[:, None, None]
    return weights / weights.sum(2, keepdim=True)


def _images(packed: Any, channels: int, view: View, device: torch.device) -> torch.Tensor:
    """Crops of any size become one batch through two matrix products, not a kernel for each."""
    data, lengths, facts, size = packed
    data = data.pin_memory() if device.type == "cuda" else data
    pieces, shapes = list(data.split(lengths)), facts[:, :3].int().tolist()
    if jpegs := [at for at, (*_, is_jpeg) in enumerate(shapes) if is_jpeg]:
        mode = ImageReadMode.GRAY if channels == 1 else ImageReadMode.RGB
        decoded = decode_jpeg([pieces[at] for at in jpegs], mode, device)
        for at, picture in zip(jpegs, decoded, strict=True):
            pieces[at] = picture
    rows, columns = (max(shape[axis] for shape in shapes) for axis in (0, 1))
    canvas = torch.zeros((len(pieces), channels, rows, columns), dtype=torch.uint8, device=device)
    for target, piece, (height, width, _) in zip(canvas, pieces, shapes, strict=True):
        target[:, :height, :width].copy_(piece.view(-1, height, width), non_blocking=True)
    height, width, _, left, top, right, bottom, flip = facts.to(device, non_blocking=True).T
    across = _weights(left, right, width, size[0], columns, view)
    across = torch.where(flip[:, None, None] > 0, across.flip(1), across)
    narrow = canvas.flatten(1, 2).float() @ across.transpose(1, 2)
    down = _weights(top, bottom, height, size[1], rows, view)
    out = (down[:, None] @ narrow.unflatten(1, (channels, rows))).round_().clamp_(0, 255)
    if view.normalize is False:
        return out.to(torch.uint8)
    times, plus = (
        torch.tensor(v.tolist(), device=device)[:, None, None] for v in view.affine(channels)
    )
    return out.mul_(times).add_(plus)


@dataclass(frozen=True)
class DeviceDecoder:
    data: ShardDataset
    image: str
    channels: int

    @classmethod
    def of(cls, data: EpochDataset) -> Self | None:
        """Return a decoder, or None if there are no images, so that batches are only copied."""
        if not isinstance(data, ShardDataset) or not data.view.decode:
            return None
        view, columns = data.view, data.selection.columns
        if not ((image := first_of(columns, Image)) and isinstance(kind := columns[image], Image)):
            return None
        if not getattr(kind, "is_photo", True):
            raise UsageError('A GPU decodes only 8-bit photos: use decode="cpu" or "ray".')
        if view.size is None:
            raise UsageError("Decoding on a GPU needs a dataset that was opened with a size.")
        if view.transform is not None:
            raise UsageError('A transform needs the pixels on the CPU: use decode="cpu" or "ray".')
        return cls(ShardDataset(data.selection, view, _DeviceReader), image, CHANNELS[kind.mode])

    def fetch(self, request: BatchRequest) -> Row:
        return _packed(self.image, self.data.samples(request))

    def finish(self, batch: Row, device: Device) -> Row:
        images = _images(batch[self.image], self.channels, self.data.view, device.torch)
        return {**batch, self.image: images}
