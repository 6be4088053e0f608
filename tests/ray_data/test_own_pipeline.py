"""`read_*`, `Decode*` and `write` in a user's own Ray Data pipeline."""

import ctypes
import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
import torch
from fixtures.version_1 import RECIPES, STORED
from support.checks import checksums, failures, manifest
from support.datasets import dataset_of
from support.films import film, number_of
from support.pictures import photo, photo_folder, put, tree

import raydata
from raydata.cli.main import main
from raydata.columns import Bytes, Caption, Clip, Image, Key, Label, Mask, Tensor, Value
from raydata.core.ledger import Entry, note
from raydata.decoders.images import ImageDecoder
from raydata.sources.listing import labelled
from raydata.store.folder import DatasetFolder
from raydata.store.layout import Layout
from raydata.store.reader import shard_rows


def decode(dataset, decoder, actors=1, **options):
    pool = ray.data.ActorPoolStrategy(size=actors)
    return dataset.map_batches(decoder, fn_constructor_kwargs=options, compute=pool)


def identity(batch):
    return batch


def contents(path):
    folder = DatasetFolder.at(path)
    found = folder.finished()
    rows = [row for shard in found.shards for row in shard_rows(folder, found.job.spec, shard)]
    return found.job.columns, found.job.classes, rows


def test_read_decode_filter_write_gives_the_rows_of_build(local_ray, photos, shards, tmp_path):
    references = raydata.read_images(photos)
    assert "image" not in references.schema().names
    samples = decode(
        references, raydata.DecodeImages, actors=2, size=48, fit="shortest"
    )  # every CPU
    kept = samples.filter(lambda row: row["label"] < 2 and row["width"] < 100, num_cpus=0)
    summary = raydata.write(kept, tmp_path / "out", format="lmdb", shard_size=50)
    assert (summary["written"], summary["classes"]) == (80, ["ant", "bee", "cat"])
    assert failures(tmp_path / "out") == failures(shards)
    ours = sorted(raydata.open_dataset(tmp_path / "out", decode=False), key=lambda row: row["key"])
    assert ours == pq.read_table(shards).to_pylist()[:80]


def test_arrays_are_stored_in_arrows_own_types_and_nothing_is_replaced_unasked(local_ray, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8)
    rows = [{"image": image, "pose": np.eye(2) * n, "n": n} for n, image in enumerate(images)]
    dataset, out = ray.data.from_items(rows, override_num_blocks=2), tmp_path / "out"
    raydata.write(dataset, out)
    assert "extension" not in str(pq.read_table(out).schema)
    for sample in raydata.open_dataset(out):
        assert (sample["image"].permute(1, 2, 0).numpy() == images[sample["n"]]).all()
        assert torch.equal(sample["pose"], torch.eye(2, dtype=torch.float64) * sample["n"])
    before = tree(out)
    with pytest.raises(raydata.RaydataError, match="overwrite=True"):
        raydata.write(dataset, out)
    with pytest.raises(Exception, match="division by zero"):
        raydata.write(dataset.map(lambda _: 1 / 0), out, overwrite=True)
    assert tree(out) == before
    assert raydata.write(dataset.limit(2), out, overwrite=True)["rows"] == 2


def test_videos_and_pairs_follow_the_pattern(local_ray, tmp_path):
    film(tmp_path / "videos/a/x.mp4", 20)
    put(tmp_path / "videos/a/bad.mp4", "junk")
    options = {"clip_len": 4, "fit": "none", "encode": "raw"}
    clips = decode(raydata.read_videos(tmp_path / "videos"), raydata.DecodeClips, **options)
    assert raydata.write(clips, tmp_path / "clips")["failures"] == {"not_video": 1}
    frames = raydata.open_dataset(tmp_path / "clips")[0]["clip"].permute(1, 2, 3, 0)
    assert [number_of(frame) for frame in frames.numpy()] == [8, 9, 10, 11]

    put(tmp_path / "x/1.png", photo(8, 8))
    put(tmp_path / "y/1.png", photo(8, 8).convert("L"))
    pairs = decode(
        raydata.read_pairs(tmp_path / "x", tmp_path / "y"), raydata.DecodeImages, fit="none"
    )
    raydata.write(pairs, tmp_path / "pairs")
    assert (
        raydata.open_dataset(tmp_path / "pairs")[0]["mask"].numpy() == photo(8, 8).convert("L")
    ).all()


