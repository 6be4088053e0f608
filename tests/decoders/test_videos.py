"""Frames against decoding in order, colours against the ffmpeg command, and failures."""

import contextlib
import os
import tracemalloc

import av
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.checks import decoded, listed, reasons, references
from support.films import ffmpeg, film, film_of, in_order, needs_ffmpeg, number_of, numbered, shot
from support.pictures import photo, psnr, put

import raydata
from raydata import VideoFolder
from raydata.core.errors import BadInput
from raydata.core.ledger import NOTES
from raydata.media.video import Video

RAW = {"fit": "none", "encode": "raw"}
VARIABLE = np.cumsum(np.random.default_rng(0).integers(1, 5, 60)).tolist()
KINDS = {
    "h264.mp4": {},
    "open-gop.mp4": {"x264-params": "open-gop=1:bframes=3:b-adapt=0"},
    "refresh.mkv": {"x264-params": "intra-refresh=1"},
    "variable.mkv": {"times": VARIABLE},
    "late.mp4": {"times": list(range(500, 560))},
    "edited.mp4": {"times": list(range(-5, 55))},
    "h264.ts": {},
    "h264.avi": {},
    "h265.mov": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mkv": {"codec": "libsvtav1"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "b-frames.avi": {"codec": "mpeg4", "bf": "2"},
}


def frames_of(row, channels=3):
    return np.frombuffer(row["clip"], np.uint8).reshape(-1, row["height"], row["width"], channels)


def numbers(path, **options):
    (rows,) = decoded(VideoFolder(path), **RAW, **options).values()
    return [[number_of(frame) for frame in frames_of(row)] for row in rows]


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    root = tmp_path_factory.mktemp("films")
    paths = {name: film(root / name, **how) for name, how in KINDS.items()}
    return {name: (path, np.stack(in_order(path))) for name, path in paths.items()}


@pytest.mark.parametrize("name", KINDS)
@given(st.sets(st.integers(0, 54), min_size=1, max_size=12))
def test_frames_reached_by_seeking_equal_those_decoded_in_order(films, name, wanted):
    path, truth = films[name]
    with contextlib.closing(Video(str(path))) as video:
        assert len(video.times) == len(truth)
        for index, frame in zip(sorted(wanted), video.frames(sorted(wanted)), strict=True):
            assert (frame.to_ndarray(format="rgb24") == truth[index]).all()
        # And it did seek, where timestamps allow that.
        assert video._seekable or name in ("h264.avi", "b-frames.avi", "refresh.mkv")


@pytest.mark.parametrize("claimed", [0, 20, 500])
def test_a_wrong_frame_count_in_the_header_changes_nothing(tmp_path, claimed):
    data = bytearray(film(tmp_path / "x.avi", codec="mpeg4").read_bytes())
    for at in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        data[at : at + 4] = claimed.to_bytes(4, "little")
    assert numbers(put(tmp_path / "x.avi", bytes(data)), clip_len=2, clips_per_video=2) == [
        [0, 1],
        [58, 59],
    ]


@pytest.mark.parametrize(
    "options, wanted",
    [
        ({}, [[28, 29, 30]]),
        ({"clips_per_video": 3, "frame_step": 2}, [[0, 2, 4], [28, 30, 32], [55, 57, 59]]),
        ({"sample": "center", "clips_per_video": 2}, [[27, 28, 29], [30, 31, 32]]),
        ({"sample": "all", "frame_step": 8}, [[0, 8, 16], [24, 32, 40]]),
        ({"sample": "all", "fps": 2.5}, [[0, 10, 20], [30, 40, 50]]),
        ({"frame_step": 40, "short": "pad"}, [[0, 40, 40]]),
        ({"frame_step": 40, "short": "loop"}, [[0, 40, 0]]),
    ],
)
def test_each_way_of_sampling_takes_its_frames(films, options, wanted):
    assert numbers(films["h264.mp4"][0], clip_len=3, **options) == wanted


@pytest.mark.parametrize("name", ["x.mp4", "x.mkv"])
def test_a_video_past_the_frame_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("raydata.media.video.MAX_VIDEO_FRAMES", 10)
    Video(str(film(tmp_path / f"at-{name}", 10))).close()
    with pytest.raises(BadInput, match="too_large"):
        Video(str(film(tmp_path / name, 11)))


