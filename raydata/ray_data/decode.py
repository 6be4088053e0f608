"""These `map_batches` classes are the decoders for a user's own Ray Data pipeline."""

import contextlib
import functools
import queue
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, Label, Value, first_of, rows_to_table
from raydata.columns.conventions import KEY
from raydata.columns.picture import Picture
from raydata.core.api import implemented_by
from raydata.core.errors import BadInput, UsageError
from raydata.core.ledger import NOTES
from raydata.core.options import Clips, Download, Pixels, Run
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import Decoder, decoder_for
from raydata.pipeline.workers.isolation import IsolatedDecoder
from raydata.pipeline.workers.outcomes import outcomes
from raydata.ray_data.blocks import (
    FAILURE_COLUMNS,
    MESSAGE,
    MODE,
    REASON,
    arrow_batch,
    block_of,
    notes_to_text,
)
from raydata.sources.listing import BOX_NAMES, PICTURES, REFERENCE, as_records
from raydata.sources.mask_map import Masks
from raydata.sources.pairs import MASK_FILE
from raydata.sources.urls import FROM_TABLE, MULTI

_BLOCK_BYTES = 32 << 20


class _Children:
    """A decoder runs in child processes, one for each thread that calls at the same time.

    With no receipts, an actor cannot tell that its batch has killed one before, so it never
    decodes in its own process.
    """

    def __init__(self, decoder: Decoder, timeout: float | None) -> None:
        self.decoder, self._timeout = decoder, timeout or decoder.hung_after
        self._idle: queue.SimpleQueue[IsolatedDecoder] = queue.SimpleQueue()

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[IsolatedDecoder]:
        try:
            child = self._idle.get_nowait()
        except queue.Empty:
            child = IsolatedDecoder(self.decoder, self._timeout)
            weakref.finalize(self, child.close)
        try:
            yield child
        except BaseException:
            child.close()  # it may be in the middle of an answer
            raise
        self._idle.put(child)


class _Decode:
    kinds: ClassVar[dict[str, set[str]]]  # each decoder, and the columns that call for it

    def __init__(self, **options: Any) -> None:
        self._arrays = options["encode"] == "array"
        values = {name: value for name, value in options.items() if value is not None}
        values |= {"encode": "raw"} if self._arrays else {}
        for kind in self.kinds:
            for group in decoder_for(kind).option_groups:
                group.pick(values)
        self._pixels, timeout = Pixels.pick(values), Run.pick(values).decode_timeout
        self._frames = Clips.pick(values).clip_len
        self._children = functools.cache(lambda kind: _Children(decoder_for(kind)(values), timeout))

    def __call__(self, batch: pa.Table | Mapping[str, Any]) -> Iterator[pa.Table]:
        table = arrow_batch(batch, tensors=False)
        if lacking := [name for name in REFERENCE.names if name not in table.column_names]:
            raise UsageError(
                f"{type(self).__name__} needs references, with the column {lacking[0]}."
            )
        children = self._children(
            next(k for k, own in self.kinds.items() if own <= {*table.column_names})
        )
        decoder = children.decoder
        columns = decoder.columns(table.schema) | dict.fromkeys(FAILURE_COLUMNS, Value(pa.string()))
        # Zeros rather than nulls, so that a user's rule such as `row["width"] > 0` can run.
        blank = dict.fromkeys(columns)
        zeros = {n: 0 for n, kind in decoder.own_columns().items() if kind.arrow_type == pa.int32()}
        rows: list[Row] = []
        size = 0
        with children.borrowed() as child:
            results = outcomes(decoder, as_records(table), child.rows, defaultdict(float))
            for reference, outcome in results:
                if isinstance(outcome, BadInput):
                    outcome = [_failure_row(reference, outcome) | zeros]
                for row in outcome:
                    if notes := row.pop(NOTES, None):
                        row[MESSAGE] = notes_to_text(notes)
                    rows.append(blank | row)
                    size += sum(len(value) for value in row.values() if isinstance(value, bytes))
                    if size >= _BLOCK_BYTES:
                        yield self._block(rows, columns)
                        rows, size = [], 0
        if rows:
            yield self._block(rows, columns)

    def _block(self, rows: list[Row], columns: Columns) -> pa.Table:
        if not self._arrays:
            table = rows_to_table(rows, columns)
            mode = self._pixels.mode
            return table if mode == "RGB" else table.append_column(MODE, pa.repeat(mode, len(rows)))
        if label := first_of(columns, Label):  # so that every batch's labels are integers
            unlabelled = (row for row in rows if row[label] is None or row[REASON])
            for row in unlabelled:
                row[label] = columns[label].blank
        cells: dict[str, Any] = {}
        for name, kind in columns.items():
            if isinstance(kind, Picture):
                black = np.zeros(kind.array_shape(self._pixels.size, self._frames), np.uint8)
                arrays = (black if r[name] is None else kind.load(r[name], r) for r in rows)
                cells[name] = [array.astype(kind.array_dtype, copy=False) for array in arrays]
            else:
                cells[name] = kind.to_arrow([row[name] for row in rows])
        return block_of(cells)


