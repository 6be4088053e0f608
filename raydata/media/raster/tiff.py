"""tifffile reads a TIFF's structure and decodes its segments, which are strips or tiles.

Only the segments under a region are decoded. tifffile is imported late, as few runs need it.
"""

import contextlib
import functools
import io
import logging
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from raydata.core.errors import BadInput
from raydata.core.ledger import Entry
from raydata.media.geometry import EXIF_TURNS, UPRIGHT
from raydata.media.losses import LOSSY_MASK, PAGES
from raydata.media.raster import arrays
from raydata.media.raster.file import (
    ArrayFile,
    Content,
    RasterFile,
    Region,
    blaming_the_file,
    check_held,
    picked,
    turned,
)
from raydata.media.raster.values import marker
from raydata.media.settings import TemporarySetting

MAGIC = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"  # the last two are BigTIFF's
_ORIENTATION, _GDAL_NODATA = 274, 42113  # tags
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # photometric interpretations
_JPEG, _LERC, WEBP = 7, 34887, 50001  # compressions
_OVERVIEW, _MASK = 0b1, 0b100  # in a page's subfile type
_CACHED_BYTES = 32 << 20  # of segments that an earlier region needed, and a later one may
_RETILE = "save it as a tiled TIFF"
_QUIET = TemporarySetting.of(logging.getLogger("tifffile"), "disabled", True)  # a failure says it
_PAGES = replace(PAGES, remedy="--band-axis first takes a TIFF's pages as bands")
_VALIDITY = Entry("validity_dropped", "TIFF files whose mask of valid pixels was left out")


def open_tiff(
    content: Content, band_axis: str | None = None, indices: bool = False
) -> RasterFile | None:
    """Open a TIFF's first picture. None is one whose values are no grey levels, bands or RGB, such
    as CMYK, which Pillow converts. With `indices`, as for a mask, a palette is not applied."""
    import tifffile

    with contextlib.ExitStack() as stack, _QUIET, blaming_the_file():
        file = tifffile.TiffFile(stack.enter_context(arrays.stream(content)))
        if not file.pages:
            raise BadInput("corrupt", "starts like a tiff file, but has no header")
        first = file.pages.first
        if first.dtype is None:
            raise BadInput("unsupported", f"its values have {first.bitspersample} bits")
        if not _has_plain_values(first, indices):
            return None
        raster: RasterFile
        pages, series = [first], file.series[0] if file.pages.is_multipage else None
        axes = "" if series is None else series.get_axes(squeeze=True)
        if series is not None and series.kind == "shaped" and axes == "QYX":
            raster, taken = _array(content, series, band_axis), len(series)
        else:
            if series is not None and (axes == "CYX" or (len(axes) == 3 and band_axis == "first")):
                pages = _pages(series) if axes.endswith("YX") else pages
            raster, taken = TiffPages(content, pages, indices), len(pages)
            if series is not None and series.is_truncated and len(axes) > 2:
                raster, taken = _array(content, series, "first"), 1  # as ImageJ saves past 4 GB
        raster.losses += () if series is None else tuple(_other_pages(file, taken))
        raster.nodata, raster.profile = _nodata(first), first.iccprofile
        if isinstance(raster, TiffPages):
            raster.closing = stack.pop_all()
        return raster


def _has_plain_values(page: Any, indices: bool) -> bool:
    if page.compression == _JPEG and page.shaped[0] > 1 and page.photometric != _GREY:
        return False  # tifffile takes each plane for a colour picture
    if page.photometric == _YCBCR:
        return page.compression == _JPEG  # whose decoder gives RGB
    if page.photometric == _PALETTE or (indices and page.samplesperpixel == 1):
        return page.samplesperpixel == 1 and page.photometric != _WHITE_IS_ZERO
    is_deep = page.dtype.itemsize > 1
    return is_deep or (page.bitspersample == 8 and page.photometric in (_GREY, _RGB))


def _pages(series: Any) -> list[Any]:
    if any(page is None or page.parent is not series.parent for page in series):
        raise BadInput("unsupported", "some of its bands are in other files")
    return list(series)


