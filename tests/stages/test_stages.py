"""`raydata.Stage`, and noticing a stage or a transform that has changed."""

import ctypes
import functools
import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import sources
from support.checks import checksums, failures
from support.pictures import encoded, photo, photo_folder, put, tree

import raydata
from raydata import ImageFolder, RaydataError, Stage
from raydata.cli.main import main

COLOUR = {"colour": pa.list_(pa.float32(), 3)}


def build(root, out, *stages, **options):
    options = {"size": 16, "shard_size": 5, "workers": 0, **options}
    return raydata.build(ImageFolder(root), out, stages=stages, **options)


def mean_colour():
    """Local, so that it is sent by value, as a script's functions are."""

    def colour(batch):
        return {"colour": np.stack([image.mean((0, 1)) for image in batch["image"]])}

    return Stage(colour, columns=COLOUR, batch_size=2)


def score(trouble=lambda batch: None):
    class Score:
        def __init__(self, weight):
            self.weight = weight

        def __call__(self, batch):
            trouble(batch)
            return {
                "score": [self.weight * float(colour.sum()) for colour in batch["colour"]],
                "keep": [not key.endswith("1.jpg") for key in batch["key"]],
            }

    fn = functools.partial(Score, 0.1)
    return Stage(fn, columns={"score": pa.float32()}, inputs=["key", "colour"], batch_size=3)


@pytest.fixture
def root(tmp_path):
    return put(photo_folder(tmp_path / "in") / "cat/bad.jpg", "junk").parents[1]


@pytest.mark.parametrize("format", ["parquet", "lmdb", "hdf5", "webdataset"])
def test_stages_add_columns_and_filter_and_every_input_is_accounted_for(root, tmp_path, format):
    out = tmp_path / "out"
    summary = build(root, out, mean_colour(), score(), format=format)
    assert (summary["written"], summary["failures"]) == (10, {"filtered": 2, "not_image": 1})
    assert "Score" in failures(out)["dog/0001.jpg"]["message"] and main(["verify", str(out)]) == 0
    for sample in raydata.open_dataset(out):
        assert torch.allclose(sample["colour"], sample["image"].float().mean((1, 2)))
        assert sample["score"] == pytest.approx(0.1 * sample["colour"].sum().item())


def test_a_class_is_made_once_and_sees_batches_of_good_inputs_only(root, tmp_path):
    seen = []

    class Spy:
        def __init__(self):
            seen.append("made")

        def __call__(self, batch):
            seen.append([(image.dtype.name, image.shape) for image in batch["image"]])
            return {}

    build(root, tmp_path / "out", Stage(Spy, batch_size=3), mode="L")
    assert seen == ["made", *([("uint8", (16, 16, 1))] * n for n in (3, 2, 3, 1, 3))]


def test_a_video_fails_only_if_a_stage_drops_all_its_clips(site, tmp_path):
    def keep(batch):
        assert {clip.shape for clip in batch["clip"]} == {(2, 16, 16, 3)}
        return {"keep": [key in ("0/0.mp4#1", "1/1.mp4#0", "1/1.mp4#1") for key in batch["key"]]}

    source = raydata.VideoFolder(*sources.made("videos", tmp_path, site, 3))
    options = {"size": 16, "clip_len": 2, "clips_per_video": 2, "workers": 0}
    stages = [Stage(keep, inputs=["clip", "key"])]
    summary = raydata.build(source, tmp_path / "out", stages=stages, **options)
    assert (summary["written"], summary["rows"], summary["failures"]["filtered"]) == (2, 3, 1)


def killed_once(marker):
    def trouble(batch):
        if "dog/0000.jpg" in batch["key"] and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return trouble


def test_on_ray_each_stage_has_its_own_actors_and_a_kill_changes_no_byte(local_ray, root, tmp_path):
    def note_process(batch):
        put(tmp_path / f"stage/{os.getpid()}", "")
        assert not list(tmp_path.glob("ray/__raydata/tmp/*.arrow"))
        killed_once(tmp_path / "killed")(batch)

    def note_decoder(sample):
        put(tmp_path / f"decoder/{os.getpid()}", "")
        return sample

    options = {"format": "webdataset", "transform": note_decoder}
    build(root, tmp_path / "ray", mean_colour(), score(note_process), workers=None, **options)
    stage, decoder = ({*os.listdir(tmp_path / name)} for name in ("stage", "decoder"))
    assert (tmp_path / "killed").exists() and len(stage) >= 2 and stage.isdisjoint(decoder)
    build(root, tmp_path / "plain", mean_colour(), score(), **options)
    assert checksums(tmp_path / "ray") == checksums(tmp_path / "plain")


