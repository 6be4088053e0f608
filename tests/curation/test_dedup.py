"""`dedup` marks copies and nothing else, and no split has one picture on both sides."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.datasets import dataset_of
from support.films import film
from support.paths import FIXTURES
from support.pictures import encoded, photo, put, tree

import raydata
from raydata.cli.main import main
from raydata.columns import Group, Key, Tensor
from raydata.curation.dedup.matching import Embeddings, Hashes, originals
from raydata.training.dataset.groups import joined


def build(root, out, **options):
    raydata.build(raydata.ImageFolder(root), out, workers=0, **{"size": 64, **options})
    return out


def marks(out, column="duplicate_of", **reading):
    data = raydata.open_dataset(out, columns=["key", column], **reading)
    return {sample["key"]: sample[column] for sample in data if sample[column]}


def val_keys(out, **split):
    data = raydata.open_dataset(out, columns=["key"], split="val", val_fraction=0.5, **split)
    return {sample["key"] for sample in data}


def with_copies(root, count=3):
    """Returns each copy's original. The copies sort first, so that their order cannot help."""
    for n in range(count):
        picture = photo(240, 180, n)
        put(root / f"x/{n}z.jpg", encoded(picture))
        put(root / f"x/{n}half.jpg", encoded(picture.resize((120, 90))))
        put(root / f"x/{n}rough.jpg", encoded(picture, quality=50))
        put(root / f"x/{n}small.png", picture.resize((200, 150)))
        put(root / f"y/{n}.jpg", encoded(photo(240, 180, 100 + n)))
    kinds = "half.jpg", "rough.jpg", "small.png"
    return {f"x/{n}{kind}": f"x/{n}z.jpg" for n in range(count) for kind in kinds}


def at_angles(out, degrees, groups=None):
    """Embeddings on a circle. A similarity of 0.95 is 18 degrees."""
    kind = Tensor.of("float32", (2,))
    columns = {"key": Key(), "vector": kind, "patient": Group(pa.string())}
    rows = [
        {
            "key": f"k{n}",
            "vector": None if angle is None else kind.store([3 * np.cos(angle), 3 * np.sin(angle)]),
            "patient": groups and groups[n],
        }
        for n, angle in enumerate(None if each is None else np.radians(each) for each in degrees)
    ]
    return dataset_of(out, columns, rows, shard_size=4).uri


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"format": "webdataset", "fit": "pad"},
        {"format": "hdf5", "mode": "L"},
        {"format": "lmdb"},
    ],
    ids=str,
)
def test_copies_name_their_largest_original_and_no_shard_changes(tmp_path, options):
    wanted = with_copies(tmp_path / "in")
    out = build(tmp_path / "in", tmp_path / "out", shard_size=4, **options)
    shards = {name: data for name, data in tree(out).items() if name.startswith("part")}
    found = raydata.dedup(out, workers=0)
    assert found == {"rows": 15, "duplicates": 9, "originals": 3, "against": 0, "warnings": []}
    assert marks(out) == wanted and shards.items() <= tree(out).items()
    assert main(["verify", str(out)]) == 0


def test_splits_keep_copies_together_also_after_a_convert(tmp_path):
    wanted = with_copies(tmp_path / "in", 6)
    out = build(tmp_path / "in", tmp_path / "out")

    def leaks(val):
        return [copy for copy, original in wanted.items() if (copy in val) != (original in val)]

    before = val_keys(out)
    raydata.dedup(out, workers=0)
    after = val_keys(out)
    assert leaks(before) and not leaks(after) and not leaks(val_keys(out, stratify=True))
    assert {key for key in before ^ after if key.startswith("y")} == set()
    clean = tmp_path / "clean"
    words = ["--out", str(clean), "--where", "duplicate_of is null", "--workers", "0"]
    assert main(["convert", str(out), *words]) == 0
    assert val_keys(clean) == after - set(wanted)
    assert raydata.dedup(clean, workers=0)["duplicates"] == 0


@pytest.mark.parametrize("flags", ["--where|key != 'x/0z.jpg'", "--limit|3|--format|lmdb"])
def test_the_largest_copy_succeeds_an_original_that_is_left_out(tmp_path, flags, capsys):
    with_copies(tmp_path / "in", 1)
    raydata.dedup(out := build(tmp_path / "in", tmp_path / "out"), workers=0)
    part = tmp_path / "part"
    assert main(["convert", str(out), f"--out={part}", "--workers=0", *flags.split("|")]) == 0
    assert marks(part) == {"x/0half.jpg": "x/0rough.jpg", "x/0small.png": "x/0rough.jpg"}
    assert "theirs was left out: 1, such as x/0rough.jpg" in capsys.readouterr().out
    assert raydata.export(out, tmp_path / "files", where="key < 'x/0z'")["warnings"]
    table = pq.read_table(tmp_path / "files/metadata.parquet")
    assert table["duplicate_of"].to_pylist() == ["x/0rough.jpg", None, "x/0rough.jpg"]


