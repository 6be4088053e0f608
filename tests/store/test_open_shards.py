"""All of a process's datasets together keep within its limit on open files, and leave it alone."""

import resource

import psutil
import pytest
from support.datasets import dataset_of

from raydata.columns import Bytes, Key
from raydata.store.formats import FORMATS
from raydata.store.open_shards import OPEN_SHARDS
from raydata.store.reader import BlobReader
from raydata.store.scan import read_columns


@pytest.mark.parametrize("format", FORMATS)
def test_more_shards_than_open_files_are_read(tmp_path, format, caplog, monkeypatch):
    monkeypatch.setattr(OPEN_SHARDS, "_has_warned", False)
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    low = 2 * psutil.Process().num_fds() + 16, before[1]
    rows = [{"key": str(n), "blob": b"%d" % n} for n in range(low[0])]
    folder = dataset_of(tmp_path, {"key": Key(), "blob": Bytes()}, rows, format, shard_size=1)
    manifest = folder.finished()
    index = read_columns(folder, manifest, ["blob"]).to_pylist()
    readers = [BlobReader(folder, manifest.job.spec, manifest.shards) for _ in range(2)]
    resource.setrlimit(resource.RLIMIT_NOFILE, low)
    try:
        for reader in readers:
            assert [reader.read(row, "blob") for row in index] == [row["blob"] for row in rows]
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == low
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert caplog.text.count("ulimit -n") == (format in ("lmdb", "hdf5"))
