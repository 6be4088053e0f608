"""Boxes, masks and keypoints stay on their objects and with each other, whatever moves them."""

import base64
import re

import numpy as np
import pytest
import torch
from support import objects
from support.layouts import build, run
from support.objects import dataset, source
from support.pictures import opened
from torchvision import tv_tensors
from torchvision.transforms import v2

import raydata
from raydata import RaydataError
from raydata.store.folder import DatasetFolder

PER_OBJECT = "boxes", "box_labels", "box_crowd", "box_difficult", "instances", "keypoints"
CHANNEL = {a["id"]: n % 3 for n, a in enumerate(objects.document()["annotations"])}


def check_on_objects(sample):
    """Each object fills a channel, and its keypoints are its top, left and right corners."""
    assert len({len(sample[name]) for name in (*PER_OBJECT, "box_ids", "box_areas")}) == 1
    image, channels = sample["image"].numpy(), [CHANNEL[n] for n in sample["box_ids"].tolist()]
    assert all(image[gone].max() < 250 for gone in {0, 1, 2} - set(channels))
    shapes = (sample[name].numpy() for name in ("instances", "boxes", "keypoints"))
    for channel, mask, box, points in zip(channels, *shapes, strict=True):
        assert mask[image[channel] > 250].all() and not mask[image[channel] < 5].any()
        y, x = np.nonzero(mask)
        slack = 0.04 * max(mask.shape) + 1
        assert (x > box[0] - slack).all() and (x < box[2] + slack).all()
        assert (y > box[1] - slack).all() and (y < box[3] + slack).all()
        for point in points[points[:, 2] > 0]:
            assert (point[:2] >= -1).all() and (point[:2] <= mask.shape[::-1]).all()
            assert (point[:2] > box[:2] - slack).all() and (point[:2] < box[2:] + slack).all()
        assert not points[points[:, 2] == 0].any()


def check_sides(sample):
    """The left tip is on the left, also in a mirror. The hidden one is the right tip there."""
    both = sample["keypoints"][(sample["keypoints"][:, 1:, 2] > 0).all(dim=1)]
    assert (both[:, 1, 0] < both[:, 2, 0]).all()
    return set(both[:, 1, 2].tolist())


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    root = dataset(tmp_path_factory.mktemp("objects"))
    return build(source(root), root / "out", fit="none", encode="png")


def epochs(data, count=6):
    for epoch in range(count):
        data.set_epoch(epoch)
        yield from data


@pytest.mark.parametrize("fit", ["crop", "shortest", "longest", "pad", "stretch"])
@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_objects_follow_every_fit_and_exif_turn(tmp_path, fit, orientation):
    found = source(dataset(tmp_path, orientation))
    out = build(found, tmp_path / "out", fit=fit, size=(90, 60), encode="png")
    for sample in raydata.open_dataset(out):
        check_on_objects(sample)
        if orientation < 3:
            assert check_sides(sample) <= {orientation}


def test_the_ledger_counts_what_a_crop_leaves_out(tmp_path):
    out = build(source(dataset(tmp_path)), tmp_path / "out", size=(8, 80), encode="png")
    samples = list(raydata.open_dataset(out))
    counts = {entry.kind: entry.count for entry in DatasetFolder.at(out).finished().ledger()}
    assert 0 < counts["boxes_cropped_away"] == 9 - sum(len(s["instances"]) for s in samples)
    given = {a["id"]: a["num_keypoints"] for a in objects.document()["annotations"]}
    lost = sum(given[n] for sample in samples for n in sample["box_ids"].tolist())
    lost -= sum(int((sample["keypoints"][..., 2] > 0).sum()) for sample in samples)
    assert 0 < counts["keypoints_cropped_away"] == lost


@pytest.mark.parametrize("scale", [(0.1, 1), (0.3, 2)])
def test_objects_follow_a_readers_crops_flips_and_jitter(shards, scale):
    counts, sides = set(), set()
    for sample in epochs(raydata.open_dataset(shards, size=64, augment=True, scale=scale), 12):
        assert sample["image"].shape == (3, 64, 64) and sample["instances"].dtype == torch.uint8
        check_on_objects(sample)
        counts.add(len(sample["boxes"]))
        sides |= check_sides(sample)
    assert len(counts) > (2 if scale[1] == 1 else 1) and sides == {1, 2}


