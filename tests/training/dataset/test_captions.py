"""`one_caption` takes each picture once in an epoch, and `buckets` any small column."""

import json

import pyarrow as pa
import pytest
from support.pictures import photo, put

import raydata
from raydata import RaydataError


def captioned(folder, out, **options):
    """Picture N has N % 3 + 1 captions."""
    rows = []
    for number in range(12):
        put(folder / f"{number:02d}.png", photo(24, 24, number))
        captions = [f"{number} {letter}" for letter in "abc"[: number % 3 + 1]]
        rows.append({"file": f"{number:02d}.png", "captions": captions, "even": number % 2 == 0})
    source = raydata.ImageFolder(folder, list=put(folder / "rows.json", json.dumps(rows)))
    raydata.build(source, out, size=16, shard_size=5, workers=0, **options)
    return out


def epoch_of(loader):
    return sorted(caption for batch in loader for caption in batch["caption"])


def check_rotation(loader):
    epochs = [epoch_of(loader) for _ in range(6)]
    for captions in epochs:
        assert sorted(int(text.split()[0]) for text in captions) == list(range(12))
    every = [text for captions in epochs for text in captions]
    assert {text: every.count(text) for text in every} == {
        f"{n} {letter}": 6 // (n % 3 + 1) for n in range(12) for letter in "abc"[: n % 3 + 1]
    }


@pytest.mark.parametrize("shuffle", [None, 1])
def test_each_epoch_has_each_picture_once_and_its_captions_take_turns(tmp_path, shuffle):
    out = captioned(tmp_path / "in", tmp_path / "out", shuffle=shuffle)
    check_rotation(raydata.Loader(raydata.open_dataset(out, one_caption=True), 4))


@pytest.mark.parametrize("format", ["parquet", "lmdb"])
def test_captions_take_turns_across_the_shards_of_a_bucket(s3, tmp_path, monkeypatch, format):
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path / "cache"))
    built = captioned(tmp_path / "in", tmp_path / "out", shuffle=1, format=format)
    out = s3.upload(built, f"captions-{format}")
    check_rotation(raydata.Loader(raydata.open_dataset(out, one_caption=True), 4))


def test_a_captions_own_columns_come_with_it_and_a_resume_is_exact(tmp_path):
    out = captioned(tmp_path / "in", tmp_path / "out")

    def letters(batch):
        return {"letter": [[ord(text[-1])] for text in batch["caption"]]}

    stage = raydata.Stage(letters, columns={"letter": pa.list_(pa.int32(), 1)}, inputs="caption")
    raydata.annotate(out, stage, workers=0)
    options = {"one_caption": True, "filter": "caption not like '%a'", "buckets": "even"}
    first, second = (raydata.Loader(raydata.open_dataset([out, out], **options), 2) for _ in "12")
    first.set_epoch(3)
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    rest = list(batches)
    assert len(rest) == 7 and [b["key"] for b in rest] == [b["key"] for b in second]
    for batch in rest:
        assert [chr(letter) for letter in batch["letter"][:, 0]] == [
            t[-1] for t in batch["caption"]
        ]
        assert len(set(batch["even"].tolist())) == 1


@pytest.mark.parametrize(
    "buckets, message",
    [("absent", "no small column 'absent'"), ("image", "no small column"), (3, "True or a column")],
)
def test_buckets_refuses_what_it_cannot_group_by(shards, buckets, message):
    with pytest.raises(RaydataError, match=message):
        raydata.open_dataset(shards, buckets=buckets)
