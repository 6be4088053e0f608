"""Painted shapes with their outlines and keypoints, as COCO writes them, and pycocotools' view."""

import contextlib
import io
import json

import numpy as np
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from raydata import ImageFolder
from support.pictures import encoded, put

POINTS = ["top", "left_tip", "right_tip"]
CATEGORIES = [
    {"id": 18, "name": "kite", "keypoints": POINTS, "skeleton": [[1, 2], [1, 3]]},
    {"id": 3, "name": "sail", "keypoints": POINTS, "supercategory": "cloth"},
    {"id": 90, "name": "unused"},
]
SIZES = [(120, 80), (70, 110), (96, 96), (64, 48)]  # the last picture has no objects


def _annotation(number, image, random):
    """A kite, as one polygon, two polygons, or either form of run lengths."""
    size = np.array([image["width"], image["height"]])
    near, far = random.uniform(0.02, 0.45, 2) * size, random.uniform(0.25, 0.5, 2) * size
    corners = (near + far * [[0.4, 0], [0, 0.4], [0.6, 1], [1, 0.5]]).round(2)
    shape = [corners.ravel().tolist()]
    if number % 4 == 1:
        shape = [corners[:3].ravel().tolist(), corners[[0, 2, 3]].ravel().tolist()]
    pixels = rle.merge(rle.frPyObjects(shape, *size[::-1]))
    if number % 4 == 2:
        shape = {"size": pixels["size"], "counts": pixels["counts"].decode()}
    elif number % 4 == 3:
        flat = rle.decode(pixels).ravel("F")
        edges = np.flatnonzero(np.diff(flat, prepend=0, append=2))
        shape = {"size": pixels["size"], "counts": np.diff(edges, prepend=0).tolist()}
    points = np.column_stack([corners[[0, 1, 3]].round(), [2, 1, 2]]).astype(int)
    points[: {4: 1, 5: 3}.get(number, 0)] = 0
    low, high = corners.min(axis=0), corners.max(axis=0)
    return {
        "id": 900_100_000_000 + 7 * number,
        "image_id": image["id"],
        "category_id": CATEGORIES[number % 2]["id"],
        "bbox": [*low.tolist(), *(high - low).round(2).tolist()],
        "area": float(rle.area(pixels)) + 0.25,
        "iscrowd": int(number == 7),
        "segmentation": shape,
        "keypoints": points.ravel().tolist(),
        "num_keypoints": int((points[:, 2] > 0).sum()),
    }


def document():
    random = np.random.default_rng(1)
    images = [
        {"id": 50 - 9 * n, "file_name": f"{n}.png", "width": width, "height": height}
        for n, (width, height) in enumerate(SIZES)
    ]
    annotations = [_annotation(n, images[n // 3], random) for n in range(9)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": CATEGORIES}


def reference(given):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = json.loads(json.dumps(given))
        coco.createIndex()
    return coco


def masks_of(coco, image):
    masks = [coco.annToMask(each) for each in coco.imgToAnns[image["id"]]]
    return np.array(masks, np.uint8).reshape(-1, image["height"], image["width"])


def dataset(root, orientation=None, edit=None):
    """Each of a picture's three objects fills one of its channels. `edit` changes the JSON."""
    coco = reference(given := json.loads(json.dumps(document())))
    for image in given["images"]:
        pixels = np.zeros((3, image["height"], image["width"]), np.uint8)
        masks = masks_of(coco, image)
        pixels[: len(masks)] = 255 * masks
        picture = Image.fromarray(pixels.transpose(1, 2, 0))
        put(root / "images" / image["file_name"], encoded(picture, "png", orientation))
    if edit:
        edit(given)
    put(root / "coco.json", json.dumps(given))
    return root


def source(root, **arguments):
    arguments = {"boxes": root / "coco.json", "instances": True, "keypoints": True, **arguments}
    return ImageFolder(root / "images", **arguments)


def as_prediction(sample):
    names = {
        "boxes": "boxes",
        "labels": "box_labels",
        "masks": "instances",
        "keypoints": "keypoints",
    }
    return {name: sample[column] for name, column in names.items() if column in sample}


def mean_precision(given, results, kind):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = reference(given)
        scoring = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), kind)
        scoring.params.kpt_oks_sigmas = np.full(len(POINTS), 0.025)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return round(scoring.stats[0], 6)
