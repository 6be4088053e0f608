"""Columns that are added to a finished dataset."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import killed
from support.annotating import annotate, build, captioned, column, rows
from support.checks import checksums, file_names
from support.datasets import dataset_of
from support.paths import FIXTURES
from support.pictures import encoded, opened, photo, put, tree

import raydata
from raydata import ImageFolder, RaydataError, Stage
from raydata.cli.main import main
from raydata.columns import Image, Key, Value
from raydata.store import lock
from raydata.store.annotations import commit_columns
from raydata.store.folder import DatasetFolder
from raydata.store.job import Annotation

FORMATS = ["parquet", "webdataset", "lmdb", "hdf5"]
COLUMNS = {"light": pa.float32(), "colour": pa.list_(pa.float32(), 3)}
VERSION_1 = FIXTURES / "version-1"


def measure(batch):
    colours = np.stack([image.mean(axis=(0, 1)) for image in batch["image"]])
    return {"light": colours.mean(axis=1), "colour": colours}


def count_letters(batch):
    return {"letters": [len(caption) for caption in batch["caption"]]}


MEASURE = Stage(measure, columns=COLUMNS)
LETTERS = Stage(count_letters, columns={"letters": pa.int64()}, inputs=["caption"])


@pytest.fixture
def root(tmp_path):
    return captioned(tmp_path / "in")


@pytest.fixture
def out(root, tmp_path):
    return build(root, tmp_path / "out")


def check_measured(out):
    for row in rows(out).values():
        colour = row["image"].double().mean((1, 2))
        assert np.allclose(row["colour"], colour, atol=1e-3)
        assert float(row["light"]) == pytest.approx(float(colour.mean()), abs=1e-3)
    assert main(["verify", str(out)]) == 0


@pytest.mark.parametrize("format", FORMATS)
def test_columns_are_read_like_any_other_and_no_shard_changes(root, tmp_path, format):
    out = build(root, tmp_path / "out", format=format)
    before = tree(out)
    result = annotate(out, MEASURE)
    assert result["computed"] == {"light": 8, "colour": 8}
    assert result["column_types"]["colour"] == {"type": "tensor"}
    changed = {name for name, data in before.items() if tree(out)[name] != data}
    assert changed == {"__raydata/manifest.json"}
    check_measured(out)
    light = column(out, "light")
    middle = float(np.median(list(light.values())))
    bright = {key for key in light if light[key] > middle}
    assert set(rows(out, filter=pc.field("light") > middle)) == bright and len(bright) == 4
    batch = next(iter(raydata.Loader(raydata.open_dataset(out), batch_size=8)))
    assert batch["colour"].shape == (8, 3)

    assert main(["convert", str(out), "--out", str(tmp_path / "folded"), "--workers", "0"]) == 0
    check_measured(tmp_path / "folded")
    assert not (tmp_path / "folded/__raydata/columns").exists()


def test_plain_pyarrow_joins_the_columns_by_key(out):
    annotate(out, MEASURE)
    shards = pq.read_table(out)
    assert len(shards) == 8 and "light" not in shards.column_names
    light = pq.read_table(out / "__raydata/columns/light", columns=["key", "light"])
    joined = shards.select(["key", "image"]).join(light, "key")
    colours = pq.read_table(out / "__raydata/columns/colour")
    assert colours.column_names == ["key", "colour"] and colours["key"] == shards["key"]
    for row in joined.to_pylist():
        assert row["light"] == pytest.approx(np.mean(opened(row["image"])), abs=0.5)


def test_only_new_and_changed_rows_are_computed_again(root, out):
    annotate(out, MEASURE)
    annotate(out, LETTERS)
    before = tree(out)
    assert annotate(out, MEASURE)["computed"]["light"] == 0 and tree(out) == before

    put(root / "cat/0001.jpg", encoded(photo(seed=77)))
    put(root / "dog/0000.txt", "a longer caption")
    put(root / "dog/9.jpg", encoded(photo(seed=78)))
    put(root / "dog/9.txt", "new")
    os.remove(root / "cat/0000.jpg")
    os.remove(root / "cat/0000.txt")
    result = raydata.build(ImageFolder(root), out, size=32, shard_size=3, workers=0, update=True)
    assert "2 rows have no light, colour, letters yet" in result["warnings"][0]
    assert set(rows(out, filter="light is null")) == {"cat/0001.jpg", "dog/9.jpg"}
    assert set(rows(out, filter="letters is null")) == {"dog/0000.jpg", "dog/9.jpg"}
    assert [k for k, colour in column(out, "colour").items() if colour is None] == [
        "cat/0001.jpg",
        "dog/9.jpg",
    ]
    assert annotate(out, MEASURE)["computed"]["colour"] == 2
    result = annotate(out, LETTERS)
    assert result["computed"]["letters"] == 2 and not result["warnings"]
    check_measured(out)
    assert column(out, "letters") == {k: len(text) for k, text in column(out, "caption").items()}

    build(root, out, overwrite=True)
    assert not any("columns" in name for name in file_names(out))


def test_a_changed_stage_is_refused_or_replaces_and_a_column_can_be_dropped(out):
    def constant(value):
        return Stage(lambda b: {"light": [value] * len(b["image"])}, columns={"light": pa.int8()})

    plain = tree(out)
    annotate(out, constant(1))
    with pytest.raises(RaydataError, match="light was made by .*replace"):
        annotate(out, constant(2))
    reader = raydata.open_dataset(out)
    annotate(out, MEASURE, replace=True)
    check_measured(out)
    assert reader[0]["light"] == 1
    reader = raydata.open_dataset(out)
    assert "colour" not in annotate(out, drop="colour")["columns"]
    with pytest.raises(RaydataError, match="changed after it was opened"):
        reader[0]
    assert annotate(out, MEASURE)["computed"]["colour"] == 8
    assert main(["annotate", str(out), "--drop", "light,colour"]) == 0 and tree(out) == plain


def test_a_stopped_stage_resumes_but_never_into_another(out, tmp_path):
    def stage(value):
        def stopping(batch):
            if set(batch["key"]) & set((tmp_path / "stop").read_text().split()):
                raise KeyboardInterrupt
            return {"n": [value] * len(batch["key"])}

        return Stage(stopping, columns={"n": pa.int8()}, inputs=["key"])

    put(tmp_path / "stop", "dog/0003.jpg")
    for value in (1, 2):
        with pytest.raises(KeyboardInterrupt):
            annotate(out, stage(value))
    assert "n" not in rows(out)["cat/0000.jpg"]
    annotate(out, table=put(tmp_path / "t.csv", "key,note\ncat/0000.jpg,x"))  # costs no progress
    put(tmp_path / "stop", "cat/0000.jpg")
    assert annotate(out, stage(2))["computed"] == {"n": 2}
    assert set(column(out, "n").values()) == {2} and not (out / "__raydata/changes").exists()


def test_a_kill_at_any_step_leaves_all_or_nothing_and_the_same_command_finishes(out, tmp_path):
    table = put(tmp_path / "t.csv", "key,caption\ncat/0000.jpg,mended")
    annotate(out, LETTERS)
    whole = shutil.copytree(out, tmp_path / "whole")
    words = ["--stats", "--table", table, "--workers", "0"]
    assert killed.run(["annotate", whole, *words]) == 0
    states = [DatasetFolder.at(path).finished() for path in (out, whole)]
    for step in range(1, 200, 7):
        copy = shutil.copytree(out, tmp_path / str(step))
        if killed.run(["annotate", copy, *words], kill_at=step) != killed.KILLED:
            break
        assert DatasetFolder.at(copy).manifest() in (*states, None)
        assert killed.run(["annotate", copy, *words]) == 0
        assert tree(copy) == tree(whole)
    assert step > 30


def test_rows_that_kill_or_do_not_decode_stay_missing_and_are_reported(tmp_path, caplog):
    files = [encoded(photo(8, 8)), b"\xff\xd8 no picture", encoded(photo(9, 9)), None]
    stored = [{"key": str(n), "image": data} for n, data in enumerate(files)]
    dataset_of(tmp_path, {"key": Key(), "image": Image()}, stored)

    def side(batch):
        sides = [None if image is None else len(image) for image in batch["image"]]
        return {"side": sides, "keep": [side != 8 for side in sides]}

    result = annotate(tmp_path, Stage(side, columns={"side": pa.int8()}))
    assert pq.read_table(tmp_path / "__raydata/columns/side")["side"].to_pylist() == [
        8,
        None,
        9,
        None,
    ]
    assert result["annotations"]["side"]["missing"] == 1
    assert "failed on some rows (1 " in caplog.text and "would not keep 1 " in caplog.text


def test_a_table_corrects_captions_and_labels_and_reports_unknown_keys(root, out, tmp_path, capsys):
    annotate(out, LETTERS)
    shards = checksums(out)
    table = "Key;Caption;label;score;code;ok\r\ncat/0000.jpg;a fox;fox;0,5;007;true\r\n"
    table += "cat\\0001.jpg;;dog;NA;;false\r\nnone.jpg;x;typo;high;;\r\n"
    assert (
        main(["annotate", str(out), "--table", str(put(tmp_path / "a.csv", "\ufeff" + table))]) == 0
    )
    said = capsys.readouterr().out
    assert "lacks 1 of the table's keys, such as 'none.jpg'" in said
    assert "1 row has no letters yet" in said and checksums(out) == shards
    result = annotate(out, table=put(tmp_path / "b.jsonl", '{"key": "dog/0000.jpg", "label": 0}'))
    assert result["classes"] == ["cat", "dog", "fox"]
    assert [result["columns"][n] for n in ("score", "code", "ok")] == ["double", "string", "bool"]
    assert list(column(out, "label").values()) == [2, 1, 0, 0, 0, 1, 1, 1]
    assert list(column(out, "caption").values())[:2] == ["a fox", "a cat"]
    assert set(rows(out, filter="label = 'fox' and code = '007'")) == {"cat/0000.jpg"}
    build(root, out)  # is still the same request

    typo = shutil.copytree(out, tmp_path / "typo")
    assert annotate(typo, drop="label")["classes"] == ["cat", "dog"]
    assert list(column(typo, "label").values()) == [0, 0, 0, 0, 1, 1, 1, 1]

    put(root / "ant/0.jpg", encoded(photo()))
    put(root / "cat/0001.jpg", encoded(photo(seed=3)))
    put(root / "cat/0000.txt", "from the source")
    result = raydata.build(ImageFolder(root), out, size=32, shard_size=3, workers=0, update=True)
    assert result["classes"] == ["cat", "dog", "fox", "ant"]
    assert list(column(out, "label").values()) == [2, 0, 0, 0, 0, 1, 1, 1, 3]
    assert column(out, "caption")["cat/0000.jpg"] == "from the source"
    assert any("1 row has lost the caption, label" in text for text in result["warnings"])


def test_a_table_brings_embeddings_and_splits_and_finds_clips_and_row_numbers(tmp_path):
    keys = ["000000007", "a.mp4#0", "a.mp4#1"]
    dataset_of(tmp_path / "out", {"key": Key()}, [{"key": key} for key in keys], shard_size=2)
    table = {"id": ["7", "a.mp4"], "v": [[1.0, 2.0], [3.0, 4.0]], "split": ["test", "train"]}
    pq.write_table(pa.table({**table, "label": ["b", "a"]}), tmp_path / "t.parquet")
    result = annotate(tmp_path / "out", table=tmp_path / "t.parquet", key_col="id")
    assert result["table"]["matched"] == 3 and result["classes"] == ["a", "b"]
    assert [v.tolist() for v in column(tmp_path / "out", "v").values()] == [[1, 2], [3, 4], [3, 4]]
    assert [row["label"] for row in rows(tmp_path / "out", split="test").values()] == [1]


def test_a_cell_that_makes_a_column_of_numbers_text_is_named(out, tmp_path, caplog):
    table = put(tmp_path / "t.csv", "key,score\ncat/0000.jpg,1.5\ncat/0001.jpg,#DIV/0!")
    assert annotate(out, table=table)["columns"]["score"] == "string"
    assert "score is text, because '#DIV/0!'" in caplog.text


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,a\nx,1", "no column 'key'.*key_col"),
        ("key\ncat/0000.jpg", "no column beside key"),
        ("key,a\n", "no rows"),
        ("key,a\n0000.jpg,1", "No key .* like 'cat/0000.jpg'"),
        ("key,a\ncat/0000.jpg,1\ncat/0000.jpg,2", "two different values of a"),
        ("key,a\ncat/0000.jpg,1,2", "line 2"),
        ("key,label\ncat/0000.jpg,7", "label 7 .* is no class"),
        ("key,label\ncat/0000.jpg,1\ncat/0001.jpg,dog", "label 1 .* is no class"),
        ("key,a,width\ncat/0000.jpg,1,5", "width belongs to the stored rows"),
        ("key,image\ncat/0000.jpg,x", "image belongs to the stored rows"),
        ("key,original_width\ncat/0000.jpg,wide", "holds int32.*'wide'"),
    ],
)
def test_a_wrong_table_changes_nothing(out, tmp_path, table, message):
    before = tree(out)
    with pytest.raises(RaydataError, match=message):
        annotate(out, table=put(tmp_path / "t.csv", table))
    assert tree(out) == before


def test_other_mistakes_change_nothing(out):
    def stage(inputs, **columns):
        return Stage(lambda batch: dict.fromkeys(columns, [1]), columns=columns, inputs=inputs)

    annotate(out, MEASURE)
    annotate(out, Stage(lambda b: {"x": b["light"]}, columns={"x": pa.float32()}, inputs="light"))
    before = tree(out)
    for options, message in [
        ({}, "Say what to change"),
        ({"stage": measure}, "takes a raydata.Stage"),
        ({"drop": "caption"}, "stored in the shards"),
        ({"drop": "other"}, "they are light, colour"),
        ({"key_col": "id", "stats": True}, "key_col goes with table"),
        ({"stage": stage(["mask"], a=pa.int8())}, "takes 'mask'"),
        ({"stage": stage(["key"], a=pa.int8())}, "must return a list of 3"),
        ({"stage": stage(["key"], caption=pa.string())}, "replace.* puts"),
        ({"stage": stage(["key"], caption=pa.int8()), "replace": True}, "holds string"),
        ({"stage": stage(["x"], light=pa.int8()), "replace": True}, "made from the other"),
    ]:
        with pytest.raises(RaydataError, match=message):
            annotate(out, **options)
        assert tree(out) == before


def test_a_stage_can_rewrite_a_stored_column_under_any_name(out):
    def shout(batch):
        return {name: [text.upper() + "!" for text in batch["caption"]] for name in names}

    names = ["caption", "../Up", "../up"]
    stage = Stage(shout, columns=dict.fromkeys(names, pa.string()), inputs="caption")
    annotate(out, stage, replace=True)
    assert annotate(out, stage)["computed"]["caption"] == 0
    assert {rows(out)["cat/0000.jpg"][name] for name in names} == {"A CAT!"}
    assert len(os.listdir(out / "__raydata/columns")) == 3


def test_values_that_name_a_changed_row_are_taken_away(root, out):
    folder = DatasetFolder.at(out)
    table = pa.table({"like": [None] * 6 + ["cat/0000.jpg", "cat/0001.jpg"]})
    annotation = Annotation(Value(pa.string()), "test", ("image",), holds_keys=True)
    old = folder.finished()
    commit_columns(folder, old, table, {"like": annotation})
    with pytest.raises(RaydataError, match="has just changed"):
        commit_columns(folder, old, table, {"like": annotation})
    put(root / "cat/0000.jpg", encoded(photo(seed=9)))
    build(root, out, update=True)
    assert list(filter(None, column(out, "like").values())) == ["cat/0001.jpg"]
    assert folder.finished().missing("like") == 2


def test_verify_finds_damaged_columns_and_a_repair_mends_or_forgets_them(out, tmp_path, capsys):
    annotate(out, MEASURE, stats=True, table=put(tmp_path / "t.csv", "key,a\ncat/0000.jpg,1"))
    whole, columns = tree(out), out / "__raydata/columns"
    repair = ["verify", str(out), "--repair", "--workers", "0"]
    put(columns / "phash/part-00001.parquet", b"damaged")
    os.remove(out / "__raydata/index/part-00001.parquet")
    put(columns / "light/part-00009.parquet", b"stray")
    assert main(["verify", str(out)]) == 1 and "phash/part-00001" in capsys.readouterr().out
    assert main(repair) == 0 and (out / "__raydata/strays/0-part-00009.parquet").exists()
    assert tree(out)["__raydata/manifest.json"] == whole["__raydata/manifest.json"]

    data = (path := columns / "colour/part-00000.parquet").read_bytes()
    first = column(out, "colour")["cat/0000.jpg"].numpy().tobytes()
    put(path, data.replace(first, bytes(12)))
    with pytest.raises(RaydataError, match="colour of row 0 is not what was stored"):
        rows(out)
    os.remove(columns / "a/part-00000.parquet")
    assert main(repair) == 1 and "--drop-lost" in capsys.readouterr().err
    assert main([*repair, "--drop-lost"]) == 0
    assert annotate(out, MEASURE)["computed"]["colour"] == 3
    check_measured(out)


def test_a_repair_that_loses_rows_keeps_the_other_rows_values(root, out):
    annotate(out, MEASURE, stats=True)
    hashes, data = column(out, "phash"), (out / "part-00000.parquet").read_bytes()
    first = rows(out, decode=False)["cat/0000.jpg"]["image"]
    put(out / "part-00000.parquet", data.replace(first, bytes(len(first))))
    os.remove(root / "cat/0000.jpg")
    os.remove(out / "__raydata/columns/sharpness/part-00000.parquet")
    assert main(["verify", str(out), "--repair", "--drop-lost", "--workers", "0"]) == 0
    del hashes["cat/0000.jpg"]
    assert column(out, "phash") == hashes and not rows(out, filter="sharpness is null")
    check_measured(out)


@pytest.mark.parametrize("name", ["hdf5", "datasets/pairs", "datasets/written", "datasets/clips"])
def test_datasets_of_version_1_take_columns(name, tmp_path):
    out = shutil.copytree(VERSION_1 / name, tmp_path / "out")
    before = rows(out)
    assert annotate(out, stats=True)["computed"]["phash"] == len(before)
    for key, row in rows(out).items():
        assert list(row)[:-4] == list(before[key]) and row["phash"]
    assert main(["verify", str(out)]) == 0


def test_a_dataset_in_a_bucket_is_annotated_and_updated(s3, root, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.1)
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path / "cache"))
    out = build(root, "s3://data/annotated", format="lmdb")
    annotate(out, MEASURE, table=put(tmp_path / "t.csv", "key,A b\ncat/0000.jpg,1"))
    put(root / "cat/0001.jpg", encoded(photo(seed=5)))
    build(root, out, format="lmdb", update=True)
    assert annotate(out, MEASURE)["computed"]["colour"] == 1
    check_measured(out)
    assert column(out, "A b")["cat/0000.jpg"] == 1
    annotate(out, drop=["A b", "light", "colour"])
    assert not {"columns", "changes"} & set(DatasetFolder(out).names("__raydata"))


def test_on_ray_gives_the_same_files_and_survives_a_dying_actor(local_ray, out, tmp_path):
    def dying(batch):
        if "RAY_JOB_ID" in os.environ and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return measure(batch)

    stage, here = Stage(dying, columns=COLUMNS), shutil.copytree(out, tmp_path / "here")
    annotate(here, stage)
    annotate(out, stage, workers=1)
    assert (tmp_path / "died").exists() and tree(out) == tree(here)
