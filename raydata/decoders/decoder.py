"""A decoder is the one interface through which every kind of input becomes rows."""

import contextlib
import functools
import io
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, Key, Value
from raydata.columns.picture import Encoding
from raydata.core.errors import BadInput, RaydataError, UsageError
from raydata.core.ledger import NOTES, Entry, note
from raydata.core.limits import MAX_CAPTION_CHARS, MAX_ROW_BYTES
from raydata.core.options import Options
from raydata.core.records import Reference, Row
from raydata.decoders.fetch import Fetched, Files
from raydata.media import kernel
from raydata.media.pixels import packed
from raydata.sources.listing import carried_columns

Transform = Callable[[Row], Row | None]
SIZE_COLUMNS: Columns = dict.fromkeys(
    ("width", "height", "original_width", "original_height"), Value(pa.int32())
)

_CAPTION_OVERRIDDEN = Entry(
    "caption_overridden", "caption files that were left out, since a table gives another caption"
)

# By name, so that an actor imports only the libraries of its own kind.
_DECODERS = {
    "images": "images:ImageDecoder",
    "boxes": "boxes:BoxDecoder",
    "pairs": "pairs:PairDecoder",
    "videos": "clips:ClipDecoder",
    "video-urls": "video_urls:VideoUrlDecoder",
    "urls": "urls:UrlDecoder",
    "url-boxes": "urls:UrlBoxDecoder",
    "multi": "multi:MultiDecoder",
    "multi-urls": "multi:UrlMultiDecoder",
    "import": "copies:ImportDecoder",
    "convert": "copies:RowCopier",
}


def decoder_for(kind: str) -> type["Decoder"]:
    return resolve_name(f"raydata.decoders.{_DECODERS[kind]}")


@contextlib.contextmanager
def blaming_the_transform(name: str) -> Iterator[None]:
    """A decoder's own pixels always encode, so any that do not came from the transform."""
    try:
        yield
    except UsageError as error:
        raise RaydataError(f"The transform gave a wrong {name}. {error.template}") from None


