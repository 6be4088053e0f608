"""A column's name works in every format and by every route, or is refused before any change."""

import pyarrow as pa
import pytest
import webdataset
from support.annotating import annotate, build, rows
from support.datasets import dataset_of
from support.pictures import photo_folder, put, tree

import raydata
from raydata.cli.main import main
from raydata.columns import Bytes, Key
from raydata.store.folder import DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.reader import shard_rows

NAMES = ["names", "x_data", "y_data", "length", "json", "jpg", "cls", "Up", "up", "%6Eames"]
NAMES += [".", "..", "/", "a/b", "a", "a.b", "a.list.element", "a.npy", " ", "{0}", "é\n", "0"]
NAMES += ["file_name", "file_name_", "shard", "size"]
KINDS = {
    "small": (pa.list_(pa.string()), lambda n: [str(n)]),
    "bytes": (pa.binary(), lambda n: b"%d" % n),
    "tensor": (pa.list_(pa.int64(), 1), lambda n: [n]),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return photo_folder(tmp_path_factory.mktemp("in"), each=1)


def stage(names, kind="small"):
    arrow_type, value = KINDS[kind]

    def numbered(batch):
        return {name: [value(n)] * len(batch["key"]) for n, name in enumerate(names)}

    return raydata.Stage(numbered, columns=dict.fromkeys(names, arrow_type), inputs="key")


def check(out, names, kind):
    for row in rows(out).values():
        for n, name in enumerate(names):
            assert list(row[name]) == list(KINDS[kind][1](n)), name
    manifest = (folder := DatasetFolder.at(out)).finished()
    stored = list(shard_rows(folder, manifest.job.spec, manifest.shards[0]))
    assert len(stored) == 2 and all(None not in row.values() for row in stored)
    assert main(["verify", str(out)]) == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("format", FORMATS)
def test_odd_names_come_back_from_a_stage(root, tmp_path, format, kind):
    names = [*NAMES, "long" * 200]
    options = {"lmdb_key": "up/{:07d}"} if format == "lmdb" else {}
    out = build(root, tmp_path / "out", format=format, stages=[stage(names, kind)], **options)
    check(out, names, kind)
    if format == "webdataset":
        tars = webdataset.WebDataset([str(out / "part-00000.tar")], shardshuffle=False)
        assert len(list(tars.decode("pil"))) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_odd_names_are_annotated_converted_and_exported(root, tmp_path, kind):
    annotate(out := build(root, tmp_path / "out", encode="raw"), stage(NAMES, kind))
    check(out, NAMES, kind)
    assert main(["convert", str(out), f"--out={tmp_path}/h5", "--format=hdf5", "--workers=0"]) == 0
    check(tmp_path / "h5", NAMES, kind)
    (warning,) = raydata.export(out, tmp_path / "files")["warnings"]
    assert warning == "metadata.parquet holds the column file_name as file_name__"


@pytest.mark.parametrize("name", ["", "__json", "a\0b", "\udcff", 7, "long" * 200])
def test_other_names_are_refused_before_any_change(root, tmp_path, name):
    before = tree(out := build(root, tmp_path / "out"))
    with pytest.raises(raydata.RaydataError, match="cannot name a column|too long"):
        annotate(out, stage([name]))
    assert tree(out) == before


@pytest.mark.parametrize("name", ["__json", "__row", "__offset_blob", "__digest_blob"])
def test_no_shard_is_written_with_a_name_that_raydata_needs(tmp_path, name):
    def write(name):
        columns = {"key": Key(), "blob": Bytes(), name: Bytes()}
        dataset_of(tmp_path, columns, [{"key": "a", "blob": b"1", name: b"2"}], "hdf5")

    with pytest.raises(raydata.RaydataError, match="cannot name a column"):
        write(name)
    assert not tree(tmp_path)
    write("__index_level_0__")


def test_a_tables_column_is_refused_likewise(root, tmp_path):
    before = tree(out := build(root, tmp_path / "out"))
    with pytest.raises(raydata.RaydataError, match="name"):
        annotate(out, table=put(tmp_path / "t.jsonl", '{"key": "cat/0000.jpg", "a\\u0000": 1}'))
    assert tree(out) == before
