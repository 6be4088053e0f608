"""Spread frames, videos that are kept whole, and their sound."""

import wave

import numpy as np
import pytest
import torch
from support.checks import failures
from support.films import ffmpeg, film, number_of
from support.multimodal import FORMATS, beep_time, with_beep
from support.pictures import photo, put
from torchvision.transforms import v2

import raydata
from raydata import RaydataError, VideoFolder
from raydata.cli.main import main

FRAME = 1 / 25


def build(folder, out, **options):
    sizing = {} if options.get("encode") == "keep" else {"fit": "none"}
    return raydata.build(VideoFolder(folder), out, workers=0, **sizing, **options)


def numbers(sample):
    return [number_of(frame) for frame in sample["clip"].permute(1, 2, 3, 0).numpy()]


def only(out, **options):
    (sample,) = raydata.open_dataset(out, **options)
    return sample


@pytest.fixture(scope="module")
def silent(tmp_path_factory):
    return film(tmp_path_factory.mktemp("silent") / "a.mp4", 100)


@pytest.fixture(scope="module")
def sounding(silent, tmp_path_factory):
    return with_beep(silent, tmp_path_factory.mktemp("sounding") / "a.mp4", 2.1)


def test_spread_frames_are_the_middles_of_equal_parts_with_their_times(silent, tmp_path):
    build(silent, tmp_path / "out", sample="spread", clip_len=4)
    sample = only(tmp_path / "out")
    assert numbers(sample) == [12, 37, 62, 87]
    assert sample["timestamps"].tolist() == pytest.approx([0.48, 1.48, 2.48, 3.48])


def test_spread_goes_by_time_where_the_rate_varies(tmp_path):
    film(tmp_path / "in/a.mkv", 60, times=[*range(50), *range(50, 200, 15)])
    build(tmp_path / "in", tmp_path / "out", sample="spread", clip_len=4)
    assert numbers(only(tmp_path / "out")) == [23, 51, 54, 57]


def test_several_spread_clips_share_the_video_and_a_span_bounds_them(silent, tmp_path):
    build(silent, tmp_path / "two", sample="spread", clip_len=2, clips_per_video=2)
    assert list(map(numbers, raydata.open_dataset(tmp_path / "two"))) == [[12, 37], [62, 87]]
    table = put(tmp_path / "spans.csv", "file,start,end\na.mp4,2,4\n")
    options = {"sample": "spread", "clip_len": 2, "fit": "none", "workers": 0}
    raydata.build(VideoFolder(silent.parent, list=table), tmp_path / "span", **options)
    assert numbers(only(tmp_path / "span")) == [62, 87]


def test_a_video_with_too_few_frames_fails_or_repeats_them_evenly(tmp_path):
    film(tmp_path / "in/a.mp4", 3)
    with pytest.raises(RaydataError, match="too_short"):
        build(tmp_path / "in", tmp_path / "out", sample="spread", clip_len=6)
    build(tmp_path / "in", tmp_path / "padded", sample="spread", clip_len=6, short="pad")
    assert numbers(only(tmp_path / "padded")) == [0, 0, 1, 1, 2, 2]


def test_readers_spread_over_stored_clips_and_plain_files(silent, tmp_path):
    build(silent, tmp_path / "out", clip_len=100)
    for data in (tmp_path / "out", VideoFolder(silent)):
        assert numbers(only(data, sample="spread", clip_len=4)) == [12, 37, 62, 87]


@pytest.mark.parametrize("format", FORMATS)
def test_a_kept_video_is_its_file_in_every_format(sounding, tmp_path, format):
    summary = build(sounding, out := tmp_path / "out", encode="keep", audio=True, format=format)
    assert not summary["warnings"]
    (out / "__raydata/index/part-00000.parquet").unlink()
    assert main(["verify", str(out), "--repair", "--workers", "0"]) == 0
    assert main(f"convert {out} --out {tmp_path}/other --format parquet --workers 0".split()) == 0
    for data in (out, tmp_path / "other"):
        assert only(data, decode=False)["clip"] == sounding.read_bytes()
        sample = only(data, clip_len=10, frame_step=2)
        assert numbers(sample) == list(range(40, 60, 2)) and sample["duration"] == 4
        assert sample["audio"].shape == (1, 0.8 * 16_000)
        assert beep_time(sample) == pytest.approx(2.1, abs=0.005)


