"""The ground truth, sent through a build, a reader and `to_coco`, is a perfect prediction."""

import json

import numpy as np
import pytest
import torch
from support import objects
from support.layouts import build, run
from support.objects import as_prediction, dataset, mean_precision, source
from torchvision.transforms import v2

import raydata
from raydata import RaydataError


def results_of(data):
    return [each for sample in data for each in data.to_coco(sample["key"], as_prediction(sample))]


@pytest.mark.parametrize(
    "building, reading, orientation",
    [
        ({"fit": "none"}, {}, None),
        ({"encode": "keep"}, {}, 6),
        ({"fit": "pad", "size": 128}, {}, 5),
        ({"fit": "pad", "size": 50}, {"size": 33}, 2),
        ({"fit": "longest", "size": 45}, {"resize": 70}, 3),
        ({"fit": "shortest", "size": 150}, {}, 8),
        ({"fit": "stretch", "size": (140, 130)}, {"transform": v2.Resize((150, 200))}, 7),
    ],
)
def test_the_ground_truth_scores_one(tmp_path, building, reading, orientation):
    out = build(source(dataset(tmp_path, orientation)), tmp_path / "out", **building)
    results = results_of(raydata.open_dataset(out, **reading))
    assert mean_precision(objects.document(), results, "bbox") == 1
    assert mean_precision(objects.document(), results, "keypoints") == 1
    if building.get("size") not in (45, 50):
        assert mean_precision(objects.document(), results, "segm") >= 0.99


def test_a_models_output_for_a_padded_batch_with_other_classes(tmp_path):
    out = build(source(dataset(tmp_path)), tmp_path / "out", fit="none")
    data = raydata.open_dataset(out, classes=["boat", "kite", "sail"])
    results = []
    for batch in raydata.Loader(data, 4, pad=32, evaluate=True, workers=0):
        for at, key in enumerate(batch["key"]):
            found = as_prediction({name: values[at] for name, values in batch.items()})
            found["masks"] = 0.2 + 0.6 * found["masks"][:, None].to(torch.bfloat16)
            found |= {"labels": found["labels"] + 1, "scores": torch.rand(len(found["boxes"]))}
            results += data.to_coco(key, found, first_label=1)
    assert mean_precision(objects.document(), results, "segm") == 1
    assert data.to_coco("0.png", {"boxes": [[1, 2, 3, 4]], "labels": [0]}) == []
    assert data.to_coco("0.png", {"boxes": [], "labels": [], "masks": [], "keypoints": []}) == []


def test_a_tiles_objects_lead_back_to_its_scene(tmp_path, capsys):
    how = {"tile": 48, "overlap": 8, "fit": "none", "encode": "png", "size": None}
    data = raydata.open_dataset(build(source(dataset(tmp_path)), tmp_path / "out", **how))
    coco = objects.reference(objects.document())
    found = dict.fromkeys(coco.anns, 0)
    for sample in data:
        results = data.to_coco(sample["key"], as_prediction(sample))
        for number, result in zip(sample["box_ids"].tolist(), results, strict=True):
            assert result["image_id"] == coco.anns[number]["image_id"]
            found[number] |= objects.rle.decode(result["segmentation"])
    assert all(np.array_equal(found[n], coco.annToMask(coco.anns[n])) for n in found)
    run(capsys, "export", tmp_path / "out", "--out", tmp_path / "files")
    written = json.loads((tmp_path / "files/annotations.json").read_text())
    for part in ("images", "annotations"):
        assert len({each["id"] for each in written[part]}) == len(written[part])


def test_what_cannot_be_undone_is_refused(tmp_path):
    def mirrored(sample):
        boxes = sample["boxes"][:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [sample["width"], 0] * 2
        return sample | {"image": sample["image"][:, ::-1], "boxes": boxes}

    out, one = build(source(dataset(tmp_path)), tmp_path / "out"), {"boxes": [[1, 2, 3, 4]]}
    found = source(tmp_path, instances=False, keypoints=False)
    moved = build(found, tmp_path / "moved", transform=mirrored, fit="none")
    for data, key, prediction, message in [
        (raydata.open_dataset(out), "x", one | {"labels": [0]}, "no sample with the key 'x'"),
        (raydata.open_dataset(out), "0.png", one, "a dict of boxes and labels"),
        (raydata.open_dataset(out), "0.png", one | {"labels": [3]}, "first_label=1"),
        (raydata.open_dataset(out), "0.png", one | {"labels": [0, 1]}, "labels shaped"),
        (raydata.open_dataset(out, augment=True), "0.png", one | {"labels": [0]}, "augmentation"),
        (raydata.open_dataset(moved), "0.png", one | {"labels": [0]}, "build's transform"),
    ]:
        with pytest.raises(RaydataError, match=message):
            data.to_coco(key, prediction)


def test_export_writes_the_sources_ids_areas_and_shapes(tmp_path, capsys):
    out = build(source(dataset(tmp_path)), tmp_path / "out", fit="none", encode="png")
    run(capsys, "export", out, "--out", tmp_path / "files")
    written = objects.reference(json.loads((tmp_path / "files/annotations.json").read_text()))
    given = objects.reference(objects.document())
    assert written.imgs == given.imgs and written.cats == given.cats
    assert written.anns.keys() == given.anns.keys()
    for number, one in given.anns.items():
        for name in ("image_id", "category_id", "area", "iscrowd", "keypoints", "num_keypoints"):
            assert written.anns[number][name] == one[name]
        assert np.allclose(written.anns[number]["bbox"], one["bbox"], atol=1e-4)
        assert np.array_equal(written.annToMask(written.anns[number]), given.annToMask(one))


def test_an_append_brings_the_ids_of_its_categories(tmp_path):
    def more(given):
        given["categories"].append({"id": 95, "name": "flag"})
        given["images"].append({"id": 1, "file_name": "new.png"})
        given["annotations"].append({"image_id": 1, "category_id": 95, "bbox": [1, 1, 9, 9]})

    out = build(source(dataset(tmp_path)), tmp_path / "out", fit="none")
    more(given := json.loads((tmp_path / "coco.json").read_text()))
    (tmp_path / "coco.json").write_text(json.dumps(given))
    (tmp_path / "images/new.png").write_bytes((tmp_path / "images/3.png").read_bytes())
    data = raydata.open_dataset(build(source(tmp_path), out, fit="none", append=True))
    assert {each["category_id"] for each in results_of(data)} == {3, 18, 95}
