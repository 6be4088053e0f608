"""Which files become inputs, under which keys and labels."""

import os
import tarfile
import zipfile

import pytest
from support.checks import decoded, listed, reasons
from support.pictures import encoded, opened, photo, photo_folder, put

from raydata import ImageFolder, RaydataError
from raydata.store.layout import Layout

JPEG = encoded(photo(40, 30))


def labels(source, **options):
    return {row["key"]: row["label"] for row in listed(source, **options)}


def test_odd_names_symlinks_and_litter(tmp_path):
    root = tmp_path / "my [photos]"
    for name in (
        "b/é (1) [x].JPG",
        "a/deep/x.JpEg",
        "top.png",
        "a/.hidden.jpg",
        "__MACOSX/a/x.jpg",
    ):
        put(root / name, JPEG)
    put(root / os.fsdecode(b"b/caf\xe9.jpg"), JPEG)
    put(root / "a/notes.pdf", "")
    put(root / "old-output/__raydata/manifest.json", "{}")
    (root / "c").symlink_to(put(tmp_path / "elsewhere/y.webp", JPEG).parent)
    (root / "a/loop").symlink_to(root)
    (root / "a/broken.jpg").symlink_to("nowhere")
    os.mkfifo(root / "a/pipe.jpg")
    assert labels(ImageFolder(root)) == {
        "a/broken.jpg": 0,
        "a/deep/x.JpEg": 0,
        "a/pipe.jpg": 0,
        "b/caf\\xe9.jpg": 1,
        "b/é (1) [x].JPG": 1,
        "c/y.webp": 2,
        "top.png": None,
    }
    assert ImageFolder(root).scan(Layout()).passed_over == {".pdf": 1}
    assert reasons(decoded(ImageFolder(root))) == dict.fromkeys(
        ["a/broken.jpg", "a/pipe.jpg"], "unreadable"
    )


def test_several_sources_share_labels_and_keep_keys_apart(tmp_path):
    for name in ("x/train/dog/1.jpg", "y/train/cat/1.jpg", "more/dog/1.jpg"):
        put(tmp_path / name, JPEG)
    source = ImageFolder(tmp_path / "x/train", tmp_path / "y/train", tmp_path / "more")
    assert labels(source) == {"more/dog/1.jpg": 1, "x/train/dog/1.jpg": 1, "y/train/cat/1.jpg": 0}


def test_globs_and_single_files(tmp_path):
    photo_folder(tmp_path, each=2)
    assert labels(ImageFolder(tmp_path / "*/0001.jpg")) == {"cat/0001.jpg": 0, "dog/0001.jpg": 1}
    assert len(labels(ImageFolder(tmp_path / "**/*.jpg"))) == 4
    assert list(labels(ImageFolder(*[tmp_path / "cat/0001.jpg"] * 2))) == ["0001.jpg"]


def test_shuffle_permutes_and_limit_keeps_the_whole_label_map(tmp_path):
    source = ImageFolder(photo_folder(tmp_path, each=10))
    plain, one, two = (list(labels(source, shuffle=seed)) for seed in (None, 0, 2))
    assert plain == sorted(one) == sorted(two) and plain != one != two
    assert list(labels(source, shuffle=0, limit=3)) == one[:3]
    assert source.scan(Layout(limit=1)).classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "name, text",
    [
        ("classes.txt", "\ufeffdog\r\n\r\nfox\r\ncat \r\n"),
        ("synsets.txt", "dog a barker\nfox red, sly\ncat a mouser\n"),
        ("classInd.txt", "1 dog\n2 fox\n3 cat\n"),
        ("list.json", '["dog", "fox", "cat"]'),
        ("map.json", '{"cat": 2, "dog": 0, "fox": 1}'),
    ],
)
def test_a_classes_file_fixes_the_labels(tmp_path, name, text):
    source = ImageFolder(photo_folder(tmp_path / "in", each=1), classes=put(tmp_path / name, text))
    assert labels(source) == {"cat/0000.jpg": 2, "dog/0000.jpg": 0}


