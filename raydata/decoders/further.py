"""A table's further columns of pictures are fitted as its main one is."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from raydata.columns import Columns, Image, Mask, Value
from raydata.columns.picture import Picture
from raydata.core.errors import naming
from raydata.core.ledger import note
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import blaming_the_transform
from raydata.decoders.images import ImageDecoder
from raydata.media import geometry, image, mask
from raydata.sources.listing import FURTHER_IMAGE, FURTHER_MASK


class FurtherPictures:
    """This helps a decoder with the columns that its references name, and keeps their types."""

    def __init__(self, decoder: ImageDecoder) -> None:
        self._files, self._pixels, self._encoding = decoder.files, decoder.pixels, decoder.encoding
        self._types: dict[str, Picture] = {}

    def columns(self, names: Iterable[str]) -> Columns:
        """Return the columns that the companions among `names` become."""
        columns: Columns = {}
        for name, kind in map(self._column, filter(_is_further, names)):
            columns |= {name: kind, kind.width: Value(pa.int32()), kind.height: Value(pa.int32())}
        return columns

    def _column(self, companion: str) -> tuple[str, Picture]:
        name, how = companion.partition(":")[2], self._pixels
        own: Any = {
            "raw": how.encode == "raw",
            "width": f"{name}_width",
            "height": f"{name}_height",
        }
        kind = Mask(**own) if companion.startswith(FURTHER_MASK) else Image(how.mode, **own)
        return name, self._types.setdefault(name, kind)

    def load(self, reference: Reference) -> dict[str, bytes]:
        files = {name: reference.companion(name) for name in filter(_is_further, reference.details)}
        return {name: self._files.read(file) if file else b"" for name, file in files.items()}

    def add(self, sample: Row, files: dict[str, bytes] | None) -> Row:
        """Give a sample its further pictures. An empty cell is a null."""
        for companion, data in (files or {}).items():
            name, kind = self._column(companion)
            sample |= dict.fromkeys([name, kind.width, kind.height])
            if data:
                with naming(name):
                    self._add(sample, name, kind, data)
        return sample

    def _add(self, sample: Row, name: str, kind: Picture, data: bytes) -> None:
        how = self._pixels
        if isinstance(kind, Mask):
            values, turn, lost = mask.decode(data)
            values = mask.upright(values, turn)
            pixels = mask.render(values, geometry.fit((values.shape[1], values.shape[0]), how))
        else:
            decoded = image.decode(
                data,
                lambda size: geometry.fit(size, how),
                how.mode,
                how.srgb,
                native=self._encoding.native,
            )
            pixels, lost = decoded.pixels, decoded.losses
        is_kept = how.encode == "keep" and not isinstance(kind, Mask)
        sample |= {name: data if is_kept else pixels, **kind.size_cells(pixels)}
        note(sample, *() if is_kept else lost)

    def encode(self, sample: Row) -> None:
        for name, kind in list(self._types.items()):
            if not isinstance(sample.get(name), bytes | None):
                with blaming_the_transform(name):
                    sample |= kind.encode(name, sample[name], self._encoding)


def _is_further(name: str) -> bool:
    return name.startswith((FURTHER_IMAGE, FURTHER_MASK))
