"""URL tables as people save them."""

import csv
import gzip
import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checks import decoded, failures, listed, reasons
from support.layouts import build, embedded
from support.pictures import encoded, photo, put

import raydata
from raydata import RaydataError, UrlTable
from raydata.sources import shuffle

CAPTIONS = ['He said "hi", twice', "two\nlines", "NA", "007", " spaced ", "null", "é;\t|"]
ROWS = [{"url": f"http://a.test/{n}.jpg", "caption": text} for n, text in enumerate(CAPTIONS)]


def delimited(separator=",", header=("url", "caption"), rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *(row.values() for row in rows)])
    return text.getvalue()


def read(path, **arguments):
    return [
        {"url": r["source"], "caption": r.get("caption")}
        for r in listed(UrlTable(path, **arguments))
    ]


SAVED = {
    "plain.csv": delimited(),
    "excel.CSV": "\ufeffsep=;\r\n" + delimited(";", (" URL", "TEXT")) + ";\r\n\r\n",
    "titled.csv": "My links, 2024\n\n" + delimited("|"),
    "quoted.tsv": delimited("\t"),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "list.json": json.dumps(ROWS, indent=1),
    "pandas.json": pd.DataFrame(ROWS).to_json(),
    "wrapped.json.gz": gzip.compress(json.dumps({"data": ROWS}).encode()),
    "table.parquet": pd.DataFrame(ROWS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_captions_as_typed(tmp_path, name):
    assert read(put(tmp_path / name, SAVED[name])) == ROWS


@given(st.lists(st.text(' \t\n\r",;aé0'), min_size=1, max_size=5), st.sampled_from(",;"))
def test_any_caption_survives_a_csv(tmp_path_factory, captions, separator):
    rows = [{"url": "http://a.test/", "caption": caption} for caption in captions]
    assert (
        read(put(tmp_path_factory.mktemp("t") / "t.csv", delimited(separator, rows=rows))) == rows
    )


def test_a_space_after_every_separator_is_no_part_of_a_caption(tmp_path):
    path = put(tmp_path / "t.csv", 'url, caption\nu, "a, b"\nu, 007\n')
    assert [row["caption"] for row in read(path)] == ["a, b", "007"]


def test_in_cc3m_quotes_are_text_and_columns_can_be_named(tmp_path):
    captions = ['"yes" , she said', '"never closed', '"a title"']
    path = put(tmp_path / "cc.tsv", "".join(f"{c}\thttp://a.test/\n" for c in captions))
    assert [row["caption"] for row in read(path, column_names="caption,url")] == captions


def test_a_plain_list_and_many_files_number_their_rows_in_order(tmp_path):
    put(tmp_path / "b.txt", "http://a.test/3\n")
    put(tmp_path / "a.txt", "http://a.test/1?x=1,2;3\r\n\r\n  http://a.test/2 \r\n")
    assert [(row["key"], row["source"]) for row in listed(UrlTable(tmp_path))] == [
        ("000000000", "http://a.test/1?x=1,2;3"),
        ("000000001", "http://a.test/2"),
        ("000000002", "http://a.test/3"),
    ]


def test_further_columns_are_carried_and_never_replace_ours(tmp_path):
    pq.write_table(pa.table({"link": ["u"], "width": [9], "score": [0.5]}), tmp_path / "t.parquet")
    (row,) = listed(UrlTable(tmp_path / "t.parquet"))
    assert (row["table_width"], row["score"]) == (9, 0.5)
    assert "table_width" not in listed(UrlTable(tmp_path / "t.parquet", keep_cols="score"))[0]


@pytest.mark.parametrize(
    "name, content, arguments, why",
    [
        (
            "t.csv",
            "address,words\nu,w\n",
            {},
            "no column 'url'; its columns are 'address', 'words'",
        ),
        ("t.csv", delimited(), {"caption_col": "alt"}, "no column 'alt'.*'url', 'caption'"),
        ("t.csv", delimited().encode("utf-16"), {}, "not UTF-8"),
        ("t.json", '{"url": "u"}\n{"url": u}\n', {}, "Line 2 .* not JSON"),
        ("t.parquet", "PAR1", {}, "not whole Parquet"),
        ("t.csv.gz", gzip.compress(delimited().encode())[:-20], {}, "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, name, content, arguments, why):
    with pytest.raises(RaydataError, match=why):
        read(put(tmp_path / name, content), **arguments)


def test_a_row_with_too_many_fields_fails_rather_than_lose_its_words(tmp_path):
    (row,) = listed(UrlTable(put(tmp_path / "t.csv", "url,caption\nu,a cat, asleep\n")))
    assert row["failure_reason"] == "bad_row" and "line 2" in row["failure_message"]


def test_a_hugging_face_table_of_bytes_keeps_its_label_names(tmp_path):
    files = [encoded(photo(seed=n)) for n in range(5)]
    cells = [{"bytes": data, "path": None} for data in [*files, None]]
    features = {"info": {"features": {"label": {"names": ["no", "yes"]}}}}
    table = pa.table({"image": cells, "label": [1, 0, 1, -1, 0, 0]})
    table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=2)
    results = decoded(UrlTable(tmp_path / "t.parquet", image_col="image"), encode="keep")
    assert reasons(results) == {"000000005": "empty"}
    rows = [rows[0] for rows in list(results.values())[:5]]
    assert [(row["image"], row["label"]) for row in rows] == list(
        zip(files, [1, 0, 1, None, 0], strict=True)
    )


def test_a_shuffle_that_spills_to_disk_equals_one_in_memory(monkeypatch):
    def order():
        tables = (pa.table({"n": range(start, start + 100)}) for start in range(0, 1000, 100))
        return pa.concat_tables(shuffle.shuffled(tables, 3))["n"].to_pylist()

    in_memory = order()
    monkeypatch.setattr(shuffle, "_RUN_ROWS", 300)
    assert order() == in_memory != sorted(in_memory) == list(range(1000))


def samples(tmp_path, path):
    out = build(UrlTable(path, image_col="image"), tmp_path / "out")
    return raydata.open_dataset(out, decode=False)


def test_a_quote_that_is_never_closed_costs_its_row_alone(tmp_path):
    text = 'url,caption\nu,fine\nu,"open\nu,x\nu,"two\nlines"\n'
    rows = listed(UrlTable(put(tmp_path / "t.csv", text)))
    assert [row["caption"] for row in rows] == ["fine", '"open', "x", "two\nlines"]
    assert [row["failure_reason"] for row in rows] == [None, "bad_row", None, None]
    assert "line 3" in rows[1]["failure_message"]


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([b"fine", b"caf\xe9", b"fine"]).view(pa.string()),
        pa.array([[b"fine"], [b"caf\xe9"], []]).view(pa.list_(pa.string())),
        pa.array([0, 17 * 10**14, 1], pa.timestamp("ms")),
        pa.array([[0], [17 * 10**14], None], pa.list_(pa.timestamp("ms"))),
    ],
    ids=["latin-1", "latin-1 in a list", "far date", "far date in a list"],
)
def test_a_parquet_cell_that_python_cannot_hold_costs_its_row(tmp_path, cells):
    assert len(samples(tmp_path, embedded(tmp_path / "t.parquet", odd=cells))) == 2
    (failure,) = failures(tmp_path / "out").values()
    assert (failure["key"], failure["reason"]) == ("000000001", "bad_row")


def test_each_file_names_its_own_labels(tmp_path):
    for part, names in enumerate((["cat", "dog"], ["ant", "bee", "cat"], ["1", "0"])):
        features = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
        embedded(tmp_path / f"in/{part}.parquet", features, label=range(len(names)), truth=names)
    data = samples(tmp_path, tmp_path / "in")
    assert len(data) == 7 and all(data.classes[row["label"]] == row["truth"] for row in data)


def test_several_tables_give_the_union_of_their_columns_widened(tmp_path):
    embedded(tmp_path / "in/0.parquet", score=[1], note=[None], code=[7])
    embedded(tmp_path / "in/1.parquet", Score=[0.5], note=["a"], code=["x"], text=[["b", "c"]])
    rows = samples(tmp_path, tmp_path / "in")
    assert [[row[name] for name in ("score", "note", "code", "caption")] for row in rows] == [
        [1.0, "", "7", ""],
        [0.5, "a", "x", "b"],
        [0.5, "a", "x", "c"],
    ]


def test_categories_of_several_files_are_all_kept(tmp_path):
    for part in range(2):
        sites = pa.array(f"{part}-{n}" for n in range(100))
        embedded(tmp_path / f"in/{part}.parquet", site=sites.cast(pa.dictionary(pa.int8(), "str")))
    assert len({row["site"] for row in samples(tmp_path, tmp_path / "in")}) == 200


def test_a_renamed_column_never_replaces_another(tmp_path):
    (row,) = samples(tmp_path, embedded(tmp_path / "t.parquet", size=[1], table_size=[2]))
    assert (row["table_table_size"], row["table_size"]) == (1, 2)


@pytest.mark.parametrize("cells", [[0.5, 10.1], [-1, 1], [[0, 2], []]])
def test_a_tables_labels_may_be_numbers_or_lists(tmp_path, cells):
    source = UrlTable(embedded(tmp_path / "t.parquet", label=cells), image_col="image")
    assert [row["label"] for row in listed(source)] == cells


def test_a_table_of_images_names_the_flag_that_reads_it(tmp_path):
    with pytest.raises(RaydataError, match="give image_col image"):
        listed(UrlTable(embedded(tmp_path / "t.parquet", label=[0])))
