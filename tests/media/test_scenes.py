"""Cuts in videos that were joined at known frames, and the clips that keep within them."""

import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.checks import decoded, reasons
from support.films import film_of, shot
from support.pictures import put

import raydata
from raydata import VideoFolder
from raydata.core.errors import BadInput, UsageError
from raydata.core.options import Clips
from raydata.core.seeds import Draws
from raydata.media import clips

LENGTHS, SPEEDS = (20, 5, 30, 12, 250, 9), (1, 2, 0, 6, 1, 3)
BOUNDS = [0, *itertools.accumulate(LENGTHS)]


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    shots = map(shot, itertools.count(), LENGTHS, SPEEDS)
    path = tmp_path_factory.mktemp("joined") / "x.mp4"
    return film_of(path, [*itertools.chain(*shots)], g="16", sc_threshold="0")


def rows_of(source, **options):
    (rows,) = decoded(source, scenes=True, size=16, **options).values()
    return rows


def scene_of(row, rate=25):
    return round(row["scene_start"] * rate), round(row["scene_end"] * rate)


def cuts_in(tmp_path, frames):
    rows = rows_of(VideoFolder(film_of(tmp_path / "x.mp4", frames)), clip_len=1)
    return [scene_of(row)[0] for row in rows[1:]]


def test_each_scene_gives_a_clip_with_its_bounds_and_its_motion(joined):
    rows = rows_of(VideoFolder(joined), clip_len=4)
    assert list(map(scene_of, rows)) == list(itertools.pairwise(BOUNDS))
    motion = {speed: row["motion"] for speed, row in zip(SPEEDS, rows, strict=True)}
    assert motion[0] < 0.5 < motion[1] < motion[3] < motion[6]


def test_a_clip_is_the_same_pixels_as_without_scenes(joined):
    row = rows_of(VideoFolder(joined), clip_len=10, sample="all", encode="raw")[1]
    (plain,) = decoded(
        VideoFolder(joined), clip_len=10, sample="all", encode="raw", size=16
    ).values()
    assert row["first_frame"] == 10 and row["clip"] == plain[1]["clip"]


def test_short_scenes_are_passed_over_padded_or_a_failure(joined):
    source = VideoFolder(joined)
    assert [scene_of(row)[0] for row in rows_of(source, clip_len=20)] == [0, 25, 67]
    padded = rows_of(source, clip_len=20, short="pad")
    assert len(padded) == 6 and padded[1]["timestamps"][4:] == [24 / 25] * 16
    failure = rows_of(source, clip_len=251)
    assert failure.reason == "too_short" and "longest scene has 250 frames" in failure.message


def test_a_frame_of_each_scene(joined):
    rows = rows_of(VideoFolder(joined), frames=True, sample="center")
    assert [row["frame"] for row in rows] == [9, 22, 39, 60, 191, 321]
    assert rows[2]["motion"] < 0.5 < rows[0]["motion"]


def test_a_span_bounds_its_scenes_and_a_tables_own_motion_is_kept(joined, tmp_path):
    table = put(tmp_path / "t.csv", "path,start,end,motion\nx.mp4,0.4,2,slow\n")
    source = VideoFolder(joined.parent, list=table)
    raydata.build(source, tmp_path / "out", scenes=True, clip_len=4, size=16, workers=0)
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert list(map(scene_of, rows)) == [(10, 20), (20, 25), (25, 50)]
    assert rows[0]["table_motion"] == "slow" and rows[0]["motion"] > 0
    with pytest.raises(UsageError, match="scenes True, not False"):
        raydata.build(source, tmp_path / "out", clip_len=4, size=16, append=True)


def test_a_folder_of_frames_has_scenes(tmp_path):
    (tmp_path / "in/v").mkdir(parents=True)
    for number, frame in enumerate(shot(0, 7) + shot(1, 8)):
        Image.fromarray(frame).save(tmp_path / f"in/v/{number}.jpg")
    rows = rows_of(VideoFolder(tmp_path / "in"), clip_len=2)
    assert [scene_of(row, 30) for row in rows] == [(0, 7), (7, 15)]


