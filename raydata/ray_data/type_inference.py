"""A batch from a user's own pipeline has only names and values, so its types are inferred.

*Hints* are the types that columns had where the pipeline began. The user's steps may have changed
any of them, so a hint is followed only as far as the values bear it out.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns.array import Array
from raydata.columns.audio import AUDIO, AUDIO_START, Audio
from raydata.columns.base import Columns, ColumnType, described
from raydata.columns.clip import Clip, FileClip
from raydata.columns.conventions import KEY, TEXT_EMBEDDING, USUAL_COLUMNS, value_named
from raydata.columns.h264 import H264Clip
from raydata.columns.image import Image
from raydata.columns.images import Images
from raydata.columns.inference import for_arrow_type
from raydata.columns.mask import Mask
from raydata.columns.opaque import Bytes
from raydata.columns.picture import Picture
from raydata.columns.targets import TARGET, TARGET_WIDTH, Depth, TargetImage
from raydata.columns.tensor import Tensor
from raydata.columns.value import Label, Value
from raydata.columns.video import Video
from raydata.core.errors import BadInput, UsageError
from raydata.core.records import Row
from raydata.media import image
from raydata.media.pixels import MODES

Arrays = list[np.ndarray | None]
Cells: TypeAlias = pa.Array | Arrays  # one column of a batch
_ALWAYS_MEANT = (KEY, "caption", "image", "mask", "clip", "frame_bytes", "timestamps")
_NAME_HINTS = {name: USUAL_COLUMNS[name] for name in _ALWAYS_MEANT}
_ROWS_AT_ONCE = 16


class TypedBatch:
    """A typed batch knows its columns. `mode`, if given, is that of its encoded pictures."""

    def __init__(
        self, cells: Mapping[str, Cells], count: int, hints: Columns, mode: str | None = None
    ) -> None:
        if isinstance(hints.get(TARGET), Depth) and TARGET_WIDTH in cells:  # see `read_pairs`
            hints = hints | {TARGET: TargetImage()}
        self._count, self._hints, self._mode = count, hints, mode
        self._cells = {n: restored(n, values, self._hint(n)) for n, values in cells.items()}
        # These hold only nulls, so their types are guesses.
        self.empty = {n for n, values in self._cells.items() if _is_empty(values)}
        self.columns: Columns = {}
        for name, values in self._cells.items():
            self.columns[name] = self._type_of(name, values)
        for name, kind in list(self.columns.items()):
            if name not in self.empty and isinstance(self._cells[name], list):
                self.columns |= {n: Value(t) for n, t in kind.companions.items()}
                self.empty -= set(kind.companions)

    def _hint(self, name: str) -> ColumnType | None:
        return self._hints.get(name) or _NAME_HINTS.get(name)

    def _type_of(self, name: str, values: Cells) -> ColumnType:
        hint = self._hint(name)
        if not isinstance(values, list) and values.type == pa.binary():
            hint = self._of_decoded_videos(name, values) or hint
        is_as_stored = hint and not isinstance(values, list) and values.type == hint.arrow_type
        if isinstance(hint, Images | Video) and is_as_stored:
            return replace(hint, mode=self._mode or hint.mode)
        if isinstance(hint, Audio | Array) and (is_as_stored or isinstance(values, list)):
            return hint
        if isinstance(hint, Clip) and name not in self.empty:
            hint = self._clip_type(name, hint, values)
            if isinstance(hint, H264Clip):
                return hint
        if isinstance(values, list):
            arrays = [array for array in values if array is not None]
            picture = isinstance(hint, Picture) and self._picture_of_arrays(name, hint, arrays)
            return picture or _tensor_of_arrays(name, hint, arrays)
        if isinstance(hint, Picture) and values.type == pa.binary():
            return hint if name in self.empty else self._picture_of_bytes(name, hint, values)
        if isinstance(hint, Tensor | Value) and hint.arrow_type == values.type:
            return hint
        kind = for_arrow_type(values.type)
        if isinstance(kind, Value) or (isinstance(kind, Tensor) and isinstance(hint, Value)):
            return value_named(name, values.type)
        return kind

    def _of_decoded_videos(self, name: str, values: pa.Array) -> ColumnType | None:
        """`DecodeClips` may give whole videos and sound, which the columns beside them show."""
        is_whole = "frame_count" in self._cells and Clip.frame_bytes not in self._cells
        if name in self._hints or name in self.empty:
            return None
        if name == AUDIO and AUDIO_START in self._cells:
            return Audio.of_file(values.drop_null()[0].as_py(), is_whole)
        return Video() if name == "clip" and is_whole else None

    def _clip_type(self, name: str, hint: Clip, values: Cells) -> Clip:
        """MP4 files are known by their bytes, and what was decoded from them is a plain clip."""
        files = [] if isinstance(values, list) or values.type != pa.binary() else values.drop_null()
        ours = {H264Clip.recognises(cell.as_py()) for cell in files}
        if len(ours) > 1:
            raise UsageError(f"The column {name} mixes raydata's H.264 clips with other bytes.")
        if ours == {True}:
            return H264Clip(self._mode or hint.mode, timestamps=hint.timestamps)
        is_file = isinstance(hint, FileClip)
        return Clip(hint.mode, timestamps=hint.timestamps) if is_file else hint

    def _picture_of_arrays(
        self, name: str, hint: Picture, arrays: list[np.ndarray]
    ) -> Picture | None:
        if isinstance(hint, Mask):
            if not all(array.ndim == 2 and array.dtype.kind in "biu" for array in arrays):
                return None
            before = [kind for kind in self.columns.values() if isinstance(kind, Image)]
            return replace(hint, raw=all(kind.raw for kind in before))
        if isinstance(hint, Depth):
            return hint if all(a.ndim == 2 and a.dtype.kind == "f" for a in arrays) else None
        axes = 3 if isinstance(hint, Clip) else 2  # before the channels
        layouts = {(array.dtype, array.ndim >= axes, array.shape[axes:]) for array in arrays}
        for channels, mode in MODES.items():
            shapes = [(channels,), ()] if channels == 1 else [(channels,)]
            if layouts <= {(np.dtype(np.uint8), True, shape) for shape in shapes}:
                return _in_mode(hint, mode, raw=True)
        if isinstance(hint, Clip):
            return None
        raise UsageError(
            "Images must be encoded bytes, or uint8 arrays of height x width x channels, all with "
            f"as many channels, but {name} holds {described(arrays[0])}."
        )

    def _picture_of_bytes(self, name: str, hint: Picture, values: pa.Array) -> ColumnType:
        given = name in self._hints and not isinstance(self._hints[name], H264Clip)
        rows = list(itertools.compress(self._small_rows(hint), values.is_valid().to_pylist()))
        present = values.drop_null()
        lengths = pc.binary_length(present).to_pylist()
        modes = [getattr(hint, "mode", ""), *MODES.values()]
        raw_kinds = [_in_mode(hint, mode, raw=True) for mode in modes]
        is_file = _is_image_file(present[0].as_py())
        for kind in raw_kinds:
            if (hint.raw or not is_file) and all(map(kind.fits, lengths, rows)):
                return kind
        encoded = _in_mode(hint, self._mode or modes[0], raw=False)
        for cell, length, row in zip(present, lengths, rows, strict=True):
            if any(k.fits(length, row) for k in raw_kinds) and not _is_image_file(cell.as_py()):
                raise UsageError(f"The column {name} mixes different kinds of pixels and files.")
        if (is_file or not hint.raw) and all(map(encoded.fits, lengths, rows)):
            return encoded
        if not given and not is_file:
            return Bytes()
        needed = " and ".join((encoded if is_file else hint).companions)
        raise UsageError(f"The column {name} cannot be read without the {needed} that go with it.")

    def _small_rows(self, hint: Picture) -> list[Row]:
        names = {*replace(hint, raw=True).index_columns, *replace(hint, raw=False).index_columns}
        cells = {n: v for n, v in self._cells.items() if n in names and not isinstance(v, list)}
        return pa.table({KEY: self._cells[KEY], **cells}).to_pylist()

    def rows(self) -> Iterator[Row]:
        """Yield the rows in their stored form. A few are copied out at a time."""
        arrow = {n: values for n, values in self._cells.items() if not isinstance(values, list)}
        arrays = {n: values for n, values in self._cells.items() if isinstance(values, list)}
        for start in range(0, self._count, _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, self._count)
            cells = {n: self.columns[n].from_arrow(v[start:stop]) for n, v in arrow.items()}
            for at in range(start, stop):
                row = dict.fromkeys(self.columns) | {n: v[at - start] for n, v in cells.items()}
                yield self._with_arrays(row, {n: values[at] for n, values in arrays.items()})

    def _with_arrays(self, row: Row, arrays: Row) -> Row:
        made: Row = {}
        agree = True
        for name, array in arrays.items():
            cells = self.columns[name].store_cells(name, array)
            agree &= all(made.get(n, value) == value for n, value in cells.items())
            made |= cells
        row |= made
        for name, kind in self.columns.items() if arrays else ():
            if isinstance(kind, Picture) and row[name] is not None:
                agree &= kind.fits(len(row[name]), row)
        if not agree:
            raise UsageError(
                f"The pictures of {row[KEY]} must be of one size, and a clip must have a "
                "timestamp for each frame if it has any."
            )
        return row


def _in_mode(kind: Any, mode: str, raw: bool) -> Picture:
    return replace(kind, mode=mode, raw=raw) if hasattr(kind, "mode") else replace(kind, raw=raw)


def _is_image_file(data: bytes) -> bool:
    try:
        image.open_image(data)
    except BadInput as failure:
        return failure.reason in ("unsupported", "too_large")
    return True


def _is_empty(values: Cells) -> bool:
    return not isinstance(values, list) and values.null_count == len(values)


def _tensor_of_arrays(name: str, hint: ColumnType | None, arrays: list[np.ndarray]) -> ColumnType:
    dtype = np.result_type(*{array.dtype for array in arrays})
    shapes = {array.shape for array in arrays}
    if len({len(shape) for shape in shapes}) > 1:
        raise UsageError(f"The arrays in the column {name} differ in their number of axes.")
    shape = arrays[0].shape
    varies = len(shape) > 1 and len({other[1:] for other in shapes}) == 1 and 0 not in shape[1:]
    if dtype.kind in "iuf":
        if name == TEXT_EMBEDDING and len(shape) == 2 and varies:
            return Tensor.of("float32", (None, shape[1]))
        if isinstance(hint, Tensor) and hint.dtype == dtype and all(map(hint.takes, shapes)):
            return hint
        if len(shapes) == 1 and shape and 0 not in shape:
            return Tensor.of(dtype, shape)
        if varies:
            return Tensor.of(dtype, (None, *shape[1:]))
    return Value(_nested_lists(pa.from_numpy_dtype(dtype), len(shape)))


def _nested_lists(kind: pa.DataType, depth: int) -> pa.DataType:
    return pa.list_(_nested_lists(kind, depth - 1)) if depth else kind


def restored(name: str, values: Cells, hint: ColumnType | None) -> Cells:
    """Undo what NumPy batches and Python rows do to a column: nulls become NaN and whole numbers
    floats, small numbers widen, and lists become arrays."""
    if isinstance(values, list):
        values = _from_objects(name, values, hint)
        if isinstance(values, list):
            return values
    if values.type in (pa.large_binary(), pa.binary_view()) and not isinstance(hint, Value):
        values = values.cast(pa.binary())
    if name == KEY:
        return values.cast(pa.string())
    if hint is None and name == TEXT_EMBEDDING:
        hint = _embedding_of(values)
    if hint is None and isinstance(USUAL_COLUMNS.get(name), Label):
        hint = Label() if pa.types.is_integer(values.type) or _is_empty(values) else None
    if hint is None or values.type == hint.arrow_type:
        return values
    wanted, plain = hint.arrow_type, values
    if pa.types.is_floating(values.type) and not pa.types.is_floating(wanted):
        plain = pc.if_else(pc.is_nan(values), pa.scalar(None, values.type), values)
    if _is_empty(plain):
        return pa.nulls(len(values), wanted)
    if _may_have_been(wanted, values.type):
        with contextlib.suppress(pa.ArrowException):
            cast = plain.cast(wanted)
            if _same(cast.cast(plain.type), plain):
                return cast
    return values


def _embedding_of(values: pa.Array) -> Tensor | None:
    """Return the type of nested lists that were tokens of one width."""
    if not pa.types.is_list(values.type) or not pa.types.is_list(values.type.value_type):
        return None
    width = pc.max(pc.list_value_length(values.flatten())).as_py()
    return Tensor.of("float32", (None, width)) if width else None


def _from_objects(name: str, values: list[Any], hint: ColumnType | None) -> Cells:
    """Arrays of numbers stay arrays, unless they were lists."""
    present = [value for value in values if value is not None]
    if not present:
        return pa.nulls(len(values))
    numeric = all(isinstance(v, np.ndarray) and v.dtype.kind in "biuf" for v in present)
    if numeric and not isinstance(hint, Value):
        return values
    lists = list(map(_as_lists, values))
    with contextlib.suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        if hint is not None and not numeric:
            return pa.array(lists, hint.arrow_type)
    try:
        return pa.array(lists)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        message = f"The column {name} holds Python objects, which Arrow cannot store."
        raise UsageError(message) from None


def _as_lists(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.tolist()
    return list(map(_as_lists, value)) if isinstance(value, np.ndarray | list) else value


def _may_have_been(wanted: pa.DataType, found: pa.DataType) -> bool:
    if pa.types.is_dictionary(wanted):
        return _may_have_been(wanted.value_type, found)
    if pa.types.is_integer(wanted):
        return pa.types.is_integer(found) or found == pa.float64()
    families = (pa.types.is_floating, pa.types.is_temporal, pa.types.is_decimal, pa.types.is_nested)
    if any(family(wanted) and family(found) for family in families):
        return True
    texts, data = {pa.string(), pa.large_string(), pa.json_()}, {pa.binary(), pa.large_binary()}
    return {wanted, found} <= texts or {wanted, found} <= data


def _same(ours: pa.Array, theirs: pa.Array) -> bool:
    if pa.types.is_floating(ours.type):
        one, other = (array.to_numpy(zero_copy_only=False) for array in (ours, theirs))
        return np.array_equal(one, other, equal_nan=True)
    return ours.equals(theirs)
