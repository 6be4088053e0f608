"""One contract for every kind of dataset in every format, `convert`, and stored fixtures."""

import datetime
import functools
import io
import json
import pickle
import tarfile
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset
from PIL import Image
from support.checks import checksums, failures
from support.films import film
from support.paths import FIXTURES
from support.pictures import encoded, opened, photo, photo_folder, put
from support.servers import Site

import raydata
from raydata.cli.main import main
from raydata.columns import Key
from raydata.core.ledger import Entry
from raydata.store.folder import DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.job import Job, Manifest
from raydata.store.layout import Layout
from raydata.store.shard import ShardDraft

KINDS = ("images", "pairs", "clips", "text")
VERSION_1 = FIXTURES / "version-1"


def stored(path):
    rows = list(raydata.open_dataset(path, decode=False))
    return [{k: v.tolist() if torch.is_tensor(v) else v for k, v in row.items()} for row in rows]


def convert(source, out, *flags):
    assert main(["convert", str(source), "--out", str(out), "--workers", "0", *flags]) == 0
    return out


@pytest.fixture(scope="module")
def made(tmp_path_factory, request):
    """A dataset of each kind, with a failure in it. Each kind is built in another format, and
    converted to the rest."""
    home = tmp_path_factory.mktemp("formats")

    def build(kind, out):
        root, options = home / kind, {"size": 24, "shard_size": 3, "workers": 0}
        if kind == "images":
            put(photo_folder(root, each=2) / "cat/v1.2.jpg", "junk")
            put(root / "unlabelled.v1.jpg", photo())
            return raydata.build(raydata.ImageFolder(root), out, format="lmdb", **options)
        if kind == "pairs":
            for n, dtype in enumerate([np.uint8, np.uint16, np.uint8, None]):
                put(root / f"x/{n}.png", photo(24, 24, n))
                if dtype:
                    put(
                        root / f"y/{n}.png",
                        Image.fromarray(np.arange(576).reshape(24, 24).astype(dtype)),
                    )
            return raydata.build(
                raydata.PairFolders(root / "x", root / "y"), out, format="hdf5", **options
            )
        if kind == "clips":
            film(root / "a/x.mp4"), film(root / "b/short.mp4", 2)
            options |= {"clip_len": 4, "clips_per_video": 3}
            return raydata.build(raydata.VideoFolder(root), out, format="webdataset", **options)
        site = Site()
        columns = {
            "url": [f"{site.url}/{habit}/1" for habit in ("ok", "html", "ok")],
            "caption": ["a cat\0\n", "dead", "two dogs in a field"],
            "when": [datetime.datetime(2020, 1, 2), None, None],
            "tags": [["a"], [], None],
            "blob": [None, b"", b"\xff\0"],
        }
        pq.write_table(pa.table(columns), home / "t.parquet")
        options |= {"allow_private": True, "text_encoder": request.getfixturevalue("t5")}
        raydata.build(raydata.UrlTable(home / "t.parquet"), out, **options)
        site.stop()

    @functools.cache
    def dataset(kind, format=None):
        out = home / f"{kind}-{format}"
        if format is None:
            build(kind, out)
            return out
        built = dataset(kind)
        same = json.loads((built / "__raydata/manifest.json").read_text())["format"] == format
        return built if same else convert(built, out, "--format", format)

    return dataset


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_works_in_every_format(local_ray, made, kind, format):
    original, path = made(kind), made(kind, format)
    assert stored(path) == stored(original) and len(stored(path)) > 1
    assert failures(path) == failures(original) and len(failures(path)) == 1
    assert main(["verify", str(path)]) == 0
    dataset, wanted = raydata.open_dataset(path, size=16), raydata.open_dataset(original, size=16)
    backwards = pickle.loads(pickle.dumps(dataset)).__getitems__(range(len(dataset))[::-1])
    ours, theirs = raydata.collate(backwards[::-1]), raydata.collate(list(wanted))
    on_ray = raydata.read_dataset(path, size=16).take_batch(100)
    for batch in (ours, raydata.collate(on_ray)):
        for name in {"image", "mask", "clip", "label", "text_embedding", "text_mask"} & set(theirs):
            assert torch.equal(batch[name], theirs[name]), name


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_two_loader_workers_read_every_format_shuffled(made, start):
    dataset = raydata.open_dataset([made("images", format) for format in FORMATS])
    here = {sample["key"]: sample["image"] for sample in dataset}  # so the parent has all open
    loader = torch.utils.data.DataLoader(
        dataset, 3, True, num_workers=2, multiprocessing_context=start
    )
    seen = [pair for batch in loader for pair in zip(batch["key"], batch["image"], strict=True)]
    assert sorted(key for key, _ in seen) == sorted(list(here) * 4)
    assert all(torch.equal(image, here[key]) for key, image in seen)