def _array(content: Content, series: Any, band_axis: str | None) -> RasterFile:
    """Open an array that was saved as a page for each index of its first axis."""
    shape = series.get_shape(squeeze=True)
    if series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(series.parent.byteorder)
        return ArrayFile(arrays.mapped(content, series.dataoffset, shape, dtype), band_axis)
    check_held(shape, series.dtype, _RETILE)
    values = series.asarray(maxworkers=1).reshape(shape)
    return ArrayFile(lambda: values, band_axis)


def _other_pages(file: Any, taken: int) -> Iterator[Entry]:
    """Count the pages that are not read, but not the overviews."""
    kinds = []
    with contextlib.suppress(Exception):  # a damaged later page does not spoil the first
        for page in file.pages:
            kinds.append(page.keyframe.subfiletype & (_OVERVIEW | _MASK))
    levels = file.series[0].levels[1:]  # a slide's pyramid need not be marked as one
    unmarked = sum(len(each) for each in levels if not each.keyframe.subfiletype)
    if (further := kinds.count(0) - unmarked - taken) > 0:
        yield replace(_PAGES, count=further)
    if _MASK in kinds:
        yield _VALIDITY


def _nodata(page: Any) -> float | None:
    try:
        return float(str(page.tags.valueof(_GDAL_NODATA)))
    except ValueError:
        return None


