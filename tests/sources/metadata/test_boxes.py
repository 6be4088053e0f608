"""Boxes stay on their objects, whichever way they were written and the picture is cut."""

import base64
import re

import numpy as np
import pyarrow as pa
import pytest
from support.boxes import CLASSES, FORMS, OBJECTS, SIZE, annotate, dataset, painted, source
from support.checks import decoded, manifest, reasons
from support.layouts import build, column, files, listing, run, values
from support.pictures import opened, put

import raydata
from raydata import ImageFolder, RaydataError


def check_on_objects(sample, classes=CLASSES):
    """Against the pixels, to within one."""
    names = [classes[label] for label in sample["box_labels"]]
    assert len(sample["boxes"]) == len(names) == len(sample["box_crowd"])
    for channel, name in enumerate(CLASSES):
        rows, columns = np.nonzero(sample["image"][channel].numpy() > 127)
        if len(rows):
            painted_box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
            assert np.abs(sample["boxes"][names.index(name)].numpy() - painted_box).max() <= 1
        elif name in names:
            box = sample["boxes"][names.index(name)]
            assert min(box[2:] - box[:2]) <= 1


@pytest.mark.parametrize("form", FORMS)
def test_the_three_forms_give_the_same_boxes(tmp_path, form):
    data = raydata.open_dataset(
        build(source(dataset(tmp_path), form), tmp_path / "out", fit="none")
    )
    assert data.classes == (sorted(CLASSES) if form == "voc" else CLASSES)
    for sample, objects in zip(data, OBJECTS.values(), strict=True):
        wanted = np.array(objects).reshape(-1, 5)
        assert np.allclose(sample["boxes"], wanted[:, 1:], atol=0.01)
        assert [data.classes[n] for n in sample["box_labels"]] == [CLASSES[n] for n in wanted[:, 0]]
        assert sample["box_crowd"].tolist() == [form == "coco" and n == 1 for n in wanted[:, 0]]
        assert sample["box_difficult"].tolist() == [form == "voc" and n == 1 for n in wanted[:, 0]]


@pytest.mark.parametrize("fit", ["crop", "shortest", "longest", "pad", "stretch", "none", "keep"])
def test_boxes_follow_every_fit(tmp_path, fit):
    how = {"encode": "keep"} if fit == "keep" else {"fit": fit, "encode": "png"}
    samples = list(
        raydata.open_dataset(build(source(dataset(tmp_path)), tmp_path / "out", size=45, **how))
    )
    for sample in samples:
        check_on_objects(sample)
    assert samples[0]["box_labels"].tolist() == ([0] if fit == "crop" else [0, 1])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_follow_exif_turns(tmp_path, orientation):
    root = dataset(tmp_path, {"a": OBJECTS["a"]}, orientation)
    out = build(source(root), tmp_path / "out", size=48, fit="pad", encode="png")
    check_on_objects(raydata.open_dataset(out)[0])
    (stored,) = decoded(source(root, "yolo", box_frame="stored"), fit="none")["a.png"]
    size = stored["width"], stored["height"]
    upright = np.frombuffer(stored["boxes"], np.float32).reshape(2, 4).round().astype(int)
    # Drawn on the upright photo: YOLO's are taken so, and the size can show it for the others.
    annotate(root, {"a": [(n, *box) for n, box in enumerate(upright.tolist())]}, size)
    for form in FORMS if orientation > 4 else ["yolo"]:
        out = build(source(root, form, classes=CLASSES), tmp_path / form.upper(), encode="keep")
        check_on_objects(raydata.open_dataset(out)[0])


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_a_readers_crops_and_flips_move_boxes_and_drop_their_labels(tmp_path, capsys, format):
    how = {"size": SIZE, "fit": "stretch", "encode": "raw" if format == "hdf5" else "png"}
    out = build(source(dataset(tmp_path)), tmp_path / "out", format=format, **how)
    run(capsys, "verify", out)
    data, counts = raydata.open_dataset(out, size=32, augment=True, scale=(0.3, 1)), set()
    for epoch in range(8):
        data.set_epoch(epoch)
        for sample in data:
            check_on_objects(sample)
        counts.add(len(data[0]["boxes"]))
    assert counts >= {1, 2}
    batch = raydata.collate([data[1], data[1]])  # as many boxes in each, and still a list
    assert all(type(batch[n]) is list for n in ("boxes", "box_labels", "box_crowd"))
    run(capsys, "convert", out, "--out", tmp_path / "copy", "--format", "parquet")
    assert values(tmp_path / "copy", "boxes") == values(out, "boxes")


@pytest.mark.parametrize("layout", ["darknet", "images/train", "train/images"])
def test_darknets_and_ultralytics_layouts(tmp_path, layout):
    for split, line in (("train", "1 .5 .5 .5 .5"), ("val", "")):
        folder = layout.replace("train", split).replace("darknet", f"obj/{split}")
        files(tmp_path, f"{folder}/1.jpg")
        put(tmp_path / folder.replace("images", "labels") / "1.txt", line)
    put(tmp_path / "data.yaml", "names:\n  0: yes\n  1: no\n")
    for boxes in (tmp_path, tmp_path / "data.yaml"):
        found = ImageFolder(tmp_path, boxes=boxes)
        assert list(column(found, "box_labels").values()) == [[1], []]
        assert list(column(found, "split").values()) == ["train", "val"]
        assert (
            listing(found).classes == ["yes", "no"] and "caption" not in listing(found).schema.names
        )


