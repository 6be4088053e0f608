"""A reader tells once what it leaves out or assumes, and of a clean dataset nothing."""

import pytest
import torch
from support.films import film
from support.layouts import build, files
from support.pictures import put

import raydata
from raydata import ImageFolder, Loader, open_dataset
from raydata.core.log import warn_once


@pytest.fixture
def told(caplog):
    """Open a dataset twice, and return what that logs."""

    def opened(path, **options):
        warn_once.cache_clear()
        caplog.clear()
        for _ in range(2):
            open_dataset(path, **options)
        assert len(caplog.messages) == len(set(caplog.messages))
        return "\n".join(caplog.messages)

    return opened


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """One row of these four has neither a split nor a label."""
    home = files(tmp_path_factory.mktemp("listed"), *(f"in/{n}.jpg" for n in range(4)))
    table = put(home / "t.csv", "file,split,label\n0,train,a\n1,train,b\n2,val,a\n3,,\n")
    return build(ImageFolder(home / "in", list=table), home / "out")


def test_a_clean_dataset_is_read_in_silence(told, shards):
    assert not told([shards, shards], size=8, split="val", val_fraction=0.2, stratify=True)
    assert not told(shards, decode=False)


def test_rows_in_no_split_and_unused_options_of_a_split_are_told(told, listed, shards):
    assert "No split has 1 of the rows" in told(listed, split="val")
    assert len(open_dataset(listed, filter="split is null")) == 1
    assert "stores, and ignores val_fraction" in told(listed, split="val", val_fraction=0.5)
    assert "takes all rows, and ignores stratify" in told(shards, stratify=True)


def test_columns_that_a_mixture_leaves_out_are_told_unless_it_names_its_own(told, listed, shards):
    assert "leaves out split, which only some" in told([shards, listed])
    assert not told([shards, listed], columns=["image", "label"])


def test_balance_tells_that_unlabelled_rows_count_as_a_class(listed, caplog):
    list(Loader(open_dataset(listed, columns=["key"]), 2, balance="label"))
    (message,) = caplog.messages
    assert "the 1 rows with no label" in message


def test_an_annotated_column_that_new_rows_lack_is_told_if_it_is_read(told, tmp_path):
    source = ImageFolder(files(tmp_path / "in", "a/0.jpg", "b/0.jpg"))
    raydata.annotate(out := build(source, tmp_path / "out"), stats=True, workers=0)
    build(ImageFolder(files(tmp_path / "in", "b/1.jpg")), out, append=True)
    assert "1 row has no sharpness yet" in told(out, columns=["sharpness"])
    assert not told(out, columns=["image"])


def test_boxes_that_a_fixed_crop_may_drop_are_told_and_stored_ones_do_not_move(told, tmp_path):
    put(files(tmp_path / "in", "0.jpg") / "0.txt", "0 0.05 0.5 0.1 0.5\n")
    out = build(ImageFolder(tmp_path / "in", boxes=tmp_path / "in"), tmp_path / "out", fit="none")
    assert "size crops 1 of 1 pictures" in told(out, size=16)
    assert not told(out, size=(20, 15)) and not told(out, size=16, augment=True)
    options = {"decode": False, "size": 16, "augment": True}
    assert "as stored, without size or augment" in told(out, **options)
    assert torch.equal(open_dataset(out, **options)[0]["boxes"], open_dataset(out)[0]["boxes"])


def test_what_a_listing_of_video_files_notes_is_told(told, tmp_path):
    for name in "ab":
        film(tmp_path / f"in/{name}.mp4", 2)
    table = put(tmp_path / "t.csv", "file,split,patient\na,train,p\nb,test,p\n")
    source = raydata.VideoFolder(tmp_path / "in", list=table, group_col="patient")
    assert "groups are in several splits" in told(source)