def test_an_export_that_is_built_again_is_deduplicated_again(tmp_path):
    wanted = with_copies(tmp_path / "in", 1)
    raydata.dedup(out := build(tmp_path / "in", tmp_path / "out"), workers=0)
    raydata.export(out, tmp_path / "files")
    put(tmp_path / "files/x/0half.jpg", encoded(photo(seed=5)))
    again = build(tmp_path / "files", tmp_path / "again")
    found = raydata.dedup(again, workers=0)
    assert found["duplicates"] == 2 and "x/0half.jpg" not in marks(again)
    assert "hide the stored duplicate_of, duplicate_group" in found["warnings"][0]
    assert not raydata.dedup(again, workers=0)["warnings"]
    raydata.annotate(again, drop="duplicate_of,duplicate_group")
    assert sorted(marks(again).values()) == sorted(wanted.values())


def test_other_captions_an_inexact_search_and_unknown_models_are_told(tmp_path, monkeypatch):
    for name, caption in {"a": "a cat", "b": "a kitten"}.items():
        put(tmp_path / f"in/{name}.png", photo()), put(tmp_path / f"in/{name}.txt", caption)
    (warning,) = raydata.dedup(build(tmp_path / "in", tmp_path / "out"), workers=0)["warnings"]
    assert warning.startswith("1 duplicate is captioned differently from the original")
    monkeypatch.setattr(Embeddings, "exact_up_to", 8)
    own, other = at_angles(tmp_path / "a", range(0, 360, 30)), at_angles(tmp_path / "b", [0, None])
    model, lacking, search = raydata.dedup(own, against=other, embeddings=True)["warnings"]
    assert "taken to be from one model" in model and "1 of the rows of" in lacking
    assert "not every pair is compared" in search


def test_a_run_after_an_append_takes_in_the_new_rows(tmp_path, caplog):
    with_copies(root := tmp_path / "in")
    raydata.dedup(out := build(root, tmp_path / "out"), workers=0)
    before = val_keys(out)
    for n in range(3):
        put(root / f"y/large{n}.jpg", encoded(photo(240, 180, 100 + n).resize((480, 360))))
    val_keys(build(root, out, append=True))
    assert "has changed since `raydata dedup` ran" in caplog.text
    raydata.dedup(out, workers=0)
    assert marks(out).items() >= {(f"y/{n}.jpg", f"y/large{n}.jpg") for n in range(3)}
    assert val_keys(out) == before | {f"y/large{n}.jpg" for n in range(3) if f"y/{n}.jpg" in before}


def test_when_an_original_goes_the_next_largest_is_kept(tmp_path):
    with_copies(root := tmp_path / "in", 1)
    raydata.dedup(out := build(root, tmp_path / "out"), workers=0)
    (root / "x/0z.jpg").unlink()
    assert not marks(build(root, out, update=True))
    raydata.dedup(out, workers=0)
    assert marks(out) == {"x/0half.jpg": "x/0rough.jpg", "x/0small.png": "x/0rough.jpg"}


