"""Captions, archives, frame sequences, spans that share their video, and shards of equal work."""

import fnmatch
import os
import re
import shutil
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.checks import checksums, decoded, failures, listed, manifest, reasons
from support.films import film, number_of, numbered
from support.layouts import archive, build, run, values
from support.pictures import encoded, put

import raydata
from raydata import VideoFolder
from raydata.core import storage
from raydata.core.errors import OutageError
from raydata.decoders.clips import ClipDecoder
from raydata.decoders.fetch import Files
from raydata.media.video import Video
from raydata.pipeline import shard_sizes
from raydata.sources.listing import NAME, Source, reference_table
from raydata.store import plan
from raydata.store.folder import DatasetFolder

RAW = {"fit": "none", "encode": "raw", "clip_len": 2}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """100 frames, which are 4 seconds."""
    return film(tmp_path_factory.mktemp("video") / "x.mp4", 100).read_bytes()


def frame(number):
    return encoded(Image.fromarray(numbered(number)), "PNG")


def shown(rows):
    clips = (np.frombuffer(row["clip"], np.uint8).reshape(-1, 64, 96, 3) for row in rows)
    return [number_of(each) for clip in clips for each in clip]


def shard_keys(out):
    folder = DatasetFolder.at(out)
    job = folder.finished().job
    return [t["key"].to_pylist() for t in plan.of_shards(folder, job, [*range(job.shard_count)])]


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or real(*args))
    return calls


def test_a_caption_comes_from_a_table_or_else_from_the_file_beside_a_video(tmp_path, video):
    for name in "abcd":
        put(tmp_path / f"in/{name}.mp4", video)
    put(tmp_path / "in/a.txt", "\ufeffa\r\ncafé\r\n")
    put(tmp_path / "in/b.mp4.txt", "beside")
    put(tmp_path / "in/d.txt", b"caf\xe9")
    put(tmp_path / "in/e.txt", "of frames")
    for number in (1, 2):
        put(tmp_path / f"in/e/{number}.png", frame(number))
    out = build(VideoFolder(tmp_path / "in"), tmp_path / "out", clip_len=2)
    wanted = {"a.mp4#0": "a\ncafé", "b.mp4#0": "beside", "c.mp4#0": "", "e#0": "of frames"}
    assert values(out, "caption") == wanted
    assert failures(out)["d.mp4"]["reason"] == "bad_caption"
    plain = raydata.open_dataset(VideoFolder(tmp_path / "in"), clip_len=2)
    assert plain[1]["caption"] == "beside"
    table = put(tmp_path / "t.csv", "video,caption\na,\nb,listed\nd,listed\n")
    results = decoded(VideoFolder(tmp_path / "in", list=table), **RAW)
    assert [rows[0]["caption"] for rows in results.values()][1:] == ["listed", "listed"]


def test_an_update_follows_an_edited_caption_and_a_repair_keeps_it(tmp_path, video, capsys):
    for name in "ab":
        put(tmp_path / f"in/{name}.mp4", video)
        put(tmp_path / f"in/{name}.txt", name)
    words = "videos", tmp_path / "in", "--out", tmp_path / "out", "--clip-len", 2, "--size", 16
    assert "the .txt files beside the videos" in run(capsys, *words)
    put(tmp_path / "in/b.txt", "edited")
    assert "b.txt has changed" in run(capsys, *words, status=2)
    run(capsys, *words, "--update")
    (tmp_path / "out/part-00001.parquet").unlink()
    run(capsys, "verify", tmp_path / "out", "--repair", "--workers", 0)
    assert values(tmp_path / "out", "caption") == {"a.mp4#0": "a", "b.mp4#0": "edited"}


def test_every_clip_gets_its_captions_embedding(tmp_path, video, t5, capsys):
    from raydata.stages.text import TextEncoder

    put(tmp_path / "in/a.mp4", video)
    words = ["videos", tmp_path / "in", "--out", tmp_path / "out", "--text-encoder", t5]
    assert "needs captions" in run(capsys, *words, status=2)
    put(tmp_path / "in/a.txt", "a test card")
    run(capsys, *words, "--clip-len", 2, "--clips-per-video", 2, "--size", 16)
    (wanted,) = TextEncoder(t5)(["a test card"])
    found = list(values(tmp_path / "out", "text_embedding").values())
    assert np.allclose(found, [wanted, wanted], atol=1e-4)


@pytest.mark.parametrize("source", ["in", "in/*.tar"])
def test_a_tars_members_give_clips_with_their_caption_and_columns(tmp_path, video, source):
    members = {"0.mp4": video, "0.txt": "a card", "0.json": '{"score": 1, "start": 70}'}
    archive(tmp_path / "in/0.tar", members | {"1.mp4": "no video", "1.txt": "junk"})
    results = decoded(VideoFolder(tmp_path / source), **RAW)
    assert results.pop("0.tar/1.mp4").reason == "not_video"
    ((row,),) = results.values()
    wanted = {"source": "0.tar/0.mp4", "caption": "a card", "score": 1, "start": 70, "label": None}
    assert wanted.items() <= row.items() and shown([row]) == [49, 50]
    assert not os.listdir(storage.scratch_folder())


