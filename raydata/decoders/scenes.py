"""A scene is a picture that is read as a raster, whole or a tile at a time."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydata.core import storage
from raydata.core.ledger import Entry
from raydata.core.options import Pixels
from raydata.core.raster_options import Rasters
from raydata.core.records import File
from raydata.core.storage.scratch import ScratchFile
from raydata.decoders.fetch import Files
from raydata.media import geometry, image, pixels, raster_files
from raydata.media.geometry import Window
from raydata.media.raster import values
from raydata.media.raster.eight_bits import EightBits
from raydata.media.raster.file import Content, Region
from raydata.media.raster.tiles import Tile, shifted, tiles, within

_HELD_BYTES = 16 << 20  # a larger file that is to be tiled stays on disk
_SMALL = Entry(
    "small_scenes",
    "pictures smaller than a tile, whose tiles are as small",
    remedy="--fit pad --no-upscale pads them",
)


@dataclass
class OnDisk:
    """This file is read in place. `copy` keeps the path alive, if that is not the original's."""

    path: str
    copy: ScratchFile | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return OnDisk, (self.path,)


def fetched(files: Files, file: File) -> bytes | OnDisk:
    """Bring a file that is to be tiled."""
    container = file.member and file.member.container
    if (file.size or 0) <= _HELD_BYTES or container in ("lmdb", "parquet"):
        return files.read(file)
    if container or storage.is_remote(file.source):
        copy = files.copy(file)
        return OnDisk(copy.path, copy)
    try:
        with open(path := storage.local_path(file.source), "rb") as stream:
            files.check_unchanged(file, os.fstat(stream.fileno()))
    except OSError as error:
        raise files.failure_or_outage(file.source, error) from error
    return OnDisk(path)


def content_of(file: bytes | OnDisk) -> Content:
    return file if isinstance(file, bytes) else file.path


class Scene:
    """A scene gives windows of an open file, with the bands and values that the options ask for."""

    def __init__(self, content: Content, how: Pixels, options: Rasters, native: bool) -> None:
        self._how, self._options = how, options
        if options.change_values:
            self.file = raster_files.open_raster(content, options.band_axis)
        else:
            self.file = raster_files.open_photo(content, how.mode, how.srgb, native)
        if options.nodata is not None:
            self.file.nodata = options.nodata
        self._told: set[Entry] = set()
        self._eight_bits: EightBits | None = None

    def close(self) -> None:
        self.file.close()

    @property
    def nodata(self) -> float | None:
        """This value marks no data in what `render` gives."""
        return self.file.nodata if self._options.dtype == "keep" else None

    def _tiles(self) -> Iterator[Tile | None]:
        side, overlap = self._options.tile, self._options.overlap
        return tiles(self.file.size, side, overlap) if side else iter([None])

    def pictures(self) -> Iterator[image.Decoded]:
        """Yield each tile, or else the whole, fitted as the options say."""
        size = self.file.size
        small = (
            (_SMALL,) if self._how.fit == "none" and min(size) < (self._options.tile or 0) else ()
        )
        for tile in self._tiles():
            region = tile.box if tile else (0, 0, *size)
            window = shifted(geometry.fit(tile.size if tile else size, self._how), *region[:2])
            found = self.render(region, window)
            lost, small = self.new_losses() + small, ()
            yield image.Decoded(found, size, window, self.file.turn, lost, tile, self.nodata)

    def render(self, region: Region, window: Window) -> np.ndarray:
        """Return a window, in the scene's coordinates, from the values of `region` alone."""
        how, options, window = self._how, self._options, within(window, region)
        if options.dtype == "keep":
            found = values.render(self.file.read(region, options.bands), window, self.nodata)
            return np.ascontiguousarray(found)
        if self._eight_bits is None:
            regions = (tile and tile.box for tile in self._tiles())
            has_gaps = options.nodata is not None and self.file.dtype == np.uint8
            range = options.range or ((0, 255) if has_gaps else None)
            self._eight_bits = EightBits(self.file, options.bands, range, regions)
        if not options.store_photos(how.mode):
            return np.ascontiguousarray(values.render(self._eight_bits.read(region), window))
        picture = self._eight_bits.picture(region, how.mode, how.srgb)
        picture = image.eight_bits(picture, how.mode, how.srgb)
        return pixels.render(picture, picture.size, window, how.mode)

    def new_losses(self) -> tuple[Entry, ...]:
        """Return what the windows so far have lost. Each loss counts once for a scene."""
        lost = {*self.file.losses, *(self._eight_bits.losses if self._eight_bits else ())}
        new, self._told = lost - self._told, self._told | lost
        return tuple(sorted(new, key=str))


@contextlib.contextmanager
def reading(files: Files, file: bytes | OnDisk) -> Iterator[None]:
    """Tell a file that cannot be read from a disk that has gone away."""
    try:
        yield
    except OSError as error:
        if isinstance(file, bytes):
            raise
        raise files.failure_or_outage(file.path, error) from error