def test_a_bucket_is_checked_against_a_dataset_of_the_first_release(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDATA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("raydata.store.lock._BEAT_SECONDS", 0.1)
    old = shutil.copytree(FIXTURES / "version-1/parquet", tmp_path / "old")
    new = "s3://data/deduplicated"
    assert main(["convert", str(old), "--out", new, "--format", "lmdb", "--workers", "0"]) == 0
    for own, other in ((new, old), (old, new)):
        found = raydata.dedup(own, against=other, workers=0)
        assert found["against"] == found["rows"] and all(k == of for k, of in marks(own).items())


@pytest.mark.parametrize("fits", [("crop", "crop"), ("pad", "crop"), ("crop", "stretch")], ids=str)
def test_a_test_sets_pictures_are_found_however_each_was_cut(tmp_path, fits, capsys):
    wanted = with_copies(tmp_path / "in")
    for n in (0, 101, 999):
        put(tmp_path / f"held/{n}.jpg", encoded(photo(240, 180, n).resize((160, 120))))
    out = build(tmp_path / "in", tmp_path / "out", fit=fits[0], size=128)
    test = build(tmp_path / "held", tmp_path / "test", fit=fits[1], size=96)
    untouched = tree(test)
    assert main(["dedup", str(out), "--against", str(test), "--workers", "0"]) == 0
    assert "15 = 4 kept + 11 duplicates" in capsys.readouterr().out and tree(test) == untouched
    leaked = {key: "0.jpg" for key in [*wanted, "x/0z.jpg"] if key.startswith("x/0")}
    leaked["y/1.jpg"] = "101.jpg"
    assert marks(out) == wanted | leaked
    assert marks(out, "duplicate_in") == dict.fromkeys(leaked, str(test))
    part = ["--out", str(tmp_path / "part"), "--where", "key != 'x/0z.jpg'", "--workers", "0"]
    assert main(["convert", str(out), *part]) == 0
    assert marks(tmp_path / "part")["x/0half.jpg"] == "0.jpg"
    assert "was not against" in raydata.dedup(out)["warnings"][0]
    assert marks(out) == wanted and not marks(out, "duplicate_in")


def test_copies_in_other_splits_and_classes_and_a_placeholder_are_told(tmp_path):
    for name, seed in {"train/cat/a": 0, "train/dog/b": 1, "val/cat/c": 1}.items():
        put(tmp_path / f"in/{name}.png", photo(seed=seed))
    for n in range(51):
        put(tmp_path / f"in/train/dog/gone{n}.png", Image.new("RGB", (8, 8), "grey"))
    out = build(tmp_path / "in", tmp_path / "out")
    split, label, large = raydata.dedup(out, workers=0)["warnings"]
    assert split.endswith(
        "split than the original, such as val/cat/c.png, a copy of train/dog/b.png"
    )
    assert label.startswith("1 duplicate is of another class") and large.startswith("51 of the 54")
    assert val_keys(out) == {"val/cat/c.png"}


def test_a_videos_copy_is_marked_and_all_their_clips_share_a_side(tmp_path):
    put(tmp_path / "in/b.mp4", film(tmp_path / "in/a.mp4").read_bytes())
    options = {"size": 64, "clip_len": 4, "clips_per_video": 2, "workers": 0}
    raydata.build(raydata.VideoFolder(tmp_path / "in"), out := tmp_path / "out", **options)
    raydata.dedup(out, workers=0, distance=0)
    assert marks(out) == {"b.mp4#0": "a.mp4#0", "b.mp4#1": "a.mp4#1"}
    assert {len(val_keys(out, split_seed=seed)) for seed in range(6)} == {0, 4}


def test_small_steps_make_no_chain_and_a_null_is_like_nothing(tmp_path):
    out = at_angles(tmp_path, [0, 12, 24, 36, 48, None, None])
    (warning,) = raydata.dedup(out, embeddings=True)["warnings"]
    assert warning == "2 of the rows had nothing to compare, such as k5"
    assert marks(out) == {"k1": "k0", "k3": "k2"}
    assert raydata.dedup(out, embeddings="vector", similarity=1)["duplicates"] == 0


def test_groups_join_through_each_other_and_across_a_mixture(tmp_path):
    first = at_angles(tmp_path / "a", [0, 0, 90, 90, 180, 270], "pqqrrs")
    second = at_angles(tmp_path / "b", [0] * 7, "ttttttr")
    raydata.dedup(first, embeddings=True)
    sides = {frozenset(val_keys([first, second], split_seed=n)) & {"k6"} for n in range(8)}
    assert len(sides) == 2
    linked = {"k0", "k1", "k2", "k3", "k4"}
    for seed in range(8):
        val = val_keys(first, split_seed=seed)
        assert val & linked in (set(), linked)
        assert ("k6" in val_keys([first, second], split_seed=seed)) == ("k0" in val)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_linked_groups_take_the_least_name_that_they_reach(links):
    reach = np.eye(10, dtype=bool)
    for a, b in links:
        reach[a, b] = reach[b, a] = True
    reach = np.linalg.matrix_power(reach, 10)
    wanted = {n: min(b for _, b in links if reach[n, b]) for link in links for n in link}
    assert joined(links) == wanted


@pytest.mark.parametrize("space", [Hashes(25), Embeddings(0.1)], ids=["hashes", "embeddings"])
def test_the_index_for_large_datasets_finds_the_copies(space, monkeypatch):
    monkeypatch.setattr(type(space), "exact_up_to", 100)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(3000, 256))
    vectors = np.concatenate([vectors, vectors[:1500] + random.normal(0, 0.1, (1500, 256))]) / 16
    vectors = np.packbits(vectors > 0, axis=1) if space.dtype is np.uint8 else vectors
    found = originals(space, vectors, np.arange(4500))
    assert (found[:3000] == np.arange(3000)).all() and (
        found[3000:] == np.arange(1500)
    ).mean() > 0.99


def test_a_users_columns_with_the_names_of_the_statistics_stay(tmp_path):
    with_copies(tmp_path / "in", 1)
    stage = raydata.Stage(
        lambda b: {"phash": ["0"] * len(b["image"])}, columns={"phash": pa.string()}
    )
    out = build(tmp_path / "in", tmp_path / "out", stages=[stage])
    assert raydata.dedup(out)["duplicates"] == 3 and set(marks(out, "phash").values()) == {"0"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--embeddings", "has no embeddings: add them with `raydata annotate"),
        ("--similarity 0.9", "--similarity needs --embeddings"),
        ("--embeddings --distance 3", "--distance is for hashes"),
        ("--distance 200", "from 0 to 64"),
        ("--against {}/.", "names the dataset itself"),
        ("--against {}/nothing", "nothing"),
    ],
)
def test_a_mistake_gets_one_sentence_and_changes_nothing(shards, words, message, capsys):
    before = tree(shards)
    assert main(["dedup", str(shards), *words.format(shards).split()]) == 2
    assert message in capsys.readouterr().err and tree(shards) == before
