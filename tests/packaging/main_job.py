"""Do raydata's main job with an installed wheel, in a temporary folder: build, check and read.

It needs nothing but raydata's own dependencies. `--without-ray` leaves out the build on Ray.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

import raydata
from raydata.cli.main import main
from raydata.media import kernel


def run(line):
    assert main(line.split()) == 0, line


def draw_inputs():
    for number in range(40):
        colour = ("red", "blue")[number % 2]
        Path("photos", colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (160 + number, 120), colour).save(f"photos/{colour}/{number}.jpg")
    Path("photos/red/broken.jpg").write_text("This is no image.")
    Path("videos").mkdir()
    with av.open("videos/film.mp4", "w") as film:
        stream = film.add_stream("h264", 25, width=96, height=64)
        for level in range(20):
            frame = av.VideoFrame.from_ndarray(np.full((64, 96, 3), 10 * level, np.uint8))
            film.mux(stream.encode(frame))
        film.mux(stream.encode())


def check_photos(path):
    run(f"verify {path}")
    dataset, seen = raydata.open_dataset(path, size=32, augment=True, filter="width > 0"), 0
    for batch in raydata.Loader(dataset, 16):
        is_red = batch["image"][:, 0].float().mean((1, 2)) > 200
        assert (is_red == (batch["label"] == dataset.classes.index("red"))).all()
        seen += len(is_red)
    assert seen == 40


if __name__ == "__main__":
    assert "site-packages" in raydata.__file__, "this is the checkout, not a wheel"
    assert kernel.available(), "the wheel has no kernel"
    with tempfile.TemporaryDirectory() as home, contextlib.chdir(home):
        draw_inputs()
        run("images photos --out parquet --dry-run")
        for format in ("parquet", "lmdb", "hdf5", "webdataset"):
            run(f"images photos --out {format} --format {format} --size 48")
            check_photos(format)
        if "--without-ray" not in sys.argv:
            run("images photos --out on-ray --size 48 --address local")
            check_photos("on-ray")
        for line in ("status parquet", "dedup parquet", "report parquet --out report.html"):
            run(line)
        run("videos videos --out clips --clip-len 8 --size 32 --encode h264")
        assert raydata.open_dataset("clips")[0]["clip"].shape == (3, 8, 32, 32)
    print(f"raydata {raydata.__version__} did its main job.")
