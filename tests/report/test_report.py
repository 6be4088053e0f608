"""`raydata report` and a notebook's contact sheet, in a real browser; `repr`, and keys."""

import base64
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from support.datasets import dataset_of
from support.films import film, number_of
from support.paths import FIXTURES
from support.pictures import encoded, opened, photo, put

import raydata
from raydata.cli.main import main
from raydata.columns import Caption, Image, Key, Label, SplitName, Value
from raydata.columns.roles import DuplicateIn, DuplicateOf

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
HOSTILE = '<img src=x onerror="document.title=1"><script>alert(1)</script> & {{ 7 * 7 }}'
PROBE = """<iframe src="report.html" onload="
  const page = this.contentDocument;
  const texts = s => [...page.querySelectorAll(s)].map(e => e.innerText);
  document.body.textContent = JSON.stringify({
    pictures: [...page.images].map(i => i.naturalWidth), scripts: page.scripts.length,
    captions: texts('.caption'), keys: texts('.key'), classes: texts('#classes tr'),
    counts: texts('#counts'), duplicates: texts('#duplicates tr'), failures: texts('#failures tr'),
    stages: texts('#time th'), sizes: texts('#sizes tr'), splits: texts('#splits tr'),
    numbers: texts('.number h3'), lowest: texts('.lowest .key'), highest: texts('.highest .key'),
    bins: [...page.querySelectorAll('.bins div')].map(e => e.title), where: texts('#where'),
    groups: texts('.group h3'), members: texts('.group .key'), marked: texts('#marked > p'),
    foreign: texts('#foreign .caption'), bySplit: texts('#by-split tr'), all: page.body.innerText,
  })"></iframe>"""


def report(dataset, tmp_path, *flags):
    assert main(["report", str(dataset), "--out", str(tmp_path / "report.html"), *flags]) == 0
    return (tmp_path / "report.html").read_text()


def pictures(page):
    return [
        np.asarray(opened(base64.b64decode(data))) for data in re.findall('base64,([^"]+)', page)
    ]


def in_a_browser(tmp_path):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += (
        "--disable-background-networking --disable-component-update --allow-file-access-from-files"
    )
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    words = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path}/profile"]
    dom = subprocess.run(
        [*words, put(tmp_path / "probe.html", PROBE).as_uri()], capture_output=True, text=True
    ).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_browser_shows_the_facts_and_users_text_stays_text(tmp_path):
    root = tmp_path / "in"
    for name, seed in (("<b>a/1.jpg", 1), ("<b>a/2.jpg", 2), ("z/copy.jpg", 1)):
        put(root / name, encoded(photo(seed=seed)))
    put(root / "<b>a/1.txt", HOSTILE)
    put(root / "z/<script>.jpg", "junk")
    raydata.build(raydata.ImageFolder(root), tmp_path / "out", size=32)
    assert not re.search(r'(src|href)="(?!data:)', report(tmp_path / "out", tmp_path))
    seen = in_a_browser(tmp_path)
    assert seen["pictures"] == [160] * 4 and seen["scripts"] == 0
    assert seen["captions"] == [HOSTILE] and seen["keys"][0] == "<b>a/1.jpg"
    assert [row.split() for row in seen["classes"]] == [["<b>a", "2"], ["z", "1"]]
    assert seen["sizes"][0].split() == ["128", "to", "255", "3"]
    assert seen["counts"][0].startswith("4 inputs = 3 written + 1 failed")
    assert [row.strip() for row in seen["duplicates"]] == ["2 copies\t<b>a/1.jpg, z/copy.jpg"]
    assert seen["failures"][0].startswith("z/<script>.jpg")
    assert seen["stages"] == ["read", "decode", "encode", "write"]