def test_a_row_that_crashes_a_stage_is_a_failure_and_its_neighbours_are_written(root, tmp_path):
    def poison(batch):
        if "dog/0003.jpg" in batch["key"]:
            ctypes.string_at(0)

    summary = build(root, tmp_path / "out", mean_colour(), score(poison), workers=1)
    assert summary["written"] == 9
    assert "SIGSEGV" in failures(tmp_path / "out")["dog/0003.jpg"]["message"]


def test_a_bug_in_a_stage_stops_the_run_and_the_same_program_resumes_it(root, tmp_path):
    def trouble(batch):
        if "dog/0000.jpg" in batch["key"] and not (tmp_path / "mended").exists():
            raise KeyError("the bug")

    out, stages = tmp_path / "out", (mean_colour(), score(trouble))
    with pytest.raises(KeyError, match="the bug"):
        build(root, out, *stages)
    first = (out / "part-00000.parquet").stat().st_ino
    (tmp_path / "mended").touch()
    assert build(root, out, *stages)["written"] == 10
    assert (out / "part-00000.parquet").stat().st_ino == first


def test_update_and_repair_run_a_stage_only_on_the_rows_that_need_it(root, tmp_path, capsys):
    def log(batch):
        with open(tmp_path / "log", "a") as file:
            print(*batch["key"], file=file)

    out, stages = tmp_path / "out", (mean_colour(), score(log))
    build(root, out, *stages)
    put(tmp_path / "log", "")
    put(root / "cat/0002.jpg", encoded(photo(seed=9)))
    build(root, out, *stages, update=True)
    assert (tmp_path / "log").read_text().split() == ["cat/0002.jpg"]
    table = pq.read_table(out)
    (out / "__raydata/index/part-00000.parquet").unlink()
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0
    (out / "part-00002.parquet").unlink()
    assert main(["verify", str(out), "--repair"]) == 1 and "program" in capsys.readouterr().err
    assert raydata.open_dataset(out)[0]["key"] == "cat/0000.jpg"
    build(root, out, *stages)
    assert pq.read_table(out) == table and main(["verify", str(out)]) == 0


@pytest.mark.parametrize(
    "fn, settings, why",
    [
        (lambda b: {"other": b["image"]}, {}, r"must return a dict of \['colour'\]"),
        (lambda b: {"colour": [[1, 2, 3]]}, {}, "list of 5 values of colour"),
        (lambda b: {"colour": 3}, {}, "list of 5 values of colour"),
        (lambda b: {"colour": [[1, 2]] * 5}, {}, r"wrong colour.*shaped \(3\)"),
        (print, {"inputs": ["caption"]}, "takes 'caption'.*key, image"),
        (print, {"columns": {"width": pa.int32()}}, "width exists already"),
        (print, {"columns": {"score": float}}, "needs an Arrow type"),
        (print, {"batch_size": 0}, "^batch_size must be"),
        (print, {"num_gpu": 1}, "did you mean num_gpus"),
        ("model", {}, "a function or a class"),
    ],
)
def test_a_mistake_in_a_stage_is_explained(root, tmp_path, fn, settings, why):
    with pytest.raises(RaydataError, match=why):
        build(root, tmp_path / "out", Stage(fn, **{"columns": COLOUR, **settings}))


def test_another_stage_or_version_is_refused_but_another_batch_size_is_not(root, tmp_path):
    out, fn = tmp_path / "out", mean_colour().fn
    build(root, out, Stage(fn, columns=COLOUR))
    before = tree(out)
    build(root, out, Stage(fn, columns=COLOUR, batch_size=1, num_cpus=2))
    for stages in ([], [Stage(fn, columns=COLOUR, version="2")], [mean_colour(), score()]):
        with pytest.raises(RaydataError, match="was built with stages"):
            build(root, out, *stages)
    assert tree(out) == before


def test_an_overwrite_never_keeps_shards_of_a_transform_that_changed_unseen(root, tmp_path):
    def paint(sample):
        shade = int((tmp_path / "shade").read_text())
        assert shade == 2 or sample["label"] == 0
        return {**sample, "image": np.full_like(sample["image"], shade)}

    options = {"transform": paint, "encode": "raw", "overwrite": True}
    for _ in ("in place", "beside it"):
        put(tmp_path / "shade", "1")
        with pytest.raises(AssertionError):
            build(root, tmp_path / "out", **options)
    put(tmp_path / "shade", "2")
    build(root, tmp_path / "out", **options)
    assert {int(s["image"].max()) for s in raydata.open_dataset(tmp_path / "out")} == {2}