def test_urls_and_text_follow_the_pattern(local_ray, site, t5, tmp_path):
    table = put(
        tmp_path / "t.csv", f"url,caption\n{site.url}/ok/1,a cat\n{site.url}/html/2,a dog\n"
    )
    samples = decode(raydata.read_urls(table), raydata.DecodeImages, size=16, allow_private=True)
    one = ray.data.ActorPoolStrategy(size=1)
    embedded = samples.map_batches(
        raydata.EmbedText, fn_constructor_args=(t5,), compute=one, num_cpus=0
    )
    embedded = embedded.map_batches(identity, num_cpus=0)
    assert raydata.write(embedded, tmp_path / "out")["failures"] == {"not_image": 1}
    assert raydata.open_dataset(tmp_path / "out")[0]["text_embedding"].shape == (4, 512)


def every_type(raw):
    """Columns of every type, and rows in which each that can be null is so for a whole shard."""
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 4), np.uint8)
    pictures = {
        "image": (Image("L", raw=raw), pixels[0, ..., :1]),
        "target": (Image("RGBA", raw=raw), pixels[1]),
        "mask": (Mask(raw=raw), pixels[0, ..., 0].astype(np.uint16) * 200),
        "clip": (Clip("RGB", raw=raw), pixels[..., :3]),
    }
    others = {
        "label": (Label(), [None, None, 1, 0]),
        "caption": (Caption(), [None, None, "", "a cat"]),
        "timestamps": (Value(pa.list_(pa.float64())), [[0.0, 0.5]] * 4),
        "day": (Value(pa.date32()), [None, None, datetime.date(2020, 1, 2), None]),
        "price": (Value(pa.decimal128(9, 2)), [None, None, decimal.Decimal("1.10"), None]),
        "small": (Value(pa.int8()), [None, None, 3, None]),
        "blob": (Bytes(), [None, None, b"", b"\xff"]),
        "pose": (Tensor.of("int16", (2,)), [None, None, [1, -2], None]),
        "text_embedding": (Tensor.of("float32", (None, 2)), [[[1, 2]]] * 3 + [[[3, 4], [5, 6]]]),
    }
    columns = {"key": Key(), **dict.fromkeys(("width", "height"), Value(pa.int32()))}
    columns |= {name: kind for name, (kind, _) in (pictures | others).items()}
    columns["frame_bytes"] = Value(pa.list_(pa.int32()))
    same = {"width": 6, "height": 4, "frame_bytes": [72, 72]}
    for name, (kind, value) in pictures.items():
        same |= kind.store_cells(name, value)
    cells = [{name: values[n] for name, (_, values) in others.items()} for n in range(4)]
    return columns, [{"key": str(n), **same, **own} for n, own in enumerate(cells)]


@pytest.mark.parametrize("raw", [False, True])
def test_writing_a_dataset_that_was_read_as_stored_loses_nothing(local_ray, tmp_path, raw):
    first, copy, mapped = (tmp_path / name for name in ("first", "copy", "mapped"))
    dataset_of(first, *every_type(raw), shard_size=2, classes=["cat", "dog"])
    raydata.write(raydata.read_dataset(first, decode=False), copy, shard_size=2)
    assert contents(copy) == contents(first) and checksums(copy) == checksums(first)
    through_numpy = raydata.read_dataset(first, decode=False).map_batches(identity, batch_size=2)
    raydata.write(through_numpy, mapped, format="hdf5", shard_size=2)
    assert contents(mapped) == contents(first)


def test_released_datasets_of_every_kind_are_written_again_as_they_are(local_ray, tmp_path):
    for name, recipe in RECIPES.items():
        if recipe.finished:
            released = STORED / "datasets" / name
            raydata.write(raydata.read_dataset(released, decode=False), tmp_path / name)
            assert contents(tmp_path / name) == contents(released), name


def test_a_clip_without_its_frame_lengths_is_refused_and_a_dataset_can_replace_itself(
    local_ray, tmp_path
):
    dataset_of(tmp_path, *every_type(raw=False))
    before = contents(tmp_path)
    with pytest.raises(raydata.RaydataError, match="clip cannot be read without the frame_bytes"):
        clips = raydata.read_dataset(tmp_path, columns=["clip"], decode=False)
        raydata.write(clips, tmp_path, overwrite=True)
    raydata.write(
        raydata.read_dataset(tmp_path, decode=False), tmp_path, format="lmdb", overwrite=True
    )
    assert contents(tmp_path) == before and main(["verify", str(tmp_path)]) == 0