def test_masks_are_overlaid_and_clips_are_strips(tmp_path):
    blue = pictures(report(FIXTURES / "version-1/hdf5", tmp_path))[0]
    assert np.abs(blue[80, 80] - np.array([0, 0, 255])).max() > 60
    raydata.build(
        raydata.VideoFolder(film(tmp_path / "x.mp4", 10)), tmp_path / "out", clip_len=10, fit="none"
    )
    (strip,) = pictures(report(tmp_path / "out", tmp_path))
    assert [number_of(frame) for frame in np.hsplit(strip, 4)] == [0, 3, 6, 9]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Row n has the score 7n mod 20, but for two; 10, 11 and 15 are copies of 1, 12 of a row that
    is gone, and 13 of another dataset's 1."""
    columns = {"key": Key(), "image": Image(), "label": Label(), "caption": Caption()}
    columns |= {"split": SplitName(), "<i>score": Value(pa.float32())}
    columns |= {"duplicate_of": DuplicateOf(), "duplicate_in": DuplicateIn()}
    rows = [
        {
            "key": str(n),
            "image": encoded(photo(16, 16, n)),
            "label": int(n >= 18),
            "caption": HOSTILE if n == 0 else None,
            "split": "test" if n >= 15 else "train",
            "<i>score": {4: None, 5: float("nan")}.get(n, 7 * n % 20),
            "duplicate_of": {10: "1", 11: "1", 15: "1", 12: "gone", 14: "gone", 13: "1"}.get(n),
            "duplicate_in": "other" if n == 13 else None,
        }
        for n in range(20)
    ]
    out = tmp_path_factory.mktemp("scored") / "out"
    dataset_of(out, columns, rows, shard_size=6, classes=["cat", "dog"])
    return out


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_report_shows_histograms_groups_and_splits_of_the_rows_that_match(scored, tmp_path):
    report(scored, tmp_path, "--where", "key not in ('0', '<b>')")
    seen = in_a_browser(tmp_path)
    assert "'<b>'" in seen["where"][0] and "19 rows" in seen["where"][0]
    assert seen["numbers"] == ["<i>score 1 to 19; 2 without a value"]
    assert seen["bins"] == [f"{n} up to {n + 1}: {int(n not in (8, 15))}" for n in range(1, 20)]
    assert seen["lowest"] == ["3", "6", "9", "12"] and seen["highest"] == ["8", "11", "14", "17"]
    assert seen["groups"] == ["4 rows", "2 rows whose original, gone, is not here"]
    assert seen["members"] == ["1", "10", "11", "15", "12", "14"]
    assert "copies: 6. Groups: 2, of which 1 lie in more than one split" in seen["marked"][0]
    assert seen["foreign"] == ["is 1 of other"] and min(seen["pictures"]) > 0
    assert [row.split() for row in seen["splits"]] == [["train", "14"], ["test", "5"]]
    assert [row.split() for row in seen["bySplit"][1:]] == [["cat", "14", "3"], ["dog", "0", "2"]]


def test_a_report_counts_the_splits_that_readers_make(shards, tmp_path):
    section = re.search('id="splits".*?</section>', report(shards, tmp_path), re.S)[0]
    sizes = [str(len(raydata.open_dataset(shards, split=side))) for side in ("train", "val")]
    assert re.findall(r"<td>(\d+)</td>", section) == sizes


@pytest.mark.parametrize(
    "values",
    [[0, 1e-3, 2, 3, 1e6], [-1e308, 0.5, 1e308], [0, 999, 10**4], [2**62, 2**62 + 4096], [0, 0, 1]],
)
def test_every_value_is_in_one_bar_whatever_the_range(values, tmp_path):
    rows = [{"key": str(n), "x": value} for n, value in enumerate(values)]
    dataset_of(tmp_path / "out", {"key": Key(), "x": Value(pa.array(values).type)}, rows)
    counts = re.findall(r'up to \S+: (\d+)"', report(tmp_path / "out", tmp_path))
    assert sum(map(int, counts)) == len(values) and int(counts[0]) and len(counts) <= 64


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_notebook_shows_a_contact_sheet_in_which_text_stays_text(scored, tmp_path):
    put(tmp_path / "report.html", raydata.open_dataset(scored, split="train")._repr_html_())
    seen = in_a_browser(tmp_path)
    assert len(seen["pictures"]) == 15 and min(seen["pictures"]) > 0 and seen["scripts"] == 0
    assert f"cat\n{HOSTILE}\n0\n" in seen["all"] and "<i>score (float)" in seen["all"]


def test_a_dataset_describes_itself(shards):
    data = raydata.open_dataset(shards, columns=["image", "label"], filter="label > 0", size=32)
    assert repr(data).splitlines() == [
        "raydata dataset of 80 samples",
        f"  from     {shards} (parquet)",
        "  chosen   from 120 rows, by label > 0",
        "  columns  image (image), label (int64)",
        "  classes  3: ant, bee, cat",
        "  options  size=(32, 32)",
    ]
    for few in ({"columns": ["label"]}, {"filter": "label > 9"}):
        assert "<img" not in raydata.open_dataset(shards, **few)._repr_html_()


def test_a_sample_is_found_by_its_key(shards, scored):
    data = raydata.open_dataset(shards, size=16, augment=True, filter="label > 0")
    assert data["cat/0003.jpg"]["image"].equal(data[43]["image"])
    assert "bee/0000.jpg" in data and "ant/0000.jpg" not in data
    with pytest.raises(KeyError, match="no sample has the key 'zebra'"):
        data["zebra"]
    with pytest.raises(KeyError, match="2 samples"):
        raydata.open_dataset([shards, shards])["ant/0000.jpg"]
    mixed = raydata.open_dataset([shards, scored], columns=["key"], weights=[1, 1])
    mixed.set_epoch(3)
    drawn = [sample["key"] for sample in mixed]
    assert [mixed[key]["key"] for key in drawn] == drawn
    assert sum(f"ant/{n:04d}.jpg" in mixed for n in range(40)) == sum("ant" in k for k in drawn)
