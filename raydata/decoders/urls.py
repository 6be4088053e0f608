"""This decoder turns a table of URLs into rows of images."""

import dataclasses
import hashlib
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from raydata.columns import Columns, Value
from raydata.core.errors import BadInput, UsageError, opt
from raydata.core.ledger import Entry, note
from raydata.core.options import Download, Pixels, Screening
from raydata.core.records import Reference, Row
from raydata.decoders.boxes import BoxDecoder
from raydata.decoders.fetch import Fetched
from raydata.decoders.further import FurtherPictures
from raydata.decoders.images import ImageDecoder, Payload
from raydata.media import geometry, image, privacy
from raydata.sources.tables.roles import BOXES, HASH
from raydata.web.download import Downloader

_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 128: "sha512"}  # by their digests' digits
_UNCHECKED = Entry("hash_missing", "downloads that were not checked, as their row gives no hash")


def check_placeholder(sha256: str, options: Download) -> None:
    if options.placeholders and sha256.startswith(tuple(options.placeholders.split(","))):
        raise BadInput("placeholder", f"its sha256, {sha256}, is among --placeholders")


def checked_download(reference: Reference, digest: Callable[[str], str], options: Download) -> Row:
    """Return a download's columns, or raise BadInput if it is not the file that its row meant.
    `digest` gives the download's, from the name of an algorithm."""
    sha256 = digest("sha256")
    check_placeholder(sha256, options)
    url = reference.values.get("url") if reference.file.member else reference.file.source
    if expected := (reference.details.get(HASH) or "").strip().lower():
        name = _ALGORITHMS.get(len(expected), "sha256")
        if (found := sha256 if name == "sha256" else digest(name)) != expected:
            raise BadInput("hash_mismatch", f"its {name} is {found}, not {expected:.128}")
    return {"url": url, "sha256": sha256}


def download_notes(reference: Reference) -> list[Entry]:
    """Return what the ledger should know of a download that is written."""
    unchecked = HASH in reference.details and not (reference.details[HASH] or "").strip()
    return [_UNCHECKED] if unchecked else []


class LazyDownloader:
    """This downloader starts its thread in the process that first fetches, which may be a fork."""

    def __init__(self, options: Download, to_disk: bool = False) -> None:
        self.options, self._to_disk = options, to_disk
        self._downloader: Downloader | None = None
        self._starting = threading.Lock()

    def fetch(self, references: list[Reference]) -> Fetched:
        with self._starting:
            if not (downloader := self._downloader):
                downloader = self._downloader = Downloader(self.options, self._to_disk)
                weakref.finalize(self, downloader.stop).atexit = False
        wanted = [at for at, reference in enumerate(references) if not reference.problem]
        yield from ((at, row.problem) for at, row in enumerate(references) if row.problem)
        for index, result in downloader.fetch([references[at].file.source for at in wanted]):
            yield wanted[index], result


class UrlDecoder(ImageDecoder):
    option_groups = (Pixels, Download, Screening)
    shard_sizes = (256, 10_000)
    shards_at_once = 3  # while one waits for its last, stalling link, the others decode
    downloads = True
    seconds_per_input = 0.02  # mostly waiting

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        self.downloader = LazyDownloader(Download.pick(options))
        self.screening, self.further = Screening.pick(options), FurtherPictures(self)

    def own_columns(self) -> Columns:
        texts = ["url", "sha256", *(["exif"] if self.screening.keep_exif else [])]
        return {**super().own_columns(), **dict.fromkeys(texts, Value(pa.string()))}

    def columns(self, references: pa.Schema) -> Columns:
        if BOXES in references.names and self.pixels.encode == "keep":
            raise UsageError(
                f"{opt('encode')} keep stores the original bytes, so it cannot blur boxes."
            )
        columns = super().columns(pa.schema(field for field in references if field.name != "url"))
        further = self.further.columns(references.names)
        if taken := columns.keys() & further.keys():
            raise UsageError(
                f"The column {min(taken)} exists already: leave one out with {opt('keep_cols')}."
            )
        return columns | further

    def load(self, reference: Reference) -> Payload:
        return dataclasses.replace(super().load(reference), further=self.further.load(reference))

    def encode(self, sample: Row) -> None:
        super().encode(sample)
        self.further.encode(sample)

    def fetch(self, references: list[Reference]) -> Fetched:
        if references and references[0].file.member:
            return super().fetch(references)
        fetched = self.downloader.fetch(references)
        return ((at, body if isinstance(body, BadInput) else Payload(body)) for at, body in fetched)

    def window(self, size: geometry.Size) -> geometry.Window:
        """Filters judge the header, before any pixel is decoded."""
        rules, shown = self.screening, f"{size[0]}x{size[1]}"
        if rules.min_size and min(size) < rules.min_size:
            raise BadInput("filtered", f"{shown} is under --min-size")
        if rules.max_area and size[0] * size[1] > rules.max_area:
            raise BadInput("filtered", f"{shown} is over --max-area")
        if rules.max_aspect and max(size) > rules.max_aspect * min(size):
            raise BadInput("filtered", f"{shown} is over --max-aspect")
        return super().window(size)

    def _blurred(self, data: bytes, boxes: list[list[float]]) -> image.Decoded:
        decoded = self.decoded(data)
        return decoded._replace(pixels=privacy.blurred(decoded, boxes))

    def samples(self, reference: Reference, payload: Payload) -> Iterator[Row]:
        data = payload.data
        download = checked_download(
            reference, lambda name: hashlib.new(name, data).hexdigest(), self.downloader.options
        )
        boxes = privacy.parse_boxes(reference.details[BOXES]) if BOXES in reference.details else []
        picture = self._blurred(data, boxes) if boxes else self.picture(payload)
        exif = {"exif": privacy.exif_json(data)} if self.screening.keep_exif else {}
        sample = {**self.input_sample(reference, payload, picture), **download, **exif}
        yield note(self.further.add(sample, payload.further), *download_notes(reference))


class UrlBoxDecoder(BoxDecoder, UrlDecoder):
    """This decoder is for a table whose rows have boxes."""
