"""Column types, and the registries of types and formats. Nothing here needs Ray."""

import base64
import dataclasses
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch
from support.checks import manifest
from support.datasets import dataset_of, shard_of
from support.pictures import encoded, opened, photo, photo_folder, psnr, put, reference

import raydata
from raydata.cli.main import main
from raydata.columns import Bytes, Clip, Image, Key, Mask, Tensor, Value, for_arrow_type, registry
from raydata.columns.opaque import Binary
from raydata.core.errors import UsageError
from raydata.store.folder import DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.job import Manifest
from raydata.store.reader import BlobReader, read_index, shard_rows
from raydata.training.dataset.row_preview import RowPreviewer

SIZE = dict.fromkeys(("width", "height"), Value(pa.int32()))


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Image("RGB"), noise(4, 6, 3)),
        (Image("L"), noise(4, 6, 1)),
        (Image("RGBA"), noise(4, 6, 4)),
        (Mask(), noise(4, 6)),
        (Mask(), noise(4, 6, dtype=np.uint16)),
        (Clip("RGB"), noise(2, 4, 6, 3)),
    ],
)
def test_a_picture_loads_as_the_array_that_was_stored(kind, value, raw):
    kind = dataclasses.replace(kind, raw=raw)
    row = kind.store_cells("it", value)
    loaded = kind.load(row["it"], row)
    assert loaded.dtype == value.dtype and np.array_equal(loaded, value)
    assert loaded.flags.writeable and loaded.flags.c_contiguous


@pytest.mark.parametrize(
    ("kind", "value", "said"),
    [
        (Image(), np.zeros((3, 4, 6), np.uint8), r"\(height, width, 3\), not uint8 \(3, 4, 6\)"),
        (Image(), b"no image", "an image file"),
        (Mask(), np.full((2, 2), 0.5), "whole numbers"),
        (Clip(), [noise(2, 2, 3), noise(2, 3, 3)], "one size"),
        (Tensor.of("float32", (3,)), [1, 2], r"shaped \(3\)"),
        (Tensor.of("int8", (2,)), [1, 300], "int8"),
        (Tensor.of("float32", (None, 2)), [[1, 2], [3]], r"\(any, 2\)"),
        (Value(pa.int64()), 1.5, "int64 values, not 1.5"),
        (Value(pa.string()), 3, "string"),
        (Bytes(), "text", "bytes"),
    ],
)
def test_a_value_that_does_not_fit_its_column_is_refused(kind, value, said):
    with pytest.raises(UsageError, match=said):
        kind.store(value)


def test_a_declared_arrow_type_gives_its_column_type():
    vector = pa.list_(pa.float32(), 3)
    kinds = {
        vector: Tensor,
        pa.list_(vector, 2): Tensor,
        pa.list_(vector): Tensor,
        pa.fixed_shape_tensor(pa.int16(), [2, 2]): Tensor,
        pa.binary(): Bytes,
        pa.list_(pa.float32()): Value,
        pa.list_(pa.string(), 2): Value,
    }
    assert {arrow: type(for_arrow_type(arrow)) for arrow in kinds} == kinds
    assert all(for_arrow_type(arrow).arrow_type == arrow for arrow in kinds)


