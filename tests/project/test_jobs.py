"""The scripts in jobs/ learn from what they build."""

import functools
import itertools
import json
import runpy
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from support import boxes, objects
from support.films import film
from support.layouts import build
from support.paths import PROJECT
from support.pictures import photo, photo_folder, put

import raydata

JOBS = PROJECT / "jobs"
HERE = "--workers", 0  # the tests of clusters start real workers


def test_the_demo_prints_what_it_made(local_ray, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo.py", str(tmp_path)])
    runpy.run_path(str(JOBS / "demo.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "121 = 120 written + 1 failed" in output and "(8, 3, 224, 224)" in output


def test_a_stage_stores_the_embeddings_that_transformers_gives(
    dinov2, tmp_path, monkeypatch, capsys
):
    from transformers import AutoImageProcessor, AutoModel

    put(photo_folder(tmp_path / "in", each=2) / "cat/bad.jpg", "junk")
    monkeypatch.setattr(sys, "argv", ["embed_images.py", f"{tmp_path}/in", f"{tmp_path}/out"])
    runpy.run_path(str(JOBS / "embed_images.py"), run_name="__main__")
    assert json.loads(capsys.readouterr().out)["written"] == 4
    samples = list(raydata.open_dataset(tmp_path / "out"))
    inputs = AutoImageProcessor.from_pretrained(dinov2)(
        [s["image"] for s in samples], return_tensors="pt"
    )
    wanted = AutoModel.from_pretrained(dinov2)(**inputs).pooler_output
    assert torch.allclose(raydata.collate(samples)["embedding"], wanted, atol=1e-3)


def test_the_video_network_learns_from_clips(script, tmp_path):
    for n in range(12):
        film(tmp_path / f"in/{'ab'[n % 2]}/{n}.mp4", 40, tint=2 * (n % 2))
    (built,) = script("build_videos.py", tmp_path / "in", tmp_path / "out", "--size", 32)
    assert built["rows"] == 48
    (metrics,) = script("train_video.py", tmp_path / "out", "--epochs", 4, "--batch-size", 4, *HERE)
    assert metrics["scores"][-1] == 1


def test_the_segmentation_networks_overlap_rises(script, tmp_path):
    for n in range(20):
        inside = np.zeros((48, 48), np.uint8)
        inside[n : n + 24, 20 - n : 44 - n] = 1
        put(
            tmp_path / f"x/{n}.png",
            Image.fromarray(np.where(inside[..., None], np.uint8([250, 20, 20]), photo(48, 48, n))),
        )
        put(tmp_path / f"y/{n}.png", Image.fromarray(inside))
    raydata.build(raydata.PairFolders(tmp_path / "x", tmp_path / "y"), tmp_path / "out", size=48)
    (metrics,) = script(
        "train_segmentation.py", tmp_path / "out", "--epochs", 6, "--batch-size", 4, *HERE
    )
    assert metrics["scores"][-1] > max(metrics["scores"][0], 0.75)


def test_the_image_text_network_learns_which_caption_is_whose(script, site, t5, tmp_path):
    captions = ["a red barn", "waves at night", "two old bicycles", "snow"]
    rows = [f"{site.url}/ok/{n % 4},{captions[n % 4]}" for n in range(80)]
    table = put(tmp_path / "t.csv", "\n".join(["url,caption", *rows]))
    out = tmp_path / "out"
    script("build_urls.py", table, out, "--size", 32, "--text-encoder", t5, "--allow-private")
    words = ["--epochs", "5", "--batch-size", "8", "--decode", "gpu", *HERE]
    (metrics,) = script("train_image_text.py", out, "--val", out, *words)
    assert metrics["scores"][-1] > 0.7


def test_a_validation_set_that_was_built_apart_is_scored_with_the_training_classes(
    script, tmp_path
):
    for side, colours in (("train", ["blue", "red"]), ("val", ["red"])):
        for colour, n in itertools.product(colours, range(8)):
            picture = Image.blend(photo(32, 32, n), Image.new("RGB", (32, 32), colour), 0.8)
            put(tmp_path / f"{side}-photos/{colour}/{n}.png", picture)
        source = raydata.ImageFolder(tmp_path / f"{side}-photos", class_depth=1)
        raydata.build(source, tmp_path / side, size=32, workers=0)
    words = tmp_path / "train", "--val", tmp_path / "val", "--batch-size", 8, "--lr", 0.001, *HERE
    script("train_classifier.py", *words, "--epochs", 1)
    (metrics,) = script("train_classifier.py", *words, "--epochs", 4)
    assert metrics["scores"][-1] == 1 and metrics["resumed_at"]["epoch"] == 1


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
    counts, metrics = script("curate.py", out, "--val", out, "--urls", table, *words.split(), *HERE)
    assert counts == {"urls": 16, "failed": 1, "duplicates": 3, "good": 10}
    assert metrics["steps"] == 2  # one for the wide pictures, and one for the tall
    copies = raydata.open_dataset(out, filter="duplicate_of is not null")
    assert all(sample["url"].endswith("-half.png") for sample in copies)


def test_the_detector_learns_to_find_squares(script, tmp_path):
    places = np.random.default_rng(0).integers(0, 30, (48, 2)).tolist()
    objects = {str(n): [(n % 2, x + 16, y, x + 48, y + 32)] for n, (x, y) in enumerate(places)}
    out = build(boxes.source(boxes.dataset(tmp_path, objects)), tmp_path / "out", size=32)
    words = ["--epochs", "6", "--batch-size", "8", "--lr", "0.003", *HERE]
    scores = script("train_detector.py", out, "--val", out, *words)[-1]["scores"]
    assert scores[-1] > max(scores[0], 0.3), scores


def test_mask_r_cnn_learns_outlines_and_reports_both_precisions(script, tmp_path):
    out = build(objects.source(objects.dataset(tmp_path)), tmp_path / "out", fit="none")
    words = ["--model", "maskrcnn_small", "--size", 64, "--epochs", 40, "--batch-size", 2, *HERE]
    first, *_, last, metrics = script("train_detector.py", out, "--val", out, *words)
    assert last["mAP"]["bbox"] > first["mAP"]["bbox"] + 0.05, last
    assert metrics["scores"][-1] == last["mAP"]["segm"] > first["mAP"]["segm"] + 0.02
