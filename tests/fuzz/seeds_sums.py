"""Write the first inputs of fuzzer_sums.c to a folder: `python seeds_sums.py FOLDER`."""

import random
import struct
import sys
from pathlib import Path

# The kernel adds up rows in runs of 2048.
WIDTHS = (1, 2, 3, 31, 256, 2047, 2048, 2049, 2050, 2051, 4097, 8191)

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for width in WIDTHS:
        draw = random.Random(width)
        # White has the largest squares. At an odd width, a chessboard has the largest Laplacian.
        patterns = {"white": b"\xff", "chessboard": b"\0\xff", "noise": draw.randbytes(97)}
        for name, levels in patterns.items():
            settings = struct.pack("<2H", width - 1, draw.choice([2, 3, 50])) + draw.randbytes(6)
            (folder / f"{name}-{width}").write_bytes(settings + levels)