def test_each_epoch_reads_new_frames_of_a_kept_video(silent, tmp_path):
    build(silent, tmp_path / "out", encode="keep")
    still = {"augment": True, "flip": False, "scale": (1, 1), "ratio": (1.5, 1.5), "clip_len": 4}
    for sample in (None, "spread"):
        data, seen = raydata.open_dataset(tmp_path / "out", sample=sample, **still), []
        for epoch in (0, 1, 2, 0):
            data.set_epoch(epoch)
            seen.append(numbers(data[0]))
            assert data[0]["timestamps"].tolist() == pytest.approx(np.array(seen[-1]) * FRAME)
        assert seen[0] == seen[3] and len(set(map(tuple, seen))) == 3
        steps = [[n // 25 for n in each] if sample else np.diff(each).tolist() for each in seen]
        assert steps == [[0, 1, 2, 3] if sample else [1, 1, 1]] * 4


def test_kept_videos_batch_with_a_recipe_and_a_short_one_is_padded(silent, tmp_path):
    put(tmp_path / "in/a.mp4", silent.read_bytes())
    film(tmp_path / "in/b.avi", 3, "mpeg4")
    build(tmp_path / "in", out := tmp_path / "out", encode="keep", audio=True)
    for options in ({"size": 24}, {"transform": v2.Resize((24, 24))}):
        data = raydata.open_dataset(out, clip_len=4, **options)
        (batch,) = raydata.Loader(data, 2, evaluate=True)
        assert batch["clip"].shape == (2, 3, 4, 24, 24) and batch["audio"].shape == (2, 1, 0)
        assert batch["timestamps"][1].tolist() == pytest.approx([0, 0.04, 0.08, 0.08])
    with pytest.raises(RaydataError, match="b.avi#0: 3 frames, where a clip needs 4"):
        raydata.open_dataset(out, clip_len=4, short="fail")[1]


def test_a_kept_span_is_read_within_its_bounds(silent, tmp_path):
    table = put(tmp_path / "spans.csv", "file,start,end\na.mp4,2,3\n")
    source = VideoFolder(silent.parent, list=table)
    summary = raydata.build(source, tmp_path / "out", encode="keep", workers=0)
    assert "with the whole of their video" in summary["warnings"][0]
    assert numbers(only(tmp_path / "out", clip_len=25)) == list(range(50, 75))


def test_what_cannot_be_kept_fails_at_the_build(silent, tmp_path):
    put(tmp_path / "in/good.mp4", silent.read_bytes())
    put(tmp_path / "in/cut.mp4", silent.read_bytes()[:3000])
    for number in range(2):
        put(tmp_path / f"in/frames/{number}.jpg", photo())
    build(tmp_path / "in", tmp_path / "out", encode="keep")
    assert sorted(row["reason"] for row in failures(tmp_path / "out").values()) == [
        "truncated",
        "unsupported",
    ]


def test_kept_videos_and_their_sound_are_exported_measured_and_shown(sounding, tmp_path):
    build(
        sounding,
        out := tmp_path / "out",
        encode="keep",
        audio=True,
        audio_rate=8000,
        audio_channels=2,
    )
    raydata.annotate(out, stats=True, workers=0)
    assert only(out)["sharpness"] > 0
    raydata.export(out, tmp_path / "files")
    assert (tmp_path / "files/a_0.mp4").read_bytes() == sounding.read_bytes()
    with wave.open(str(tmp_path / "files/a_0_audio.wav")) as sound:
        assert sound.getparams()[:4] == (2, 2, 8000, 32_000)
    assert main(["report", str(out), "--out", str(tmp_path / "page.html")]) == 0
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "name, codec",
    [
        ("a.mp4", "aac"),
        ("a.mkv", "libopus"),
        ("a.mkv", "flac"),
        ("a.ts", "mp2"),
        ("a.mov", "pcm_s16le"),
    ],
)
@pytest.mark.parametrize("sound_starts, video_starts", [(0, 0), (0.6, 0), (0, 0.6)])
def test_sound_is_within_a_frame_of_its_pictures(
    silent, tmp_path, name, codec, sound_starts, video_starts
):
    with_beep(silent, tmp_path / "in" / name, 2.3, codec, sound_starts, video_starts)
    build(tmp_path / "in", tmp_path / "out", audio=True, clip_len=25, sample="all")
    samples = list(raydata.open_dataset(tmp_path / "out"))
    assert [sample["audio"].shape for sample in samples] == [(1, 16_000)] * 4
    assert [beep_time(each) for each in samples] == [
        None,
        None,
        pytest.approx(2.3, abs=FRAME),
        None,
    ]


def test_a_gap_in_the_sound_stays_a_gap(sounding, tmp_path):
    gapped = tmp_path / "gapped.mkv"
    ffmpeg(
        "-i",
        sounding,
        "-c:v",
        "copy",
        "-af",
        "aselect=not(between(t\\,0.5\\,1.5))",
        "-c:a",
        "flac",
        gapped,
    )
    build(gapped, tmp_path / "out", audio=True, sample="spread", clip_len=4)
    sample = only(tmp_path / "out")
    assert sample["audio"].shape == (1, 64_000) and beep_time(sample) == pytest.approx(
        2.1, abs=FRAME
    )


@pytest.mark.parametrize("format", FORMATS)
def test_sound_is_cut_with_its_frames_and_a_silent_film_has_no_samples(
    silent, sounding, tmp_path, format
):
    put(tmp_path / "in/a.mp4", sounding.read_bytes())
    put(tmp_path / "in/b.mp4", silent.read_bytes())
    summary = build(tmp_path / "in", tmp_path / "out", audio=True, clip_len=50, format=format)
    assert not summary["warnings"]
    data = raydata.open_dataset(tmp_path / "out", clip_len=20)
    assert data[0]["audio_start"] == data[0]["timestamps"][0] == pytest.approx(1.6)
    assert beep_time(data[0]) == pytest.approx(2.1, abs=0.005) and data[1]["audio"].shape == (1, 0)
    assert float(data[0]["audio"].abs().max()) == pytest.approx(0.5, abs=0.06)
    for loader in (
        raydata.Loader(data, 2, evaluate=True),
        torch.utils.data.DataLoader(data, 2, collate_fn=raydata.collate),
    ):
        (batch,) = loader
        assert batch["audio"].shape == (2, 1, 12_800)
        assert batch["audio_mask"].sum(1).tolist() == [12_800, 0]


def test_sound_that_is_left_out_points_to_the_flag(sounding, tmp_path):
    assert "--audio keeps it" in build(sounding, tmp_path / "out")["warnings"][0]


def test_ray_data_decodes_and_writes_kept_videos_and_sound(local_ray, sounding, tmp_path):
    options = {"fn_constructor_kwargs": {"encode": "keep", "audio": True}, "concurrency": 1}
    decoded = raydata.read_videos(sounding).map_batches(raydata.DecodeClips, **options)
    raydata.write(decoded, tmp_path / "out")
    raydata.write(raydata.read_dataset(tmp_path / "out", decode=False), tmp_path / "copy")
    (sample,) = raydata.read_dataset(tmp_path / "copy", clip_len=20).take_all()
    assert sample["clip"].shape == (3, 20, 64, 96) and sample["audio"].shape == (1, 12_800)
    assert beep_time(sample) == pytest.approx(2.1, abs=0.005)


@pytest.mark.parametrize(
    "words, message",
    [
        ("--encode keep --clip-len 8", "readers choose their frames: leave out --clip-len"),
        ("--sample spread --fps 2", "takes no --fps"),
        ("--audio --frames", "--audio is for clips"),
        ("--audio-rate 8000", "goes with --audio"),
    ],
)
def test_options_that_cannot_apply_are_refused(silent, tmp_path, capsys, words, message):
    assert main(f"videos {silent} --out {tmp_path}/out {words}".split()) == 2
    assert message in capsys.readouterr().err
