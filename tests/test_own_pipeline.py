"""`read_*`, `Decode*` and `write` in a user's own Ray Data pipeline."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray
from support.checks import failures
from support.films import film, number_of
from support.pictures import photo, put, tree

import raydata


def decode(dataset, decoder, **options):
    pool = ray.data.ActorPoolStrategy(size=2)  # every CPU
    return dataset.map_batches(decoder, fn_constructor_kwargs=options, compute=pool)


def test_read_decode_filter_write_gives_the_rows_of_build(photos, shards, tmp_path):
    references = raydata.read_images(photos)
    assert "image" not in references.schema().names
    samples = decode(references, raydata.DecodeImages, size=48, fit="shortest")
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
        assert sample["pose"] == [[sample["n"], 0], [0, sample["n"]]]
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
    assert raydata.write(embedded, tmp_path / "out")["failures"] == {"not_image": 1}
    assert raydata.open_dataset(tmp_path / "out")[0]["text_embedding"].shape == (4, 512)
