"""Tune the Huffman tables of stored JPEGs: `python -m benchmarks.huffman_tables FOLDER...`.

Every second photo tunes the tables, and the others measure them against the standard's. The C
arrays of `native/huffman_tables.c` go to stdout.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import inputs

# By the name of each set of tables, the qualities that it is tuned on.
BANDS = {"LOW": (30, 50, 60, 70), "MIDDLE": (70, 80, 88), "HIGH": (90, 95, 95, 95, 98)}
SIDES = (128, 256, 512)
TABLES = ("DC_LUMA", "AC_LUMA", "DC_CHROMA", "AC_CHROMA")
DC_SYMBOLS = list(range(12))
AC_SYMBOLS = [0x00, 0xF0, *(16 * run + size for run in range(16) for size in range(1, 11))]
ZIGZAG = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i) % 2 else i % 8))
DCT = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
DCT[0] /= np.sqrt(2)


def pillows_header(quality: int) -> tuple[np.ndarray, np.ndarray]:
    """Return libjpeg's quantisers in zigzag order, and the lengths of the standard's codes."""
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "jpeg", quality=quality)
    quantisers = np.array(list(Image.open(file).quantization.values()))[:, ZIGZAG]
    lengths = np.zeros((4, 256))
    for table, segment in zip(lengths, file.getvalue().split(b"\xff\xc4")[1:], strict=True):
        own = np.repeat(np.arange(1, 17), list(segment[3:19]))
        table[list(segment[19 : 19 + len(own)])] = own
    return quantisers, lengths


def coefficients(plane: Image.Image) -> np.ndarray:
    rows, columns = plane.height // 8, plane.width // 8
    samples = np.asarray(plane)[: 8 * rows, : 8 * columns] - 128.0
    blocks = samples.reshape(rows, 8, columns, 8).swapaxes(1, 2)
    return (DCT @ blocks @ DCT.T).reshape(-1, 64)[:, ZIGZAG]


def symbols(blocks: np.ndarray) -> np.ndarray:
    """Count the DC symbols and the AC symbols of quantised blocks."""
    dc = np.bincount(np.frexp(np.diff(blocks[:, 0]))[1], minlength=256)
    block, place = np.nonzero(blocks[:, 1:])
    runs = np.where(np.diff(block, prepend=-1), place, np.diff(place, prepend=0) - 1)
    ac = np.bincount(runs % 16 * 16 + np.frexp(blocks[block, place + 1])[1], minlength=256)
    ac[0x00], ac[0xF0] = np.sum(blocks[:, 63] == 0), np.sum(runs // 16)
    return np.array([dc, ac])


def counted(photos: list[Path], qualities: list[int]) -> dict[int, np.ndarray]:
    """Return each table's counts of symbols by quality, with the same weight for each side."""
    quantisers = {quality: pillows_header(quality)[0] for quality in qualities}
    counts = {quality: np.zeros((4, 256)) for quality in qualities}
    for number, path in enumerate(photos):
        photo = Image.open(path).convert("RGB")
        scale = SIDES[number % len(SIDES)] / min(photo.size)
        size = round(photo.width * scale), round(photo.height * scale)
        luma, *chroma = photo.resize(size, Image.Resampling.BILINEAR).convert("YCbCr").split()
        for table, plane in ((0, luma), (1, chroma[0].reduce(2)), (1, chroma[1].reduce(2))):
            blocks = coefficients(plane)
            for quality, own in counts.items():
                found = symbols(np.rint(blocks / quantisers[quality][table]))
                own[2 * table : 2 * table + 2] += found / (size[0] * size[1])
    return counts


def code_lengths(shares: np.ndarray, wanted: list[int]) -> np.ndarray:
    """Return the best lengths up to 16 by package-merge. A spare symbol takes the all-ones code."""
    leaves = sorted([(0.0, [256]), *((shares[symbol] + 1e-9, [symbol]) for symbol in wanted)])
    items = leaves
    for _ in range(15):
        pairs = zip(items[::2], items[1::2], strict=False)
        items = sorted(leaves + [(a[0] + b[0], a[1] + b[1]) for a, b in pairs])
    return np.bincount([s for _, own in items[: 2 * len(leaves) - 2] for s in own])[:256]


def bits(counts: np.ndarray, lengths: np.ndarray) -> float:
    return np.sum(counts * (lengths + np.arange(256) % 16))


def main(folders: list[str]) -> None:
    photos = inputs.photos_in([Path(folder) for folder in folders])
    tuning = counted(photos[::2], sorted({q for band in BANDS.values() for q in band}))
    held_out = counted(photos[1::2], [1, 10, 30, 50, 65, 75, 85, 90, 95, 98, 100])
    standard = pillows_header(50)[1]
    for band, qualities in BANDS.items():
        shares = sum(tuning[q] / tuning[q].sum(axis=1, keepdims=True) for q in qualities)
        lengths = np.array(list(map(code_lengths, shares, [DC_SYMBOLS, AC_SYMBOLS] * 2)))
        for name, own in zip(TABLES, lengths, strict=True):
            order = sorted(np.flatnonzero(own), key=lambda symbol: own[symbol])
            spec = [*np.bincount(own, minlength=17)[1:], *order]
            print(f"static const uint8_t {band}_{name}[] = {{{', '.join(map(str, spec))}}};")
        ratios = {q: bits(own, lengths) / bits(own, standard) for q, own in held_out.items()}
        print(band, *(f"{q}: {ratio - 1:+.1%}" for q, ratio in ratios.items()), file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
