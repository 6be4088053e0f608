"""jobs/curate.py goes from URLs to a trained network."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image, ImageFilter
from support.pictures import photo, put

import raydata


@pytest.fixture
def served(tmp_path):
    """The address of the folder `www`."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_sharp_and_distinct_pictures_are_trained_on(script, served, tmp_path):
    rows = ["url,label", f"{served}/dead.png,red"]
    for n in range(12):
        colour, size = ("red", "blue")[n % 2], ((256, 128), (128, 256))[n // 6]
        picture = Image.blend(photo(*size, n), Image.new("RGB", size, colour), 0.3)
        files = {f"{n}.png": picture.filter(ImageFilter.GaussianBlur(20 if n < 2 else 0))}
        files |= {f"{n}-half.png": picture.reduce(2)} if n > 8 else {}
        for name, image in files.items():
            put(tmp_path / "www" / name, image)
            rows.append(f"{served}/{name},{colour}")
    table, out = put(tmp_path / "urls.csv", "\n".join(rows)), tmp_path / "out"
    words = "--allow-private --bucket-step 8 --epochs 1 --least-sharpness 40 --batch-size 16"
    counts, metrics = script("curate.py", out, "--val", out, "--urls", table, *words.split())
    assert counts == {"urls": 16, "failed": 1, "duplicates": 3, "good": 10}
    assert metrics["steps"] == 2  # one for the wide pictures, and one for the tall
    copies = raydata.open_dataset(out, filter="duplicate_of is not null")
    assert all(sample["url"].endswith("-half.png") for sample in copies)
