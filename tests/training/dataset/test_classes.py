"""`classes=` renumbers labels by name, and a mixture's classes agree or its user is told."""

import json
import pickle
import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support.datasets import dataset_of
from support.films import film
from support.layouts import build, files, values
from support.pictures import put
from torch.utils.data import DataLoader

import raydata
from raydata import EpochSampler, ImageFolder, Loader, RaydataError, open_dataset
from raydata.columns import Key, Label, Value
from raydata.columns.roles import LabelSet, Number

WANTED = ["dog", "cat", "bee", "ant"]


def labelled(out, classes, labels, kind=None):
    rows = [{"key": f"{out.name}{n}", "label": label} for n, label in enumerate(labels)]
    return dataset_of(out, {"key": Key(), "label": kind or Label()}, rows, classes=classes).uri


def labels(path, **options):
    return list(values(path, "label", **options).values())


def are_right(batches):
    pairs = [pair for batch in batches for pair in zip(batch["key"], batch["label"], strict=True)]
    return pairs and all(WANTED[label] == key.partition("/")[0] for key, label in pairs)


def test_boxes_of_two_coco_files_get_the_same_labels(tmp_path):
    for side, names in (("train", {1: "axe", 2: "bolt"}), ("val", {2: "bolt"})):
        coco = {
            "images": [{"id": 1, "file_name": "0.jpg"}],
            "categories": [{"id": n, "name": name} for n, name in names.items()],
            "annotations": [{"image_id": 1, "category_id": n, "bbox": [9, 9, 9, 9]} for n in names],
        }
        boxes = put(tmp_path / f"{side}.json", json.dumps(coco))
        build(ImageFolder(files(tmp_path / "in", "0.jpg"), boxes=boxes), tmp_path / side)
    train = open_dataset(tmp_path / "train")
    assert train[0]["box_labels"].tolist() == [0, 1]
    assert open_dataset(tmp_path / "val")[0]["box_labels"].tolist() == [0]
    for classes in (train.classes, tmp_path / "train", put(tmp_path / "names.txt", "axe\nbolt\n")):
        val = open_dataset(tmp_path / "val", classes=classes)
        assert val.classes == ["axe", "bolt"] and val[0]["box_labels"].tolist() == [1]
    with pytest.raises(RaydataError, match="classes lacks 'axe', which rows of .*train have"):
        open_dataset(tmp_path / "train", classes=["bolt"])


def test_single_and_several_labels_are_renumbered_and_no_label_stays_none(tmp_path):
    single = labelled(tmp_path / "single", ["ant", "cat"], [0, 1, None, -1])
    assert labels(single, classes=WANTED) == [3, 1, -1, -1]
    with pytest.raises(RaydataError, match="labels outside its 2 classes"):
        open_dataset(labelled(tmp_path / "odd", ["ant", "cat"], [255]), classes=WANTED)
    several = labelled(tmp_path / "several", ["ant", "cat"], [[0, 1], [], None], LabelSet())
    assert labels(several, classes=WANTED) == [[0, 1, 0, 1], [0] * 4, [-1] * 4]
    assert labels(several, classes=["cat"], filter="not label = 'ant'") == [[0]]


def test_a_class_that_the_list_lacks_matters_only_if_a_selected_row_has_it(tmp_path):
    path = labelled(tmp_path / "d", ["ant", "Cat", "fox", "unused"], [0, 1, 2])
    with pytest.raises(RaydataError, match=r"lacks 'Cat' \(and 'fox'\).*it has 'cat'"):
        open_dataset(path, classes=WANTED)
    with pytest.raises(RaydataError, match="lacks 'fox', .*filter"):
        open_dataset(path, classes=WANTED, filter="label != 'Cat'")
    assert labels(path, classes=WANTED, filter="label not in ('Cat', 'fox')") == [3]
    assert labels(path, classes=WANTED, filter=pc.field("label") == 3) == [3]
    assert labels(path, classes=WANTED, filter="label = 'dog'") == []
    assert len(open_dataset(path, classes=WANTED, columns=["key"])) == 3


