"""Outlines and keypoints are read as pycocotools and Ultralytics read them, and nothing is lost in
silence."""

import json

import numpy as np
import pytest
from PIL import Image
from support import objects
from support.checks import decoded, reasons
from support.layouts import archive, build, listing, run
from support.objects import dataset, masks_of, reference, source
from support.pictures import encoded, put

import raydata
from raydata import ImageFolder, RaydataError
from raydata.sources.metadata.boxes import annotation
from raydata.store.folder import DatasetFolder


def opened(found, out, **how):
    return raydata.open_dataset(build(found, out, **{"fit": "none", "encode": "png", **how}))


def counted(out):
    totals = {}
    for entry in DatasetFolder.at(out).finished().ledger():
        totals[entry.kind] = totals.get(entry.kind, 0) + entry.count
    return totals


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_coco_is_stored_as_pycocotools_reads_it(tmp_path, capsys, format):
    opened(source(dataset(tmp_path)), tmp_path / "out", format=format)
    run(capsys, "verify", tmp_path / "out")
    run(capsys, "convert", tmp_path / "out", "--out", tmp_path / "copy", "--format", "parquet")
    coco = reference(objects.document())
    for out in ("out", "copy"):
        data = raydata.open_dataset(tmp_path / out)
        for sample, image in zip(data, coco.dataset["images"], strict=True):
            given = coco.imgToAnns[image["id"]]
            assert np.array_equal(sample["instances"], masks_of(coco, image))
            assert sample["keypoints"].flatten(1).tolist() == [a["keypoints"] for a in given]
            assert sample["box_ids"].tolist() == [a["id"] for a in given]
            assert sample["box_areas"].tolist() == [a["area"] for a in given]
            assert sample["image_id"] == image["id"] and "to_original" not in sample
    assert counted(tmp_path / "out") == {}


def test_without_their_flags_outlines_and_keypoints_are_counted(tmp_path, capsys):
    words = "images", dataset(tmp_path) / "images", "--boxes", tmp_path / "coco.json"
    printed = run(capsys, *words, "--out", tmp_path / "out", "--fit", "none")
    assert "--instances keeps them" in printed and "--keypoints keeps them" in printed
    assert counted(tmp_path / "out") == {"outlines_dropped": 9, "keypoints_dropped": 8}
    again = *words, "--instances", "--keypoints", "--fit", "none", "--out"
    assert "--instances" in run(capsys, *again, tmp_path / "out", status=2)
    run(capsys, *again, tmp_path / "whole")
    assert "nothing to do" in run(capsys, *again, tmp_path / "whole")


@pytest.mark.parametrize(
    "change, loss",
    [
        ({"bbox": [4, 4, -3, 5]}, "bad_boxes"),
        ({"bbox": "none"}, "bad_boxes"),
        ({"bbox": [500, 4, 3, 5]}, "bad_boxes"),
        ({"category_id": 77}, "bad_boxes"),
        ({"segmentation": []}, "empty_instances"),
        ({"segmentation": [[1, 1, 5, 5]]}, "empty_instances"),
        ({"segmentation": [[1, 1, 5, 5, "x", 3]]}, "empty_instances"),
        ({"segmentation": [[1, 1, 5, 5, 1e12, 3]]}, "empty_instances"),
        ({"segmentation": [[1, 1, 5, 5, float("nan"), 3]]}, "empty_instances"),
        ({"segmentation": {"size": [80, 120], "counts": [5, 10**9]}}, "empty_instances"),
        ({"segmentation": {"size": [8, 12], "counts": [5, 91]}}, "empty_instances"),
        ({"segmentation": {"size": [80, 120], "counts": "é"}}, "empty_instances"),
        ({"keypoints": [1, 2, 2]}, "bad_keypoints"),
        ({"keypoints": ["a"] * 9}, "bad_keypoints"),
        ({"id": "first"}, "ids_dropped"),
    ],
)
def test_one_bad_part_costs_only_itself(tmp_path, change, loss):
    root = dataset(tmp_path, edit=lambda given: given["annotations"][0].update(change))
    sample = opened(source(root), tmp_path / "out")[0]
    assert counted(tmp_path / "out") == {loss: 1}
    assert len(sample["boxes"]) == len(sample["keypoints"]) == 3 - (loss == "bad_boxes")
    assert np.array_equal(sample["instances"][-2:], sample["image"][1:] // 255)


def test_an_object_without_a_bbox_gets_that_of_its_outline(tmp_path):
    root = dataset(tmp_path, edit=lambda given: [a.pop("bbox") for a in given["annotations"]])
    boxes = opened(source(root, instances=False), tmp_path / "out")[0]["boxes"].numpy()
    boxes[:, 2:] -= boxes[:, :2]
    assert np.allclose(boxes, [a["bbox"] for a in objects.document()["annotations"][:3]], atol=2)


def test_categories_with_other_keypoints_share_one_array(tmp_path):
    def edit(given):
        given["categories"][1]["keypoints"] = ["RightEar", "top", "LeftEar"]

    data = opened(source(dataset(tmp_path, edit=edit)), tmp_path / "out")
    kite, sail = (a["keypoints"] for a in objects.document()["annotations"][:2])
    points = data[0]["keypoints"].flatten(1).tolist()
    assert points[1] == sail + [0] * 6 and points[0][3:6] + points[0][9:] == kite
    kind = DatasetFolder.at(tmp_path / "out").finished().job.columns["keypoints"]
    assert kind.mirrored == (2, 1, 0, 4, 3)


@pytest.mark.parametrize("zipped", [False, True])
def test_panoptic_segments_become_instances(tmp_path, zipped):
    ids = np.zeros((30, 40), np.uint32)
    ids[:10], ids[5:20, 8:30] = 3_226_956, 7
    png = encoded(Image.fromarray(ids[..., None].view(np.uint8)[..., :3]), "png")
    if zipped:
        archive(tmp_path / "panoptic_val.zip", {"panoptic_val/0.png": png})
    else:
        put(tmp_path / "panoptic_val/0.png", png)
    segments = [
        {"id": 3_226_956, "category_id": 187, "bbox": [0, 0, 40, 10], "area": 290},
        {"id": 7, "category_id": 1, "bbox": [8, 5, 22, 15], "area": 330, "iscrowd": 1},
    ]
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(2)],
        "categories": [{"id": 1, "name": "person"}, {"id": 187, "name": "sky", "isthing": 0}],
        "annotations": [
            {"image_id": n, "file_name": f"{n}.png", "segments_info": segments} for n in range(2)
        ],
    }
    for n in range(2):
        put(tmp_path / f"images/{n}.jpg", encoded(Image.new("RGB", (40, 30))))
    file = put(tmp_path / "panoptic_val.json", json.dumps(document))
    (sample,) = opened(source(tmp_path, boxes=file, keypoints=False), tmp_path / "out")
    assert np.array_equal(sample["instances"], [ids == 3_226_956, ids == 7])
    assert sample["box_labels"].tolist() == [1, 0] and sample["box_crowd"].tolist() == [0, 1]
    assert "no 1.png" in decoded(source(tmp_path, boxes=file, keypoints=False))["1.jpg"].message


