"""The tests of training share these datasets."""

import numpy as np
import pyarrow as pa
import pytest
from support.datasets import dataset_of
from support.pictures import encoded, photo

from raydata import open_dataset
from raydata.columns import Image, Key, Label, Mask, Value

SIZES = [(96, 96), (144, 64), (64, 144), (120, 80)]


@pytest.fixture(scope="module")
def data(shards):
    return open_dataset(shards, size=16, augment=True)


@pytest.fixture(scope="session")
def varied(tmp_path_factory):
    """60 pictures in four shapes, with masks. Class 0 has 48, class 1 has 9 and class 2 has 3."""
    columns = {"key": Key(), "label": Label(), "image": Image(), "mask": Mask()}
    columns |= {"width": Value(pa.int32()), "height": Value(pa.int32())}
    rows = []
    for n in range(60):
        width, height = SIZES[n % 7 % 4]
        mask = np.tile(np.arange(width) < width // 2, (height, 1))
        row = {"key": str(n), "label": (n >= 48) + (n >= 57), "width": width, "height": height}
        row |= {"image": encoded(photo(width, height, n)), "mask": Mask().store(mask)}
        rows.append(row | {"weight": float(n % 3)})
    out = tmp_path_factory.mktemp("varied")
    dataset_of(out, columns | {"weight": Value(pa.float32())}, rows, shard_size=25, classes="abc")
    return out