def decoded_here(source, decoder=raydata.DecodeImages, **options):
    """The blocks that an actor would give for a source's references."""
    listing = source.scan(Layout())
    references = labelled(next(listing.references()), listing.classes)
    return list(decoder(**options)(references))


@pytest.mark.parametrize(("mode", "encode"), [("L", None), ("RGBA", None), ("L", "array")])
def test_grey_and_alpha_survive_a_pipeline(local_ray, tmp_path, mode, encode):
    source = raydata.ImageFolder(photo_folder(tmp_path / "in", each=1))
    blocks = decoded_here(source, size=8, mode=mode, encode=encode)
    raydata.write(ray.data.from_arrow(blocks).map_batches(identity), tmp_path / "out")
    assert raydata.open_dataset(tmp_path / "out")[0]["image"].shape == (len(mode), 8, 8)
    assert pq.read_table(tmp_path / "out").column_names[-2:] == ["original_height", "label"]


def test_arrays_go_to_a_users_stage_to_torch_and_to_shards(local_ray, tmp_path):
    root = photo_folder(tmp_path / "in", each=2)
    put(root / "cat/bad.jpg", "junk"), put(root / "unlabelled.png", photo(8, 8))

    def brightness(batch):
        return {**batch, "means": batch["image"].mean(axis=(1, 2), dtype=np.float32)}

    arrays = decode(raydata.read_images(root), raydata.DecodeImages, size=8, encode="array")
    arrays = arrays.map_batches(brightness, num_cpus=0).materialize()
    good = arrays.filter(lambda row: not row["failure_reason"]).select_columns(["image", "label"])
    (batch,) = good.iter_torch_batches(batch_size=8)
    assert (batch["image"].shape, batch["image"].dtype) == ((5, 8, 8, 3), torch.uint8)
    assert (batch["label"].tolist(), batch["label"].dtype) == ([0, 0, 1, 1, -1], torch.int64)
    assert raydata.write(arrays, tmp_path / "out")["failures"] == {"not_image": 1}
    stored = raydata.collate(list(raydata.open_dataset(tmp_path / "out")))
    assert torch.equal(stored["image"].permute(0, 2, 3, 1), batch["image"])
    assert (stored["image"][4].permute(1, 2, 0).numpy() == photo(8, 8)).all()
    torch.testing.assert_close(stored["means"], stored["image"].float().mean((2, 3)))
    assert pq.read_table(tmp_path / "out")["label"].to_pylist() == [0, 0, 1, 1, None]
    on_ray = raydata.read_dataset(tmp_path / "out", columns=["means"]).take_batch(5)
    assert torch.equal(raydata.collate(on_ray)["means"], stored["means"])


def test_clips_and_masks_as_arrays_are_written_as_clips_and_masks(local_ray, tmp_path):
    put(tmp_path / "videos/a/bad.mp4", "junk")
    videos = raydata.VideoFolder(film(tmp_path / "videos/a/x.mp4", 20).parents[1])
    blocks = decoded_here(videos, raydata.DecodeClips, clip_len=4, fit="none", encode="array")
    raydata.write(ray.data.from_arrow(blocks).map_batches(identity), tmp_path / "clips")
    frames = raydata.open_dataset(tmp_path / "clips", clip_len=2)[0]["clip"].permute(1, 2, 3, 0)
    assert [number_of(frame) for frame in frames.numpy()] == [9, 10]
    put(tmp_path / "x/1.png", photo(8, 8)), put(tmp_path / "y/1.png", photo(8, 8).convert("L"))
    pairs = raydata.PairFolders(tmp_path / "x", tmp_path / "y")
    blocks = decoded_here(pairs, size=8, encode="array")
    raydata.write(ray.data.from_arrow(blocks), tmp_path / "pairs", format="hdf5")
    mask = raydata.open_dataset(tmp_path / "pairs")[0]["mask"]
    assert (mask.numpy() == photo(8, 8).convert("L")).all()


def test_labels_stay_integers_through_numpy_batches(local_ray, tmp_path):
    root = photo_folder(tmp_path / "in", each=1)
    put(root / "unlabelled.jpg", photo())
    samples = decode(raydata.read_images(root), raydata.DecodeImages, size=8)
    summary = raydata.write(samples.map_batches(identity, num_cpus=0), tmp_path / "out")
    assert summary["columns"]["label"] == "int64"
    labels = raydata.collate(list(raydata.open_dataset(tmp_path / "out")))["label"]
    assert (labels.tolist(), labels.dtype) == ([0, 1, -1], torch.int64)