@pytest.mark.parametrize(
    "form, name, old, new, reason",
    [
        ("coco", "coco.json", "[30, 20, 40, 40]", "[30, 20, -4, 40]", "bad_annotation"),
        ("coco", "coco.json", "[30, 20, 40, 40]", "null", "bad_annotation"),
        ("coco", "coco.json", "[30, 20, 40, 40]", "[300, 20, 40, 40]", "bad_annotation"),
        ("coco", "coco.json", '"b", "category_id": 7', '"b", "category_id": 9', "bad_annotation"),
        ("voc", "voc/b.xml", "</annotation>", "", "bad_annotation"),
        ("voc", "voc/b.xml", "<xmin>31", "<xmin>thirty", "bad_annotation"),
        ("voc", "voc/b.xml", "<width>96", "<width>960", "size_mismatch"),
        ("yolo", "yolo/b.txt", "1 0.", "2 0.", "bad_annotation"),
        ("yolo", "yolo/b.txt", "1 0.", "1 50.", "bad_annotation"),
    ],
)
def test_a_bad_annotation_is_a_failure_that_names_it(tmp_path, form, name, old, new, reason):
    put(dataset(tmp_path) / name, (tmp_path / name).read_text().replace(old, new))
    results = decoded(source(tmp_path, form))
    assert reasons(results) == {"b.png": reason} and name in results["b.png"].message


def test_annotations_of_other_images_are_refused(tmp_path):
    files(dataset(tmp_path), "other/z.jpg")
    for name in FORMS.values():
        with pytest.raises(RaydataError, match="z.jpg|'a.png'"):
            listing(ImageFolder(tmp_path / "other", boxes=tmp_path / name))


@pytest.mark.parametrize("form", FORMS)
def test_an_edited_annotation_is_named_and_costs_one_shard(tmp_path, capsys, form):
    objects = {"a": [(0, 8, 12, 40, 44)], "b": [(0, 30, 20, 70, 60)], "c": []}
    root, out = dataset(tmp_path / "in", objects), tmp_path / "out"
    words = "images", root / "images", "--boxes", root / FORMS[form], "--out", out
    words += "--fit", "none", "--shard-size", 1
    run(capsys, *words)
    annotate(root, objects)
    assert "nothing to do" in run(capsys, *words)
    annotate(root, objects | {"b": [(1, 30, 20, 70, 61)]})
    assert re.search(
        r"b.png in \S+(coco.json|b.xml|b.txt) has changed", run(capsys, *words, status=2)
    )
    assert "2 of the shards were there already" in run(capsys, *words, "--update")
    assert values(out, "box_labels") == {"a.png": [0], "b.png": [1], "c.png": []}
    put(root / "images/d.png", painted([]))
    annotate(root, objects | {"b": [(1, 30, 20, 70, 61)], "d": [(1, 1, 2, 3, 4)]})
    assert "3 of the shards were there already" in run(capsys, *words, "--append")
    before = manifest(out)
    (out / "part-00001.parquet").unlink()
    run(capsys, "verify", out, "--repair", "--workers", 0)
    assert manifest(out) == before and values(out, "box_labels")["d.png"] == [1]


def test_transforms_and_stages_see_boxes_as_arrays(tmp_path):
    def first_only(sample):
        return sample | {n: sample[n][:1] for n in sample if n.startswith("box")}

    def widths(batch):
        return {"wide": [float((boxes[:, 2] - boxes[:, 0]).sum()) for boxes in batch["boxes"]]}

    stage = raydata.Stage(widths, columns={"wide": pa.float32()}, inputs=["boxes"])
    how = {"transform": first_only, "stages": [stage], "fit": "none"}
    out = build(source(dataset(tmp_path)), tmp_path / "out", **how)
    assert values(out, "wide") == {"a.png": 32, "b.png": 40, "c.png": 0}


def test_the_report_draws_the_boxes_and_counts_them(tmp_path, capsys):
    put(tmp_path / "images/a.png", painted([], (160, 160)))
    annotate(tmp_path, {"a": [(0, 40, 40, 120, 120)]}, (160, 160))
    out = build(source(tmp_path), tmp_path / "out", fit="none")
    run(capsys, "report", out, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    picture = np.asarray(opened(base64.b64decode(re.search('base64,([^"]+)', page)[1])))
    assert picture[80, 40, 0] > 150 and picture[80, 80].max() < 20 and picture[20, 20].max() < 20
    assert '"label">red<' in page and "the class green has no examples" in page


def test_boxes_survive_a_users_own_pipeline(local_ray, tmp_path):
    root = dataset(tmp_path)
    out = build(source(root), tmp_path / "out", size=32, encode="png")
    raydata.write(raydata.read_dataset(out, decode=False), tmp_path / "copy", format="webdataset")
    references = raydata.read_images(root / "images", boxes=root / "coco.json")
    settings = {"fn_constructor_kwargs": {"size": 32, "encode": "png"}, "concurrency": 1}
    raydata.write(references.map_batches(raydata.DecodeImages, **settings), tmp_path / "own")
    for copy in (tmp_path / "copy", tmp_path / "own"):
        assert manifest(copy)["column_types"] == manifest(out)["column_types"]
        assert values(copy, "boxes", size=8) == values(out, "boxes", size=8)
