"""Painted rectangles, with their boxes as COCO, Pascal VOC and YOLO write them."""

import json

import numpy as np
from PIL import Image

from raydata import ImageFolder
from support.pictures import encoded, put

SIZE = 96, 64
CLASSES = ["red", "green"]
# Each object is a rectangle that fills one channel.
OBJECTS = {"a": [(0, 8, 12, 40, 44), (1, 84, 4, 94, 30)], "b": [(1, 30, 20, 70, 60)], "c": []}
FORMS = {"coco": "coco.json", "voc": "voc", "yolo": "yolo"}


def painted(objects, size=SIZE):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for channel, left, top, right, bottom in objects:
        pixels[top:bottom, left:right, channel] = 255
    return Image.fromarray(pixels)


def annotate(root, objects, size=SIZE):
    """In all three forms. Green objects are crowds in COCO, and difficult in VOC."""
    images = [
        {"id": n, "file_name": f"{n}.png", "width": size[0], "height": size[1]} for n in objects
    ]
    annotations = [
        {
            "id": 0,
            "image_id": n,
            "category_id": 3 + 4 * c,
            "bbox": [x, y, r - x, b - y],
            "iscrowd": c,
        }
        for n, some in objects.items()
        for c, x, y, r, b in some
    ]
    categories = [{"id": 7, "name": "green"}, {"id": 3, "name": "red"}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    put(root / "coco.json", json.dumps(document))
    put(root / "obj.names", "red\ngreen\n")
    for name, some in objects.items():
        xml = "<annotation><size><width>{}</width><height>{}</height></size>".format(*size)
        lines = ""
        for c, x, y, r, b in some:
            xml += f"<object><name>{CLASSES[c]}</name><difficult>{c}</difficult><bndbox>"
            xml += f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            xml += f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox>"
            xml += "<part><name>hand</name></part></object>"
            shares = np.array([(x + r) / 2, (y + b) / 2, r - x, b - y]) / np.tile(size, 2)
            lines += f"{c} {' '.join(f'{share:.6f}' for share in shares)}\n"
        put(root / f"voc/{name}.xml", xml + "</annotation>")
        if lines:
            put(root / f"yolo/{name}.txt", lines)


def dataset(root, objects=OBJECTS, orientation=None):
    for name, some in objects.items():
        put(root / f"images/{name}.png", encoded(painted(some), "png", orientation))
    annotate(root, objects)
    return root


def source(root, form="coco", **arguments):
    return ImageFolder(root / "images", boxes=root / FORMS[form], **arguments)