def test_random_clips_are_seeded_and_record_where_they_came_from(films):
    path = films["variable.mkv"][0]
    options = {"clip_len": 4, "sample": "random", "clips_per_video": 8, "frame_step": "1-3"}
    (rows,) = decoded(VideoFolder(path), **RAW, **options).values()
    assert [row["key"] for row in rows] == [f"variable.mkv#{n}" for n in range(8)]
    assert len({row["step"] for row in rows}) > 1
    for row in rows:
        wanted = [row["first_frame"] + n * row["step"] for n in range(4)]
        assert [number_of(frame) for frame in frames_of(row)] == wanted
        assert row["timestamps"] == pytest.approx(
            [(VARIABLE[n] - VARIABLE[0]) / 25 for n in wanted]
        )
    assert numbers(path, **options) == numbers(path, **options) != numbers(path, **options, seed=1)


def test_a_clips_frames_share_one_random_crop_and_flip(films):
    path, truth = films["h264.mp4"]
    options = {"clip_len": 3, "clips_per_video": 10, "random_crop": True, "random_flip": True}
    (rows,) = decoded(VideoFolder(path), size=64, encode="raw", **options).values()
    found = set()
    for row in rows:
        whole = np.stack(truth[row["first_frame"] :][:3])
        crops = {(x, s): whole[:, :, x : x + 64][:, :, ::s] for x in range(33) for s in (1, -1)}
        (place,) = (place for place, crop in crops.items() if (crop == frames_of(row)).all())
        found.add(place)
    assert len({x for x, _ in found}) > 3 and {s for _, s in found} == {1, -1}


@needs_ffmpeg
@pytest.mark.parametrize(
    "name, making",
    [
        ("601.mp4", "-vf scale=out_color_matrix=bt601 -colorspace bt470bg -pix_fmt yuv420p"),
        ("709.mp4", "-vf scale=out_color_matrix=bt709 -colorspace bt709 -pix_fmt yuv420p"),
        (
            "full.mp4",
            "-vf scale=out_color_matrix=bt709:out_range=pc -colorspace bt709 -pix_fmt yuvj420p",
        ),
        ("full.webm", "-vf scale=out_range=pc -color_range pc -pix_fmt yuv420p"),
        ("ten.mkv", "-pix_fmt yuv420p10le"),
        ("wide.mp4", "-vf setsar=3/2 -pix_fmt yuv420p"),
        ("alpha.mov", "-c:v qtrle"),
        ("alpha.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p"),
    ],
)
def test_colours_and_shape_are_the_ffmpeg_commands(tmp_path, name, making):
    picture = photo(24, 16).resize((192, 128))
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    path = tmp_path / name
    ffmpeg(
        "-loop", 1, "-i", put(tmp_path / "p.png", picture), "-frames:v", 2, *making.split(), path
    )
    decoder = ["-c:v", "libvpx-vp9"] if name == "alpha.webm" else []
    for mode, layout in (("RGB", "rgb24"), ("RGBA", "rgba")):
        ((row,),) = decoded(VideoFolder(path), clip_len=2, mode=mode, **RAW).values()
        wanted = ffmpeg(
            *decoder,
            "-i",
            path,
            "-vf",
            "scale=iw*sar:ih",
            "-pix_fmt",
            layout,
            "-f",
            "rawvideo",
            "-",
        )
        assert (row["width"], row["height"]) == (288 if "wide" in name else 192, 128)
        assert psnr(np.frombuffer(row["clip"], np.uint8), np.frombuffer(wanted, np.uint8)) >= 42


@needs_ffmpeg
@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_is_the_ffmpeg_commands(tmp_path, degrees):
    matrices = {90: (0, 1, -1, 0), 180: (-1, 0, 0, -1), 270: (0, -1, 1, 0)}
    data = bytearray(film(tmp_path / "x.mp4", 4).read_bytes())
    for offset, value in zip((0, 4, 12, 16), matrices[degrees], strict=True):
        at = data.index(b"tkhd") + 44 + offset
        data[at : at + 4] = (value << 16).to_bytes(4, "big", signed=True)
    path = put(tmp_path / "x.mp4", bytes(data))
    ((row,),) = decoded(VideoFolder(path), clip_len=4, size=64, encode="raw").values()
    wanted = ffmpeg("-i", path, "-vf", "format=rgb24,crop=64:64", "-f", "rawvideo", "-")
    assert row["original_width"] == (96 if degrees == 180 else 64)
    assert psnr(np.frombuffer(row["clip"], np.uint8), np.frombuffer(wanted, np.uint8)) >= 42


