"""The docs' examples run, in order, and the docs cover every option."""

import contextlib
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.films import film
from support.paths import PROJECT
from support.pictures import photo_folder

import raydata
from raydata.cli.arguments import parser
from raydata.cli.main import main

BUILDING = PROJECT / "docs/building.md"  # its examples build what the others read
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
# One process runs a command for each line, and answers with its status and what it printed.
SERVE = """
import contextlib, io, json, sys
from raydata.cli.main import main
for line in sys.stdin:
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        status = main(line.split())
    print(json.dumps([status, said.getvalue()]), flush=True)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def run_examples(page):
    """`sh` and `python` blocks are run, in order. `bash` blocks need the network or a cloud."""
    names = {"__name__": "example"}
    for language, text in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.S | re.M):
        if language == "python":
            exec(text, names)
        else:
            for line in text.splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The inputs that the examples name, and the datasets that the first guide builds."""
    home = tmp_path_factory.mktemp("examples")
    photo_folder(home / "photos")
    film(home / "videos/a/x.mp4")
    with contextlib.chdir(home):
        run_examples(BUILDING)
    assert {"report.html", "tars", "shards"} <= set(os.listdir(home))
    return home


def needs_ray(page):
    return bool(re.search(r"read_\w+\(|import ray$", "".join(blocks(page, "python")), re.M))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.on_ray] * needs_ray(page))
        for page in PAGES
        if page != BUILDING and (blocks(page, "sh") or blocks(page, "python"))
    ],
)
def test_the_examples_run(page, built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if "datasets" in "".join(blocks(page, "python")):
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    run_examples(page)


def test_the_new_option_layout_and_format_of_the_extending_page_work(tmp_path):
    """They are added to a copy of the package, as the page says."""
    field, layout, module, line = blocks(PROJECT / "docs/extending.md", "py")
    formats = shutil.copytree(PROJECT / "raydata", tmp_path / "raydata") / "store/formats"
    (formats / "arrow.py").write_text(module)
    table = (formats / "__init__.py").read_text().replace("FORMATS = {", "FORMATS = {" + line)
    (formats / "__init__.py").write_text(table)
    sources, after = tmp_path / "raydata/sources", "    split_col: str | None = _split_col()\n"
    (sources / "metadata/layouts/tags.py").write_text(layout)
    for name, old, new in (
        ("options.py", after, f"{after}    {field}"),
        (
            "images.py",
            "        boxes: storage",
            '        tag_separator: str = ",",\n        boxes: storage',
        ),
    ):
        (sources / name).write_text((sources / name).read_text().replace(old, new, 1))

    def run(words, status=0):
        print(words, file=copy.stdin, flush=True)
        code, said = json.loads(copy.stdout.readline())
        assert code == status, said
        return said

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    photo_folder(tmp_path / "in", each=2)
    # The working folder is where Python finds the copy.
    with (
        contextlib.chdir(tmp_path),
        subprocess.Popen([sys.executable, "-c", SERVE], **pipes) as copy,
    ):
        run("images in --out new --format arrow")
        run("convert new --out back --format parquet")
        run("images in --out plain")
        rows = list(raydata.open_dataset("back", decode=False))
        assert len(rows) == 4 and rows == list(raydata.open_dataset("plain", decode=False))
        Path("new/__raydata/index/part-00000.parquet").unlink()
        run("verify new --repair")
        Path("new/part-00009.arrow").touch()
        assert "part-00009.arrow" in run("verify new", 1)
        run("images in --out new --overwrite")
        assert not list(Path("new").glob("*.arrow"))

        Path("in/cat/0000.tags").write_text("black|asleep\n")
        assert "inputs with no .tags file" in run("images in --out tagged --tag-separator |")
        tags = [row["tags"] for row in raydata.open_dataset("tagged", decode=False)]
        assert tags[0] == ["black", "asleep"] and not any(tags[1:])
        assert "--tag-separator |" in run("images in --out tagged", 2)


def test_an_editor_sees_every_public_name_with_its_signature_and_docstring():
    source = Path(raydata.__file__).read_text()
    for name in raydata.__all__:
        call = getattr(raydata, name)
        assert f"import {name} as {name}" in source and inspect.getdoc(call), name
        if name not in ("RaydataError", "Views"):  # whose keywords are the user's columns
            kinds = [each.kind for each in inspect.signature(call).parameters.values()]
            assert inspect.Parameter.VAR_KEYWORD not in kinds, name


def test_commands_that_cannot_run_here_at_least_parse():
    lines = [line for page in PAGES for line in "".join(blocks(page, "bash")).splitlines()]
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if re.match(r"raydata \w", line)
    ]
    assert commands and all(parser().parse_args(words).command for words in commands)


def test_the_site_builds_strictly_and_has_every_flag_and_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    flags, api = ((tmp_path / f"{name}.html").read_text() for name in ("commands", "api"))
    for name, command in parser()._subparsers._group_actions[0].choices.items():
        assert f'id="raydata-{name}"' in flags
        for flag in set(command._option_string_actions) - {"-h", "--help"}:
            assert re.search(f"{flag}[ <]", flags), flag
    assert [name for name in raydata.__all__ if f'id="raydata.{name}"' not in api] == []


def test_the_readme_and_the_contents_lead_to_pages_that_exist():
    for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", PAGES[0].read_text()):
        assert (PROJECT / target).exists(), target
        assert not anchor or anchor.replace("-", " ") in (PROJECT / target).read_text().lower()
    contents = (PROJECT / "docs/README.md").read_text()
    assert all(f"]({page.name})" in contents for page in PAGES if page.name != "README.md")


def test_the_vision_language_recipe_takes_a_step(smolvlm, tmp_path, monkeypatch):
    """The model has SmolVLM's processor and architecture, and few, random weights."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(smolvlm)
    small = {"hidden_size": 36, "intermediate_size": 24, "num_hidden_layers": 1}
    config.text_config.update(small)
    config.vision_config.update(small)
    torch.manual_seed(0)
    before = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.float32)
    before.save_pretrained(tmp_path / "tiny")
    transformers.AutoProcessor.from_pretrained(smolvlm).save_pretrained(tmp_path / "tiny")

    monkeypatch.chdir(tmp_path)
    photo_folder(tmp_path / "pictures", ("a",), 2)
    rows = [
        {
            "image": [f"a/000{n}.jpg" for n in range(count)],
            "conversations": [
                {"from": "human", "value": "<image>" * count + "How many?"},
                {"from": "gpt", "value": str(count)},
            ],
        }
        for count in (2, 1, 0, 0, 0, 0, 0)
    ]
    Path("chat.json").write_text(json.dumps(rows))
    assert main(["images", "pictures/", "--list", "chat.json", "--multi", "--out", "chat/"]) == 0
    names = {}
    exec(blocks(PROJECT / "docs/multimodal.md", "py")[0].replace(smolvlm, "tiny"), names)
    weights = [
        each.model.vision_model.embeddings.patch_embedding.weight
        for each in (before, names["model"])
    ]
    assert names["loss"].isfinite() and not torch.equal(*weights)
