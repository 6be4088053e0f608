"""These loaders give images with captions, or a folder's images, for text-to-image training."""

import atexit
import functools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from raydata.core import storage
from raydata.core.errors import BadInput, UsageError, one_line
from raydata.core.options import Download, Pixels
from raydata.loaders._plain import naming, warn_of_other_pictures
from raydata.media import geometry, image, pixels
from raydata.sources.files import walk
from raydata.stages.text import TextEncoder
from raydata.web.download import Downloader

__all__ = ["Collator", "Dataset", "get_images_dataloader"]
logger = logging.getLogger("raydata")
_LEVELS = np.tile(np.arange(256, dtype=np.float32) / np.float32(255), (4, 1))


def _tensor(
    source: bytes | Image.Image,
    choose: Callable[[geometry.Size], geometry.Window],
    mode: str,
    plain: bool = True,
) -> torch.Tensor:
    """Return floats (c, h, w) in [0, 1], in any Pillow mode."""
    if isinstance(source, bytes) and mode in pixels.CHANNELS:
        array = image.decode(source, choose, mode, plain=plain).pixels
    else:
        picture = image.load(source)[0] if isinstance(source, bytes) else source
        try:
            picture = picture.convert(mode)
        except OSError as error:  # a PIL image reads its file only now
            raise BadInput("corrupt", one_line(error)) from None
        window = choose(picture.size)
        bands = [picture] if mode in pixels.CHANNELS else [b.convert("L") for b in picture.split()]
        array = np.dstack([pixels.render(band, band.size, window, band.mode) for band in bands])
    planes = np.array(array.transpose(2, 0, 1), order="C")
    return torch.from_numpy(np.divide(planes, np.float32(255), dtype=np.float32))


def _empty_batch(count: int, mode: str, size: geometry.Size) -> torch.Tensor:
    return torch.empty(
        count, Image.getmodebands(mode), size[1], size[0], dtype=torch.float32, device="cpu"
    )


def _decode_into(
    batch: torch.Tensor,
    files: Sequence[bytes],
    choose: Sequence[Callable[[geometry.Size], geometry.Window]],
    mode: str,
    plain: bool,
) -> Sequence[int]:
    """Fill `batch` through the JPEG kernel. Return the places that are left for `_tensor`."""
    if mode not in pixels.CHANNELS:
        return range(len(files))
    levels = _LEVELS[: pixels.CHANNELS[mode]]
    return image.decode_into(
        files, choose, batch.numpy(), channels_first=True, levels=levels, plain=plain
    )


@functools.cache
def _downloader(options: Download, pid: int) -> Downloader:
    """Return this process's downloader. Its thread does not survive a fork."""
    downloader = Downloader(options)
    atexit.register(lambda: downloader.close() if os.getpid() == pid else None)
    return downloader


class Collator:
    """This `collate_fn` gives [images, texts], without the items that fail, or else None.

    `failures` counts those by reason, in the process that collates, and each is logged.
    """

    def __init__(
        self,
        image_size: int,
        url_label: str | None,
        text_label: str,
        image_label: str | None,
        name: str,
        channels: str,
        *,
        allow_private: bool = False,
        timeout: float = 5,
        device: str = "cpu",
        upright: bool = False,
    ) -> None:
        self.url_label, self.text_label, self.image_label = url_label, text_label, image_label
        self.name, self.channels = name, channels
        self.failures: Counter[str] = Counter()
        self._pixels = Pixels(size=image_size)
        self._allow_private, self._timeout, self._device = allow_private, timeout, device
        self._upright = upright
        self._encoder: TextEncoder | None = TextEncoder(name, device)  # forked workers share it

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_encoder": None}

    def __call__(self, batch: Sequence[Mapping[str, Any]]) -> list[torch.Tensor] | None:
        images, kept = _empty_batch(len(batch), self.channels, self._pixels.size), []
        fit, plain = functools.partial(geometry.fit, pixels=self._pixels), not self._upright
        for at, source in self._sources(batch):
            try:
                if isinstance(source, BadInput):
                    raise source
                if source is None or not isinstance(batch[at][self.text_label], str):
                    raise BadInput("bad_row", "the item has no image or no text")
                # One at a time, so that decoding overlaps with the downloads.
                if _decode_into(images[at : at + 1], [source], [fit], self.channels, plain):
                    images[at] = _tensor(source, fit, self.channels, plain)
                kept.append(at)
            except BadInput as failure:
                self._failed(batch[at][self.url_label] if self.url_label else f"item {at}", failure)
        if not kept:
            return None
        kept.sort()
        self._encoder = self._encoder or TextEncoder(self.name, self._device)
        texts = map(torch.from_numpy, self._encoder([batch[at][self.text_label] for at in kept]))
        padded = torch.nn.utils.rnn.pad_sequence(list(texts), batch_first=True)
        return [images if len(kept) == len(batch) else images[kept], padded]

    def _sources(self, batch: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, Any]]:
        if self.url_label is None:
            return enumerate(item[self.image_label or "image"] for item in batch)
        downloader = self._downloader(self._timeout)
        places = {
            downloader.submit(item[self.url_label] or ""): at for at, item in enumerate(batch)
        }
        return ((places[future], future.result()) for future in as_completed(places))

    def _downloader(self, timeout: float) -> Downloader:
        options = Download(timeout=timeout, retries=0, allow_private=self._allow_private)
        return _downloader(options, os.getpid())

    def _failed(self, what: str, failure: BadInput) -> None:
        self.failures[failure.reason] += 1
        why = str(failure).replace("see --allow-private", "pass allow_private=True to allow it")
        logger.warning("Left out %r (%s); %d so far", what, why, self.failures.total())

    def fetch_single_image(self, image_url: str, timeout: float = 1) -> Image.Image | None:
        try:
            data = self._downloader(timeout).submit(image_url).result()
            if isinstance(data, BadInput):
                raise data
            return Image.fromarray(
                pixels.packed(image.decode(data, plain=not self._upright).pixels)
            )
        except BadInput as failure:
            self._failed(image_url, failure)
            return None


