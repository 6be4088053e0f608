"""These decoders make one row of 0 or more pictures. If one of them fails, so does its row, whose
text would no longer match."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from raydata.columns import Columns, Value
from raydata.columns.images import IMAGES, Images, joined
from raydata.columns.value import Json
from raydata.core.errors import TRANSIENT, BadInput, RaydataError, UsageError, naming, opt
from raydata.core.ledger import NOTES, note
from raydata.core.limits import MAX_FILE_BYTES, MAX_PICTURES
from raydata.core.options import Options, Pixels
from raydata.core.records import File, Reference, Row
from raydata.decoders.decoder import SIZE_COLUMNS, add_caption, blaming_the_transform
from raydata.decoders.fetch import Fetched
from raydata.decoders.images import ImageDecoder, Payload
from raydata.decoders.urls import UrlDecoder, check_placeholder
from raydata.sources.listing import CAPTION_FILE, PICTURE_NAMES, PICTURES

_COUNT, _NAMES = "image_count", "image_names"


@dataclass(slots=True)
class RowPayload(Payload):
    pictures: list[Payload] = field(default_factory=list)

    @classmethod
    def of(cls, files: Sequence[bytes], caption: bytes | None = None) -> "RowPayload":
        return cls(b"", caption, pictures=list(map(Payload, files)))

    @property
    def size(self) -> int:
        return sum(picture.size for picture in self.pictures)


def _names(reference: Reference) -> list[str]:
    return list(filter(None, reference.details.get(PICTURE_NAMES) or ()))


def _check_limits(count: int, size: int = 0) -> None:
    if count > MAX_PICTURES:
        raise BadInput("too_large", f"{count:,} pictures are past the limit of {MAX_PICTURES:,}")
    if size > MAX_FILE_BYTES:
        raise BadInput("too_large", f"its pictures are past the limit of {MAX_FILE_BYTES:,} bytes")


class MultiDecoder(ImageDecoder):
    option_groups: ClassVar[tuple[type[Options], ...]] = (Pixels,)
    may_be_raw = False

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        self.renames_columns, self._kind = True, Images(self.pixels.mode)
        if self.pixels.encode == "raw":
            raise UsageError(
                f"With {opt('multi')}, pictures are files: choose another {opt('encode')}."
            )

    def own_columns(self) -> Columns:
        """`source` is the first picture, so that a hashed split keeps its rows together."""
        return {
            IMAGES: self._kind,
            _COUNT: Value(pa.int32()),
            _NAMES: Value(pa.list_(pa.string())),
            **{f"{name}s": Value(pa.list_(pa.int32())) for name in SIZE_COLUMNS},
            "source": Value(pa.string()),
        }

    def columns(self, references: pa.Schema) -> Columns:
        columns = super().columns(references)
        return {n: Json() if kind == Value(pa.json_()) else kind for n, kind in columns.items()}

    def load(self, reference: Reference) -> RowPayload:
        files, caption = reference.companions(PICTURES), reference.companion(CAPTION_FILE)
        _check_limits(len(files), reference.file.size or 0)
        contents = []
        for name, file in zip(_names(reference), files, strict=True):
            with naming(name):
                contents.append(self.files.read(file))
        return RowPayload.of(contents, self.files.read(caption) if caption else None)

    def prepare(self, payloads: list[Any]) -> None:
        super().prepare([picture for payload in payloads for picture in payload.pictures])

    def samples(self, reference: Reference, payload: Any) -> Iterator[Row]:
        names, made = _names(reference), []
        for at, picture in enumerate(payload.pictures):
            with naming(names[at] if names else f"picture {at + 1} of {len(payload.pictures)}"):
                made.append(self.one_sample(picture))
        first = names[0] if names else made and hashlib.sha256(payload.pictures[0].data).hexdigest()
        sample = {
            IMAGES: [each["image"] for each in made],
            _COUNT: len(made),
            _NAMES: reference.details.get(PICTURE_NAMES),
            **{f"{name}s": [each[name] for each in made] for name in SIZE_COLUMNS},
            "source": first or None,
        }
        if payload.companion is not None:
            add_caption(sample, reference, payload.companion)
        yield note(sample, *(entry for each in made for entry in each.get(NOTES, ())))

    def one_sample(self, picture: Payload) -> Row:
        return self.sample(picture.data, self.picture(picture))

    def encode(self, sample: Row) -> None:
        pictures = sample[IMAGES]
        if not isinstance(pictures, list):
            raise RaydataError(f"The transform must leave {IMAGES} a list.")
        if not all(type(picture) is bytes for picture in pictures):
            with blaming_the_transform("picture"):
                made = [self._kind.each.encode("", each, self.encoding) for each in pictures]
            pictures = [cells[""] for cells in made]
            sample |= {f"{side}s": [cells[side] for cells in made] for side in ("width", "height")}
        sample |= {IMAGES: joined(pictures), _COUNT: len(pictures)}


class UrlMultiDecoder(MultiDecoder, UrlDecoder):
    """This decoder is for a table whose rows have lists of URLs, or of the pictures themselves."""

    option_groups = UrlDecoder.option_groups

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        if self.screening.keep_exif:
            raise UsageError(f"{opt('keep_exif')} does not go with {opt('multi')}.")

    def load(self, reference: Reference) -> RowPayload:
        payload = RowPayload.of(self.files.in_cell(reference.file))
        _check_limits(len(payload.pictures), payload.size)
        payload.further = self.further.load(reference)
        return payload

    def fetch(self, references: list[Reference]) -> Fetched:
        if references and references[0].file.member:
            yield from self.files.fetch(references, self.load)
            return
        waiting: dict[int, dict[int, bytes | BadInput]] = {}
        for at, reference in enumerate(references):
            try:
                _check_limits(len(_names(reference)))
            except BadInput as failure:
                yield at, failure
                continue
            if reference.problem or not _names(reference):
                yield at, reference.problem or RowPayload.of([])
            else:
                waiting[at] = {}
        urls = {at: _names(references[at]) for at in waiting}
        links = [(at, number) for at in urls for number in range(len(urls[at]))]
        wanted = [Reference("", File(url)) for url in itertools.chain(*urls.values())]
        for link, body in self.downloader.fetch(wanted):
            at, number = links[link]
            waiting[at][number] = body
            if len(waiting[at]) == len(urls[at]):
                yield at, _downloaded(urls[at], waiting.pop(at))

    def one_sample(self, picture: Payload) -> Row:
        if (options := self.downloader.options).placeholders:
            check_placeholder(hashlib.sha256(picture.data).hexdigest(), options)
        return super().one_sample(picture)

    def samples(self, reference: Reference, payload: Any) -> Iterator[Row]:
        for sample in super().samples(reference, payload):
            yield self.further.add(sample, payload.further)

    def encode(self, sample: Row) -> None:
        super().encode(sample)
        self.further.encode(sample)


def _downloaded(urls: list[str], arrived: dict[int, Any]) -> RowPayload | BadInput:
    """A failure that will last is named before one that is worth another try."""
    bodies = [arrived[number] for number in range(len(urls))]
    pairs = zip(urls, bodies, strict=True)
    failures = [body.named(url) for url, body in pairs if isinstance(body, BadInput)]
    if failures:
        return min(failures, key=lambda failure: failure.reason in TRANSIENT)
    return RowPayload.of(bodies)
