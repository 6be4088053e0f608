"""This module decodes image files, and no more of them than the output needs.

A JPEG file goes to the native kernel, then to libjpeg-turbo, then to Pillow, until one accepts it.
A TIFF goes to Pillow, unless only tifffile reads it right.
"""

import contextlib
import functools
import io
import logging
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from raydata.core.errors import BadInput, one_line
from raydata.core.ledger import Entry
from raydata.core.limits import MAX_PIXELS
from raydata.media import jpeg, kernel, losses
from raydata.media.encode import encode
from raydata.media.geometry import EXIF_TURNS, UPRIGHT, Size, Turn, Window, check_size, whole
from raydata.media.pixels import CHANNELS, render
from raydata.media.raster import tiff
from raydata.media.raster.eight_bits import EightBits, usual_top
from raydata.media.raster.file import RasterFile, guess_band_axis
from raydata.media.raster.tiles import Tile
from raydata.media.settings import TemporarySetting

# Pillow's own limit would refuse a 200-megapixel photo. Ours is checked before any decoding.
_OUR_LIMIT = TemporarySetting.of(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS)
_NO_TRUNCATED_FILES = TemporarySetting.of(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
# It would log an error for each file of many bands.
_QUIET_TIFF_READER = TemporarySetting.of(logging.getLogger("PIL.TiffImagePlugin"), "disabled", True)

# Not everything Pillow knows: some of its other readers run external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_NO_HEADER = SyntaxError, IndexError, TypeError, struct.error  # how a reader declines a file
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_COMPRESSION, _DESCRIPTION, _SAMPLES_PER_PIXEL, _PLANAR_CONFIGURATION = 259, 270, 277, 284  # tags
_SHAPE = re.compile(r'{"shape": \[(\d{1,9}), (\d{1,9}), (\d{1,9})]')
_MAGIC = {
    jpeg.MAGIC: "jpg",
    b"\x89PNG": "png",
    b"GIF8": "gif",
    **dict.fromkeys(tiff.MAGIC, "tiff"),
    b"BM": "bmp",
}


class Decoded(NamedTuple):
    pixels: np.ndarray
    original: Size  # upright
    window: Window
    turn: Turn
    losses: tuple[Entry, ...] = ()  # what the file holds, and the pixels do not
    tile: Tile | None = None  # then `original` and `window` are those of its whole scene
    nodata: float | None = None


class Transcoded(NamedTuple):
    data: bytes
    size: Size  # as stored
    original: Size  # upright
    window: Window
    turn: Turn
    losses: tuple[Entry, ...] = ()
    tile: None = None


def extension(data: bytes) -> str | None:
    """Return the usual file extension for this content."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "webp"
    if data[4:8] == b"ftyp":
        if b"avif" in data[8:32] or b"avis" in data[8:32]:
            return "avif"
        return "heic" if data[8:12] in _HEIF_BRANDS else None
    return next((name for magic, name in _MAGIC.items() if data.startswith(magic)), None)


def decode(
    data: bytes,
    choose: Callable[[Size], Window] = whole,
    mode: str = "RGB",
    srgb: bool = False,
    plain: bool = False,
    checked: bool = False,
    *,
    native: bool = True,
) -> Decoded:
    """Decode the window that `choose` picks for the image's upright size.

    `plain` gives the pixels of Pillow's `convert`: no EXIF turn, compositing or 16-bit scaling.
    A file that was `checked` when it was stored need not be decoded below the window.
    Neither kind is examined for `losses`.
    Without `native`, the JPEG kernel is not used even if it is available.
    """
    if native and (job := _kernel_job(data, choose, srgb, plain, checked)):
        width, height = job.window.output_size
        pixels = np.empty((height, width, CHANNELS[mode]), np.uint8)
        if not kernel.decode([job], pixels[None]):
            return Decoded(pixels, job.original, job.window, job.turn, _losses(job))
        choose = _already_chosen(job, choose)
    if data.startswith(jpeg.MAGIC):
        decoded = _decode_jpeg(data, choose, mode, srgb, plain, checked)
        if decoded is not None:
            return decoded
    if not plain and (file := beyond_pillow(data)):
        return _decode_raster(file, choose, mode, srgb)
    image, turn = load(data, strict=not (plain or checked))
    turn = UPRIGHT if plain else turn
    upright = turn.size(image.size)
    window = choose(upright)
    with _blaming_the_file(data):
        lost = () if plain or checked else tuple(losses.of_picture(image, data, mode, srgb))
        image = image.convert(mode) if plain else eight_bits(image, mode, srgb)
    return Decoded(render(image, upright, window, mode, turn), upright, window, turn, lost)


def transcode(
    data: bytes,
    choose: Callable[[Size], Window],
    quality: int,
    mode: str = "RGB",
    srgb: bool = False,
    *,
    native: bool = True,
) -> Transcoded:
    """Return the JPEG file that `decode` and then `encode` give, in one step where the kernel can.

    `data` is in any format, and `mode` is RGB or L.
    """
    if native and (job := _kernel_job(data, choose, srgb)):
        (stored,) = kernel.transcode([job], CHANNELS[mode], quality)
        if stored is not None:
            return _transcoded(stored, job)
        choose = _already_chosen(job, choose)
    pixels, original, window, turn, lost, *_ = decode(data, choose, mode, srgb, native=native)
    stored = encode(pixels, "jpeg", quality, native=native)
    return Transcoded(stored, window.output_size, original, window, turn, lost)


def transcode_all(
    files: Sequence[bytes],
    choose: Callable[[Size], Window],
    quality: int,
    mode: str = "RGB",
    srgb: bool = False,
) -> list[Transcoded | None]:
    """Return what `transcode` gives, from one call of the kernel. None is a file that needs
    `transcode` itself, which also says why one fails."""
    jobs: dict[int, kernel.Job] = {}
    for at, data in enumerate(files):
        with contextlib.suppress(BadInput):
            if job := _kernel_job(data, choose, srgb):
                jobs[at] = job
    done: list[Transcoded | None] = [None] * len(files)
    stored = kernel.transcode(list(jobs.values()), CHANNELS[mode], quality) if jobs else []
    for (at, job), result in zip(jobs.items(), stored, strict=True):
        if result is not None:
            done[at] = _transcoded(result, job)
    return done


def decode_into(
    files: Sequence[bytes],
    choose: Sequence[Callable[[Size], Window]],
    out: np.ndarray,
    *,
    channels_first: bool = False,
    levels: np.ndarray | None = None,
    plain: bool = False,
    checked: bool = False,
    native: bool = True,
) -> list[int]:
    """Decode each file's window into its place in `out`, in one call to the kernel.

    `out` is (N, H, W, C), or (N, C, H, W) with `channels_first`, and may have any strides.
    Its 1, 3 or 4 channels give the mode. It is uint8, or float32 if `levels`, shaped (C, 256), says
    what each byte of each channel becomes.

    Returns the places that it left as they were, for `decode` to fill or to raise the failure:
    other formats, declined files, windows of another size than `out`, and all without the kernel.
    """
    out = out.transpose(0, 2, 3, 1) if channels_first else out
    size = out.shape[2], out.shape[1]
    jobs = []
    for data, choose_window in zip(files, choose, strict=True):
        try:
            job = _kernel_job(data, choose_window, False, plain, checked) if native else None
        except BadInput:
            job = None
        jobs.append(job if job and job.window.output_size == size else None)
    return kernel.decode(jobs, out, levels)


def _kernel_job(
    data: bytes,
    choose: Callable[[Size], Window],
    srgb: bool,
    plain: bool = False,
    checked: bool = False,
) -> kernel.Job | None:
    """Return the kernel's job for a file, or None if the kernel is missing, or declines the file on
    seeing its header."""
    header = kernel.header(data) if kernel.available() else None
    if header is None or (srgb and header.has_profile and not plain):
        return None
    check_size(header.size)
    turn = UPRIGHT if plain else header.turn or turn_of(open_image(data))
    upright = turn.size(header.size)
    has_profile = header.has_profile and not (plain or checked)
    return kernel.Job(data, upright, choose(upright), turn, checked, has_profile)


def _losses(job: kernel.Job) -> tuple[Entry, ...]:
    return losses.of_profile(jpeg.profile(job.data)) if job.has_profile else ()


def _transcoded(stored: bytes, job: kernel.Job) -> Transcoded:
    window = job.window
    return Transcoded(stored, window.output_size, job.original, window, job.turn, _losses(job))


def _already_chosen(job: kernel.Job, choose: Callable[[Size], Window]) -> Callable[[Size], Window]:
    """Give a second try at a file the same window, so that a random `choose` does not draw
    twice."""
    return lambda size: job.window if size == job.original else choose(size)


def _decode_jpeg(
    data: bytes, choose: Callable[[Size], Window], mode: str, srgb: bool, plain: bool, checked: bool
) -> Decoded | None:
    """Decode through libjpeg-turbo. None leaves the file to Pillow."""
    if (header := jpeg.header(data)) is None:
        return None
    check_size(header.size)
    turn = UPRIGHT
    if not plain and (srgb or jpeg.has_metadata(data)):
        opened = open_image(data)
        if srgb and opened.info.get("icc_profile"):
            return None
        turn = turn_of(opened)
    upright = turn.size(header.size)
    window = choose(upright)
    shrink = jpeg.shrink_for(window)
    rows = jpeg.rows_for(window, shrink) if checked and turn == UPRIGHT else None
    # Without a resize, the decoded pixels are the result.
    pixels = jpeg.decode(data, header, shrink, window.size == upright, rows)
    if pixels is None:
        return None
    lost = () if plain or checked else losses.of_profile(jpeg.profile(data))
    return Decoded(render(pixels, upright, window, mode, turn, shrink), upright, window, turn, lost)


def beyond_pillow(data: bytes, indices: bool = False) -> RasterFile | None:
    """Open a TIFF that Pillow would refuse or misread. Any other file gives None."""
    if not data.startswith(tiff.MAGIC):
        return None
    try:
        with _QUIET_TIFF_READER:
            header: Any = open_image(data)
    except BadInput as failure:
        if failure.reason == "too_large":
            raise BadInput("too_large", f"{failure.message}; --tile cuts it") from None
        return tiff.open_tiff(data, indices=indices)
    return tiff.open_tiff(data, indices=indices) if _is_misread(header, data) else None


def _is_misread(header: Any, data: bytes) -> bool:
    tags = header.tag_v2
    bands, is_deep = tags.get(_SAMPLES_PER_PIXEL, 1), losses.bits(header, data) > 8
    in_planes = tags.get(_PLANAR_CONFIGURATION) == 2 and (is_deep or bands > 3)
    is_swapped = data.startswith(b"MM") and header.mode in ("I", "F", "I;16BS")
    # tifffile saves an array of (height, width, bands) as a page for each row.
    found = bands == 1 and _SHAPE.match(str(tags.get(_DESCRIPTION)))
    in_rows = found and guess_band_axis([*map(int, found.groups())]) == ("last", True)
    return bool(in_planes or is_swapped or in_rows or tags.get(_COMPRESSION) == tiff.WEBP)


def _decode_raster(
    file: RasterFile, choose: Callable[[Size], Window], mode: str, srgb: bool
) -> Decoded:
    window = choose(file.size)
    with contextlib.closing(file):
        colours = EightBits(file)
        image = eight_bits(colours.picture(None, mode, srgb), mode, srgb)
    lost = *file.losses, *sorted(colours.losses, key=str)
    return Decoded(render(image, file.size, window, mode), file.size, window, UPRIGHT, lost)


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Read an image's header."""
    if not data:
        raise BadInput("empty", "the file has no bytes")
    read = _heif_reader() if extension(data) == "heic" else _read_header
    with _blaming_the_file(data):
        try:
            image = read(data)
        except Image.DecompressionBombError:  # the readers of WebP and GIF check for themselves
            with _OUR_LIMIT:
                image = read(data)
    check_size(image.size)
    return image


def _read_header(data: bytes) -> ImageFile.ImageFile:
    """Do what `Image.open` does, except to apply Pillow's limit on pixels."""
    Image.preinit()
    for format in _FORMATS:
        if format not in Image.OPEN:
            Image.init()
        reader, accepts = Image.OPEN[format]
        if accepts and accepts(data[:16]) is True:  # text says that Pillow lacks the codec
            with contextlib.suppress(*_NO_HEADER):
                return reader(io.BytesIO(data), "")
    raise UnidentifiedImageError


@functools.cache
def _heif_reader() -> Callable[[bytes], ImageFile.ImageFile]:
    try:
        import pillow_heif
    except ImportError:
        message = "HEIC needs pillow-heif: install raydata's `heic` extra"
        raise BadInput("unsupported", message) from None
    one_thread = TemporarySetting.of(pillow_heif.options, "DECODE_THREADS", 1)

    def read(data: bytes) -> ImageFile.ImageFile:
        with one_thread, contextlib.suppress(*_NO_HEADER):
            return pillow_heif.HeifImageFile(io.BytesIO(data))
        raise UnidentifiedImageError

    return read


def upright_size(data: bytes) -> Size:
    if file := beyond_pillow(data):
        return file.size
    header = open_image(data)
    # Pillow gives a TIFF's size as it will be once turned.
    return header.size if header.format == "TIFF" else turn_of(header).size(header.size)


def load(data: bytes, strict: bool = True) -> tuple[Image.Image, Turn]:
    """Return an image's first frame as stored, and the turn that makes it upright.

    If `strict`, a truncated file fails even in a process that has told Pillow to forgive that.
    """
    forgiving = strict and _NO_TRUNCATED_FILES.users_value()
    with _NO_TRUNCATED_FILES if forgiving else contextlib.nullcontext():
        image = open_image(data)
        with _blaming_the_file(data):
            limit = _OUR_LIMIT.users_value() if image.format == "TIFF" else None
            if limit and image.width * image.height > limit:
                with _OUR_LIMIT:  # its reader checks once more, as it takes the memory
                    image.load_prepare()
            image.load()  # first, because Pillow turns a TIFF as it loads it
    depth = png_depth(data) if image.format == "PNG" else 8
    key = image.info.get("transparency")
    if depth == 16 and isinstance(key, tuple):  # Pillow keeps the pixels' high bytes only
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif image.mode == "L" and isinstance(key, int) and key < 2**depth < 256:
        image.info["transparency"] = key * 255 // (2**depth - 1)  # as Pillow scaled the pixels
    return image, turn_of(image)


def png_depth(data: bytes) -> int:
    return data[24]


def turn_of(image: Image.Image) -> Turn:
    try:
        return EXIF_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)
    except Exception:  # broken metadata, of any kind, does not spoil the pixels
        return UPRIGHT


