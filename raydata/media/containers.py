"""This module says what a video file is, and whether it is as long as it says. FFmpeg plays a
cut-off file without complaint."""

import os
from typing import BinaryIO

_STARTS = {
    b"RIFF": "avi",
    b"FLV": "flv",
    b"OggS": "ogv",
    b"\x30\x26\xb2\x75": "wmv",
    b"\0\0\1\xba": "mpg",
}


def extension(data: bytes) -> str:
    """Return the usual extension of a video file with these bytes."""
    if data.startswith(b"\x1a\x45\xdf\xa3"):
        return "webm" if b"webm" in data[:64] else "mkv"
    if b"GG" in (data[0:189:188], data[4:197:192]):
        return "ts"
    usual = "mov" if data[8:10] == b"qt" else "mp4"
    return next((name for start, name in _STARTS.items() if data.startswith(start)), usual)


def is_cut_off(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(12)
        size = os.fstat(file.fileno()).st_size
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
            return _mp4_end(file, size) > size
        if head[:4] == b"RIFF":
            declared = int.from_bytes(head[4:8], "little")
            return declared != 0xFFFFFFFF and declared + 8 > size + 1  # some count a pad byte
        if head[:4] == b"\x1a\x45\xdf\xa3":
            return _matroska_end(file) > size
    return False


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end + 8 <= size:
        file.seek(end)
        header = file.read(16)
        length = int.from_bytes(header[:4], "big")
        length = int.from_bytes(header[8:], "big") if length == 1 else length
        # Phones append data of their own, which is no box.
        if length < 8 or (end + length > size and header[4:8] not in (b"mdat", b"moov", b"moof")):
            break
        end += length
    return end


def _matroska_end(file: BinaryIO) -> int:
    """Return the end of the segment that follows the header, or 0 if it was written as a stream."""
    end = 0
    for _ in ("header", "segment"):
        file.seek(end + 4)
        field = file.read(8).ljust(8, b"\0")
        width = 9 - field[0].bit_length()
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(field[:width], "big") & unknown
        if width > 8 or length == unknown:
            return 0
        end += 4 + width + length
    return end