@needs_ffmpeg
def test_a_scaled_crop_is_the_ffmpeg_commands(films):
    path = films["h264.mp4"][0]
    ((row,),) = decoded(VideoFolder(path), clip_len=60, size=32, encode="raw").values()
    steps = "scale=48:32:flags=bilinear,format=rgba,format=rgb24,crop=32:32"
    wanted = ffmpeg("-i", path, "-vf", steps, "-f", "rawvideo", "-")
    assert psnr(np.frombuffer(row["clip"], np.uint8), np.frombuffer(wanted, np.uint8)) >= 42


@needs_ffmpeg
def test_interlaced_video_is_scaled_as_whole_frames(tmp_path):
    making = "-vf tinterlace=interleave_top,setfield=tff -flags +ilme+ildct -pix_fmt yuv444p -crf 5"
    ffmpeg(
        "-f", "lavfi", "-i", "testsrc2=384x256:r=8:d=1", *making.split(), path := tmp_path / "x.mp4"
    )
    ((row,),) = decoded(
        VideoFolder(path), clip_len=4, size=64, fit="shortest", encode="raw"
    ).values()
    steps = "format=rgb24,scale=96:64:flags=bilinear"
    wanted = ffmpeg("-i", path, "-vf", steps, "-f", "rawvideo", "-")
    assert psnr(np.frombuffer(row["clip"], np.uint8), np.frombuffer(wanted, np.uint8)) >= 42
    pillows = [
        Image.fromarray(f).resize((96, 64), Image.Resampling.BILINEAR) for f in in_order(path)
    ]
    assert psnr(frames_of(row), np.stack(pillows)) >= 45
    assert [entry.kind for entry in row[NOTES]] == ["interlaced"]


@pytest.mark.parametrize("starts", [(0, 2000), (2000, 0), (500, 0), (0, 0)])
def test_joined_mpeg_recordings_give_the_frames_of_one(tmp_path, starts):
    """The ffmpeg command, too, closes such a jump in the timestamps."""
    parts = [
        film(
            tmp_path / "part.mpg", 40, "mpeg2video", times=range(start, start + 40), first=40 * n
        ).read_bytes()
        for n, start in enumerate(starts)
    ]
    path = put(tmp_path / "joined.mpg", b"".join(parts))
    assert numbers(path, clip_len=8, fps=2.5) == [list(range(0, 80, 10))]
    assert numbers(path, clip_len=2, clips_per_video=3) == [[0, 1], [39, 40], [78, 79]]
    ((row,),) = decoded(VideoFolder(path), clip_len=80, size=8).values()
    assert row["timestamps"] == pytest.approx(np.arange(80) / 25)
    assert [entry.kind for entry in row[NOTES]] == ["timestamps_jump"]


@needs_ffmpeg
def test_of_several_streams_the_ffmpeg_commands_is_taken(films, tmp_path):
    making = "-map 0 -map 0 -s:v:0 48x32 -disposition:v:0 0 -disposition:v:1 default"
    ffmpeg("-i", films["h264.mp4"][0], *making.split(), tmp_path / "x.mp4")
    ((row,),) = decoded(VideoFolder(tmp_path), clip_len=1, **RAW).values()
    chosen = ffmpeg(
        "-i", tmp_path / "x.mp4", "-frames:v", 1, "-pix_fmt", "rgb24", "-f", "rawvideo", "-"
    )
    assert len(row["clip"]) == len(chosen) == 96 * 64 * 3