@contextlib.contextmanager
def _blaming_the_file(data: bytes) -> Iterator[None]:
    """Turn errors into BadInput. Put only Pillow's calls inside: its readers raise every kind of
    exception on bad bytes."""
    try:
        yield
    except MemoryError:
        raise
    except Image.DecompressionBombError:
        raise BadInput("too_large", f"past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if kind := extension(data):
            raise BadInput("corrupt", f"starts like a {kind} file, but has no header") from None
        raise BadInput("not_image", "the content is not an image in a known format") from None
    except Exception as error:
        text = one_line(error)
        cut = "truncated" in text.lower() or "end of file" in text.lower()
        raise BadInput("truncated" if cut else "corrupt", text) from None


def eight_bits(image: Image.Image, mode: str, srgb: bool) -> Image.Image:
    """Return `image` as L or RGB, or as RGBA if it has alpha and `mode` keeps it."""
    profile = image.info.get("icc_profile") if srgb else None
    if image.mode.startswith(("I", "F")):
        image = _scaled_down(image)
    alpha = None
    if image.has_transparency_data:
        alpha = image.convert("RGBA").getchannel("A")
    grey = image.mode in ("1", "L", "LA", "La")
    if not (profile and image.mode == "CMYK"):
        base = "L" if grey else "RGB"
        image = image.convert("RGBA") if alpha is not None and not grey else image
        image = image if image.mode == base else image.convert(base)
    if profile:
        image = _in_srgb(image, profile)
    if alpha is None:
        return image
    if mode == "RGBA":
        return Image.merge("RGBA", (*image.convert("RGB").split(), alpha))
    white = Image.new(image.mode, image.size, "white")
    white.paste(image, mask=alpha)
    return white


def _scaled_down(image: Image.Image) -> Image.Image:
    """Scale 16-bit and float grey to 8 bits, where Pillow's `convert` would clip."""
    values = np.asarray(image)
    top = usual_top(values.dtype, float(np.nanmax(values)))
    scaled = np.nan_to_num(values.astype(np.float32) * np.float32(255 / top), copy=False)
    grey = Image.fromarray((scaled + 0.5).clip(0, 255).astype(np.uint8))
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms  # few runs need it, and it adds to the start-up time

    try:
        target = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), target, outputMode="RGB")
    except ImageCms.PyCMSError:  # as viewers do, ignore a profile that does not fit the pixels
        converted = None
    return converted or image.convert("RGB")