def test_a_zip_has_classes_and_folders_of_frames(tmp_path, video):
    with zipfile.ZipFile(tmp_path / "ucf.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("UCF/run/a.mp4", video)
        for name, number in (("b/1", 1), ("b/2", 2), ("c/1", 7), ("c/2", 8)):
            file.writestr(f"UCF/walk/{name}.png", frame(number))
    results = decoded(VideoFolder(tmp_path / "ucf.zip"), **RAW)
    assert {key: (rows[0]["label"], shown(rows)) for key, rows in results.items()} == {
        "UCF/run/a.mp4": (0, [49, 50]),
        "UCF/walk/b": (1, [1, 2]),
        "UCF/walk/c": (1, [7, 8]),
    }
    put(tmp_path / "run/a.mp4", video)  # so the archive was unpacked
    assert [row["key"] for row in listed(VideoFolder(tmp_path))] == ["run/a.mp4"]


def test_a_member_that_is_damaged_or_too_large_fails_alone(tmp_path, video, monkeypatch):
    path = archive(tmp_path / "x.zip", {"a.mp4": video, "b.mp4": video, "c.mp4": video + b"more"})
    data = bytearray(path.read_bytes())
    data[1000] ^= 1
    monkeypatch.setattr("raydata.decoders.fetch.MAX_VIDEO_BYTES", len(video))
    results = decoded(VideoFolder(put(path, bytes(data))), **RAW)
    assert reasons(results) == {"a.mp4": "corrupt", "c.mp4": "too_large"}
    assert not os.listdir(storage.scratch_folder())


def test_no_room_for_a_copy_stops_the_run_and_blames_no_input(tmp_path, video, monkeypatch):
    source = VideoFolder(archive(tmp_path / "x.tar", {"a.mp4": video}))
    monkeypatch.setattr("raydata.core.storage.scratch.scratch_folder", lambda: tmp_path / "none")
    with pytest.raises(OutageError, match="TMPDIR"):
        decoded(source, **RAW)


@pytest.mark.parametrize(
    "forms",
    [
        ("img_{}.png", "flow_x_{}.png", "flow_y_{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.png", "mask_{}.png"),
        ("{}.png", "{}.bmp"),
        ("rgb_{}.png", "depth_10{}.png"),
        ("cam1_{}.png", "cam2_{}.png"),
    ],
)
def test_a_folder_of_several_sequences_names_the_patterns_that_choose_one(tmp_path, forms):
    for which, form in enumerate(forms):
        for number in (1, 2, 3):
            put(tmp_path / "take" / form.format(number), frame(10 * which + number))
    failure = decoded(VideoFolder(tmp_path), **RAW)["take"]
    assert failure.reason == "ambiguous" and "--frame-pattern" in failure.message
    offered = re.findall("'(.*?)'", failure.message.partition(";")[0])
    for which, form in enumerate(forms):
        (pattern,) = (p for p in offered if fnmatch.fnmatch(form.format(1), p))
        rows = decoded(VideoFolder(tmp_path, frame_pattern=pattern), **RAW | {"clip_len": 3})
        assert shown(rows["take"]) == [10 * which + number for number in (1, 2, 3)]


@pytest.mark.parametrize(
    "names",
    [
        ("12-00-01.png", "12-00-02.png", "12-01-01.png", "12-01-02.png"),
        ("1_ab3f.png", "2_c9.png", "3_77e.png", "4_d1d.png"),
        ("take2_1.png", "take2_2.png", "take2_3.bmp", "take2_10.png"),
    ],
)
def test_times_and_hashes_in_the_names_of_frames_are_one_sequence(tmp_path, names):
    for number, name in enumerate(names):
        put(tmp_path / "take" / name, frame(number))
    assert shown(decoded(VideoFolder(tmp_path), **RAW | {"clip_len": 4})["take"]) == [0, 1, 2, 3]
    with pytest.raises(raydata.RaydataError, match="No folder has numbered images that match"):
        listed(VideoFolder(tmp_path, frame_pattern="img_*"))


@pytest.mark.parametrize("shuffle", [None, 3])
def test_the_spans_of_a_video_share_one_copy_one_scan_and_one_side(
    tmp_path, video, monkeypatch, shuffle
):
    tar = archive(tmp_path / "x.tar", {f"{name}.mp4": video for name in "abc"} | {"d.mp4": "junk"})
    spans = "".join(f"{name},{n / 5},{n / 5 + 0.08}\n" for n in range(12) for name in "abcd")
    source = VideoFolder(tar, list=put(tmp_path / "t.csv", "video,start,end\n" + spans))
    copies, opens = counted(monkeypatch, Files, "copy"), counted(monkeypatch, Video, "_scan")
    out = build(source, tmp_path / "out", clip_len=2, shuffle=shuffle)
    assert (len(copies), len(opens), manifest(out)["failures"]) == (4, 3, {"not_video": 12})
    firsts = values(out, "first_frame")
    assert [firsts[f"b.mp4~{n}#0"] for n in range(2, 13)] == list(range(5, 60, 5))
    train, val = (values(out, "source", split=side, val_fraction=0.5) for side in ("train", "val"))
    assert train and val and not set(train.values()) & set(val.values())


def test_a_span_that_is_appended_with_a_second_source_stays_with_its_video(tmp_path, video):
    put(tmp_path / "one/a.mp4", video)
    put(tmp_path / "two/b.mp4", video)
    table = put(tmp_path / "t.csv", "video,start\na,0\n")
    out = build(VideoFolder(tmp_path / "one", list=table), tmp_path / "out")
    put(table, "video,start\na,0\na,1\nb,0\n")
    build(VideoFolder(tmp_path / "one", tmp_path / "two", list=table), out, append=True)
    assert list(values(out, "source").values()) == ["a.mp4", "a.mp4", "two/b.mp4"]


def test_no_spans_takes_whole_videos_and_keeps_the_columns(tmp_path, video, capsys):
    put(tmp_path / "in/a.mp4", video)
    table = put(tmp_path / "t.csv", "video,start,end\na,70,74\n")
    words = "videos", tmp_path / "in", "--list", table, "--size", 16, "--out"
    assert "--no-spans" in run(capsys, *words, tmp_path / "cut", status=1)
    run(capsys, *words, tmp_path / "whole", "--no-spans")
    assert values(tmp_path / "whole", "start") == {"a.mp4#0": 70}


def test_long_videos_get_a_shard_each_and_are_built_first(local_ray, tmp_path, video):
    for number in range(200):
        put(tmp_path / f"in/{number:03}.mp4", b"")
    for name, size in (("100", 20_000_000), ("101", 30_000_000)):
        os.truncate(tmp_path / f"in/{name}.mp4", size)
    put(tmp_path / "in/000.mp4", video)
    source = VideoFolder(tmp_path / "in")
    shards = shard_keys(out := build(source, tmp_path / "out", sample="all"))
    assert sum(shards, []) == sorted(os.listdir(tmp_path / "in")) and len(shards) < 30
    folder, decoder = DatasetFolder.at(out), ClipDecoder({"sample": "all"})
    order = shard_sizes.longest_first(folder, folder.finished().job, decoder, [*range(len(shards))])
    assert [shards[number] for number in order[:2]] == [["101.mp4"], ["100.mp4"]]
    assert checksums(build(source, tmp_path / "two", sample="all", workers=2)) == checksums(out)
    fixed = build(source, tmp_path / "fixed", shard_size=64)
    assert list(map(len, shard_keys(fixed))) == [64, 64, 64, 8]


@given(st.lists(st.tuples(st.integers(0, 300), st.sampled_from([1, 1, 5, 700])), max_size=30))
def test_shards_hold_each_input_once_and_part_only_a_video_with_very_many_spans(runs):
    names = [f"v{video}" for video, spans in [(0, 1), *runs] for _ in range(spans)]
    keys, sizes = list(map(str, range(len(names)))), [int(name[1:]) ** 3 for name in names]
    table = reference_table({"key": keys, "size": sizes, NAME: names})
    shards = list(shard_sizes.cut([table[:1], table[1:]], ClipDecoder({})))
    assert sorted(pa.concat_tables(shards)["key"].to_pylist()) == sorted(keys)
    assert all(0 < len(shard) <= 512 for shard in shards)
    held = [set(shard[NAME].to_pylist()) for shard in shards]
    for name in set(names):
        assert sum(name in each for each in held) == -(-names.count(name) // 512)


def test_a_released_dataset_goes_on_without_captions_or_archives(
    tmp_path, video, monkeypatch, capsys
):
    put(tmp_path / "in/a.mp4", video)
    put(tmp_path / "in/a.txt", "a caption")
    archive(tmp_path / "in/0.tar", {"0.mp4": video})
    words = "videos", tmp_path / "in/*", "--out", tmp_path / "out", "--size", 16
    with monkeypatch.context() as patch:
        patch.setattr(Source, "listing_version", 1)
        run(capsys, *words)
    shutil.copy(tmp_path / "in/a.mp4", tmp_path / "in/b.mp4")
    run(capsys, *words, "--append")
    assert list(values(tmp_path / "out", "key")) == ["a.mp4#0", "b.mp4#0"]
    assert "caption" not in manifest(tmp_path / "out")["columns"]
    assert "earlier raydata" in run(capsys, *words, "--frame-pattern", "*.png", status=2)