def in_python(pipeline):
    return lambda sample: pipeline(sample)


@pytest.mark.parametrize("wrap", [v2.Compose, lambda steps: in_python(v2.Compose(steps))])
def test_objects_follow_v2_and_its_flips_swap_sides(shards, wrap):
    steps, sides = [v2.Pad(5), v2.RandomHorizontalFlip()], set()
    if wrap is v2.Compose:  # v2 itself shifts a resized mask by half a pixel
        steps.insert(0, v2.Resize((90, 90)))
    for sample in epochs(raydata.open_dataset(shards, transform=wrap(steps))):
        check_on_objects(sample)
        sides |= check_sides(sample)
        assert sample["keypoints"].shape[1:] == (3, 3) and "keypoints_visibility" not in sample
    assert sides == {1, 2}
    steps = [v2.RandomRotation(40, v2.InterpolationMode.BILINEAR), v2.RandomVerticalFlip()]
    for sample in epochs(raydata.open_dataset(shards, transform=wrap(steps))):
        check_on_objects(sample)


def test_a_transform_gets_tv_tensors_and_may_sanitise_them(shards):
    def others(sample):
        assert isinstance(sample["boxes"], tv_tensors.BoundingBoxes)
        assert isinstance(sample["instances"], tv_tensors.Mask)
        assert isinstance(sample["keypoints"], tv_tensors.KeyPoints)
        return [sample[name] for name in sample if name.startswith(("box_", "keypoints"))]

    steps = v2.Compose([v2.RandomCrop(30), v2.SanitizeBoundingBoxes(labels_getter=others)])
    counts = set()
    for sample in epochs(raydata.open_dataset(shards, transform=in_python(steps))):
        assert len(sample["keypoints"]) == len(sample["instances"]) == len(sample["box_ids"])
        counts.add(len(sample["boxes"]))
    assert len(counts) > 2


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("boxes", lambda boxes: boxes[:2], "as many .*box_labels.* as boxes, not 3.* for 2"),
        ("boxes", lambda boxes: boxes[:, :3], r"boxes shaped \(N, 4\)"),
        ("image", lambda image: image[:, :40], r"instances shaped \(N, 40, 120\)"),
        ("keypoints", lambda points: points[:1], "keypoints_visibility"),
    ],
)
def test_a_transform_whose_columns_disagree_is_refused(shards, name, change, message):
    data = raydata.open_dataset(shards, transform=lambda s: s | {name: change(s[name])})
    with pytest.raises(RaydataError, match=message):
        data[0]


def test_ids_follow_a_transform_that_does_not_know_of_them(shards, tmp_path):
    def last_only(sample):
        return sample | {name: sample[name][2:] for name in sample if name.startswith(PER_OBJECT)}

    built = build(source(shards.parent), tmp_path, fit="none", encode="png", transform=last_only)
    for data in (raydata.open_dataset(built), raydata.open_dataset(shards, transform=last_only)):
        assert [CHANNEL[number] for number in data[0]["box_ids"].tolist()] == [2]
        assert np.array_equal(data[0]["instances"], data[0]["image"][2:] // 255)


def test_the_report_draws_outlines_and_keypoints(tmp_path, capsys):
    def first_picture(name, **flags):
        out = build(source(tmp_path, **flags), tmp_path / name, fit="none")
        run(capsys, "report", out, "--out", tmp_path / f"{name}.html")
        data = re.search('base64,([^"]+)', (tmp_path / f"{name}.html").read_text())[1]
        return np.asarray(opened(base64.b64decode(data))).astype(int)

    dataset(tmp_path)
    plain = first_picture("plain", instances=False, keypoints=False)
    tinted = np.abs(first_picture("masks", keypoints=False) - plain).max(axis=2) > 30
    assert 0.05 < tinted.mean() < 0.5
    x, y, _ = objects.document()["annotations"][0]["keypoints"][:3]
    around = slice(y * 4 // 3 - 2, y * 4 // 3 + 3), slice(x * 4 // 3 - 2, x * 4 // 3 + 3)
    assert first_picture("points", instances=False)[around].mean() > plain[around].mean() + 40
