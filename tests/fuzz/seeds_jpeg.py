"""Write the fuzzer's first inputs to a folder: `python seeds_jpeg.py FOLDER`."""

import io
import sys
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

SEEDS = 240


def picture(random: np.random.Generator) -> Image.Image:
    """Flat, smooth or noisy, so that blocks are empty, sparse or full."""
    width, height = (int(side) for side in random.choice([1, 2, 5, 8, 17, 33, 48, 70], 2))
    cell = random.choice([1, 4, 100])
    coarse = random.integers(0, 256, (1 + height // cell, 1 + width // cell, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def jpeg_file(random: np.random.Generator) -> bytes:
    image, quality = picture(random), int(random.choice([5, 50, 90, 100]))
    if random.random() < 0.25:  # Pillow does not write these
        subsampling = str(random.choice(["440", "411"]))
        return simplejpeg.encode_jpeg(np.asarray(image), quality, colorsubsampling=subsampling)
    exif = Image.Exif()
    exif.endian = str(random.choice(["<", ">"]))
    exif.update({0x010F: "A camera's maker", 0x0112: int(random.integers(1, 9))})
    extras = {
        "exif": exif,
        "xmp": b'<x tiff:Orientation="6"/>',
        "icc_profile": b"profile",
        "comment": b"comment",
        "optimize": True,
        "restart_marker_blocks": int(random.integers(1, 5)),
    }
    chosen = {name: value for name, value in extras.items() if random.random() < 0.35}
    buffer = io.BytesIO()
    image.convert("L" if random.random() < 0.2 else "RGB").save(
        buffer, "jpeg", quality=quality, subsampling=int(random.integers(3)), **chosen
    )
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1" if random.random() < 0.1 else b""
    return buffer.getvalue()[:2] + adobe + buffer.getvalue()[2:]


def settings(random: np.random.Generator) -> bytes:
    """The `Settings` of fuzzer_jpeg.c. Some have the whole picture, or the box at its own size."""
    box = bytes([0, 0, 255, 255]) if random.random() < 0.3 else random.bytes(4)
    size = bytes(2) if random.random() < 0.3 else random.bytes(2)
    return box + size + random.bytes(6)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        (folder / f"seed-{seed}").write_bytes(settings(random) + jpeg_file(random))