def _failure_row(reference: Reference, failure: BadInput) -> Row:
    cells = failure.reason, failure.message, reference.file.source
    return {
        KEY: reference.key,
        **reference.values,
        **dict(zip(FAILURE_COLUMNS, cells, strict=True)),
    }


class DecodeImages(_Decode):
    """This `map_batches` class turns references from `read_images`, `read_pairs` or `read_urls`
    into samples. Its options are those of the matching command.

    `encode="array"` gives tensor columns in place of bytes: images as uint8 (H, W, C), and masks
    as int64 (H, W). An input that fails, even by crashing or hanging the decoder, stays as a row
    with a `failure_reason`, which `write` records among the failures. It has no picture, or among
    arrays a black one and the label -1.
    """

    kinds = {
        "pairs": {MASK_FILE},
        "multi": {PICTURES},
        "multi-urls": {MULTI},
        "url-boxes": {BOX_NAMES, FROM_TABLE},
        "boxes": {BOX_NAMES},
        "urls": {FROM_TABLE},
        "images": {KEY},
    }

    @implemented_by(_Decode.__init__)
    def __init__(
        self,
        *,
        size: int | tuple[int, int] | str = Pixels.size,
        fit: str | None = None,
        no_upscale: bool = False,
        mode: str = Pixels.mode,
        srgb: bool = False,
        encode: str | None = None,
        quality: int = Pixels.quality,
        decode_timeout: float | None = None,
        target: str = Masks.target,
        mask_map: Any = None,
        mask_ignore: int = Masks.mask_ignore,
        timeout: float = Download.timeout,
        max_bytes: int = Download.max_bytes,
        retries: int = Download.retries,
        connections: int = Download.connections,
        per_host: int = Download.per_host,
        user_agent: str = Download.user_agent,
        allow_private: bool = False,
        ignore_robots: bool = False,
        placeholders: str | None = None,
        no_verify_tls: bool = False,
        ignore_outage: bool = False,
        retry_failed: bool = False,  # a flag of the command that has no effect in a pipeline
        min_size: int | None = None,
        max_area: int | None = None,
        max_aspect: float | None = None,
        keep_exif: bool = False,
    ) -> None:
        pass


class DecodeClips(_Decode):
    """This `map_batches` class turns references from `read_videos` or `read_urls` into clips,
    or into frames. Its options are those of `raydata videos` and `raydata urls --videos`.

    `encode="array"` gives clips as uint8 (T, H, W, C). Failures stay as rows, as in `DecodeImages`.
    """

    kinds = {"video-urls": {FROM_TABLE}, "videos": {KEY}}

    @implemented_by(_Decode.__init__)
    def __init__(
        self,
        *,
        size: int | tuple[int, int] | str = Pixels.size,
        fit: str | None = None,
        no_upscale: bool = False,
        mode: str = Pixels.mode,
        srgb: bool = False,
        encode: str | None = None,
        quality: int = Pixels.quality,
        decode_timeout: float | None = None,
        clip_len: int = Clips.clip_len,
        clips_per_video: int | None = None,
        sample: str | None = None,
        frame_step: int | tuple[int, int] | str = Clips.frame_step,
        fps: float | None = None,
        short: str = Clips.short,
        random_crop: bool = False,
        random_flip: bool = False,
        seed: int = Clips.seed,
        frames: bool = False,
        folder_fps: float = Clips.folder_fps,
        scenes: bool = False,
        audio: bool = False,
        audio_rate: int = Clips.audio_rate,
        audio_channels: int = Clips.audio_channels,
        timeout: float = Download.timeout,
        max_bytes: int | None = None,
        retries: int = Download.retries,
        connections: int | None = None,
        per_host: int = Download.per_host,
        user_agent: str = Download.user_agent,
        allow_private: bool = False,
        ignore_robots: bool = False,
        placeholders: str | None = None,
        no_verify_tls: bool = False,
        ignore_outage: bool = False,
    ) -> None:
        pass