def yolo(root, lines, yaml=""):
    put(root / "images/0.png", encoded(Image.new("RGB", (100, 50)), "png"))
    put(root / "labels/0.txt", lines)
    if yaml:
        put(root / "data.yaml", f"names: [a, b]\n{yaml}")
    return lambda **flags: ImageFolder(root / "images", boxes=root / "labels", **flags)


def test_yolos_outlines_give_masks_and_boxes(tmp_path):
    found = yolo(tmp_path, "1 .1 .2 .5 .2 .5 .8 .1 .8\n0 .5 .5 .2 .2\n0 .1 .1 .2 .2 .3\n")
    sample = opened(found(instances=True), tmp_path / "out")[0]
    assert np.allclose(sample["boxes"], [[10, 10, 50, 40], [40, 20, 60, 30]])
    assert sample["instances"][0, 10:40, 10:50].all() and sample["instances"].sum() == 1200
    assert counted(tmp_path / "out") == {"bad_boxes": 1, "empty_instances": 1}
    assert len(opened(found(), tmp_path / "boxes")[0]["boxes"]) == 2
    assert counted(tmp_path / "boxes")["outlines_dropped"] == 1


@pytest.mark.parametrize(
    "points, yaml, mirrored",
    [
        (".1 .2 2 0 0 0 .3 .4 2", "kpt_shape: [3, 3]\nflip_idx: [2, 1, 0]", (2, 1, 0)),
        (".1 .2 0 0 .3 .4", "kpt_shape: [3, 2]\nkpt_names: {0: [l_eye, r_eye, nose]}", (1, 0, 2)),
        (".1 .2 2.000000 0 0 0 .3 .4 2", "", (0, 1, 2)),
        (".1 .2 0 0 .3 .4", "", (0, 1, 2)),
    ],
)
def test_yolos_poses_give_keypoints(tmp_path, points, yaml, mirrored):
    found = yolo(tmp_path, f"1 .5 .5 .8 .8 {points}\n", yaml)
    sample = opened(found(keypoints=True), tmp_path / "out")[0]
    assert np.allclose(sample["keypoints"], [[[10, 10, 2], [0, 0, 0], [30, 20, 2]]])
    assert np.allclose(sample["boxes"], [[10, 5, 90, 45]])
    kind = DatasetFolder.at(tmp_path / "out").finished().job.columns["keypoints"]
    assert kind.mirrored == mirrored
    assert counted(tmp_path / "out") == ({} if yaml else {"keypoints_unpaired": 0})


def test_a_flag_with_nothing_to_read_is_refused(tmp_path):
    found = yolo(tmp_path, "1 .5 .5 .8 .8\n")
    for flag, noun in (("instances", "outlines"), ("keypoints", "keypoints")):
        with pytest.raises(RaydataError, match=f"{flag} needs {noun}"):
            listing(found(**{flag: True}))
        with pytest.raises(RaydataError, match="goes with boxes"):
            ImageFolder(tmp_path, **{flag: True})


def test_objects_and_keypoints_past_their_limits_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(annotation, "MAX_OBJECTS", 2)
    assert reasons(decoded(yolo(tmp_path, "1 .5 .5 .8 .8\n" * 3)())) == {"0.png": "too_large"}
    with pytest.raises(RaydataError, match="2,000 keypoints are past the limit of 1,024"):
        listing(yolo(tmp_path, "1 .5 .5 .8 .8", "kpt_shape: [2000, 3]")(keypoints=True))
