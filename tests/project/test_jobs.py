"""The scripts in jobs/ learn from what they build."""

import json
import os
import subprocess
import sys

import numpy as np
from PIL import Image
from support.films import film
from support.paths import PROJECT
from support.pictures import photo, photo_folder, put

import raydata

JOBS = PROJECT / "jobs"


def test_the_demo_prints_what_it_made(local_ray, tmp_path):
    words, env = [sys.executable, JOBS / "demo.py", tmp_path], {"RAY_ADDRESS": local_ray}
    output = subprocess.check_output(words, text=True, env=os.environ | env)
    assert "121 = 120 written + 1 failed" in output and "(8, 3, 224, 224)" in output


def test_a_stage_stores_the_embeddings_that_transformers_gives(dinov2, tmp_path):
    import torch
    from transformers import AutoImageProcessor, AutoModel

    put(photo_folder(tmp_path / "in", each=2) / "cat/bad.jpg", "junk")
    words = [sys.executable, JOBS / "embed_images.py", tmp_path / "in", tmp_path / "out"]
    assert json.loads(subprocess.check_output(words))["written"] == 4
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
    (metrics,) = script("train_video.py", tmp_path / "out", "--epochs", 4, "--batch-size", 4)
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
    (metrics,) = script("train_segmentation.py", tmp_path / "out", "--epochs", 6, "--batch-size", 4)
    assert metrics["scores"][-1] > max(metrics["scores"][0], 0.75)


def test_the_image_text_network_learns_which_caption_is_whose(script, site, t5, tmp_path):
    captions = ["a red barn", "waves at night", "two old bicycles", "snow"]
    rows = [f"{site.url}/ok/{n % 4},{captions[n % 4]}" for n in range(80)]
    table = put(tmp_path / "t.csv", "\n".join(["url,caption", *rows]))
    out = tmp_path / "out"
    script("build_urls.py", table, out, "--size", 32, "--text-encoder", t5, "--allow-private")
    words = ["--epochs", "5", "--batch-size", "8", "--decode", "gpu"]
    (metrics,) = script("train_image_text.py", out, "--val", out, *words)
    assert metrics["scores"][-1] > 0.7