def test_flashes_repeated_frames_and_a_sudden_pan_are_no_cuts(tmp_path):
    frames = shot(0, 40)
    for at in (10, 25, 26):
        frames[at] = frames[at] // 2 + 127
    assert cuts_in(tmp_path, frames) == []
    assert cuts_in(tmp_path, [f for f in shot(1, 20, 5) for _ in range(3)]) == []
    pan = shot(2, 20, 6)
    assert cuts_in(tmp_path, pan[:1] * 15 + pan + pan[-1:] * 15) == []


def test_a_cut_between_dark_shots_and_a_shot_of_one_frame_are_found(tmp_path):
    assert cuts_in(tmp_path, [frame // 8 for frame in shot(0, 12) + shot(1, 12)]) == [12]
    assert cuts_in(tmp_path, shot(0, 12) + shot(1, 1) + shot(2, 12)) == [12, 13]


def test_a_fade_through_black_ends_a_scene_and_a_dissolve_does_not(tmp_path):
    one, other = np.array(shot(0, 40)), np.array(shot(1, 40))
    ramp = np.linspace(-1.5, 1.5, 40).clip(-1, 1)[:, None, None, None]
    faded = one * (-ramp).clip(min=0) + other * ramp.clip(min=0)
    (cut,) = cuts_in(tmp_path, faded.astype(np.uint8))
    assert 19 <= cut <= 22
    assert cuts_in(tmp_path, (one * (1 - ramp) / 2 + other * (1 + ramp) / 2).astype(np.uint8)) == []


def test_damage_anywhere_is_seen_since_every_frame_is_decoded(joined, tmp_path):
    data = bytearray(joined.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 600] = bytes(600)
    results = decoded(VideoFolder(put(tmp_path / "x.mp4", bytes(data))), scenes=True, clip_len=2)
    assert reasons(results) == {"x.mp4": "corrupt"}


@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=6),
    clip_len=st.integers(1, 12),
    most=st.none() | st.integers(1, 9),
    sample=st.sampled_from(["random", "uniform", "center", "all"]),
    short=st.sampled_from(["fail", "pad", "loop"]),
    rate=st.sampled_from([{}, {"frame_step": "1-3"}, {"fps": 7}, {"fps": 60}]),
)
def test_no_clip_spans_a_cut(lengths, clip_len, most, sample, short, rate):
    bounds = np.cumsum([0, *lengths])
    scenes = list(itertools.starmap(range, itertools.pairwise(bounds)))
    options = Clips(clip_len=clip_len, clips_per_video=most, sample=sample, short=short, **rate)
    try:
        chosen = clips.choose_in_scenes(np.arange(bounds[-1]) / 25, options, Draws(), scenes)
    except BadInput:
        assert short == "fail" and ("fps" in rate or max(lengths) < clip_len)
        return
    inside = [set(np.searchsorted(bounds, clip.frames, "right")) for clip in chosen]
    assert chosen and all(len(found) == 1 for found in inside)
    assert all(len(clip.frames) == clip_len for clip in chosen) and len(chosen) <= (most or 1e9)
    assert (starts := [clip.frames[0] for clip in chosen]) == sorted(starts)
    if sample != "all" and short != "fail":
        assert len(set.union(*inside)) == min(most or len(scenes), len(scenes))


def test_a_keyframe_in_a_still_and_noisy_video_is_no_cut(tmp_path):
    """Frames that are decoded without deblocking drift by several levels between keyframes."""
    noise = np.random.default_rng(0).normal(0, 4, (160, 64, 96, 1))
    frames = (shot(3, 1)[0] + noise).clip(0, 255).astype(np.uint8)
    path = film_of(tmp_path / "x.mp4", frames, g="150", bf="0", deblock="6:6", sc_threshold="0")
    assert [scene_of(row) for row in rows_of(VideoFolder(path), clip_len=1)] == [(0, 160)]
