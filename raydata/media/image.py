"""Decode one image file, no more of it than the output needs."""

import contextlib
import functools
import io
import math
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from raydata.errors import BadInput, one_line
from raydata.limits import MAX_PIXELS
from raydata.media.geometry import EXIF_TURNS, UPRIGHT, Size, Turn, Window, check_size, whole
from raydata.media.pixels import render

# Pillow's own limit would refuse a 200-megapixel photo. Ours is checked before any decoding.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Not everything Pillow knows: some of its other readers run external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_SCRATCH_BYTES = 16 << 20
_local = threading.local()
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_MAGIC = {
    b"\xff\xd8\xff": "jpg",
    b"\x89PNG": "png",
    b"GIF8": "gif",
    b"II*\0": "tiff",
    b"MM\0*": "tiff",
    b"BM": "bmp",
}


class Decoded(NamedTuple):
    pixels: np.ndarray
    original: Size  # upright
    window: Window
    turn: Turn


def extension(data: bytes) -> str | None:
    """The usual file extension for this content."""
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
) -> Decoded:
    """Decode the window that `choose` picks for the image's upright size.

    `plain` gives the pixels of Pillow's `convert`: no EXIF turn, compositing or 16-bit scaling.
    """
    if data.startswith(b"\xff\xd8\xff"):
        decoded = _decode_jpeg(data, choose, mode, srgb, plain)
        if decoded is not None:
            return decoded
    image, turn = load(data)
    turn = UPRIGHT if plain else turn
    upright = turn.size(image.size)
    window = choose(upright)
    with _blaming_the_file(data):
        image = image.convert(mode) if plain else _eight_bits(image, mode, srgb)
    return Decoded(render(image, upright, window, mode, turn), upright, window, turn)


def _decode_jpeg(
    data: bytes, choose: Callable[[Size], Window], mode: str, srgb: bool, plain: bool
) -> Decoded | None:
    """The fast path. None leaves the file to Pillow, which forgives stray bytes and reads CMYK."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):  # KeyError: a subsampling that simplejpeg has no name for
        return None
    check_size((width, height))
    if colours not in ("YCbCr", "Gray"):
        return None
    turn = UPRIGHT
    if not plain and (srgb or _has_metadata(data)):
        header = open_image(data)
        if srgb and header.info.get("icc_profile"):
            return None
        turn = _turn(header)
    upright = turn.size((width, height))
    window = choose(upright)
    shrink = _shrink(window)
    scaled = -(-width // shrink), -(-height // shrink)
    shape = scaled[1], scaled[0], 1 if colours == "Gray" else 4
    # Without a resize, the decoded pixels are the result, and must be their own.
    pixels = _scratch(shape) if turn.size(window.size) != scaled else np.empty(shape, np.uint8)
    try:
        simplejpeg.decode_jpeg(
            data,
            "GRAY" if colours == "Gray" else "RGBX",
            min_width=scaled[0] if shrink > 1 else 0,
            min_height=scaled[1] if shrink > 1 else 0,
            buffer=pixels.reshape(-1),
        )
    except ValueError as error:
        if "premature end of data" in str(error):  # Pillow would fill the rest with grey
            raise BadInput("truncated", one_line(error)) from None
        return None
    source = pixels if colours == "Gray" else pixels[..., :3]
    return Decoded(render(source, upright, window, mode, turn, shrink), upright, window, turn)


def _scratch(shape: tuple[int, int, int]) -> np.ndarray:
    """Memory that this thread decodes into again and again, which spares the page faults."""
    if math.prod(shape) > _SCRATCH_BYTES:
        return np.empty(shape, np.uint8)
    if len(getattr(_local, "scratch", b"")) < math.prod(shape):
        _local.scratch = bytearray(math.prod(shape))
    return np.ndarray(shape, np.uint8, _local.scratch)


def _shrink(window: Window) -> int:
    """The most that libjpeg may scale down. Below twice the output, or four times a thumbnail,
    PSNR falls under 45 dB. Scales other than 1/2, 1/4 and 1/8 are slower than a full decode."""
    left, top, right, bottom = window.box
    width, height = (max(2 * side, min(4 * side, 448), 192) for side in window.size)
    room = min((right - left) / width, (bottom - top) / height)
    return next((shrink for shrink in (8, 4, 2) if room >= shrink), 1)


def _has_metadata(data: bytes) -> bool:
    """Whether a JPEG may hold EXIF or XMP. Most do not, and are spared Pillow's parser."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] not in (0xE1, 0xFF):
        if data[at + 1] == 0xDA:
            return False
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return True


def plain_jpeg_size(data: bytes) -> Size | None:
    """The size of a colour or grey JPEG that needs no turning, which any decoder gets right."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    return (width, height) if colours in ("YCbCr", "Gray") and not _has_metadata(data) else None


def open_image(data: bytes) -> Image.Image:
    """Read an image's header."""
    if not data:
        raise BadInput("empty", "the file has no bytes")
    formats = (_heif(),) if extension(data) == "heic" else _FORMATS
    with _blaming_the_file(data):
        image = Image.open(io.BytesIO(data), formats=formats)
    check_size(image.size)
    return image


def upright_size(data: bytes) -> Size:
    header = open_image(data)
    # Pillow gives a TIFF's size as it will be once turned.
    return header.size if header.format == "TIFF" else _turn(header).size(header.size)


def load(data: bytes) -> tuple[Image.Image, Turn]:
    """An image's first frame as stored, and the turn that makes it upright."""
    image = open_image(data)
    depth = png_depth(data) if image.format == "PNG" else 8
    with _blaming_the_file(data):
        image.load()  # first, because Pillow turns a TIFF as it loads it
    key = image.info.get("transparency")
    if depth == 16 and isinstance(key, tuple):  # Pillow keeps the pixels' high bytes only
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif image.mode == "L" and isinstance(key, int) and key < 2**depth < 256:
        image.info["transparency"] = key * 255 // (2**depth - 1)  # as Pillow scaled the pixels
    return image, _turn(image)


def png_depth(data: bytes) -> int:
    return data[24]


def _turn(image: Image.Image) -> Turn:
    try:
        return EXIF_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)
    except Exception:  # broken metadata, of any kind, does not spoil the pixels
        return UPRIGHT


@functools.cache
def _heif() -> str:
    try:
        import pillow_heif
    except ImportError:
        message = "HEIC needs pillow-heif: install raydata's `heic` extra"
        raise BadInput("unsupported", message) from None
    pillow_heif.register_heif_opener(decode_threads=1)
    return "HEIF"


@contextlib.contextmanager
def _blaming_the_file(data: bytes) -> Iterator[None]:
    """Around Pillow's calls only: its readers raise every kind of exception on bad bytes."""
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


def _eight_bits(image: Image.Image, mode: str, srgb: bool) -> Image.Image:
    """`image` as L or RGB, or as RGBA if it has alpha and `mode` keeps it."""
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
    peak = float(np.nanmax(values))
    if image.mode == "F":
        top = next((top for top in (1, 255, 65535) if peak <= top), peak)
    else:
        top = max(65535, peak)
    scaled = np.nan_to_num(values.astype(np.float32) * np.float32(255 / top), copy=False)
    grey = Image.fromarray((scaled + 0.5).clip(0, 255).astype(np.uint8))
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        target = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), target, outputMode="RGB")
    except ImageCms.PyCMSError:  # as viewers do, ignore a profile that does not fit the pixels
        converted = None
    return converted or image.convert("RGB")
