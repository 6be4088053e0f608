"""Each format of boxes is read as its owner defines it, and what is left out is told."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.checks import failures
from support.layouts import build, column, files, keys, listing, told, values
from support.pictures import encoded, photo, put

from raydata import ImageFolder, RaydataError, UrlTable

XML = """<annotation><object><name>pole</name><bndbox>
<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object></annotation>"""


def test_vocs_pixels_count_from_1_and_include_both_ends(tmp_path):
    files(tmp_path / "in", "thin.jpg", "edge.jpg")
    put(tmp_path / "xml/thin.xml", XML.format(5, 1, 5, 30))
    put(tmp_path / "xml/edge.xml", XML.format(0, 0, 40, 30))
    put(tmp_path / "xml/lost.xml", XML.format(1, 1, 2, 2))
    source = ImageFolder(tmp_path / "in", boxes=tmp_path / "xml")
    boxes = values(build(source, tmp_path / "out", fit="none"), "boxes")
    assert boxes == {"thin.jpg": [[4, 0, 5, 30]], "edge.jpg": [[0, 0, 40, 30]]}
    assert told(source) == ".xml files named like no input: 1, such as lost.xml"


def yolo(root, *names):
    for name in names:
        files(root, f"{name}.jpg")
        put(root / f"{name.replace('images', 'labels')}.txt", "2 0.5 0.5 0.2 0.2\n")


@pytest.mark.parametrize("boxes", ["data.yaml", "."])
def test_a_data_yaml_gives_the_splits_and_a_repeated_name_shifts_no_class(tmp_path, boxes):
    yolo(tmp_path, "images/0", "images/1", "images/2")
    put(tmp_path / "a.txt", "./images/0.jpg\n")
    put(tmp_path / "b.txt", f"{tmp_path}/images/1.jpg\r\n\r\n")
    put(tmp_path / "data.yaml", "path: .\ntrain: a.txt\nval: [b.txt]\nnames: [crane, crane, truck]")
    source = ImageFolder(tmp_path / "images", boxes=tmp_path / boxes)
    out = build(source, tmp_path / "out")
    assert values(out, "box_labels") == {"0.jpg": [2], "1.jpg": [2]}
    assert (keys(out, split="train"), keys(out, split="val")) == ({"0.jpg"}, {"1.jpg"})
    assert "in no split of data.yaml, left out: 1" in told(source) and "crane (1)" in told(source)


@pytest.mark.parametrize(
    "where, text",
    [
        ("cfg/x.yaml", "path: ../set\ntrain: [a/images, b/images]\nval: c/images\ntest:"),
        ("set/data.yaml", "train: [../a/images, ../b/images]\nval: ../c/images"),
        ("set/data.yaml", "path: /elsewhere/set\ntrain: [a/images, b]\nvalidation: c/images"),
    ],
)
def test_a_data_yaml_finds_its_folders(tmp_path, where, text):
    yolo(tmp_path / "set", "a/images/0", "b/images/1", "c/images/2")
    put(tmp_path / where, text + "\nnames: {0: a, 1: b, 2: c}")
    source = ImageFolder(tmp_path / "set", boxes=tmp_path / where)
    assert [name[:3] for name in column(source, "split").values()] == ["tra", "tra", "val"]
    assert list(column(source, "box_labels").values()) == [[2]] * 3 and not told(source)


def test_an_image_in_two_splits_of_a_data_yaml_is_told(tmp_path):
    yolo(tmp_path, "images/0")
    put(tmp_path / "data.yaml", "train: images\nval: images\nnames: [a, b, c]")
    assert "several splits" in told(ImageFolder(tmp_path / "images", boxes=tmp_path / "data.yaml"))


def test_what_a_coco_file_holds_beside_boxes_is_counted(tmp_path):
    files(tmp_path / "in", "0.jpg")
    box = {"image_id": 1, "category_id": 5, "bbox": [1, 1, 5, 5]}
    annotations = [
        {**box, "segmentation": [[1, 1, 6, 1, 6, 6]], "keypoints": [2, 2, 2]},
        {**box, "segmentation": {"counts": "x", "size": [30, 40]}, "keypoints": [0, 0, 0]},
        {**box, "segmentation": []},
        {**box, "image_id": 9},
        {"image_id": 1, "file_name": "0.png", "segments_info": [{"id": 1}, {"id": 2, **box}]},
    ]
    document = {
        "images": [{"id": 1, "file_name": "0.jpg"}],
        "categories": [{"id": 5, "name": "person"}],
        "annotations": annotations,
    }
    source = ImageFolder(tmp_path / "in", boxes=put(tmp_path / "x.json", json.dumps(document)))
    assert {entry.kind: entry.count for entry in listing(source).ledger} == {
        "outlines_dropped": 3,
        "keypoints_dropped": 1,
        "bad_boxes": 1,
        "stray_annotations": 1,
    }


def hub(root, *cells, **columns):
    for number in range(len(cells)):
        put(root / f"{number}.jpg", encoded(photo(64, 32)))
    rows = [{"file_name": f"{n}.jpg", "objects": c, **columns} for n, c in enumerate(cells)]
    put(root / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    return root


@pytest.mark.parametrize(
    "cell, options",
    [
        ({"bbox": [[20, 8, 12, 4]], "categories": [1]}, {}),
        ([{"bbox": [20, 8, 12, 4], "category": 1}], {}),
        (
            {"bbox": [[20, 8, 32, 12]], "label": ["b"]},
            {"box_format": "xyxy", "classes": ["a", "b"]},
        ),
    ],
)
def test_hugging_faces_objects_move_with_the_picture(tmp_path, cell, options):
    source = ImageFolder(hub(tmp_path / "in", cell, None), **options)
    out = build(source, tmp_path / "out", size=(32, 16))
    assert values(out, "boxes") == {"0.jpg": [[10, 4, 16, 6]], "1.jpg": []}
    assert values(out, "box_labels") == {"0.jpg": [1], "1.jpg": []} and not told(source)
    assert "objects" not in pq.read_schema(next(out.glob("*.parquet"))).names


def test_objects_that_make_no_boxes_fail_their_row_alone(tmp_path):
    good = {"bbox": [[1, 1, 2, 2]], "category": [0]}
    root = hub(tmp_path / "in", good, {**good, "category": [0, 1]}, {**good, "bbox": [[1, 2]]})
    out = build(ImageFolder(root), tmp_path / "out", fit="none")
    assert keys(out) == {"0.jpg"}
    assert [row["reason"] for row in failures(out).values()] == ["bad_annotation"] * 2


@pytest.mark.parametrize(
    "cell, columns, words, are_boxes",
    [
        ({"bbox": [[1, 1, 9, 9]], "area": [81]}, {}, "fields area of objects", True),
        ({"bbox": [[1, 1, 9, 9]] * 8}, {}, "--box-format xyxy", True),
        ({"bbox": [[0.5, 0.5, 0.1, 0.1]]}, {}, "not pixels", False),
        ({"bbox": [[1, 1, 9, 9]]}, {"label": "day"}, "--box-format xywh", False),
    ],
)
def test_what_is_assumed_of_objects_is_told(tmp_path, cell, columns, words, are_boxes):
    root = hub(tmp_path, cell, **columns)
    assert words in told(ImageFolder(root))
    assert ("objects" not in listing(ImageFolder(root)).schema.names) == are_boxes
    kept = listing(ImageFolder(root, box_format="none"))
    assert pa.types.is_struct(kept.schema.field("objects").type) and not kept.ledger


def test_objects_that_came_as_text_are_told(tmp_path):
    assert "cells are text" in told(ImageFolder(hub(tmp_path, {"bbox": [["n/a", 1, 9, 9]]})))


def test_a_box_format_needs_objects(tmp_path):
    with pytest.raises(RaydataError, match="box_format needs a table"):
        listing(ImageFolder(files(tmp_path, "0.jpg"), box_format="xyxy"))


def hub_parquet(path, names, *objects):
    """As `datasets` itself writes a detection dataset."""
    import datasets

    each = {
        "bbox": datasets.List(datasets.Value("float32")),
        "category": datasets.ClassLabel(names=names),
    }
    features = {
        "image": datasets.Image(),
        "objects": {n: datasets.List(k) for n, k in each.items()},
    }
    images = [{"bytes": encoded(photo(64, 32, seed)), "path": None} for seed in range(len(objects))]
    rows = {"image": images, "objects": list(objects)}
    datasets.Dataset.from_dict(rows, datasets.Features(features)).to_parquet(path)


def test_the_objects_of_parquet_tables_become_boxes_with_each_tables_class_names(tmp_path):
    one, none = {"bbox": [[20, 8, 12, 4]], "category": [1]}, {"bbox": [], "category": []}
    hub_parquet(tmp_path / "in/test.parquet", ["mask", "glove"], one, none)
    hub_parquet(tmp_path / "in/train.parquet", ["glove", "gown"], one)
    source = UrlTable(tmp_path / "in", image_col="image")
    out = build(source, tmp_path / "out", size=(32, 16))
    assert list(values(out, "boxes").values()) == [[[10, 4, 16, 6]], [], [[10, 4, 16, 6]]]
    assert list(values(out, "box_labels").values()) == [[1], [], [2]]
    assert listing(source).classes == ["mask", "glove", "gown"] and not told(source)
    assert len(keys(out, split="train")) == 1
    assert (
        "objects"
        in listing(UrlTable(tmp_path / "in", image_col="image", box_format="none")).schema.names
    )