def test_bad_videos_fail_with_their_reason(tmp_path):
    put(tmp_path / "empty.mp4", b"")
    put(tmp_path / "text.mp4", "no video")
    put(tmp_path / "playlist.mp4", "ffconcat version 1.0\nfile short.mp4\n")
    film(tmp_path / "short.mp4", 3)
    with av.open(str(tmp_path / "sound.mp4"), "w") as file:
        stream = file.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 4096), np.float32), "fltp", "stereo")
        silence.sample_rate = 8000
        file.mux(stream.encode(silence) + stream.encode())
    wanted = {"empty.mp4": "empty", "text.mp4": "not_video", "playlist.mp4": "not_video"}
    wanted |= {"short.mp4": "too_short", "sound.mp4": "no_video_stream"}
    front = {"container": {"movflags": "faststart"}}
    for name, how in {
        "a.mp4": {},
        "b.mp4": front,
        "c.mkv": {},
        "d.avi": {"codec": "mpeg4"},
    }.items():
        data = film(tmp_path / f"cut-{name}", 200, **how).read_bytes()
        third = len(data) // 3
        put(tmp_path / f"cut-{name}", data[: 2 * third])
        put(tmp_path / f"hole-{name}", data[:third] + bytes(2000) + data[third + 2000 :])
        wanted |= {f"cut-{name}": "truncated", f"hole-{name}": "corrupt"}
    assert reasons(decoded(VideoFolder(tmp_path), clip_len=4, sample="all", size=16)) == wanted


def test_numbered_frames_are_a_video_and_thumbnails_are_not(tmp_path):
    for number in range(1, 13):
        put(tmp_path / f"run/take 1/{number}.png", Image.fromarray(numbered(number)))
    film(tmp_path / "walk/x.mp4")
    for number in (1, 2):
        put(tmp_path / f"walk/thumb{number}.jpg", photo())
    results = decoded(VideoFolder(tmp_path), clip_len=12, **RAW)
    assert {key: rows[0]["label"] for key, rows in results.items()} == {
        "run/take 1": 0,
        "walk/x.mp4": 1,
    }
    assert [number_of(frame) for frame in frames_of(results["run/take 1"][0])] == list(range(1, 13))


def test_a_kinetics_table_gives_labels_and_spans(tmp_path):
    film(tmp_path / "in/whole.mp4")
    film(tmp_path / "in/cut_000010_000020.mp4")
    text = "label,youtube_id,time_start,time_end\nb,whole,1,2\na,whole,0:00:02,9\n"
    text += "c,cut,10,20\nc,gone,0,1\n"
    source = VideoFolder(tmp_path / "in", list=put(tmp_path / "k.csv", text))
    results = decoded(source, clip_len=2, clips_per_video=2, **RAW)
    assert results.pop("gone").reason == "missing"
    assert {
        key: [(r["label"], r["first_frame"], r["source"]) for r in rows]
        for key, rows in results.items()
    } == {
        "cut_000010_000020.mp4": [
            (2, 0, "cut_000010_000020.mp4"),
            (2, 58, "cut_000010_000020.mp4"),
        ],
        "whole.mp4": [(1, 25, "whole.mp4"), (1, 48, "whole.mp4")],
        "whole.mp4~2": [(0, 50, "whole.mp4"), (0, 58, "whole.mp4")],
    }


def test_per_class_and_several_roots(tmp_path):
    for name in ("a/run/1", "a/run/2", "a/walk/1", "b/jump/1", "b/run/1"):
        put(tmp_path / f"{name}.mp4", "")
    found = listed(VideoFolder(tmp_path / "a", tmp_path / "b", per_class=1))
    assert {row["key"]: row["label"] for row in found} == {
        "a/run/1.mp4": 1,
        "a/walk/1.mp4": 2,
        "b/jump/1.mp4": 0,
    }


def test_frames_become_an_image_dataset(films):
    (rows,) = decoded(VideoFolder(films["h264.mp4"][0]), frames=True, fps=1, **RAW).values()
    shown = [number_of(np.frombuffer(row["image"], np.uint8).reshape(64, 96, 3)) for row in rows]
    assert shown == [row["frame"] for row in rows] == [0, 25, 50]
    assert [row["timestamp"] for row in rows] == [0, 1, 2]


