"""Latents, tensors whose shapes vary, `annotate --where`, and reading them in buckets."""

import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from support.multimodal import FORMATS, tiny_vae
from support.pictures import photo, put
from torchvision.transforms import functional

import raydata
from raydata import ImageFolder, RaydataError, Stage
from raydata.cli.main import main

SIZES = [(120, 120), (200, 80), (100, 220), (130, 120)] * 3
SHAPES = [(4, 32, 32), (4, 24, 40), (4, 40, 24), (4, 32, 32)] * 3
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vae(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    return folder, tiny_vae(folder / "vae", scaling_factor=0.5, shift_factor=0.25)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number, size in enumerate(SIZES):
        put(folder / f"{number:02d}.png", photo(*size, number))
    return folder


def build(root, out, **options):
    options = {"encode": "keep", "shard_size": 5, "workers": 0, **options}
    return raydata.build(ImageFolder(root), out, **options)


def encode(out, vae, **options):
    return raydata.annotate(out, vae=str(vae[0]), **{"size": 64, "workers": 0, **options})


def test_a_latent_is_the_scaled_mean_that_diffusers_gives_for_the_bucket(root, vae, tmp_path):
    build(root, out := tmp_path / "out")
    assert encode(out, vae)["computed"]["latent"] == 12
    samples = list(raydata.open_dataset(out))
    assert [tuple(sample["latent"].shape) for sample in samples] == SHAPES
    wide = functional.center_crop(functional.resize(photo(200, 80, 1), [48, 120]), [48, 80])
    with torch.no_grad():
        mean = vae[1].encode(2 * functional.to_tensor(wide)[None] - 1).latent_dist.mean[0]
    assert samples[1]["latent"].dtype == torch.float16
    assert (samples[1]["latent"] - (mean - 0.25) * 0.5).abs().mean() < 0.004
    assert samples[1]["original_size"].tolist() == [80, 200]
    assert [samples[at]["crop_top_left"].tolist() for at in (1, 2)] == [[0, 20], [12, 0]]
    stored = pq.read_table(out / "__raydata/columns/latent/part-00000.parquet")["latent"][1].as_py()
    assert np.array_equal(np.load(io.BytesIO(stored)), samples[1]["latent"])


@pytest.mark.parametrize(
    "fit, shape, crop", [("crop", (4, 32, 32), [0, 48]), ("pad", (4, 24, 40), [0, 20])]
)
def test_the_crop_counts_what_the_build_cut_and_no_padding_is_encoded(
    root, vae, tmp_path, fit, shape, crop
):
    build(root, tmp_path / "out", encode="png", fit=fit, size=200 if fit == "pad" else 80)
    encode(tmp_path / "out", vae)
    sample = raydata.open_dataset(tmp_path / "out")[1]
    assert (tuple(sample["latent"].shape), sample["crop_top_left"].tolist()) == (shape, crop)
    assert sample["original_size"].tolist() == [80, 200]


def test_pictures_that_the_build_made_too_small_are_reported(root, vae, tmp_path, caplog):
    build(root, tmp_path / "out", encode="png", size=32)
    encode(tmp_path / "out", vae)
    assert "the build had made smaller than their bucket: 12" in caplog.text


@pytest.mark.parametrize("format", FORMATS)
def test_batches_have_one_shape_and_touch_no_picture(root, vae, tmp_path, format):
    build(root, out := tmp_path / "out", format=format)
    encode(out, vae)
    assert main(f"convert {out} --out {tmp_path}/other --workers 0".split()) == 0
    (tmp_path / "other/__raydata/index/part-00000.parquet").unlink()
    assert main(f"verify {tmp_path}/other --repair --workers 0".split()) == 0
    for shard in out.glob("part-*"):
        shutil.rmtree(shard) if shard.is_dir() else shard.unlink()
    first, second = (
        list(raydata.Loader(raydata.open_dataset(data, buckets="latent"), 3))
        for data in (out, tmp_path / "other")
    )
    assert sorted(tuple(batch["latent"].shape[1:]) for batch in first) == sorted(SHAPES[:4])
    assert "image" not in first[0] and first[0]["original_size"].shape == (3, 2)
    assert all(torch.equal(a["latent"], b["latent"]) for a, b in zip(first, second, strict=True))


def test_a_state_resumes_and_is_refused_once_the_buckets_differ(root, vae, tmp_path):
    build(root, out := tmp_path / "out")
    encode(out, vae)

    def loader():
        return raydata.Loader(raydata.open_dataset(out, buckets="latent"), 2)

    whole, stopped, resumed = [batch["key"] for batch in loader()], loader(), loader()
    next(iter(stopped))
    resumed.load_state_dict(json.loads(json.dumps(state := stopped.state_dict())))
    assert [batch["key"] for batch in resumed] == whole[1:]
    with pytest.raises(RaydataError, match="replace"):
        encode(out, vae, size=16)
    encode(out, vae, size=16, replace=True)
    with pytest.raises(RaydataError, match="buckets"):
        loader().load_state_dict(state)


def test_where_computes_only_its_rows_and_a_repair_keeps_to_them(root, vae, tmp_path):
    build(root, out := tmp_path / "out")

    def having():
        data = raydata.open_dataset(out, filter="latent_shape is not null", buckets="latent")
        return sorted({sample["width"] for sample in data})

    summary = encode(out, vae, where="width > 150")
    assert summary["computed"]["latent"] == 3 and having() == [200]
    assert (
        "9 rows have no latent" in summary["warnings"][0]
        and "where width > 150" in summary["warnings"][0]
    )
    assert encode(out, vae, where="width > 150")["computed"]["latent"] == 0
    assert encode(out, vae, where="height > 150")["computed"]["latent"] == 3
    with pytest.raises(RaydataError, match="6 rows have no latent.*latent_shape is not null"):
        raydata.open_dataset(out, buckets="latent")
    put(out / "__raydata/columns/latent/part-00000.parquet", b"damaged")
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0 and having() == [100, 200]
    summary = encode(out, vae)
    assert summary["computed"]["latent"] == 6 and not summary["warnings"]


def test_latents_are_exported_and_the_report_still_works(root, vae, tmp_path):
    build(root, out := tmp_path / "out")
    encode(out, vae)
    raydata.export(out, tmp_path / "files")
    row = pq.read_table(tmp_path / "files/metadata.parquet").to_pylist()[1]
    assert np.load(io.BytesIO(row["latent"])).shape == tuple(row["latent_shape"]) == SHAPES[1]
    assert main(["report", str(out), "--out", str(tmp_path / "page.html")]) == 0


@pytest.mark.parametrize(
    "words, message",
    [
        ("--vae {vae}", "--vae goes with --size"),
        ("--vae {vae} --size 8", "at least 16"),
        ("--vae {vae}/absent --size 64", "Cannot load the VAE"),
        ("--stats --where width>999", "None of the 12 rows"),
        ("--drop a --where width>1", "run --drop apart"),
    ],
)
def test_mistakes_get_one_sentence(root, vae, tmp_path, capsys, words, message):
    build(root, tmp_path / "out")
    assert main(["annotate", str(tmp_path / "out"), *words.format(vae=vae[0]).split()]) == 2
    assert message in capsys.readouterr().err


def pooled():
    def pool(batch):
        return {"small": [torch.tensor(image[::20, ::20, 0]) for image in batch["image"]]}

    return Stage(pool, columns={"small": np.uint8})


@pytest.mark.parametrize("format", FORMATS)
def test_a_stage_of_a_build_may_return_tensors_of_any_shape(root, tmp_path, format):
    build(root, tmp_path / "out", stages=[pooled()], format=format)
    for sample in raydata.open_dataset(tmp_path / "out"):
        assert torch.equal(sample["small"], sample["image"][0, ::20, ::20])
        assert sample["small_shape"] == list(sample["small"].shape)


def test_values_that_do_not_fit_the_type_are_refused(root, tmp_path):
    stage = Stage(
        lambda batch: {"n": [[0.5]] * len(batch["key"])}, columns={"n": np.int8}, inputs="key"
    )
    with pytest.raises(RaydataError, match="takes arrays of int8"):
        build(root, tmp_path / "out", stages=[stage])


def test_ray_encodes_the_same_latents_and_ray_data_copies_them(local_ray, root, vae, tmp_path):
    for name, workers in (("here", 0), ("ray", None)):
        build(root, tmp_path / name)
        encode(tmp_path / name, vae, workers=workers)
    raydata.write(raydata.read_dataset(tmp_path / "ray", decode=False), tmp_path / "copy")
    here, copy = (raydata.open_dataset(tmp_path / n, buckets="latent") for n in ("here", "copy"))
    for ours, theirs in zip(here, copy, strict=True):
        assert torch.allclose(ours["latent"], theirs["latent"], atol=0.002)


def test_the_diffusion_job_learns_from_latents_alone(local_ray, root, vae, t5, script, tmp_path):
    rows = [{"file": f"{n:02d}.png", "captions": ["a photo", f"view {n}"]} for n in range(12)]
    source = ImageFolder(root, list=put(tmp_path / "captions.json", json.dumps(rows)))
    raydata.build(source, out := tmp_path / "out", encode="keep", workers=0)
    encode(out, vae, size=32, text_encoder=t5)
    (out / "part-00000.parquet").unlink()
    (metrics,) = script("train_diffusion.py", out, "--val", out, "--epochs", 3, "--batch-size", 3)
    assert metrics["scores"][-1] < 0.9 * metrics["scores"][0]
