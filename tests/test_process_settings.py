"""Using raydata changes no setting of the user's process."""

import json
import subprocess
import sys

import pillow_heif
from support.films import film
from support.pictures import encoded, photo, put

PROGRAM = """
import csv, gc, json, logging, multiprocessing, os, random, resource, signal, socket, sys, warnings

import av, numpy, pillow_heif, pyarrow, pyarrow.compute, pyarrow.dataset, torch
from PIL import Image, ImageFile

Image.init()


def settings():
    loggers = [logging.getLogger(name) for name in (None, "raydata", "libav", "PIL")]
    limits = [name for name in dir(resource) if name.startswith("RLIMIT_")]
    found = {
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
        "truncated pictures": ImageFile.LOAD_TRUNCATED_IMAGES,
        "Pillow's formats": (sorted(Image.OPEN), sorted(Image.SAVE), sorted(Image.EXTENSION)),
        "HEIF's threads": pillow_heif.options.DECODE_THREADS,
        "PyAV's log": (av.logging.get_level(), av.logging.get_skip_repeated()),
        "threads": (torch.get_num_threads(), pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "csv": csv.field_size_limit(),
        "rlimits": [resource.getrlimit(getattr(resource, name)) for name in limits],
        "environment": dict(os.environ),
        "logging": [(log.level, log.handlers, log.propagate) for log in loggers],
        "warnings": warnings.filters,
        "imports": (sys.meta_path, sys.path),
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "numpy": numpy.geterr(),
        "random": (hash(random.getstate()), numpy.random.get_state()[1][:4], torch.initial_seed()),
        "Python": (os.getcwd(), gc.get_threshold(), socket.getdefaulttimeout()),
        "start method": multiprocessing.get_start_method(allow_none=True),
    }
    return {name: repr(value) for name, value in found.items()}


Image.MAX_IMAGE_PIXELS = 100  # every picture is past this user's limit
ImageFile.LOAD_TRUNCATED_IMAGES = True
warnings.simplefilter("error", Image.DecompressionBombWarning)
before = settings()

import raydata

source = raydata.ImageFolder("photos", list="list.csv")
built = raydata.build(source, "images", encode="keep", workers=0)
raydata.build(raydata.VideoFolder("videos"), "clips", size=16, clip_len=2, workers=1)
rows = [len(list(raydata.open_dataset(name, size=16))) for name in ("images", "clips")]
next(iter(raydata.Loader(raydata.open_dataset("images", size=16), 2)))
print(json.dumps([before, settings(), built["failures"], rows]))
"""


def test_a_build_and_a_read_leave_the_settings_as_they_were_and_do_not_depend_on_them(tmp_path):
    formats = "jpeg", "png", "webp", "tiff", "gif"
    files = {f"0.{name}": encoded(photo(40, 30), name, quality=None) for name in formats[3:]}
    files |= {f"0.{name}": encoded(photo(40, 30), name) for name in formats[:3]}
    files["cut.png"] = files["0.png"][:1000]
    for name, data in files.items():
        put(tmp_path / "photos" / name, data)
    pillow_heif.from_pillow(photo(40, 30)).save(tmp_path / "photos/0.heic")
    lines = [f"{name},a caption" for name in (*files, "0.heic")]
    put(tmp_path / "list.csv", "\n".join(["path,caption", *lines]))
    film(tmp_path / "videos/0.mp4", 4)
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    before, after, failures, rows = json.loads(done.stdout)
    assert (failures, rows) == ({"truncated": 1}, [6, 1])
    assert after == before