@pytest.mark.parametrize("format", FORMATS)
def test_two_images_share_a_window_and_tensors_come_back_as_tensors(tmp_path, format):
    columns = {
        "key": Key(),
        "before": Image(),
        "after": Image("RGB", raw=True),
        **SIZE,
        "pose": Tensor.of("int16", (2,)),
        "points": Tensor.of("float32", (None, 2)),
    }
    pixels = np.asarray(photo(40, 30))
    rows = [
        {"key": str(n), "before": pixels, "after": pixels, "pose": [n, -n], "points": points}
        for n, points in enumerate(([[1, 2], [3, 4]], [[5, 6]], None))
    ]
    folder = dataset_of(tmp_path, columns, rows, format)
    samples = list(raydata.open_dataset(tmp_path, size=16, augment=True))
    batch = raydata.collate(samples)
    assert batch["before"].shape == (3, 3, 16, 16) and torch.equal(batch["before"], batch["after"])
    assert not torch.equal(batch["before"][0], batch["before"][1])
    assert torch.equal(batch["pose"], torch.tensor([[0, 0], [1, -1], [2, -2]], dtype=torch.int16))
    assert batch["points"].tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]], [[0, 0], [0, 0]]]
    assert batch["points_mask"].tolist() == [[True, True], [True, False], [False, False]]
    assert raydata.collate(samples[:1])["points_mask"].tolist() == [[True, True]]
    found = folder.finished()
    row = read_index(folder, found, 0).to_pylist()[0]
    shown = RowPreviewer(BlobReader(folder, found.job.spec, found.shards), []).of(row).picture
    assert opened(base64.b64decode(shown.partition(",")[2])).size == (320, 120)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_batch_of_files_of_any_kind_gives_each_its_own_pixels(tmp_path, normalize):
    files = [encoded(photo(64, 48, n), "png" if n % 5 == 0 else "jpeg") for n in range(20)]
    clip = {"clip": b"".join(files[:6]), "frame_bytes": list(map(len, files[:6]))}
    columns = {"key": Key(), "image": Image(), "clip": Clip()}
    columns["frame_bytes"] = Value(pa.list_(pa.int32()))
    dataset_of(
        tmp_path, columns, [{"key": str(n), "image": f, **clip} for n, f in enumerate(files)]
    )
    dataset = raydata.open_dataset(tmp_path, size=32, normalize=normalize)
    batch = raydata.collate(dataset.__getitems__(range(20)))
    assert torch.equal(batch["clip"][7].transpose(0, 1), batch["image"][:6])
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    images = (batch["image"] * std + mean) * 255 if normalize else batch["image"]
    for image, file in zip(images, files, strict=True):
        assert psnr(image.permute(1, 2, 0).numpy(), reference(file, 32)) >= 45


@dataclasses.dataclass(frozen=True)
class Shout(Binary):
    name = "shout"

    def store(self, value):
        return value.encode()

    def decode(self, stored, row, viewport):
        return stored.decode().upper()


def test_a_new_column_type_is_a_class_and_a_line(tmp_path, monkeypatch):
    dataset_of(tmp_path, {"key": Key(), "word": Shout()}, [{"key": "0", "word": "hello"}])
    with pytest.raises(raydata.RaydataError, match="type shout.*upgrade raydata"):
        raydata.open_dataset(tmp_path)
    monkeypatch.setitem(registry.TYPES, Shout.name, Shout)
    assert raydata.open_dataset(tmp_path)[0] == {"key": "0", "word": "HELLO"}


def test_listing_the_formats_imports_none_of_their_libraries():
    program = "import sys, raydata.store.layout; assert not {'h5py', 'lmdb'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_manifest_with_fewer_or_more_fields_opens(tmp_path):
    folder = dataset_of(
        tmp_path, {"key": Key(), "image": Image("L")}, [{"key": "0", "image": None}]
    )
    before, stored = folder.finished(), manifest(tmp_path)
    assert stored["format_version"] == 2
    assert stored["columns"] == {"key": "string", "image": "binary"}
    assert stored["column_types"]["image"].items() >= {"type": "image", "mode": "L"}.items()
    del stored["tuning"], stored["retried_below"]
    stored["shards"][0]["added_later"] = stored["added_later"] = 1
    (tmp_path / "__raydata/manifest.json").write_text(json.dumps(stored))
    assert DatasetFolder.at(tmp_path).finished() == before


def test_a_fixed_size_list_of_version_1_stays_a_list_when_the_dataset_grows(tmp_path):
    """Version 1 kept such a column in the index, where version 2 makes a blob of it."""
    photos, out = photo_folder(tmp_path / "in", each=1), tmp_path / "out"
    vector = pa.list_(pa.float32(), 2)

    def build(**options):
        source, columns = raydata.ImageFolder(photos), {"vector": vector}
        raydata.build(source, out, transform=_with_vector, columns=columns, workers=0, **options)

    build(format="lmdb")
    assert raydata.open_dataset(out)[0]["vector"].tolist() == [1, 2]
    folder = DatasetFolder.at(out)
    job, (shard,) = folder.finished().job, folder.finished().shards
    rows = [{**row, "vector": [1, 2]} for row in shard_rows(folder, job.spec, shard)]
    job = dataclasses.replace(job, columns={**job.columns, "vector": Value(vector)})
    receipt = shard_of(folder, job.spec, 0, rows)
    stored = {**Manifest(job, [receipt]).to_json(), "format_version": 1}
    del stored["column_types"]
    folder.write_json("__raydata/manifest.json", stored)
    put(photos / "dog/later.jpg", photo())
    build(format="lmdb", append=True)
    assert [sample["vector"] for sample in raydata.open_dataset(out)] == [[1, 2]] * 3
    assert main(["verify", str(out)]) == 0


def _with_vector(sample):
    return {**sample, "vector": np.array([1, 2], np.float32)}