def test_another_dataset_fixes_the_labels(tmp_path, shards):
    assert labels(ImageFolder(photo_folder(tmp_path, ["cat"], 1), classes=shards)) == {
        "cat/0000.jpg": 2
    }
    with pytest.raises(RaydataError, match="'dog' is not in"):
        labels(ImageFolder(photo_folder(tmp_path, ["dog"], 1), classes=shards))


@pytest.mark.parametrize(
    "text",
    [
        'path,label,caption,score,code\na/1.jpg,10,"x, ""y""",1.5,007\n2,2,NA,2,008\n'
        "gone.jpg,2,,,\n",
        'My list;;\r\n\r\nFile Name;Label;Caption;score;code\r\na\\1.JPG;10;"x, ""y""";1.5;007\r\n'
        ";;;;\r\n./b/2.jpg;2.0;NA;2;008\r\ngone.jpg;2;;;\r\n",
    ],
)
def test_a_list_chooses_files_and_brings_its_columns(tmp_path, text):
    for name in ("a/1.jpg", "b/2.jpg", "b/3.jpg"):
        put(tmp_path / "in" / name, JPEG)
    source = ImageFolder(tmp_path / "in", list=put(tmp_path / "list.csv", text))
    rows = [[r[n] for n in ("key", "label", "caption", "score", "code")] for r in listed(source)]
    assert rows[:2] == [["a/1.jpg", 10, 'x, "y"', 1.5, "007"], ["b/2.jpg", 2, "NA", 2.0, "008"]]
    assert reasons(decoded(source)) == {"gone.jpg": "missing"}
    assert source.scan(Layout()).passed_over == {"not in the list": 1}


def test_a_list_may_repeat_a_file_but_not_name_two_at_once(tmp_path):
    photo_folder(tmp_path / "in", each=1)
    table = put(tmp_path / "list.txt", "cat/0000.jpg\ncat/0000.jpg\n0000.jpg\n")
    results = decoded(ImageFolder(tmp_path / "in", list=table))
    assert list(results) == ["0000.jpg", "cat/0000.jpg", "cat/0000.jpg~2"]
    assert reasons(results) == {"0000.jpg": "ambiguous"}


@pytest.mark.parametrize("kind", ["folder", "tar", "zip"])
def test_captions_beside_images_in_folders_and_archives(tmp_path, kind):
    root = photo_folder(tmp_path / "in", each=1)
    put(root / "cat/0000.txt", 'A "cat"\non a mat\n')
    put(root / "cat/._0000.jpg", "litter")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(root, ".")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in root.rglob("*"):
            archive.write(path, path.relative_to(root))
    results = decoded(
        ImageFolder(root if kind == "folder" else tmp_path / f"a.{kind}"), encode="keep"
    )
    assert {key: (row["caption"], row["label"]) for key, (row,) in results.items()} == {
        "cat/0000.jpg": ('A "cat"\non a mat', 0),
        "dog/0000.jpg": (None, 1),
    }
    assert results["dog/0000.jpg"][0]["image"] == (root / "dog/0000.jpg").read_bytes()


def test_a_cut_archive_is_refused_rather_than_read_in_part(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        tar.add(photo_folder(tmp_path / "in"), "in")
    with tarfile.open(tmp_path / "a.tar") as tar:
        os.truncate(tmp_path / "a.tar", tar.getmembers()[5].offset)
    with pytest.raises(RaydataError, match="damaged archive"):
        listed(ImageFolder(tmp_path / "a.tar"))


def test_keep_records_the_upright_size_and_still_proves_the_file_whole(tmp_path):
    put(tmp_path / "turned.jpg", data := encoded(photo(400, 300), orientation=6))
    put(tmp_path / "cut.jpg", data[:-500])
    results = decoded(ImageFolder(tmp_path), encode="keep")
    (row,) = results["turned.jpg"]
    assert (row["width"], row["height"], opened(row["image"]).size) == (300, 400, (400, 300))
    assert reasons(results) == {"cut.jpg": "truncated"}
