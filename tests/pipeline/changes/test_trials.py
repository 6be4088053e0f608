"""A trial with --limit is continued by the same command with a higher limit, or none."""

import pytest
from support.checks import manifest
from support.layouts import run
from support.pictures import photo_folder, put
from support.sources import made

import raydata


def rows(out):
    dataset = raydata.open_dataset(out, decode=False)
    return dataset.classes, [dict(sample) for sample in dataset]


@pytest.mark.parametrize("more", [[], ["--shuffle", 1], ["--update"], ["--append"]])
@pytest.mark.parametrize("kind", ["images", "pairs", "urls", "convert"])
def test_a_continued_trial_equals_one_build(kind, more, site, tmp_path, capsys):
    paths = made("images" if kind == "convert" else kind, tmp_path, site, 12)
    words = [kind, *paths, "--size", 16, *["--allow-private"] * (kind == "urls")]
    if kind == "convert":
        run(capsys, "images", *paths, "--out", tmp_path / "source")
        words = [kind, tmp_path / "source"]
    out = tmp_path / "out"
    run(capsys, *words, *more, "--out", out, "--limit", 3)
    assert "4 added" in run(capsys, *words, *more, "--out", out, "--limit", 7)
    assert "6 added, 0 rebuilt, 0 removed" in run(capsys, *words, *more, "--out", out)
    assert all(hits == 1 for hits in site.hits.values())
    assert "nothing to do" in run(capsys, *words, *more, "--out", out)
    run(capsys, *words, *more, "--out", tmp_path / "whole")
    assert rows(out) == rows(tmp_path / "whole")
    assert manifest(out)["options"] == manifest(tmp_path / "whole")["options"]
    assert "OK" in run(capsys, "verify", out)
    if more in ([], ["--shuffle", 1]):
        assert "--limit" in run(capsys, *words, *more, "--out", out, "--limit", 3, status=2)


def test_a_continued_trial_takes_further_tables_and_refuses_a_changed_one(site, tmp_path, capsys):
    def table(name, numbers):
        return put(tmp_path / name, "".join(f"{site.url}/ok/{n}\n" for n in numbers))

    first, out = table("a.txt", range(5)), ["--out", tmp_path / "out", "--allow-private"]
    run(capsys, "urls", first, *out, "--limit", 2)
    second = table("b.txt", range(5, 8))
    assert "is gone" in run(capsys, "urls", second, *out, "--append", status=2)
    assert "6 added" in run(capsys, "urls", first, second, *out)
    assert len({row["url"] for row in rows(tmp_path / "out")[1]}) == 8
    assert "nothing to do" in run(capsys, "urls", first, second, *out)

    run(capsys, "urls", first, *out, "--limit", 2, "--overwrite")
    assert "has changed" in run(capsys, "urls", table("a.txt", range(9)), *out, status=2)


def test_a_limit_that_cut_nothing_does_not_let_new_files_in(tmp_path, capsys):
    words = "images", photo_folder(tmp_path / "in"), "--out", tmp_path / "out"
    run(capsys, *words, "--limit", 100)
    photo_folder(tmp_path / "in", ("eel",))
    assert "is new" in run(capsys, *words, status=2)


def test_the_whole_job_gets_shards_of_its_own_size(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("raydata.decoders.decoder.Decoder.shard_sizes", (1, 100))
    monkeypatch.setattr("raydata.pipeline.shard_sizes.SHARDS_WANTED", 2)
    words = "images", photo_folder(tmp_path / "in"), "--out", tmp_path / "out"
    run(capsys, *words, "--limit", 2)
    run(capsys, *words)
    assert [shard["rows"] for shard in manifest(tmp_path / "out")["shards"]] == [1, 1, 5, 5]


def test_a_trial_that_took_every_row_of_its_table_has_nothing_to_add(site, tmp_path, capsys):
    words = "urls", *made("urls", tmp_path, site, 3), "--out", tmp_path / "out", "--allow-private"
    run(capsys, *words, "--limit", 4)
    assert "0 added" in run(capsys, *words)
    assert "nothing to do" in run(capsys, *words)
    assert len(rows(tmp_path / "out")[1]) == 3
