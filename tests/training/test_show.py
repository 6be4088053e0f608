import numpy as np
import pytest
import torch
from support import objects
from support.films import film
from support.layouts import build
from support.multimodal import chat
from torchvision.transforms import v2

import raydata
from raydata.core.errors import UsageError


def cell(sheet, height, width):
    """The first cell's pixels, at the batch's own size."""
    factor = 256 // height
    return np.asarray(sheet)[6 : 6 + height * factor : factor, 6 : 6 + width * factor : factor]


@pytest.mark.parametrize("normalize", [False, True, (0.5, 0.25)])
def test_the_sheet_has_the_pixels_of_the_batch(shards, normalize):
    dataset = raydata.open_dataset(shards, size=32, augment=True)
    normalised = raydata.open_dataset(shards, size=32, augment=True, normalize=normalize)
    want, batch = (next(iter(raydata.Loader(each, 4, workers=0))) for each in (dataset, normalised))
    sheet = raydata.show(batch, classes=dataset.classes, normalize=normalize)
    assert np.array_equal(cell(sheet, 32, 32), want["image"][0].permute(1, 2, 0))
    assert sheet != raydata.show(batch, normalize=normalize)  # the labels have their names


def test_masks_and_objects_are_drawn_where_the_batch_has_them():
    black = {"image": torch.zeros(1, 3, 64, 64, dtype=torch.uint8)}
    mask = torch.zeros(1, 64, 64, dtype=torch.int64)
    mask[0, 10:20, 30:40] = 1
    for more, rows, columns in (
        ({"mask": mask}, (10, 19), (30, 39)),
        ({"instances": [mask.bool()]}, (10, 19), (30, 39)),
        ({"boxes": [torch.tensor([[-4.0, 8, 20, 30]])]}, (8, 29), (0, 19)),
        ({"keypoints": [torch.tensor([[[50.0, 40, 2], [0, 0, 0]]])]}, (38, 42), (48, 52)),
    ):
        y, x = np.nonzero(cell(raydata.show(black | more), 64, 64).any(-1))
        assert ((y.min(), y.max()), (x.min(), x.max())) == (rows, columns)


def test_every_kind_of_batch_is_drawn(shards, tmp_path):
    def batch(out, loader=None, **options):
        dataset = raydata.open_dataset(out, **options)
        return next(iter(raydata.Loader(dataset, 2, workers=0, **loader or {})))

    film(tmp_path / "films/a.mp4", 12)
    clips = build(raydata.VideoFolder(tmp_path / "films"), tmp_path / "clips", clip_len=8)
    coco = build(objects.source(objects.dataset(tmp_path / "coco")), tmp_path / "objects", size=48)
    pictures, talk = chat(tmp_path / "chat")
    table = raydata.ImageFolder(pictures, list=talk, multi=True)
    views = raydata.Views(large=[v2.RandomResizedCrop(32)] * 2, small=[v2.RandomResizedCrop(16)])
    usual = batch(shards, size=32)
    for each in (
        batch(clips, normalize=True),
        batch(coco, {"pad": 32}),
        batch(build(table, tmp_path / "multi")),
        batch(shards, transform=views),
        batch(shards, {"batch_transform": v2.MixUp(num_classes=3)}, size=32, normalize=True),
        (usual["image"].bfloat16() / 255, usual["label"]),
        usual["image"],
    ):
        assert np.asarray(raydata.show(each)).std() > 10


def test_what_is_no_batch_of_pictures_is_refused(shards):
    with pytest.raises(UsageError, match="collate"):
        raydata.show(raydata.open_dataset(shards)[0])
    with pytest.raises(UsageError, match="no decoded picture.*label"):
        raydata.show({"label": torch.zeros(2)})
