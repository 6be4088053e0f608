"""`--overwrite`, `--append` and `--update`: the dataset follows its sources, and is never hurt."""

import json
import os
import shlex
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import sources
from support.chaos import finished_shards
from support.checks import checksums, failures, manifest
from support.pictures import encoded, photo, photo_folder, put, tree
from support.servers import free_ports

import raydata
from raydata import ImageFolder, RaydataError, UrlTable
from raydata.cli.main import main


def build(source, out, **options):
    return raydata.build(source, out, **{"size": 16, "shard_size": 3, "workers": 0, **options})


def download(table, out, **options):
    return build(UrlTable(table), out, **{"allow_private": True, "retries": 0, **options})


def links(path, site, numbers, caption="c{}"):
    rows = "".join(f"{site.url}/ok/{n},{caption.format(n)}\n" for n in numbers)
    return put(path, f"url,caption\n{rows}")


def column(out, name):
    return pq.read_table(out)[name].to_pylist()


def rewritten(out, before):
    now = finished_shards(out)
    return sorted(name for name in now if now[name] != before.get(name))


@pytest.fixture
def root(tmp_path):
    return photo_folder(tmp_path / "in")


@pytest.fixture
def out(root, tmp_path):
    build(ImageFolder(root), tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize("source, target", [("latest", "out"), ("out", "latest"), ("out", "out")])
def test_convert_never_overwrites_its_own_source(out, tmp_path, capsys, source, target):
    (tmp_path / "latest").symlink_to(out)
    before = tree(out)
    assert (
        main(["convert", f"{tmp_path}/{source}", "--out", f"{tmp_path}/{target}", "--overwrite"])
        == 2
    )
    assert "must not hold the inputs" in capsys.readouterr().err and tree(out) == before


def test_an_overwrite_that_cannot_work_leaves_the_dataset_whole(out, root, site, tmp_path):
    before = tree(out)
    attempts = {
        "No Ray cluster answers": {"workers": None, "address": f"127.0.0.1:{free_ports()[0]}"},
        "ray job submit": {"workers": None, "address": "ray://127.0.0.1:10001"},
        "division by zero": {"transform": lambda _: 1 / 0},
        "All 12 inputs failed.*as it was": {"transform": lambda _: None},
    }
    for why, options in attempts.items():
        with pytest.raises(Exception, match=why):
            build(ImageFolder(root), out, overwrite=True, **options)
    with pytest.raises(RaydataError, match="3 private_address"):
        download(
            links(tmp_path / "t.csv", site, range(3)), out, overwrite=True, allow_private=False
        )
    assert tree(out) == before


def test_an_overwrite_that_stopped_resumes_while_the_old_dataset_stays_open(out, root):
    put(root / "dog/0003.jpg", "junk")
    with pytest.raises(RaydataError, match="1 of 12 inputs failed"):
        build(ImageFolder(root), out, size=8, overwrite=True, max_failures=0)
    (change,) = (out / "__raydata/changes").iterdir()
    prepared = finished_shards(change)
    assert len(prepared) == 4 and raydata.open_dataset(out)[11]["image"].shape == (3, 16, 16)
    build(ImageFolder(root), out, size=8, overwrite=True, max_failures=0.1)
    assert finished_shards(out) == prepared and not (out / "__raydata/changes").exists()
    assert raydata.open_dataset(out)[10]["image"].shape == (3, 8, 8)


def test_a_run_stops_once_its_bound_on_failures_cannot_be_met(tmp_path):
    for n in range(300):
        put(tmp_path / f"in/{n:03d}.jpg", "junk")
    with pytest.raises(
        RaydataError, match=r"6 of 300 inputs failed \(6 not_image\).* max_failures"
    ):
        build(ImageFolder(tmp_path / "in"), tmp_path / "out", max_failures=0.01)
    with pytest.raises(RaydataError, match="unfinished, with 2 of 100"):
        raydata.open_dataset(tmp_path / "out")


@pytest.mark.parametrize("renamed", [False, True])
def test_naming_a_second_source_appends_only_that(out, root, tmp_path, renamed):
    root = root.rename(tmp_path / "renamed") if renamed else root
    second, keys = photo_folder(tmp_path / "more", ["cat", "ant"], 1, (50, 50)), column(out, "key")
    summary = build(ImageFolder(root, second), out, append=True)
    assert column(out, "key") == [*keys, "more/ant/0000.jpg", "more/cat/0000.jpg"]
    assert summary["classes"] == ["cat", "dog", "ant"] and column(out, "label")[-2:] == [2, 0]
    before = tree(out)
    build(ImageFolder(root, second), out)
    assert tree(out) == before
    with pytest.raises(RaydataError, match=f"also holds the inputs of {root}"):
        build(ImageFolder(second), out, update=True)


def test_a_file_with_the_key_of_another_is_not_called_changed(out, tmp_path):
    other = photo_folder(tmp_path / "more", ["cat"], 1, (50, 50))
    with pytest.raises(RaydataError, match="more/cat/0000.jpg has the key of another file"):
        build(ImageFolder(other), out, append=True)


@pytest.mark.parametrize("how", [os.rename, shutil.copytree])
def test_tables_that_moved_are_not_appended_again(site, tmp_path, how):
    out = tmp_path / "out"
    download(links(tmp_path / "old/a.csv", site, range(4)).parent, out)
    how(tmp_path / "old", tmp_path / "new")
    download(links(tmp_path / "new/b.csv", site, range(4, 6)).parent, out, append=True)
    assert column(out, "caption") == [f"c{n}" for n in range(6)]


def test_keys_stay_unique_when_a_shuffled_sample_is_appended_to(site, tmp_path):
    out = tmp_path / "out"
    for name, first in (("a", 0), ("b", 20), ("c", 40)):
        links(tmp_path / f"tables/{name}.csv", site, range(first, first + 12))
        download(tmp_path / "tables", out, shuffle=1, limit=6, append=True)
    assert len(set(column(out, "key"))) == len(set(column(out, "url"))) == 18


def test_a_conversion_is_not_appended_to_with_the_same_keys(out, tmp_path, capsys):
    words = ["--out", str(tmp_path / "copy"), "--workers", "0", "--append"]
    assert main(["convert", str(out), *words]) == 0
    build(ImageFolder(tmp_path / "in"), tmp_path / "twin", shuffle=1)
    assert main(["convert", str(tmp_path / "twin"), *words]) == 2
    assert "which the dataset has" in capsys.readouterr().err


EDITS = {
    "dog/0001.jpg has changed": lambda root: os.utime(root / "dog/0001.jpg", (1, 1)),
    "dog/0000.jpg has changed": lambda root: put(root / "dog/0000.jpg", encoded(photo(seed=7))),
    "dog/0002.txt has changed": lambda root: put(root / "dog/0002.txt", "a new caption"),
    "dog/0000.txt has changed": lambda root: (root / "dog/0000.txt").unlink(),
    "dog/0001.txt has changed": lambda root: put(root / "dog/0001.txt", "edited"),
    "dog/0002.jpg is gone": lambda root: (root / "dog/0002.jpg").unlink(),
}


@pytest.mark.parametrize("why", EDITS)
def test_a_refusal_names_the_file_and_update_rewrites_one_shard(root, tmp_path, capsys, why):
    out = tmp_path / "out"
    for name in ("cat/0000.txt", "dog/0000.txt", "dog/0001.txt"):
        put(root / name, name)
    words = ["images", str(root), "--size", "16", "--shard-size", "3", "--workers", "0", "--out"]
    assert main([*words, str(out)]) == 0
    before = finished_shards(out)
    EDITS[why](root)
    assert main([*words, str(out)]) == 2 and f"{why}; --update" in capsys.readouterr().err
    assert main([*words, str(out), "--update"]) == 0 == main([*words, str(tmp_path / "new")])
    assert rewritten(out, before) == ["part-00002.parquet"] and main(["verify", str(out)]) == 0
    assert pq.read_table(out) == pq.read_table(tmp_path / "new")
    assert main([*words, str(out)]) == 0 and "nothing to do" in capsys.readouterr().out


def test_a_change_counts_what_it_added_rebuilt_and_removed(out, root, capsys, caplog):
    words = [
        "images",
        str(root),
        "--out",
        str(out),
        *shlex.split("--size 16 --shard-size 3 --workers 0"),
    ]
    photo_folder(root, ["ant"], 2)
    assert main([*words, "--append"]) == 0
    assert "2 added, 0 rebuilt, 0 removed" in capsys.readouterr().out
    os.renames(root / "dog/0000.jpg", root / "bee/0000.jpg")
    put(root / "cat/0000.jpg", encoded(photo(seed=7)))
    for name in ("0001", "0002"):
        (root / f"cat/{name}.jpg").unlink()
    build(ImageFolder(root), out, update=True)
    assert "1 added, 1 rebuilt, 3 removed" in caplog.text


def test_the_ledger_stays_true_of_all_the_sources(root, tmp_path):
    def empty_folders(*sources, **options):
        ledger = build(ImageFolder(*sources), tmp_path / "out", **options)["ledger"]
        return sum(each["count"] for each in ledger if each["kind"] == "empty_class_folders")

    more = photo_folder(tmp_path / "more", ["ant"], 1)
    (root / "eel").mkdir(), (more / "fox").mkdir()
    assert empty_folders(root) == 1
    assert empty_folders(more, append=True) == 2 == empty_folders(more, append=True)
    (tmp_path / "out/part-00000.parquet").unlink()
    assert main(["verify", str(tmp_path / "out"), "--repair", "--workers", "0"]) == 0
    assert empty_folders(root, more) == 2
    (root / "eel").rmdir()  # which changes no input
    assert empty_folders(root, more, update=True) == 1


def test_an_option_that_a_job_lacks_counts_as_its_default(out, root):
    stored = manifest(out)
    del stored["options"]["no_upscale"], stored["options"]["group_col"]
    put(out / "__raydata/manifest.json", json.dumps(stored))
    assert build(ImageFolder(root), out)["rows"] == 12
    with pytest.raises(RaydataError, match="with no_upscale False, not True"):
        build(ImageFolder(root), out, no_upscale=True)


def test_a_transform_with_a_version_resumes_whatever_it_has_cached(root, tmp_path):
    seen = []

    def caching(sample):
        seen.append(sample["key"])
        return 1 / 0 if len(seen) == 5 else sample

    def attempt(out, **options):
        return build(ImageFolder(root), tmp_path / out, transform=caching, **options)

    with pytest.raises(Exception, match="division"):
        attempt("a", version="1")
    assert attempt("a", version="1")["rows"] == 12 and len(seen) == 5 + 9
    with pytest.raises(RaydataError, match="caching version 1, not .*caching version 2; use"):
        attempt("a", version="2")
    attempt("b")
    with pytest.raises(RaydataError, match="a value that it uses differs.* needs a version"):
        attempt("b")
    with pytest.raises(RaydataError, match="version is that of a transform"):
        build(ImageFolder(root), tmp_path / "c", version="1")


def test_update_keeps_labels_when_classes_come_and_go(out, root):
    shutil.rmtree(root / "cat")
    photo_folder(root, ["ant"], 1)
    assert build(ImageFolder(root), out, update=True)["classes"] == ["cat", "dog", "ant"]
    assert column(out, "label") == [1] * 6 + [2] and main(["verify", str(out)]) == 0


def test_the_first_caption_adds_its_column(out, root):
    put(root / "dog/0005.txt", "a dog")
    with pytest.raises(RaydataError, match="0005.txt has changed; update"):
        build(ImageFolder(root), out)
    build(ImageFolder(root), out, update=True)
    assert column(out, "caption") == [None] * 11 + ["a dog"]


def test_an_edited_list_is_named_and_followed(root, tmp_path):
    table, out = tmp_path / "list.csv", tmp_path / "out"
    build(ImageFolder(root, list=put(table, "path,label\ncat/0000,b\ndog/0000,c\n")), out)
    source = ImageFolder(root, list=put(table, "path,label\ncat/0000,b\ndog/0000,a\n"))
    with pytest.raises(RaydataError, match="the row of dog/0000.jpg in .*list.csv has changed"):
        build(source, out)
    assert build(source, out, update=True)["classes"] == ["b", "c", "a"]
    assert column(out, "label") == [0, 2]


@pytest.mark.parametrize("kind, format", [("pairs", "hdf5"), ("videos", "lmdb")])
def test_a_mended_input_joins_the_rows_that_its_shard_has(site, tmp_path, kind, format):
    paths = sources.made(kind, tmp_path, site, 4)
    options = {"format": format, "shard_size": 9, **sources.OPTIONS[kind]}
    source, out = sources.TYPES[kind](*paths), tmp_path / "out"
    assert build(source, out, **options)["failed"] == 1
    if kind == "pairs":
        put(paths[0] / "dog/bad.jpg", encoded(photo(80, 60)))
        put(paths[1] / "dog/bad.png", Image.new("L", (80, 60), 2))
    else:
        shutil.copy(paths[0] / "0/0.mp4", paths[0] / "1/bad.mp4")
    assert build(source, out, update=True, **options)["failed"] == 0
    build(source, tmp_path / "new", **options)
    assert checksums(out) == checksums(tmp_path / "new")


def test_update_resumes_an_unfinished_dataset_whose_source_changed(root, tmp_path):
    out = tmp_path / "out"
    put(root / "dog/0000.jpg", "junk")
    with pytest.raises(RaydataError, match="inputs failed"):
        build(ImageFolder(root), out, max_failures=0)
    before = finished_shards(out)
    put(root / "dog/0000.jpg", encoded(photo()))
    assert build(ImageFolder(root), out, max_failures=0, update=True)["written"] == 12
    assert rewritten(out, before) == ["part-00002.parquet", "part-00003.parquet"]


def test_sources_that_only_moved_cost_no_shard_and_can_still_repair(out, root, tmp_path):
    before = finished_shards(out)
    build(ImageFolder(root.rename(tmp_path / "elsewhere")), out)
    assert rewritten(out, before) == []
    (out / "part-00001.parquet").unlink()
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0


def test_edited_and_deleted_rows_of_a_table_cost_no_download_and_shift_no_key(site, tmp_path):
    table, out = links(tmp_path / "t.csv", site, range(9)), tmp_path / "out"
    download(table, out)
    before, images = finished_shards(out), column(out, "image")
    put(table, links(table, site, [0, *range(2, 10)]).read_text().replace("c7", "edited"))
    site.hits.clear()
    with pytest.raises(RaydataError, match="t.csv has changed; update"):
        download(table, out)
    download(table, out, update=True)
    assert list(site.hits) == ["/ok/9"] and column(out, "image")[:8] == images[:1] + images[2:]
    assert list(map(int, column(out, "key"))) == [0, *range(2, 10)]
    assert column(out, "caption")[5:] == ["c6", "edited", "c8", "c9"]
    assert rewritten(out, before) == [f"part-0000{n}.parquet" for n in (0, 2, 3)]


def test_an_update_that_would_lose_a_good_row_must_be_asked_to(site, tmp_path):
    table, out = (
        put(tmp_path / "t.csv", f"url,caption\n{site.url}/flaky/1,a\n{site.url}/ok/2,b"),
        tmp_path / "out",
    )
    options = {
        "transform": lambda row: {**row, "n": len(row["caption"])},
        "columns": {"n": pa.int8()},
    }
    site.recovered = True
    download(table, out, **options)
    site.recovered, before = False, tree(out)
    put(table, table.read_text().replace(",a", ",edited"))
    with pytest.raises(RaydataError, match="Good rows would be lost.*http_503.*drop_lost"):
        download(table, out, update=True, **options)
    assert tree(out) == before
    download(table, out, update=True, drop_lost=True, **options)
    assert failures(out)["000000000"]["reason"] == "lost" and manifest(out)["rows"] == 1


def test_a_converted_dataset_follows_its_source(out, root, tmp_path):
    words = ["convert", str(out), "--out", str(tmp_path / "copy"), "--workers", "0", "--update"]
    assert main(words) == 0
    put(root / "cat/0000.jpg", encoded(photo(seed=7)))
    build(ImageFolder(root), out, update=True)
    assert main(words) == 0 and pq.read_table(tmp_path / "copy") == pq.read_table(out)
