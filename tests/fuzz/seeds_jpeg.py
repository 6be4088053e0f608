"""Write the first inputs of fuzzer_jpeg.c to a folder: `python seeds_jpeg.py FOLDER`."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from baseline import baseline_file
from PIL import Image

# Every sampling of luma that the kernel takes, as blocks across and down.
SAMPLINGS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
LARGE_SIZES = ((256, 256), (640, 480), (1500, 1000), (4100, 24), (24, 4100), (65500, 2), (2, 65500))
LARGE = 0xF0  # the flags that allow large output


def picture(random: np.random.Generator, size: tuple[int, int], cell: int) -> Image.Image:
    """Return a picture whose colour changes every `cell` pixels."""
    coarse = random.integers(0, 256, (1 + size[1] // cell, 1 + size[0] // cell, 3), np.uint8)
    return Image.fromarray(coarse).resize(size)


def small_picture(random: np.random.Generator) -> Image.Image:
    """Return a flat, smooth or noisy picture, so that blocks are empty, sparse or full."""
    width, height = random.choice([1, 2, 5, 8, 17, 33, 48, 70], 2).tolist()
    return picture(random, (width, height), random.choice([1, 4, 100]))


def pillow_file(random: np.random.Generator, image: Image.Image, quality: int) -> bytes:
    exif = Image.Exif()
    exif.endian = str(random.choice(["<", ">"]))
    exif.update({0x010F: "A camera's maker", 0x0112: int(random.integers(1, 9))})
    extras = {
        "exif": exif,
        "xmp": b'<x tiff:Orientation="6"/>',
        "icc_profile": b"profile",
        "comment": b"comment",
        "optimize": True,
        "restart_marker_blocks": int(random.integers(1, 9)),
    }
    chosen = {name: value for name, value in extras.items() if random.random() < 0.4}
    buffer = io.BytesIO()
    image.convert("L" if random.random() < 0.2 else "RGB").save(
        buffer, "jpeg", quality=quality, subsampling=int(random.integers(3)), **chosen
    )
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1" if random.random() < 0.1 else b""
    return buffer.getvalue()[:2] + adobe + buffer.getvalue()[2:]


def window(random: np.random.Generator) -> bytes:
    """Return a `Window`. Some have the whole picture, or the box at its own size."""
    box = bytes([0, 0, 255, 255]) if random.random() < 0.3 else random.bytes(4)
    size = bytes(2) if random.random() < 0.3 else random.bytes(2)
    return box + size + random.bytes(6)


def settings(random: np.random.Generator, flags: int = 0) -> bytes:
    first = bytes([flags | int(random.integers(4)), int(random.integers(4))])
    return first + b"".join(window(random) for _ in range(3))


def seeds(random: np.random.Generator) -> Iterator[tuple[str, bytes]]:
    for number in range(140):
        file = pillow_file(random, small_picture(random), int(random.choice([5, 50, 90, 100])))
        yield f"small-{number}", settings(random) + file
    for across, down in SAMPLINGS:
        for number in range(12):
            interval = int(random.choice([0, 1, 2, 3]))
            file = baseline_file(small_picture(random), across, down, interval, random)
            yield f"sampled-{across}x{down}-{number}", settings(random) + file
    for size in LARGE_SIZES:
        image = picture(random, size, max(size) // 16)
        for number in range(4):
            file = pillow_file(random, image, 20)
            yield f"large-{size[0]}x{size[1]}-{number}", settings(random, number % 2 * LARGE) + file
    for number in range(4):
        file = pillow_file(random, small_picture(random), 90)
        yield f"enlarged-{number}", settings(random, LARGE) + file


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, seed in seeds(np.random.default_rng(0)):
        (folder / name).write_bytes(seed)
