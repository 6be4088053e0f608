"""A decoder's ledger is right through processes, stages, crashes and changes, and is shown."""

import functools
import json
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.checks import manifest
from support.pictures import encoded, photo, photo_folder, put

import raydata
from raydata import ImageFolder
from raydata.cli.main import main
from raydata.core.ledger import Entry, Ledger

PAGES = {"cat/a.gif": 3, "cat/b<i>.gif": 2, "dog/c.gif": 4, "dog/d.gif": 6}
QUICK = {"size": 16, "shard_size": 3}


def animation(frames):
    first, *rest = (photo(20, 20, seed) for seed in range(frames))
    return encoded(first, "gif", save_all=True, append_images=rest)


def pages(result):
    (entry,) = (each for each in result["ledger"] if each["kind"] == "pages_dropped")
    return entry["count"], entry["keys"]


def build(root, **options):
    options = {"workers": 0, **QUICK, **options}
    return raydata.build(ImageFolder(root / "in"), root / "out", **options)


def inspected(root, capsys):
    capsys.readouterr()
    assert main(["inspect", str(root / "out"), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


ALL = 11, ["cat/a.gif", "cat/b<i>.gif", "dog/c.gif"]


@pytest.fixture
def root(tmp_path):
    photo_folder(tmp_path / "in", each=1, size=(20, 20))
    for key, frames in PAGES.items():
        put(tmp_path / "in" / key, animation(frames))
    return tmp_path


def test_entries_add_up_in_any_order():
    entries = [Entry("k", "text", 2, (key,), "--flag") for key in "dbca"]
    assert Ledger(entries) == Ledger(entries[::-1]) == Ledger.from_json(Ledger(entries).to_json())
    assert list(map(str, Ledger(entries))) == ["text: 8, such as a, b, c; --flag"]


def test_a_clean_dataset_has_no_ledger(tmp_path, caplog):
    put(photo_folder(tmp_path / "in", each=2) / "README.md", "no data")
    result = build(tmp_path)
    assert result["ledger"] == result["warnings"] == caplog.messages == []
    assert "ledger" not in json.dumps(manifest(tmp_path / "out")).replace(str(tmp_path), "")
    assert not (tmp_path / "out/__raydata/ledger").exists()


def test_the_build_inspect_and_the_report_show_one_ledger(root, capsys, caplog):
    put(root / "in/cat/scan.dcm", "a format that is not read")
    result = build(root)
    assert pages(result) == ALL and len(result["warnings"]) == len(caplog.messages) == 2
    assert ".dcm files" in result["warnings"][1] and inspected(root, capsys) == result
    assert main(["images", str(root / "in"), "--out", str(root / "again"), "--workers", "0"]) == 0
    printed = capsys.readouterr().out
    assert all(f"warning     {text}\n" in printed for text in result["warnings"])
    main(["report", str(root / "out"), "--out", str(root / "page.html")])
    page = (root / "page.html").read_text()
    assert "left out: 11, such as cat/a.gif, cat/b&lt;i&gt;.gif" in page and "b<i>" not in page
    listed = pq.read_table(root / "out/__raydata/ledger").to_pylist()
    assert {row["key"]: row["count"] + 1 for row in listed} == PAGES


def all_but_c(batch):
    return {"n": [1] * len(batch["key"]), "keep": [key != "dog/c.gif" for key in batch["key"]]}


def test_it_passes_stages_and_a_dead_worker_and_counts_only_written_inputs(root):
    died = root / "died"

    def die_once(sample):
        assert not any(name.startswith("__") for name in sample)
        if sample["key"] == "cat/b<i>.gif" and not died.exists():
            died.touch()
            os._exit(1)
        return sample

    stage = raydata.Stage(all_but_c, columns={"n": pa.int64()}, inputs=["key"])
    result = build(root, transform=die_once, stages=[stage], workers=1)
    assert died.exists() and pages(result) == (8, ["cat/a.gif", "cat/b<i>.gif", "dog/d.gif"])


@pytest.mark.on_ray
def test_it_is_the_same_on_ray(root):
    stage = raydata.Stage(
        lambda batch: {"n": [1] * len(batch["key"])}, columns={"n": pa.int64()}, inputs=["key"]
    )
    assert pages(build(root, stages=[stage], workers=1)) == ALL


def test_an_update_keeps_the_counts_of_the_rows_that_it_reuses(root):
    build(root)
    (root / "in/cat/a.gif").unlink()
    put(root / "in/dog/c.gif", animation(1))
    put(root / "in/dog/e.gif", animation(21))
    assert pages(build(root, update=True)) == (26, ["cat/b<i>.gif", "dog/d.gif", "dog/e.gif"])


@pytest.mark.parametrize("lost", [["part-00000.parquet"], ["__raydata/index", "__raydata/ledger"]])
def test_a_repair_keeps_it_whether_rows_are_decoded_again_or_reused(root, capsys, lost):
    build(root)
    for path in (root / "out" / name for name in lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert main(["verify", str(root / "out"), "--repair", "--workers", "0"]) == 0
    assert pages(inspected(root, capsys)) == ALL


def test_a_retry_adds_only_the_links_that_now_answer(root):
    down = {"/dog/d.gif"}

    class Files(SimpleHTTPRequestHandler):
        def do_GET(self):
            return self.send_error(503) if self.path in down else super().do_GET()

    handler = functools.partial(Files, directory=root / "in")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        links = [
            f"http://127.0.0.1:{server.server_port}/{key}" for key in ("cat/a.gif", "dog/d.gif")
        ]
        source = raydata.UrlTable(put(root / "links.csv", "\n".join(["url", *links])))
        options = {"allow_private": True, "retries": 0, "size": 16, "workers": 0}
        first = raydata.build(source, root / "out", **options)
        down.clear()
        second = raydata.build(source, root / "out", retry_failed=True, **options)
        server.shutdown()
    assert (pages(first)[0], pages(second)[0]) == (2, 7)


@pytest.mark.parametrize("name", ["train", "Train", "Training"])
def test_a_class_with_no_training_row_is_told_however_the_split_is_spelt(root, name):
    rows = [f"cat/0000.jpg,cat,{name}", "dog/0000.jpg,dog,Test"]
    table = put(root / "list.csv", "\n".join(["path,label,split", *rows]))
    result = raydata.build(ImageFolder(root / "in", list=table), root / "out", workers=0)
    assert result["warnings"] == [
        "the class dog has examples, but none in train",
        "files that the list does not name, left out: 4",
    ]
