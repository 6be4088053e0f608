"""Tables of URLs become rows, from a real server on loopback, and T5 embeddings."""

import gc
import hashlib
import json
import sys
import threading

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from support.checks import decoded, failures, reasons
from support.pictures import encoded, photo, put
from support.servers import served_photo, wait_for

import raydata
from raydata import UrlTable
from raydata.cli.main import main
from raydata.media import privacy


def table(tmp_path, urls, **columns):
    rows = [{"url": url, **{k: v[n] for k, v in columns.items()}} for n, url in enumerate(urls)]
    return put(tmp_path / "table.jsonl", "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    "options, kept",
    [
        ({"min_size": 90, "max_area": 10800, "max_aspect": 1.4}, True),
        ({"min_size": 91}, False),
        ({"max_area": 10799}, False),
        ({"max_aspect": 1.3}, False),
    ],
)
def test_filters_judge_the_original(site, tmp_path, options, kept):
    results = decoded(
        UrlTable(table(tmp_path, [f"{site.url}/ok/1"])), allow_private=True, **options
    )
    assert list(reasons(results).values()) == ([] if kept else ["filtered"])


def test_a_finished_build_leaves_no_download_thread_behind(site, tmp_path):
    before = set(threading.enumerate())
    source = UrlTable(table(tmp_path, [f"{site.url}/ok/1"]))
    assert raydata.build(source, tmp_path / "out", allow_private=True, workers=0)["written"] == 1
    started = [
        thread for thread in set(threading.enumerate()) - before if thread.name == "downloads"
    ]
    gc.collect()
    wait_for(lambda: not any(thread.is_alive() for thread in started), 10)


def test_hashes_are_stored_and_checked(site, tmp_path):
    sha256, md5 = (hashlib.new(name, served_photo(1)).hexdigest() for name in ("sha256", "md5"))
    path = table(
        tmp_path, [f"{site.url}/ok/{n}" for n in (1, 1, 2)], sum=[sha256.upper(), md5, sha256]
    )
    results = decoded(UrlTable(path, hash_col="sum"), allow_private=True)
    assert reasons(results) == {"000000002": "hash_mismatch"}
    assert results["000000001"][0]["sha256"] == sha256


def test_downloads_without_a_hash_are_counted(site, tmp_path):
    sums = [hashlib.md5(served_photo(1)).hexdigest(), None, " "]
    source = UrlTable(table(tmp_path, [f"{site.url}/ok/1"] * 3, sum=sums), hash_col="sum")
    summary = raydata.build(source, tmp_path / "out", allow_private=True, size=8, workers=0)
    assert [(each["kind"], each["count"]) for each in summary["ledger"]] == [("hash_missing", 2)]


def test_boxes_are_blurred_and_nothing_else(site, tmp_path):
    boxes = [[], [[0.5, 0.2, 0.75, 0.6]], [[60, 18, 90, 54]]]
    path = table(tmp_path, [f"{site.url}/ok/1"] * 3, faces=boxes)
    results = decoded(UrlTable(path, bbox_col="faces"), allow_private=True, size=90, encode="raw")
    sharp, soft = (
        np.frombuffer(results[f"00000000{n}"][0]["image"], np.uint8).reshape(90, 90, 3).astype(int)
        for n in (0, 1)
    )
    detail = [np.abs(np.diff(p[18:54, 45:75], 2, axis=1)).mean() for p in (sharp, soft)]
    assert detail[1] < detail[0] / 2
    assert (sharp[:, :40] == soft[:, :40]).all() and (sharp[60:] == soft[60:]).all()
    assert reasons(results) == {"000000002": "bad_row"}  # pixels, which would blur nothing


def test_exif_is_kept_as_json(site, tmp_path):
    assert json.loads(privacy.exif_json(encoded(photo(), orientation=6))) == {"Orientation": "6"}
    ((row,),) = decoded(
        UrlTable(table(tmp_path, [f"{site.url}/ok/1"])), allow_private=True, keep_exif=True
    ).values()
    assert row["exif"] == "{}"


def test_retry_failed_adds_what_came_back_and_touches_no_shard(site, tmp_path):
    paths = [
        ("ok/{}", "flaky/{}", "status/{}/404", "status/{}/500")[n % 4].format(n) for n in range(12)
    ]
    source, out = (
        UrlTable(table(tmp_path, [f"{site.url}/{p}" for p in paths], caption=paths)),
        tmp_path / "out",
    )
    options = {"allow_private": True, "retries": 0, "size": 16, "shard_size": 5, "workers": 0}
    first = raydata.build(source, out, **options)
    assert first["failures"] == {"http_404": 3, "http_500": 3, "http_503": 3}
    before, site.recovered = (out / "part-00000.parquet").read_bytes(), True
    second = raydata.build(source, out, retry_failed=True, **options)
    assert (second["inputs"], second["written"]) == (12, 6)
    assert second["failures"] == {"http_404": 3, "http_500": 3} and len(failures(out)) == 6
    assert (out / "part-00000.parquet").read_bytes() == before
    assert site.hits["/ok/0"] == site.hits["/status/2/404"] == 1
    (out / "part-00000.parquet").unlink()  # a repair must not bring retried rows back twice
    assert main(["verify", str(out), "--repair"]) == 0
    rows = pq.read_table(out).to_pylist()
    assert sorted(int(row["key"]) for row in rows) == [0, 1, 4, 5, 8, 9]
    assert all(row["url"].endswith(row["caption"]) for row in rows)


def test_stored_embeddings_match_transformers_on_each_text_alone(site, t5, tmp_path):
    from transformers import AutoTokenizer, T5EncoderModel

    captions = ["a cat", "", "word " * 400, "Ein Hund läuft über die Wiese.", "dead", None]
    urls = [f"{site.url}/{'html' if c == 'dead' else 'ok'}/{n}" for n, c in enumerate(captions)]
    options = {"allow_private": True, "size": 16, "shard_size": 4, "workers": 0, "text_encoder": t5}
    raydata.build(UrlTable(table(tmp_path, urls, caption=captions)), tmp_path / "out", **options)
    assert list(failures(tmp_path / "out")) == ["000000004"]
    batch = raydata.collate(list(raydata.open_dataset(tmp_path / "out")))
    assert batch["text_embedding"].shape == (5, 256, 512)
    tokenizer, model = AutoTokenizer.from_pretrained(t5), T5EncoderModel.from_pretrained(t5)
    stored = pq.read_table(tmp_path / "out")["text_embedding"]
    for n, caption in enumerate(batch["caption"]):
        tokens = tokenizer(caption, truncation=True, max_length=256, return_tensors="pt")
        alone = model(**tokens)[0][0].detach()
        mask = batch["text_mask"][n]
        torch.testing.assert_close(batch["text_embedding"][n][mask], alone, atol=1e-4, rtol=0)
        assert not batch["text_embedding"][n][~mask].any() and len(stored[n]) == len(alone)


def test_without_transformers_the_command_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    words = ["urls", table(tmp_path, ["u"], caption=["c"]), "--out", tmp_path / "out"]
    assert main([*map(str, words), "--text-encoder", "t5"]) == 2
    assert "install raydata's `text` extra" in capsys.readouterr().err
