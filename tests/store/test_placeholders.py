"""Dead links that all lead to one picture are told, and can be failed."""

import hashlib
import re

import pytest
from support.checks import manifest
from support.layouts import run
from support.pictures import put
from support.servers import served_photo

import raydata
from raydata.store import placeholders

DIGEST = hashlib.sha256(served_photo(0)).hexdigest()[:16]


def command(tmp_path, site, links):
    table = put(tmp_path / "t.txt", "".join(f"{site.url}/{link}\n" for link in links))
    return ["urls", table, "--allow-private", "--size", "8"]


def told(capsys, out):
    return re.findall(
        r"very same file.*?: (\d+),.*--placeholders (\w+)", run(capsys, "inspect", out)
    )


def test_they_are_counted_across_shards_and_can_be_failed(tmp_path, site, capsys, monkeypatch):
    dead = [f"redirect/{n}//ok/0" for n in range(12)]
    links = [link for n in range(12) for link in (dead[n], f"ok/{n + 1}")]
    words, out = command(tmp_path, site, links), tmp_path / "out"
    assert DIGEST in run(capsys, *words, "--out", out, "--shard-size", 2)  # one in each shard
    assert told(capsys, out) == [("12", DIGEST)]
    monkeypatch.setattr(placeholders, "_SEARCHED_ROWS", 12)
    assert told(capsys, out) == [("12", DIGEST)]

    run(capsys, *words, "--out", tmp_path / "failed", "--placeholders", f"{'0' * 12},{DIGEST}")
    assert manifest(tmp_path / "failed")["failures"] == {"placeholder": 12}
    assert told(capsys, tmp_path / "failed") == []
    where = f"sha256 NOT LIKE '{DIGEST}%'"
    run(capsys, "convert", out, "--out", tmp_path / "clean", "--where", where)
    assert len(raydata.open_dataset(tmp_path / "clean")) == 12


@pytest.mark.parametrize("links", [["ok/0"] * 8, ["status/0/404"]])
def test_a_link_that_a_table_repeats_is_none(tmp_path, site, capsys, links):
    run(capsys, *command(tmp_path, site, [*links, "ok/1"]), "--out", tmp_path / "out")
    assert told(capsys, tmp_path / "out") == []
