"""Write valid programs as the fuzzer's first inputs: `python seeds_steps.py FOLDER`."""

import io
import random
import sys
from pathlib import Path

from PIL import Image

from raydata.media import steps

SEEDS = 400
SIDES = 1, 2, 3, 7, 31, 32, 33, 64, 90
SWAP, FILE_GIVEN, FLOATS = 1, 8, 64  # as in fuzzer_steps.c


def some_box(size: tuple[int, int]) -> tuple[int, int, int, int]:
    (left, right), (top, bottom) = (sorted(random.sample(range(side + 1), 2)) for side in size)
    return left, top, right, bottom


def moving_step(size: tuple[int, int]) -> tuple[bytes, tuple[int, int]]:
    """Return a step, and the size that it leaves."""
    to, box, fill = (
        (random.choice(SIDES), random.choice(SIDES)),
        some_box(size),
        random.randbytes(3),
    )
    flavour, margins = random.randrange(3), random.choices([0, 1, 5, 40], k=4)
    matrix = [random.choice([0, 0, 1, 1, -1, 0.3, 1e9, random.uniform(-9, 9)]) for _ in range(6)]
    if random.random() < 0.5:
        matrix[:2], matrix[3:5] = random.choice([([1, 0.3], [0, 1]), ([1, 0], [-0.2, 1])])
    mode = random.randrange(3 if flavour == steps.PILLOW else 2)
    padded = size[0] + margins[0] + margins[2], size[1] + margins[1] + margins[3]
    return random.choice(
        [
            (steps.resize(to, box, random.randrange(4), random.random() < 0.5, flavour), to),
            (steps.resize(to, interpolation=random.randrange(4)), to),
            (steps.crop(box), (box[2] - box[0], box[3] - box[1])),
            (random.choice([steps.FLIP_ACROSS, steps.FLIP_DOWN]), size),
            (steps.pad(margins, random.randrange(4), fill), padded),
            (steps.affine(matrix, to, mode, random.choice([None, fill]), flavour), to),
            (steps.affine(matrix, size, mode, fill, flavour), size),
        ]
    )


def still_step(size: tuple[int, int]) -> bytes:
    flavour, factor = random.randrange(3), random.choice([0, 0.5, 1, 1.9, 32])
    scaled = steps.brightness, steps.contrast, steps.saturation, steps.sharpness
    return random.choice(
        [
            *(step(factor, flavour) for step in scaled),
            steps.hue(random.uniform(-0.5, 0.5), flavour),
            steps.grey(random.choice([1, 3]), flavour),
            steps.solarise(random.uniform(0, 256)),
            steps.solarise_add(random.randrange(128)),
            steps.posterise(random.randrange(9)),
            steps.INVERT,
            steps.EQUALISE,
            steps.autocontrast(flavour),
            steps.blur((random.choice([1, 9, 511]), 23), (factor + 0.1, 2)),
            steps.box_blur(factor),
            steps.erase(some_box(size), random.randbytes(3)),
        ]
    )


def program(size: tuple[int, int], floats: bool) -> list[bytes]:
    made = []
    for place in range(random.randrange(8)):
        moves = random.random() < (0.7 if place < 3 else 0.2)
        step, size = moving_step(size) if moves else (still_step(size), size)
        made.append(step)
    noise = steps.erase_floats(some_box(size), (1, 2, 3), (0, 1, 2), random.getrandbits(32))
    return [*made, noise] if floats else made


def seed() -> bytes:
    flags, size = random.randrange(256), (random.choice(SIDES), random.choice(SIDES))
    source = random.randbytes(97)
    if flags & FILE_GIVEN:
        picture, file = Image.frombytes("RGB", (6, 5), source), io.BytesIO()
        picture = picture.resize(size[::-1] if flags & SWAP else size)
        picture.convert(random.choice(["L", "RGB", "RGB"])).save(file, "jpeg")
        source = file.getvalue()
    programs = [program(size, bool(flags & FLOATS)) for _ in range(random.randint(1, 3))]
    settings = bytes([flags, size[0] - 1, size[1] - 1, len(programs) - 1, *map(len, programs)])
    return settings.ljust(8, b"\0") + b"".join(map(b"".join, programs)) + source


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(SEEDS):
        random.seed(number)
        (folder / f"seed-{number}").write_bytes(seed())
