"""This decoder turns image files into rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from raydata.columns import Columns, Image
from raydata.columns.picture import Encoding
from raydata.core.errors import UsageError, opt
from raydata.core.ledger import note
from raydata.core.options import Options, Pixels
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import SIZE_COLUMNS, Decoder, add_caption
from raydata.decoders.fetch import Fetched
from raydata.media import geometry, image
from raydata.sources.listing import CAPTION_FILE

# Between calls of the kernel, Python runs from a cold cache. A batch pays for that once.
_BATCH_FILES = 16
_BATCH_BYTES = 4 << 20


@dataclass(slots=True)
class Payload:
    data: bytes
    companion: bytes | None = None  # a caption or a mask
    transcoded: image.Transcoded | None = None


class ImageDecoder(Decoder):
    option_groups: ClassVar[tuple[type[Options], ...]] = (Pixels,)

    def configure(self, options: Mapping[str, Any]) -> None:
        self.pixels = Pixels.pick(options)
        if self.pixels.encode == "h264":
            raise UsageError(f"{opt('encode')} h264 is for clips of videos, not for images.")
        self.encoding = Encoding(self.pixels.encode, self.pixels.quality, self.native)
        # Straight to the stored JPEG, unless something needs the pixels on the way.
        self._transcodes = self.pixels.encode == "jpeg" and not self.transform

    def own_columns(self) -> Columns:
        return {"image": Image(self.pixels.mode, raw=self.pixels.encode == "raw"), **SIZE_COLUMNS}

    def load(self, reference: Reference) -> Payload:
        caption = reference.companion(CAPTION_FILE)
        return Payload(
            self.files.read(reference.file), self.files.read(caption) if caption else None
        )

    def batches(self, fetched: Fetched) -> Iterator[list[tuple[int, Any]]]:
        batch, size = [], 0
        for position, payload in fetched:
            batch.append((position, payload))
            size += len(payload.data) if isinstance(payload, Payload) else 0
            if len(batch) == _BATCH_FILES or size >= _BATCH_BYTES:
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
        yield self.input_sample(reference, payload, self.picture(payload))

    def input_sample(
        self, reference: Reference, payload: Payload, picture: image.Decoded | image.Transcoded
    ) -> Row:
        sample = self.sample(payload.data, picture)
        if payload.companion is not None:
            add_caption(sample, reference, payload.companion)
        return sample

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
            self.encode_picture(sample, "image", self.encoding)