def test_h5py_and_webdataset_read_shards_without_raydata(made):
    with h5py.File(made("pairs") / "part-00000.h5") as file:
        assert (file["x_data"][1] == np.asarray(photo(24, 24, 1))).all()
        assert file["y_data"][1, 23, 23, 0] == 575 and file["y_data"][2, 23, 23, 0] == 575 % 256
        assert file["x_data"].chunks == (1, 24, 24, 3) and file["names"][2] == b"2.png"

    def samples(kind):
        tars = sorted(map(str, made(kind, "webdataset").glob("*.tar")))
        return list(webdataset.WebDataset(tars, shardshuffle=False).decode("pil"))

    images = samples("images")
    assert [(s["json"]["key"], s.get("cls")) for s in images[-2:]] == [
        ("dog/0001.jpg", 1),
        ("unlabelled.v1.jpg", -1),
    ]
    assert images[0]["jpg"].size == (24, 24)
    assert samples("pairs")[1]["mask.npy"][23, 23, 0] == 575
    text = samples("text")[1]
    assert text["txt"] == "two dogs in a field" and text["text_embedding.npy"].shape[1] == 512
    clip = samples("clips")[0]
    assert opened(clip["clip.bin"][clip["json"]["frame_bytes"][0] :]).size == (24, 24)


def test_convert_merges_and_shuffles_without_encoding_again(shards, tmp_path):
    merged = convert(shards, tmp_path / "one", "--shard-size", "1000", "--shuffle", "1")
    assert len(checksums(merged)) == 1 and stored(merged) != stored(shards)
    assert sorted(stored(merged), key=lambda row: row["key"]) == stored(shards)


def test_convert_keeps_the_ledger_of_the_rows_that_it_copies(tmp_path):
    folder = DatasetFolder.at(tmp_path / "first")
    layout = Layout(format="lmdb", lmdb_key="256-{}")
    job = Job("write", layout.recorded(), {"key": Key()}, [], inputs=2, shard_count=1)
    job.ledger.add("guess", "a guess")
    draft = ShardDraft(folder, job.spec, 0)
    for key in "ab":
        draft.add({"key": f"{key}#0"}), draft.add({"key": f"{key}#1"})
        draft.note(key, [Entry("pages", "pages", 2)])
        draft.written += 1
    folder.finish(Manifest(job, [draft.publish()]))

    def ledger(name, *flags):
        out = convert(folder.uri, tmp_path / name, *flags)
        return list(map(str, DatasetFolder.at(out).finished().ledger()))

    assert ledger("all", "--format=parquet") == ["a guess", "pages: 4, such as a, b"]
    assert ledger("few", "--format=hdf5", "--limit=1") == ["a guess", "pages: 2, such as a"]
    _, keys, pages = ledger("some", "--where=key = 'b#1'")
    assert pages == "pages: 2, such as b" and "--lmdb-key '256-{}' keeps" in keys


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_foreign_lmdbs_are_imported_by_index_or_name_and_never_unpickled(tmp_path):
    files = {
        "10": encoded(photo(seed=1)),
        "2": encoded(photo(seed=2), "png"),
        "a name": encoded(photo()),
    }
    trap = pickle.dumps(Trap(tmp_path / "sprung"))
    with lmdb.open(str(tmp_path / "db")) as env, env.begin(write=True) as txn:
        for key, value in {**files, "length": b"3", "__keys__": trap, "pickled": trap}.items():
            txn.put(key.encode(), value)
    out = convert(tmp_path / "db", tmp_path / "out")
    assert [(row["key"], row["image"]) for row in stored(out)] == [
        (k, files[k]) for k in ("2", "10", "a name")
    ]
    assert list(failures(out)) == ["pickled"] and not (tmp_path / "sprung").exists()


def test_img2datasets_three_layouts_are_imported_with_their_failures(tmp_path):
    from support.checks import decoded, reasons

    from raydata.sources.datasets import any_dataset

    data = encoded(photo())
    columns = {"key": ["000000001", "000000000"], "url": ["u1", "u0"], "caption": ["dead", "007"]}
    columns |= {"status": ["failed_to_download", "success"], "error_message": ["404", None]}
    columns |= {"original_width": [None, 800], "original_height": [None, 600]}
    put(tmp_path / "files/00000/000000000.jpg", data)
    with tarfile.open(put(tmp_path / "tar/00000.tar", b""), "w") as tar:
        member = tarfile.TarInfo("000000000.jpg")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    for layout, more in {"files": {}, "tar": {}, "parquet": {"jpg": [None, data]}}.items():
        pq.write_table(pa.table(columns | more), put(tmp_path / layout / "00000.parquet", b""))
        results = decoded(any_dataset(tmp_path / layout))
        assert reasons(results) == {"000000001": "failed_to_download"}
        wanted = {"image": data, "url": "u0", "caption": "007", "width": 200, "original_width": 800}
        assert results["000000000"][0].items() >= wanted.items()


@pytest.mark.parametrize("format", FORMATS)
def test_version_1_datasets_keep_opening(format):
    """Never rebuild these: they stand for what users have stored. Each is three flat colours."""
    dataset = raydata.open_dataset(VERSION_1 / format)
    assert dataset.classes == ["cool", "warm"] and main(["verify", str(VERSION_1 / format)]) == 0
    assert [
        (s["key"], s["label"], s["image"][:, 3, 5].tolist(), int(s["mask"][3, 5])) for s in dataset
    ] == [
        ("cool/blue.png", 0, [0, 0, 255], 1),
        ("cool/green.png", 0, [0, 255, 0], 2),
        ("warm/red.png", 1, [255, 0, 0], 3),
    ]
    assert failures(VERSION_1 / format)["warm/broken.png"]["reason"] == "not_image"
