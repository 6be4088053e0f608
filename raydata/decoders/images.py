"""This decoder turns image files into rows."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, Image, Value
from raydata.columns.conventions import ORIGINAL_SIZE
from raydata.columns.picture import Encoding
from raydata.columns.raster import BAND_MOMENTS, BandMoments, Raster
from raydata.core.errors import BadInput, UsageError, opt
from raydata.core.ledger import NOTES, note
from raydata.core.options import Options, Pixels
from raydata.core.raster_options import Rasters
from raydata.core.records import File, Reference, Row
from raydata.decoders import scenes
from raydata.decoders.decoder import SIZE_COLUMNS, Decoder, add_caption
from raydata.decoders.fetch import Fetched
from raydata.decoders.scenes import OnDisk, Scene
from raydata.media import geometry, image
from raydata.sources.listing import CAPTION_FILE, REFERENCE, carried_names

# Between calls of the kernel, Python runs from a cold cache. A batch pays for that once.
_BATCH_FILES = 16
_BATCH_BYTES = 4 << 20
# `source` names a tile's scene, and so is its group, as a video is that of its clips.
_TILE_COLUMNS: Columns = {
    "source": Value(pa.string()),
    **dict.fromkeys(("tile_x", "tile_y", "scene_width", "scene_height"), Value(pa.int32())),
}
_REPEAT = re.compile(r"(?<=\w)~[0-9]+$")  # ends the key of a file that a list names again


@dataclass(slots=True)
class Payload:
    data: bytes  # empty if `large` stands for it
    companion: Any = None  # the bytes of a caption or a mask, or a mask that is `OnDisk`
    transcoded: image.Transcoded | None = None
    large: OnDisk | None = None
    further: dict[str, bytes] | None = None  # the other pictures of a table's row, by companion

    @property
    def size(self) -> int:
        return len(self.data)


class ImageDecoder(Decoder):
    option_groups: ClassVar[tuple[type[Options], ...]] = (Pixels, Rasters)

    def configure(self, options: Mapping[str, Any]) -> None:
        self.pixels = Pixels.pick(options)
        if self.pixels.encode == "h264":
            raise UsageError(f"{opt('encode')} h264 is for clips of videos, not for images.")
        self.encoding = Encoding(self.pixels.encode, self.pixels.quality, self.native)
        self.rasters = Rasters.pick(options)
        self.rasters.check(self.pixels)
        self.reads_scenes = self.renames_columns = self.rasters.are_given
        self.stores_photos = self.rasters.store_photos(self.pixels.mode)
        # Straight to the stored JPEG, unless something needs the pixels on the way.
        needs_pixels = self.transform or self.reads_scenes
        self._transcodes = self.pixels.encode == "jpeg" and not needs_pixels
        if self.reads_scenes:
            self.seconds_per_megabyte = 0.03
        if self.rasters.tile:  # one scene may fill a shard
            self.shard_sizes, self.hung_after = (1, self.shard_sizes[1]), 1800

    def own_columns(self) -> Columns:
        raw = self.pixels.encode == "raw"
        kind = Image(self.pixels.mode, raw=raw) if self.stores_photos else Raster(raw=raw)
        columns = {"image": kind, **SIZE_COLUMNS}
        columns |= {n: Value(t) for n, t in kind.companions.items() if n not in columns}
        columns |= _TILE_COLUMNS if self.rasters.tile else {}
        return columns | ({BAND_MOMENTS: BandMoments()} if self.reads_scenes else {})

    def columns(self, references: pa.Schema) -> Columns:
        if self.renames_columns:
            names = self._stored_names(references.names)
            fields = (field.with_name(names[field.name]) for field in references)
            references = pa.schema(fields, references.metadata)
        return super().columns(references)

    def rows(self, reference: Reference, payload: Any) -> Iterator[Row]:
        if not self.renames_columns:
            return super().rows(reference, payload)
        names = self._stored_names(list(reference.values))
        values = {names[name]: value for name, value in reference.values.items()}
        return super().rows(dataclasses.replace(reference, values=values), payload)

    def _stored_names(self, names: list[str]) -> dict[str, str]:
        """A table's own `bands` keeps its name, unless these options need that name."""
        taken = [
            name for name in names if name in self._own_columns and name not in REFERENCE.names
        ]
        return {name: name for name in names} | carried_names(taken, [*names, *self._own_columns])

    def input_key(self, row_key: str) -> str:
        return row_key.rpartition("#")[0] if self.rasters.tile else row_key

    def load(self, reference: Reference) -> Payload:
        caption = reference.companion(CAPTION_FILE)
        return self.payload(reference.file, self.files.read(caption) if caption else None)

    def payload(self, file: File, companion: Any) -> Payload:
        own = self.fetched(file)
        return (
            Payload(own, companion)
            if isinstance(own, bytes)
            else Payload(b"", companion, None, own)
        )

    def fetched(self, file: File) -> bytes | OnDisk:
        return scenes.fetched(self.files, file) if self.rasters.tile else self.files.read(file)

    def batches(self, fetched: Fetched) -> Iterator[list[tuple[int, Any]]]:
        batch, size = [], 0
        for position, payload in fetched:
            batch.append((position, payload))
            size += 0 if isinstance(payload, BadInput) else payload.size
            if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES or self.rasters.tile:
                yield batch
                batch, size = [], 0
        yield batch

    def prepare(self, payloads: list[Payload]) -> None:
        if self._transcodes and self.native:
            how, files = self.pixels, [payload.data for payload in payloads]
            done = image.transcode_all(files, self.window, how.quality, how.mode, how.srgb)
            for payload, transcoded in zip(payloads, done, strict=True):
                payload.transcoded = transcoded

    def samples(self, reference: Reference, payload: Payload) -> Iterator[Row]:
        for picture in self.pictures(payload):
            yield self.input_sample(reference, payload, picture)

    def pictures(self, payload: Payload) -> Iterator[image.Decoded | image.Transcoded]:
        """Yield each tile of an input, or else its one picture."""
        if not self.reads_scenes:
            yield self.picture(payload)
            return
        file = payload.large or payload.data
        with scenes.reading(self.files, file), contextlib.closing(self.scene(file)) as scene:
            yield from scene.pictures()

    def scene(self, file: bytes | OnDisk) -> Scene:
        return Scene(scenes.content_of(file), self.pixels, self.rasters, self.native)

    def input_sample(
        self, reference: Reference, payload: Payload, picture: image.Decoded | image.Transcoded
    ) -> Row:
        sample = self.picture_sample(reference, payload, picture)
        if payload.companion is not None:
            is_later = picture.tile and picture.tile.number  # its input's notes have been made
            add_caption(caption := dict[str, Any](), reference, payload.companion)
            notes = caption.pop(NOTES, ())
            note(sample, *() if is_later else notes).update(caption)
        return sample

    def picture_sample(
        self, reference: Reference, payload: Payload, picture: image.Decoded | image.Transcoded
    ) -> Row:
        """Return the cells of a picture, with those of a tile or a raster."""
        sample = self.sample(payload.data, picture)
        if isinstance(picture, image.Decoded) and self.reads_scenes:
            self.add_raster_cells(sample, "image", picture.pixels, picture.nodata)
            if self.pixels.encode == "keep":
                sample[BAND_MOMENTS] = BandMoments.of(picture.pixels, picture.nodata)
        if tile := picture.tile:
            place = _REPEAT.sub("", reference.key), *tile.box[:2], *picture.original
            sample |= zip(_TILE_COLUMNS, place, strict=True)
            sample |= zip(ORIGINAL_SIZE, tile.size, strict=True)
            sample["key"] = f"{reference.key}#{tile.number}"
        return sample

    def add_raster_cells(
        self, sample: Row, name: str, pixels: np.ndarray, nodata: float | None
    ) -> None:
        if isinstance(kind := self._own_columns[name], Raster):
            sample |= kind.describing(pixels, nodata)

    def window(self, size: geometry.Size) -> geometry.Window:
        if self.pixels.encode == "keep":  # the cheapest decode that proves the file whole
            return geometry.Window((0, 0, *size), (1, 1))
        return geometry.fit(size, self.pixels)

    def stored_window(self, picture: image.Decoded | image.Transcoded) -> geometry.Window:
        """Return what the stored picture shows of the original."""
        return geometry.whole(picture.original) if self.pixels.encode == "keep" else picture.window

    def decoded(self, data: bytes) -> image.Decoded:
        return image.decode(
            data, self.window, self.pixels.mode, self.pixels.srgb, native=self.native
        )

    def picture(self, payload: Payload) -> image.Decoded | image.Transcoded:
        how, data = self.pixels, payload.data
        if not self._transcodes:
            return self.decoded(data)
        return payload.transcoded or image.transcode(
            data, self.window, how.quality, how.mode, how.srgb, native=self.native
        )

    def sample(self, data: bytes, picture: image.Decoded | image.Transcoded) -> Row:
        stored: bytes | np.ndarray
        if isinstance(picture, image.Transcoded):
            stored, (width, height) = picture.data, picture.size
        elif self.pixels.encode == "keep":
            stored, (width, height) = data, picture.original
        else:
            stored, (height, width) = picture.pixels, picture.pixels.shape[:2]
        sample = {
            "image": stored,
            "width": width,
            "height": height,
            "original_width": picture.original[0],
            "original_height": picture.original[1],
        }
        if picture.losses and self.pixels.encode != "keep":
            note(sample, *picture.losses)
        return sample

    def encode(self, sample: Row) -> None:
        transcoded = self._transcodes and type(sample["image"]) is bytes
        if self.pixels.encode != "keep" and not transcoded:
            pixels, encoding = sample["image"], self.encoding_of(sample, "image")
            self.encode_picture(sample, "image", encoding)
            if self.reads_scenes:
                sample[BAND_MOMENTS] = BandMoments.of(pixels, encoding.nodata)

    def encoding_of(self, sample: Row, name: str) -> Encoding:
        if isinstance(kind := self._own_columns[name], Raster):
            return self.encoding._replace(nodata=sample[kind.nodata])
        return self.encoding