def test_what_the_listing_and_the_decoder_left_out_reaches_the_ledger(local_ray, tmp_path, caplog):
    class Lossy(ImageDecoder):
        def samples(self, reference, payload):
            lost = Entry("pages", "pages left out", 2)
            return [note(sample, lost) for sample in super().samples(reference, payload)]

    root = photo_folder(tmp_path / "in", each=1)
    (root / "eel").mkdir()
    references = raydata.read_images(root)
    assert "eel" in caplog.text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raydata.ray_data.decode.decoder_for", lambda kind: Lossy)
        (block,) = decoded_here(raydata.ImageFolder(root), size=8)
    samples = references.map_batches(lambda _: block).map_batches(identity)
    summary = raydata.write(samples, tmp_path / "out")
    counts = {entry["kind"]: entry["count"] for entry in summary["ledger"]}
    assert summary["written"] == 2 and counts == {"empty_class_folders": 1, "pages": 4}


def test_a_column_needs_a_name_which_may_be_that_of_a_pandas_index(local_ray, tmp_path):
    with pytest.raises(raydata.RaydataError, match="cannot name a column"):
        raydata.write(ray.data.from_arrow(pa.table({"": [1]})), tmp_path)
    assert raydata.write(ray.data.from_arrow(pa.table({"__index_level_0__": [1]})), tmp_path)[
        "rows"
    ]


def test_shards_have_the_size_asked_for_whatever_the_blocks(local_ray, tmp_path):
    raydata.write(ray.data.range(600, override_num_blocks=7), tmp_path, shard_size=50)
    assert [shard["rows"] for shard in manifest(tmp_path)["shards"]] == [50] * 12
    assert pq.read_table(tmp_path)["id"].to_pylist() == list(range(600))


def test_large_rows_end_a_shard_by_their_bytes(local_ray, tmp_path, monkeypatch):
    monkeypatch.setattr("raydata.ray_data.write._SHARD_BYTES", 1_000_000)
    clips = [{"clip": np.full((8, 100, 100, 3), n, np.uint8)} for n in range(10)]  # 240 kB each
    raydata.write(ray.data.from_items(clips, override_num_blocks=2), tmp_path)
    assert [shard["rows"] for shard in manifest(tmp_path)["shards"]] == [4, 4, 2]
    assert raydata.open_dataset(tmp_path)[9]["clip"].unique().tolist() == [9]


def test_blocks_that_differ_in_their_types_give_shards_of_one_schema(local_ray, tmp_path):
    rows = [
        {"note": None, "score": 1, "points": np.ones((1, 2), np.float32)},
        {"note": "late", "score": 0.5, "points": np.ones((3, 2), np.float32)},
    ]
    first, second = (ray.data.from_items([row]) for row in rows)
    raydata.write(first.union(second), tmp_path, shard_size=1)
    assert len({pq.read_schema(path) for path in tmp_path.glob("part-*")}) == 1
    batch = raydata.collate(list(raydata.open_dataset(tmp_path)))
    assert (batch["note"], batch["score"].tolist()) == (["", "late"], [1.0, 0.5])
    assert batch["points_mask"].sum(1).tolist() == [1, 3] and main(["verify", str(tmp_path)]) == 0


def test_a_file_that_crashes_the_decoder_is_a_failure_row(tmp_path, monkeypatch):
    class Fragile(ImageDecoder):
        def samples(self, reference, payload):
            if reference.key == "cat/0001.jpg":
                ctypes.string_at(0)
            return super().samples(reference, payload)

    monkeypatch.setattr("raydata.ray_data.decode.decoder_for", lambda kind: Fragile)
    (block,) = decoded_here(raydata.ImageFolder(photo_folder(tmp_path, each=2)), size=8)
    assert block["failure_reason"].to_pylist() == [None, "crashed", None, None]
    assert block["width"].to_pylist() == [8, 0, 8, 8]


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(raydata.RaydataError, match="did you mean quality"):
        raydata.DecodeImages(qualty=3)
    with pytest.raises(raydata.RaydataError, match="did you mean augment"):
        raydata.read_dataset("shards", augmnt=True)
