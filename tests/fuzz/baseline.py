"""A slow JPEG writer, for the samplings and Huffman tables that no library at hand writes."""

import itertools
import struct

import numpy as np
from PIL import Image

ZIGZAG = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else -i))
COSINES = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
COSINES[0] /= np.sqrt(2)
DC_SYMBOLS = list(range(12))
AC_SYMBOLS = [0, 0xF0] + [16 * run + size for run in range(16) for size in range(1, 11)]


def segment(marker: int, data: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data


def huffman_table(symbols: list[int], random: np.random.Generator) -> tuple[bytes, dict[int, str]]:
    """Return a table as a file has it, and each symbol's code. The lengths are random."""
    shuffled = random.permutation(symbols).tolist()
    counts, codes, code = [], {}, 0
    for length in range(1, 17):
        room = (1 << length) - code - 1
        count = (
            len(shuffled) if length == 16 else min(len(shuffled), random.integers(room // 3 + 2))
        )
        count = min(count, room)
        for _ in range(count):
            codes[shuffled.pop()] = f"{code:0{length}b}"
            code += 1
        counts.append(count)
        code *= 2
    return (bytes(counts) + bytes(codes), codes) if not shuffled else huffman_table(symbols, random)


def value_bits(value: int, run: int, codes: dict[int, str]) -> str:
    size = abs(value).bit_length()
    bits = f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if size else ""
    return codes[0xF0] * (run // 16) + codes[run % 16 * 16 + size] + bits


def block_bits(block: np.ndarray, predictor: int, dc: dict[int, str], ac: dict[int, str]) -> str:
    bits = value_bits(int(block[0]) - predictor, 0, {0xF0: "", **dc})
    places = [0, *(np.flatnonzero(block[1:]) + 1).tolist()]
    for before, place in itertools.pairwise(places):
        bits += value_bits(int(block[place]), place - before - 1, ac)
    return bits + (ac[0] if places[-1] < 63 else "")


def mcu_blocks(plane: np.ndarray, across: int, down: int, quantiser: int) -> np.ndarray:
    """Return the coefficients by MCU, by block, and by place in zigzag order."""
    blocks = plane.reshape(-1, down, 8, plane.shape[1] // 8 // across, across, 8)
    blocks = COSINES @ (blocks.transpose(0, 3, 1, 4, 2, 5) - 128.0) @ COSINES.T
    return np.rint(blocks.reshape(-1, across * down, 64)[..., ZIGZAG] / quantiser).astype(int)


def baseline_file(
    image: Image.Image, across: int, down: int, interval: int, random: np.random.Generator
) -> bytes:
    """Luma has `across` by `down` blocks in an MCU. A restart comes every `interval` MCUs."""
    margins = (0, -image.height % (8 * down)), (0, -image.width % (8 * across)), (0, 0)
    ycc = np.pad(np.asarray(image.convert("YCbCr")), margins, "edge")
    quantiser = int(random.choice([1, 8, 60]))
    components = [mcu_blocks(ycc[..., 0], across, down, quantiser)]
    components += [mcu_blocks(ycc[::down, ::across, c], 1, 1, quantiser) for c in (1, 2)]
    dc_table, dc = huffman_table(DC_SYMBOLS, random)
    ac_table, ac = huffman_table(AC_SYMBOLS, random)

    frame = struct.pack(">BHHB", 8, image.height, image.width, 3)
    file = b"\xff\xd8" + segment(0xDB, bytes([0] + 64 * [quantiser]))
    file += segment(0xC0, frame + bytes([1, 16 * across + down, 0, 2, 0x11, 0, 3, 0x11, 0]))
    file += segment(0xC4, b"\0" + dc_table + b"\x10" + ac_table)
    file += segment(0xDD, struct.pack(">H", interval))
    file += segment(0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 63, 0]))
    count = len(components[0])
    for number, start in enumerate(range(0, count, interval or count)):
        bits, predictors = "", [0, 0, 0]
        for mcu in range(start, min(start + (interval or count), count)):
            for c, blocks in enumerate(components):
                for block in blocks[mcu]:
                    bits += block_bits(block, predictors[c], dc, ac)
                    predictors[c] = int(block[0])
        bits += "1" * (-len(bits) % 8)
        file += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
        file += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return file + b"\xff\xd9"