class Decoder(ABC):
    """`fetch` brings an input's payload, and `rows` turns that into the rows that are stored."""

    option_groups: ClassVar[tuple[type[Options], ...]]
    hung_after: float = 120  # seconds
    shard_sizes: tuple[int, int] = (32, 4096)  # least and most inputs, by default
    tick: ClassVar[int] = 512  # inputs between reports of progress
    shards_at_once = 1
    uneven: ClassVar[bool] = False  # whether shards are cut by `seconds`, and not by a count
    downloads: ClassVar[bool] = False  # whether an input may be gone when it is fetched again
    may_be_raw: ClassVar[bool] = True  # whether its pictures can be stacked as bare pixels
    # Rough seconds on one core, which decide whether a job is worth starting Ray:
    seconds_per_input: ClassVar[float] = 0.001
    seconds_per_megabyte: float = 0.005

    def __init__(
        self,
        options: Mapping[str, Any],
        roots: Sequence[str] = (),
        transform: Transform | None = None,
        added: Sequence[str] = (),
    ) -> None:
        self._arguments = options, roots, transform, added
        self.roots = list(roots)
        self.files = Files(self.roots)
        self.transform, self._added = transform, added
        self.encode_seconds = 0.0
        # A job names the kernel or none, so that all its workers make the same pixels.
        self.native = bool(options.get("kernel", kernel.available()))
        if self.native and not kernel.available():
            raise RaydataError(
                f"The node {socket.gethostname()} lacks the native JPEG kernel, which this job "
                "uses: install raydata there with a C compiler, or set RAYDATA_KERNEL=0."
            )
        self.configure(options)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), self._arguments

    @abstractmethod
    def configure(self, options: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def own_columns(self) -> Columns:
        """Return the columns that `samples` makes."""

    def columns(self, references: pa.Schema) -> Columns:
        return {"key": Key(), **self.own_columns(), **carried_columns(references)}

    def input_key(self, row_key: str) -> str:
        """Return the key of the input that a row came from."""
        return row_key

    def seconds(self, references: pa.Table) -> np.ndarray:
        """Return a rough guess at the work of each input, on one core."""
        megabytes = references["size"].fill_null(0).to_numpy() / 1e6
        return self.seconds_per_input + self.seconds_per_megabyte * megabytes

    def fetch(self, references: list[Reference]) -> Fetched:
        """Yield each input's position and payload in any order, but not so far out of it that the
        rows in between fill the memory."""
        return self.files.fetch(references, self.load)

    def load(self, reference: Reference) -> Any:
        return self.files.read(reference.file)

    def batches(self, fetched: Fetched) -> Iterator[list[tuple[int, Any]]]:
        """Yield the payloads that `prepare` takes together."""
        return ([each] for each in fetched)

    def prepare(self, payloads: list[Any]) -> None:
        """Do ahead what is quicker for several payloads at once. No row may depend on it."""
        return

    @abstractmethod
    def samples(self, reference: Reference, payload: Any) -> Iterator[Row]:
        """Yield rows whose pixels are still arrays, or raise BadInput. Whatever the input holds
        and a row does not is attached to that row with `ledger.note`."""

    @abstractmethod
    def encode(self, sample: Row) -> None:
        """Replace a sample's arrays with bytes."""

    def encode_picture(self, sample: Row, name: str, encoding: Encoding) -> None:
        """Have the type of the column `name` encode its pixels, and record their size."""
        with blaming_the_transform(name):
            sample |= self._own_columns[name].encode(name, sample[name], encoding)

    @functools.cached_property
    def _own_columns(self) -> dict[str, Any]:
        return self.own_columns()

    def rows(self, reference: Reference, payload: Any) -> Iterator[Row]:
        carried = {"key": reference.key, **reference.values}
        kept = 0
        notes = carried.pop(NOTES, ())  # hidden from the transform, and kept if it drops their row
        for made in self.samples(reference, payload):
            notes += made.pop(NOTES, ())
            sample: Row | None = {**carried, **made}
            if self.transform:
                sample = self._transformed(self.transform, {**carried, **made})
            if sample is None:
                continue
            start = time.perf_counter()
            self.encode(sample)
            self.encode_seconds += time.perf_counter() - start
            _check_limits(sample)
            kept += 1
            yield note(sample, *notes) if notes else sample
            notes = ()
        if not kept:
            raise BadInput("filtered", "dropped by the transform")

    def _transformed(self, transform: Transform, sample: Row) -> Row | None:
        for name, value in sample.items():
            if isinstance(value, np.ndarray):  # ordinary arrays, which the user may write to
                sample[name] = np.array(packed(value) if value.ndim == 3 else value)
        expected = {*sample, *self._added}
        result = transform(sample)
        if result is not None and (not isinstance(result, dict) or result.keys() != expected):
            got = sorted(result) if isinstance(result, dict) else type(result).__name__
            raise RaydataError(
                f"The transform must return None or a dict of {sorted(expected)}, not {got}; "
                "declare new columns with build(..., columns={name: arrow_type})."
            )
        return result


def _check_limits(row: Row) -> None:
    for value in row.values():
        if type(value) is bytes and len(value) > MAX_ROW_BYTES:
            raise BadInput("too_large", f"one row is past the limit of {MAX_ROW_BYTES:,} bytes")
    if isinstance(row.get("caption"), str) and len(row["caption"]) > MAX_CAPTION_CHARS:
        raise BadInput("too_large", f"the caption is past {MAX_CAPTION_CHARS:,} characters")


def add_caption(sample: Row, reference: Reference, data: bytes) -> None:
    """Give a sample the text of its caption file, unless a table has given it a caption."""
    given = reference.values["caption"]
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().rstrip("\n")
    except UnicodeDecodeError:
        if given is None:
            raise BadInput("bad_caption", "the caption file is not UTF-8 text") from None
        text = None
    if given is None:
        sample["caption"] = text
    elif text != given:
        note(sample, _CAPTION_OVERRIDDEN)
