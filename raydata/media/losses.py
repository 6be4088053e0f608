"""These functions say what an image file holds and its decoded pixels do not, for the ledger."""

import contextlib
import functools
import io
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from raydata.core.ledger import Entry

_WHOLE = "--encode keep stores the files whole, to read with decode=False"
PAGES = Entry("pages_dropped", "pages and animation frames after the first, left out")
BITS = Entry(
    "bits_dropped",
    "pictures of more than 8 bits, cut to 256 levels",
    remedy="--dtype keep stores their values, and --range LOW,HIGH maps all files alike",
)
BITS_UNREAD = replace(BITS, remedy=_WHOLE)  # in a format that only Pillow reads
BANDS = Entry(
    "bands_dropped",
    "pictures whose further bands were left out",
    remedy="--dtype keep stores them all, and --bands chooses",
)
ALPHA = Entry(
    "alpha_dropped", "pictures whose transparency became white", remedy="--mode RGBA keeps it"
)
BAND_AS_ALPHA = Entry(
    "band_as_alpha",
    "TIFF files whose last band was taken for transparency, which became white",
    remedy="--dtype keep stores it as a band, --bands leaves it out, and --mode RGBA keeps alpha",
)
PROFILE = Entry(
    "profile_ignored",
    "pictures whose colours were taken for sRGB, though their profile is far from it",
    remedy="--srgb converts them",
)
STRETCHED = Entry(
    "seen_stretched",
    "pictures that were seen stretched, each by its own values, in their first bands",
    remedy="a build with --bands and --range maps them all alike",
)
LOSSY_MASK = Entry(
    "lossy_masks",
    "masks in a lossy format, whose noise became classes of its own",
    remedy="a --mask-map of ranges, such as 0-127=0,128-255=1, mends them",
)

_SUBFILE_TYPE, _BITS_PER_SAMPLE, _SAMPLES_PER_PIXEL = 254, 258, 277  # TIFF's tags
_OVERVIEW_OR_MASK = 0b101
_SRGB_PRIMARIES = {  # as an ICC profile gives them
    b"rXYZ": (0.436, 0.222, 0.014),
    b"gXYZ": (0.385, 0.717, 0.097),
    b"bXYZ": (0.143, 0.061, 0.714),
}
# Adobe RGB and Display P3, which every collection of photos has, are nearer than this.
_FAR_FROM_SRGB = 0.2


def of_picture(picture: Image.Image, data: bytes, mode: str, srgb: bool) -> Iterator[Entry]:
    """Yield what is lost when a loaded picture becomes 8-bit pixels in `mode`."""
    is_tiff = picture.format == "TIFF"
    if bits(picture, data) > 8:
        is_kept = picture.format in ("TIFF", "PNG", "JPEG2000") or picture.mode in ("I", "F")
        yield BITS if is_kept else BITS_UNREAD
    if is_tiff and _tags(picture).get(_SAMPLES_PER_PIXEL, 1) > len(picture.getbands()):
        yield BANDS
    yield from of_colours(picture, mode, srgb, is_tiff)
    yield from of_pages(picture, data, _WHOLE)


def of_colours(picture: Image.Image, mode: str, srgb: bool, is_tiff: bool) -> Iterator[Entry]:
    """Yield what is lost of a picture's transparency and its colour profile."""
    if mode != "RGBA" and picture.has_transparency_data and not _is_opaque(picture):
        yield BAND_AS_ALPHA if is_tiff else ALPHA
    if not srgb:
        yield from of_profile(picture.info.get("icc_profile"))


def of_pages(picture: Any, data: bytes, remedy: str = "") -> tuple[Entry, ...]:
    """Count the pages after the first, but not previews such as those in a JPEG file."""
    further = 0
    with contextlib.suppress(Exception):  # a damaged later page does not spoil the first
        if picture.format == "TIFF":
            pages = type(picture)(io.BytesIO(data))
            for number in range(1, pages.n_frames):
                pages.seek(number)
                further += not _tags(pages).get(_SUBFILE_TYPE, 0) & _OVERVIEW_OR_MASK
        elif picture.format == "GIF":  # counting would unload the picture
            further = type(picture)(io.BytesIO(data)).n_frames - 1
        elif picture.format != "MPO":
            further = getattr(picture, "n_frames", 1) - 1
    return (replace(PAGES, count=further, remedy=remedy),) if further > 0 else ()


def of_profile(profile: bytes | None) -> tuple[Entry, ...]:
    return (PROFILE,) if isinstance(profile, bytes) and _is_far_from_srgb(profile) else ()


@functools.lru_cache(256)
def _is_far_from_srgb(profile: bytes) -> bool:
    """Say whether an ICC profile is for CMYK, or has primaries like those of ProPhoto RGB."""
    with contextlib.suppress(ValueError, struct.error):  # it has none, or is damaged
        for tag, usual in _SRGB_PRIMARIES.items():
            (at,) = struct.unpack_from(">I", profile, profile.index(tag, 132) + 4)
            own = np.array(struct.unpack_from(">3i", profile, at + 8)) / 65536
            if np.abs(own - usual).max() > _FAR_FROM_SRGB:
                return True
    return profile[16:20] == b"CMYK"


def _tags(picture: Any) -> Any:
    return picture.tag_v2


def _is_opaque(picture: Image.Image) -> bool:
    with_alpha = picture if picture.mode in ("RGBA", "LA") else picture.convert("RGBA")
    return with_alpha.getchannel("A").getextrema()[0] == 255


def bits(picture: Image.Image, data: bytes) -> int:
    """Return the file's bits for each value. Pillow cuts those of colour to 8 as it decodes."""
    if picture.mode.startswith(("I", "F")):
        return 16  # or more
    match picture.format:
        case "PNG":
            return data[24]
        case "TIFF":
            return max(_tags(picture).get(_BITS_PER_SAMPLE, (1,)))
        case "PPM" if picture.mode == "RGB":
            return ppm_top(data).bit_length()
        case "JPEG2000":  # the first component's, in the SIZ segment
            return (_byte_after(data, b"\xff\x4f\xff\x51", 42) & 0x7F) + 1
        case "AVIF":  # the flag `high_bitdepth` of its configuration
            return 10 if _byte_after(data, b"av1C", 6) & 0x40 else 8
    return picture.info.get("bit_depth", 8)  # as pillow-heif gives it


def ppm_top(data: bytes) -> int:
    """Return the value that stands for white in a PPM or PGM file."""
    words = re.sub(rb"#.*", b"", data[:1024]).split()  # magic, width, height, top value
    return int(words[3]) if len(words) > 3 and words[3].isdigit() else 255


def _byte_after(data: bytes, mark: bytes, offset: int) -> int:
    at = data.find(mark)
    return data[at + offset] if 0 <= at < len(data) - offset else 0