class Dataset(torch.utils.data.Dataset[torch.Tensor]):
    """The items are a folder's images: scaled, mirrored half of the time, and centre-cropped.

    They are RGB unless `convert_image_to_type` names another Pillow mode.
    """

    def __init__(
        self,
        folder: storage.PathLike,
        image_size: int,
        exts: Iterable[str] = ("jpg", "jpeg", "png", "tiff"),
        convert_image_to_type: str | None = None,
        *,
        upright: bool = False,
    ) -> None:
        self.folder, self.image_size = folder, image_size
        suffixes = {"." + ext.lower().lstrip(".") for ext in exts}
        files = sorted(walk.root(storage.locate(folder)).files)
        self.paths = [
            Path(storage.local_path(f.source)) for f in files if walk.suffix(f.name) in suffixes
        ]
        warn_of_other_pictures(folder, (f.name for f in files), suffixes, "exts names the suffixes")
        self._pixels, self._mode = Pixels(size=image_size), convert_image_to_type or "RGB"
        self._upright = upright

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._batch([index])[0]

    def _batch(self, indices: Sequence[int]) -> torch.Tensor:
        paths, plain = [self.paths[index] for index in indices], not self._upright
        files, choose = [path.read_bytes() for path in paths], [self._chooser() for _ in paths]
        batch = _empty_batch(len(paths), self._mode, self._pixels.size)
        for at in _decode_into(batch, files, choose, self._mode, plain):
            with naming(paths[at]):
                batch[at] = _tensor(files[at], choose[at], self._mode, plain)
        return batch

    def _chooser(self) -> Callable[[geometry.Size], geometry.Window]:
        flip = torch.rand(1).item() < 0.5

        def choose(size: geometry.Size) -> geometry.Window:
            window = geometry.fit(size, self._pixels)
            if not flip:
                return window
            # The crop follows the flip, so an odd margin changes sides.
            mirrored = geometry.Turn(across=True).stored_box(window.box, size)
            return window._replace(box=mirrored, flip=True)

        return choose


class _BatchedDataset(Dataset):
    """This gives a DataLoader whole batches. `Dataset` itself does not, since those would bypass
    the `__getitem__` of a user's subclass."""

    def __getitems__(self, indices: Sequence[int]) -> torch.Tensor:
        return self._batch(indices)


def get_images_dataloader(
    folder: storage.PathLike,
    *,
    batch_size: int,
    image_size: int,
    shuffle: bool = True,
    cycle_dl: bool = False,
    pin_memory: bool = True,
) -> Iterable[torch.Tensor]:
    dataset = _BatchedDataset(folder, image_size)
    if not len(dataset):
        raise UsageError(f"Found no images in {folder}.")
    loader = torch.utils.data.DataLoader(
        dataset, batch_size, shuffle, collate_fn=torch.as_tensor, pin_memory=pin_memory
    )
    return _endless(loader) if cycle_dl else loader


def _endless(loader: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    while True:  # not itertools.cycle, which would keep every batch and repeat one order
        yield from loader