def test_splits_balance_states_pickles_and_samplers_have_the_new_labels(shards):
    options = {"columns": ["key", "label"], "split": "train", "stratify": True}
    data, plain = open_dataset(shards, classes=WANTED, **options), open_dataset(shards, **options)
    assert are_right(DataLoader(data, batch_sampler=EpochSampler(data, 50)))
    before, resumed = Loader(plain, 50, balance="label"), Loader(data, 50, balance="label")
    next(rest := iter(before))
    resumed.load_state_dict(before.state_dict())
    batches = list(pickle.loads(pickle.dumps(resumed)))
    assert are_right(batches) and [b["key"] for b in batches] == [b["key"] for b in rest]


def test_labels_that_annotate_gave_are_renumbered_too(tmp_path):
    out = build(ImageFolder(files(tmp_path / "in", "ant/0.jpg", "cat/0.jpg")), tmp_path / "out")
    table = put(tmp_path / "fixes.csv", "key,label\nant/0.jpg,dog\n")
    raydata.annotate(out, table=table, workers=0)
    assert labels(out, classes=["dog", "cat"]) == [0, 1]


def test_video_files_are_renumbered(tmp_path):
    for name in ("ant", "cat"):
        film(tmp_path / name / "0.mp4", 4)
    source = raydata.VideoFolder(tmp_path)
    data = open_dataset(source, clip_len=2, size=8, classes=WANTED)
    assert data.classes == WANTED and are_right(Loader(data, 2, workers=0, balance="label"))
    with pytest.raises(RaydataError, match="classes lacks 'ant'"):
        open_dataset(source, classes=["cat"])


def test_ray_data_reads_and_writes_the_new_labels(shards, local_ray, tmp_path):
    rows = raydata.read_dataset(shards, columns=["key", "label"], decode=False, classes=WANTED)
    assert are_right(rows.iter_batches())
    raydata.write(rows, tmp_path / "copy")
    copy = open_dataset(tmp_path / "copy")
    assert copy.classes == WANTED and are_right(Loader(copy, 50))


def test_a_mixture_agrees_by_name_and_may_have_unlabelled_parts(tmp_path, caplog):
    paths = [
        labelled(tmp_path / "a", ["ant", "cat"], [0, 1]),
        labelled(tmp_path / "b", ["cat", "dog"], [0, 1]),
        labelled(tmp_path / "c", [], [None]),
    ]
    assert labels(paths) == [0, 1, 1, 2, -1]
    assert labels(paths, classes=WANTED) == [3, 1, 1, 0, -1] and not caplog.text


@pytest.mark.parametrize(
    ("classes", "kind", "warning", "error"),
    [
        ([], Label(), "has no class names", "b has no class names"),
        ([], Number(pa.int64()), "has no class names", "b has no class names"),
        ([], Value(pa.int64()), "has no class names", "b has no class names"),
        (["0", "1"], Label(), "are only numbers", "only numbers, so build it with --classes"),
        (["Ant", "Cat"], Label(), "'ant' of .* and 'Ant' of .* two classes", "it has 'ant'"),
    ],
)
def test_labels_that_cannot_be_matched_by_name_are_told_or_refused(
    tmp_path, caplog, classes, kind, warning, error
):
    other = labelled(tmp_path / "b", classes, [0, 1], kind)
    both = [labelled(tmp_path / "a", ["ant", "cat"], [0, 1]), other]
    for _ in range(2):
        open_dataset(both)
    (message,) = caplog.messages
    assert re.search(warning, message)
    for path in (other, both):
        with pytest.raises(RaydataError, match=error):
            open_dataset(path, classes=WANTED)


@pytest.mark.parametrize(
    ("classes", "words"),
    [
        ({"cat": 1, "ant": 0}, "list of names.*not "),
        ({"cat", "ant"}, "list of names.*not "),
        (3, "list of names.*not 3"),
        (["ant", "bee", "cat", "ant"], "'ant' stands twice"),
    ],
)
def test_classes_that_give_no_one_order_are_refused(shards, classes, words):
    with pytest.raises(RaydataError, match=words):
        open_dataset(shards, classes=classes)
