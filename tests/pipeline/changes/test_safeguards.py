"""A mistaken `--update` is refused, and a meant one is not."""

import os
import shlex
import shutil

import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.films import film
from support.pictures import encoded, photo, photo_folder, put, tree

import raydata
from raydata.cli.main import main

LIST = "path,breed,label\n" + "".join(
    f"{kind}/000{n},{kind}{n},{kind}\n" for kind in ("cat", "dog") for n in range(2)
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives a function that runs a build's words in a folder with home/pets/{cat,dog}."""
    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "home/pets", each=2)

    def run(words, refused=None):
        before = tree(tmp_path / "out")
        status = main([*words.split(), *shlex.split("--out out --size 8 --workers 0")])
        out, err = capsys.readouterr()
        assert status == (2 if refused else 0), err
        assert not refused or (refused in err and tree(tmp_path / "out") == before), err
        return out

    return run


def labels():
    classes = raydata.open_dataset("out").classes
    rows = pq.read_table("out", columns=["key", "label"]).to_pylist()
    return {row["key"]: classes[row["label"]] for row in rows}


@pytest.mark.parametrize("root", ["home", "moved"])
@pytest.mark.parametrize(
    "words, why",
    [
        ("@/pets --limit 3", "--limit hides inputs"),
        ("@/pets/c*", "@/pets/dog/0000.jpg still exists"),
        ("@/pets/*/*0.jpg", "@/pets/cat/0001.jpg still exists"),
        ("@/pets/*/*.jpg", "@/pets/cat/0000.txt still exists"),
        ("@/pets/cat", "@/pets/dog/0000.jpg still exists"),
        ("@/pets --list few.txt", "@/pets/cat/0001.jpg still exists"),
    ],
)
def test_files_that_are_only_hidden_keep_their_rows(run, tmp_path, root, words, why):
    put(tmp_path / "home/pets/cat/0000.txt", "a cat")
    put(tmp_path / "few.txt", "cat/0000.jpg\n")
    run("images home/pets")
    os.rename("home", root)
    run(f"images {words} --update".replace("@", root), refused=why.replace("@", root))


def test_neither_a_limit_nor_a_caption_stands_in_the_way_of_a_deletion(run, tmp_path):
    put(tmp_path / "home/pets/cat/0000.txt", "a cat")
    run("images home/pets --limit 3")
    os.remove("home/pets/cat/0000.jpg")
    run("images home/pets --limit 3 --update")
    assert list(labels()) == ["cat/0001.jpg", "dog/0000.jpg", "dog/0001.jpg"]


def test_a_limit_hides_no_row_of_a_table_and_per_class_no_video(run, site, tmp_path):
    put(tmp_path / "t.txt", "".join(f"{site.url}/ok/{n}\n" for n in range(3)))
    run("urls t.txt --allow-private")
    run("urls t.txt --allow-private --update --limit 2", refused=f"({site.url}/ok/2)")
    shutil.copy(film(tmp_path / "videos/a/0.mp4", 4), "videos/a/1.mp4")
    put(tmp_path / "v.txt", "a/0.mp4\na/1.mp4\n")
    run("videos videos --list v.txt --clip-len 2 --overwrite")
    run("videos videos --list v.txt --clip-len 2 --update --per-class 1", refused="--per-class hid")


@pytest.mark.parametrize("words", ["images home/pets", "images home/pets --list all.csv"])
@pytest.mark.parametrize("linked", ["dog", "dog/0001.jpg"])
def test_a_link_to_a_disk_that_is_not_mounted_is_named(run, tmp_path, words, linked):
    put(tmp_path / "all.csv", LIST)
    link, name = tmp_path / "home/pets" / linked, os.path.basename(linked)
    os.renames(link, f"disk/{name}")
    link.symlink_to(tmp_path / "disk" / name)
    run(words)
    os.rename("disk", "unmounted")
    run(f"{words} --update", refused=f"{link} is a link to {tmp_path}/disk/{name}")
    link.unlink()
    run(f"{words} --update")
    assert "dog/0001.jpg" not in labels()


def test_masks_that_are_hidden_keep_their_rows(run, tmp_path):
    for path in (tmp_path / "home/pets").glob("*/*"):
        put(tmp_path / f"masks/{path.parent.name}/{path.stem}.png", Image.new("L", (80, 60)))
    run("pairs home/pets masks")
    run("pairs home/pets masks/c* --update", refused="masks/dog/0000.png still exists")


def test_a_deleted_line_removes_its_row_and_a_forgotten_list_does_not(run, tmp_path):
    header, *lines = LIST.splitlines(keepends=True)
    put(tmp_path / "a.csv", header + "".join(lines[:2]))
    put(tmp_path / "b.csv", header + "".join(lines[2:]))
    words = "images home/pets --list a.csv --list b.csv --label-col breed --update"
    run(words)
    run(words.replace(" --list b.csv", ""), refused="dog/0000.jpg still exists")
    run(words.replace("pets", "pets/c*"), refused="dog/0000.jpg still exists")
    run(words.replace(" --label-col breed", ""), refused="give --label-col again")
    run("images home/pets --update", refused="a.csv still exists")
    put(tmp_path / "b.csv", header + lines[2])
    run(words)
    assert list(labels().values()) == ["cat0", "cat1", "dog0"]


def test_a_line_deleted_from_a_metadata_file_leaves_its_image(run, tmp_path):
    table = put(
        tmp_path / "home/pets/metadata.csv", "file_name,text\ncat/0000.jpg,a\ndog/0000.jpg,b"
    )
    run("images home/pets")
    run("images home/pets/*/* --update", refused="metadata.csv still exists")
    put(table, "file_name,text\ncat/0000.jpg,a")
    run("images home/pets --update")
    assert pq.read_table("out")["caption"].to_pylist() == ["a", None, None, None]


@pytest.mark.parametrize("flag", ["--update", "--append"])
def test_a_new_folder_does_not_change_which_folders_are_classes(run, tmp_path, flag):
    run("images home")
    before = labels()
    put(tmp_path / "home/cars/van/0.jpg", encoded(photo()))
    assert "the classes stay at depth 2" in run(f"images home {flag}")
    assert labels() == before | {"cars/van/0.jpg": "van"}
    assert "nothing to do" in run("images home")
    assert "stay at depth" not in run("images home --class-depth 1 --update")
    assert set(labels().values()) == {"pets", "cars"}
    assert "nothing to do" in run("images home --class-depth 1")


def test_a_source_named_at_another_level_relabels_nothing(run, tmp_path):
    shutil.rmtree("home/pets/dog")
    run("images home/pets")
    run(
        "images home/pets/cat --update", refused="change the class of cat/0000.jpg from cat to none"
    )
    run("images home --class-depth 1 --update", refused="from cat to pets")


def test_a_new_folder_beside_the_splits_does_not_undo_them(run, tmp_path):
    shutil.copytree("home/pets", "data/train")
    run("images data")
    shutil.copytree("home/pets", "data/extra")
    run("images data --update", refused="change the split of train/cat/0000.jpg from train to none")


def test_a_renamed_class_and_a_pruned_copy_are_followed(run):
    run("images home/pets")
    os.rename("home/pets/cat", "home/pets/kitten")
    run("images home/pets --update")
    shutil.copytree("home", "copy")
    os.remove("copy/pets/dog/0000.jpg")
    run("images copy/pets --update")
    assert list(labels().values()) == ["dog", "kitten", "kitten"]
