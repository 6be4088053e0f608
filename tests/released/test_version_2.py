"""What commit 76313e1 stored, saved and pickled goes on working.

These tests use only public calls and the command, and pass on that commit. They and their fixtures
stay as they are: a failure here is a broken promise, to be mended in raydata.
"""

import pickle
import sys
import tarfile
from pathlib import Path

import pytest
from fixtures import version_2
from fixtures.version_2 import HOME, LOADERS, RECIPES, expected, keys_of, outline, path

from raydata.cli.main import main

FINISHED = [name for name, recipe in RECIPES.items() if not recipe.stopped]
with tarfile.open(version_2.ARCHIVE) as archive:
    PICKLES = [Path(name).stem for name in archive.getnames() if name.endswith(".pickle")]


@pytest.fixture(autouse=True)
def home(tmp_path, request):
    if request.node.callspec.params["name"] == "programmed" and sys.version_info[:2] != (3, 11):
        pytest.skip("a transform is known by its bytecode, which Python 3.11 made")
    with version_2.working_copy(tmp_path):
        yield


def as_released(found, released):
    """`found` without the keys that later releases have added to its dicts."""
    if isinstance(found, dict) and isinstance(released, dict):
        kept = found.keys() & released.keys()
        return {name: as_released(found[name], released[name]) for name in kept}
    if isinstance(found, list) and isinstance(released, list) and len(found) == len(released):
        return list(map(as_released, found, released))
    return found


def check(found, released):
    assert as_released(found, released) == released


def shard_files(folder):
    """Each shard's identity on the disk, which a move keeps and a second build does not."""
    files = [file for file in folder.glob("part-*") if file.is_file()] + [*folder.glob("part-*/*")]
    return {(file.stat().st_ino, file.read_bytes()) for file in files}


@pytest.mark.parametrize("name", FINISHED)
def test_a_dataset_opens_whole_and_its_command_has_nothing_to_do(name):
    released, before = expected(name), shard_files(path(name))
    manifest = (path(name) / "__raydata/manifest.json").read_bytes()
    check(outline(name), released["built"])
    check(version_2.stored(name), released["stored"])
    assert version_2.sides(name) == released["sides"]
    assert main(["verify", str(path(name))]) == 0

    version_2.run(name)
    assert shard_files(path(name)) == before
    assert (path(name) / "__raydata/manifest.json").read_bytes() == manifest


@pytest.mark.parametrize("name", [name for name in FINISHED if RECIPES[name].grows])
def test_a_dataset_is_appended_to_and_updated_as_the_release_did_it(name):
    released, before = expected(name), shard_files(path(name))
    version_2.lay_over("later")
    version_2.run(name, "append")
    check(outline(name), released["append"])
    assert shard_files(path(name)) > before

    version_2.lay_over("edited")
    version_2.run(name, "update")
    check(outline(name), released["update"])
    assert main(["verify", str(path(name))]) == 0


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in FINISHED])
def test_a_stopped_run_resumes_and_keeps_the_shards_that_it_had_finished(name, capsys):
    (folder,) = [*path(name).glob("__raydata/changes/*")] or [path(name)]
    finished = shard_files(folder)
    for part in ("later", "edited") if version_2.has_changed_inputs(name) else ():
        version_2.lay_over(part)
    version_2.resume(name)

    check(outline(name), expected(name)["resumed"])
    if RECIPES[name].stopped == "annotate":
        assert "in an earlier run" in capsys.readouterr().out
    else:
        assert finished and shard_files(path(name)) >= finished
    assert main(["verify", str(path(name))]) == 0


@pytest.mark.parametrize("name", LOADERS)
def test_a_saved_state_resumes_exactly(name):
    saved, loader = expected("loaders")[name], version_2.loader(name)
    loader.load_state_dict(saved["state"])
    assert keys_of(loader) == saved["rest"]
    assert keys_of(loader) == saved["next epoch"]


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_object_loads_and_works(name):
    value = pickle.loads((HOME / f"pickles/{name}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(value))
    for each in (value, again):
        check(version_2.described(each), expected("pickles")[name])


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickled_object_loads_on_a_machine_that_lacks_its_data(name):
    for part in ("datasets", "inputs"):
        (HOME / part).rename(HOME / f"no {part}")
    assert pickle.loads((HOME / f"pickles/{name}.pickle").read_bytes()) is not None