@pytest.mark.parametrize("fit", ["shortest", "longest", "none"])
def test_a_video_that_changes_size_gives_a_clip_of_its_first_size(tmp_path, fit):
    (wide,) = shot(0, 1)
    narrow = wide[:, 16:80].copy()
    parts = [film_of(tmp_path / "part.h264", [each] * 4).read_bytes() for each in (narrow, wide)]
    path = put(tmp_path / "in/a.ts", b"".join(parts))
    ((row,),) = decoded(VideoFolder(path), clip_len=8, size=32, fit=fit, encode="raw").values()
    frames = frames_of(row)
    assert frames.shape == (8, *[64 if fit == "none" else 32] * 2, 3)
    assert row["original_width"] == 64 and psnr(frames[0], frames[-1]) > 30


@needs_ffmpeg
@pytest.mark.parametrize(
    ("matrix", "levels", "layout"),
    [("ycgco", "pc", "yuv444p"), ("ycgco", "tv", "yuv420p"), ("bt2020c", "tv", "yuv420p10le")],
)
def test_the_matrices_that_ffmpegs_scaler_lacks_give_the_right_colours(
    tmp_path, matrix, levels, layout
):
    if b"zscale" not in ffmpeg("-filters"):
        pytest.skip("needs ffmpeg's zscale filter")
    (picture,) = shot(1, 1)
    Image.fromarray(picture).save(tmp_path / "x.png")
    convert = f"format=gbrp,zscale=m={matrix}:r={levels}:tin=709:t=709:pin=2020:p=2020:agamma=0"
    tags = "-colorspace", matrix, "-color_range", levels, "-qp", "0"
    ffmpeg("-i", tmp_path / "x.png", "-vf", f"{convert},format={layout}", *tags, tmp_path / "x.mkv")
    ((row,),) = decoded(VideoFolder(tmp_path / "x.mkv"), clip_len=1, **RAW).values()
    if matrix == "bt2020c":  # zscale goes to light as a display does, and back as a camera does
        light = (picture / 255) ** 2.4
        picture = 255 * np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)
    assert psnr(picture, frames_of(row)[0]) > 38


def test_memory_does_not_grow_with_the_clips_of_a_long_video(tmp_path):
    from collections import defaultdict

    from raydata.decoders.clips import ClipDecoder
    from raydata.pipeline.workers.outcomes import outcomes

    source = VideoFolder(film(tmp_path / "x.mp4", 1600, preset="ultrafast"))
    decoder = ClipDecoder({"clip_len": 8, "sample": "all", "encode": "raw"})
    tracemalloc.start()
    ((_, rows),) = outcomes(decoder, references(source), decoder.rows, defaultdict(float))
    total = sum(len(row["clip"]) for row in rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total > 300e6 and peak < 60e6


def test_shards_and_plain_files_give_new_crops_and_never_split_a_video(tmp_path):
    for n in range(8):
        film(tmp_path / f"in/{'ab'[n % 2]}/{n}.mp4", 40, tint=2 * (n % 2))
    os.truncate(tmp_path / "in/a/6.mp4", 500)
    source, out = VideoFolder(tmp_path / "in"), tmp_path / "out"
    summary = raydata.build(source, out, clip_len=12, clips_per_video=3, fit="none")
    assert [summary[name] for name in ("inputs", "written", "failed", "rows")] == [8, 7, 1, 21]
    train, val = (
        {s["source"] for s in raydata.open_dataset(out, split=side, val_fraction=0.5)}
        for side in ("train", "val")
    )
    assert train and val and not train & val
    for path in (out, source):
        middle = raydata.open_dataset(path, clip_len=4)[1]["clip"].permute(1, 2, 3, 0)
        assert [number_of(frame) for frame in middle.numpy()] == [18, 19, 20, 21]
        dataset, starts = (
            raydata.open_dataset(path, clip_len=4, size=32, augment=True, normalize=True),
            set(),
        )
        for epoch in range(5):
            dataset.set_epoch(epoch)
            assert (
                dataset[0]["clip"].shape == (3, 4, 32, 32)
                and dataset[0]["clip"].dtype == torch.float32
            )
            starts.add(float(dataset[0]["timestamps"][0]))
        assert len(starts) > 1
    stand_in = raydata.open_dataset(source, clip_len=4)[3]
    assert (stand_in["key"], stand_in["label"]) == ("b/1.mp4", 1)
