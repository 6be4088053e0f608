"""Read COCO with masks, a random crop and a flip, beside torchvision's `CocoDetection`.

Both read the same JPEG bytes: the photos, saved at COCO's size. The outlines are drawn at random,
with about COCO's number, sizes and corners.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import PEER_SCRIPTS, RAYDATA, Figures, measure, report

OBJECTS, CORNERS, CLASSES = 7.3, 28, 80  # the first is a mean


def annotation(size: tuple[int, int], random: np.random.Generator) -> dict[str, object]:
    """Half of them are under 45 pixels across, and a quarter over 96."""
    radius = min(random.lognormal(np.log(25), 1.1), min(size) / 2)
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    lengths = radius * random.uniform(0.75, 1.25, CORNERS)
    centre = random.uniform(radius, np.array(size) - radius + 1e-6)
    corners = (centre + (lengths * [np.cos(angles), np.sin(angles)]).T).clip(0, size).round(2)
    low, high = corners.min(axis=0), corners.max(axis=0)
    return {
        "category_id": int(random.integers(CLASSES)) + 1,
        "bbox": [*low.tolist(), *(high - low).tolist()],
        "area": np.pi * radius**2,
        "iscrowd": 0,
        "segmentation": [corners.ravel().tolist()],
    }


def write_dataset(photos: list[Path], count: int) -> Path:
    (folder := inputs.fresh("instances")).joinpath("images").mkdir(parents=True)
    random, images, annotations = np.random.default_rng(0), [], []
    for number in range(count):
        file = folder / f"images/{number}.jpg"
        if number < len(photos):
            photo = Image.open(photos[number]).convert("RGB")
            size = [round(side * 640 / max(photo.size)) for side in photo.size]
            photo.resize(size).save(file, quality=95)
        else:
            file.hardlink_to(folder / f"images/{number % len(photos)}.jpg")
        width, height = Image.open(file).size
        images.append({"id": number, "file_name": file.name, "width": width, "height": height})
        for _ in range(random.geometric(1 / OBJECTS)):
            ids = {"id": len(annotations) + 1, "image_id": number}
            annotations.append(ids | annotation((width, height), random))
    categories = [{"id": n + 1, "name": f"class {n}"} for n in range(CLASSES)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(document))
    return folder


def main(arguments: argparse.Namespace) -> None:
    folder = write_dataset(inputs.smallest(arguments.photos), (arguments.counts or [400])[0])
    annotated = folder / "images", "--boxes", folder / "instances.json", "--instances"
    measure([*RAYDATA, "images", *annotated, "--encode", "keep", "--out", folder / "shards"])
    done = measure([sys.executable, PEER_SCRIPTS / "instances.py", folder, arguments.rounds])
    for title, rates in json.loads(done.output.splitlines()[-1]).items():
        report(title, "samples", {name: Figures(own) for name, own in rates.items()})