class TiffPages(RasterFile):
    """The bands lie side by side in one page, in its planes, or in a page each."""

    alpha_may_be_band = True

    def __init__(self, content: Content, pages: list[Any], indices: bool) -> None:
        self._content, self._length, self._first = content, arrays.length(content), pages[0]
        first, self.closing = pages[0], contextlib.ExitStack()
        planes, depth, height, width, self._interleaved = first.shaped
        if depth > 1:
            raise BadInput("unsupported", f"it is a volume of {depth} slices")
        self._planes = [(page, plane) for page in pages for plane in range(planes)]
        self._turn = EXIF_TURNS.get(first.tags.valueof(_ORIENTATION), UPRIGHT)
        self._palette = None
        bands, dtype = len(self._planes) * self._interleaved, first.dtype
        if first.photometric == _PALETTE and not indices:
            colours = first.colormap.T
            self._palette = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
            bands, dtype = 3, self._palette.dtype
        super().__init__(self._turn.size((width, height)), bands, dtype)
        self.has_alpha = self.dtype == np.uint8 and bands in (2, 4) and any(first.extrasamples)
        self.losses = (LOSSY_MASK,) if indices and first.compression == _JPEG else ()
        self._segment_size = (
            (first.tilelength, first.tilewidth)
            if first.is_tiled
            else (min(first.rowsperstrip, height), width)
        )
        self._cache: OrderedDict[tuple[int, int, int], np.ndarray] = OrderedDict()
        self._cached_bytes = 0

    def close(self) -> None:
        self.closing.close()

    def _read(self, region: Region, bands: list[int]) -> np.ndarray:
        left, top, right, bottom = map(int, self._turn.stored_box(region, self.size))
        stored = left, top, right, bottom
        if self._palette is not None:
            values = picked(self._palette[self._values(stored, [0])[..., 0]], bands)
        else:
            values = self._values(stored, bands)
        return turned(values, self._turn)

    def _values(self, region: Region, bands: list[int]) -> np.ndarray:
        left, top, right, bottom = region
        out = np.empty((bottom - top, right - left, len(bands)), self._first.dtype)
        needed = 0
        if len(self._planes) == 1:
            needed += self._fill(out, 0, region, bands)
        else:
            for at, band in enumerate(bands):
                needed += self._fill(out[..., at : at + 1], band, region, [0])
        while self._cached_bytes > _CACHED_BYTES and len(self._cache) > needed:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return out

    def _fill(self, out: np.ndarray, plane: int, region: Region, bands: list[int]) -> int:
        """Copy a plane's region into `out`. Returns how many segments that took."""
        left, top, right, bottom = region
        first, (page, number) = self._first, self._planes[plane]
        if first.is_final:  # bare values, perhaps in one strip of many gigabytes
            dtype = first.dtype.newbyteorder(first.parent.byteorder)
            values = arrays.mapped(self._content, page.dataoffsets[0], first.shaped, dtype)()
            out[...] = picked(values[number, 0, top:bottom, left:right], bands)
            return 0
        height, width = self._segment_size
        rows = range(top // height, -(-bottom // height))
        columns = range(left // width, -(-right // width))
        planes = out.shape[2] if len(self._planes) == 1 else len(self._planes)
        held = len(rows) * height, len(columns) * width, max(planes, self._interleaved)
        check_held(held, first.dtype, _RETILE)
        for row in rows:
            for column in columns:
                y, x = row * height, column * width
                segment = self._segment(plane, row, column)
                part = segment[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
                y, x = max(y - top, 0), max(x - left, 0)
                out[y : y + part.shape[0], x : x + part.shape[1]] = picked(part, bands)
        return len(rows) * len(columns)

    def _segment(self, plane: int, row: int, column: int) -> np.ndarray:
        if (key := (plane, row, column)) not in self._cache:
            self._cache[key] = self._decoded(plane, row, column)
            self._cached_bytes += self._cache[key].nbytes
        self._cache.move_to_end(key)
        return self._cache[key]

    def _decoded(self, plane: int, row: int, column: int) -> np.ndarray:
        first, (page, number) = self._first, self._planes[plane]
        (height, width), (rows, columns) = self._segment_size, first.shaped[2:4]
        index = (number * -(-rows // height) + row) * -(-columns // width) + column
        shape = min(height, rows - row * height), min(width, columns - column * width)
        offset, size = page.dataoffsets[index], page.databytecounts[index]
        if not (offset and size):  # GDAL leaves out segments that have no data
            fill = _nodata(first) or 0
            fill = fill if first.dtype.kind == "f" else marker(fill, first.dtype) or 0
            return np.full((*shape, self._interleaved), fill, first.dtype)
        if offset + size > self._length:
            raise BadInput("truncated", "the file ends before its last pixel")
        first.parent.filehandle.seek(offset)
        data = first.parent.filehandle.read(size)
        segment = self._decode(data, index)[0][0]
        if segment.shape[0] < shape[0] or segment.shape[1] < shape[1]:
            raise BadInput("corrupt", "a strip or a tile is smaller than its header says")
        return _with_lerc_gaps(segment, data) if first.compression == _LERC else segment

    @functools.cached_property
    def _decode(self) -> Any:
        first = self._first
        return functools.partial(
            first.decode, jpegtables=first.jpegtables, jpegheader=first.jpegheader
        )


def _with_lerc_gaps(segment: np.ndarray, data: bytes) -> np.ndarray:
    """LERC holds NaN as a mask, which tifffile leaves out. With a mask for each band, the bands
    come first, whatever the TIFF says."""
    import imagecodecs

    if segment.dtype.kind != "f":
        return segment
    values, valid = imagecodecs.lerc_decode(data, masks=True)
    if valid is None:
        return segment
    if valid.ndim == 3:
        segment, valid = values.transpose(1, 2, 0), valid.transpose(1, 2, 0)
    return np.where(np.atleast_3d(valid), segment, segment.dtype.type("nan"))


def encode(values: np.ndarray, nodata: float | None = None, colour: bool = False) -> bytes:
    """Return (height, width, bands) as a TIFF that any reader of bands opens. With `colour`, a
    fourth band is alpha."""
    import tifffile

    bands = values.shape[2]
    is_rgb = bands == 3 or (colour and bands == 4)
    tifffile.imwrite(
        file := io.BytesIO(),
        values if bands > 1 else values[..., 0],
        byteorder="<",
        photometric="rgb" if is_rgb else "minisblack",
        planarconfig="contig" if bands > 1 else None,
        compression="zlib",
        compressionargs={"level": 1},
        predictor=values.dtype.kind in "iu" and values.itemsize < 8,
        extratags=[] if nodata is None else [(_GDAL_NODATA, "s", 0, f"{nodata:.17g}", True)],
        metadata=None,
        software=False,
        maxworkers=1,
    )
    return file.getvalue()
