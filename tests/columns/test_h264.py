"""H.264 clips: in other programs, in every reader, and from run to run."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support.checks import checksums, decoded, manifest
from support.films import ffmpeg, film, film_of, needs_ffmpeg, number_of, shot
from support.pictures import psnr, put

import raydata
from raydata import VideoFolder
from raydata.cli.main import main
from raydata.columns import Bytes, Clip, H264Clip
from raydata.core.errors import BadInput, UsageError
from raydata.media import h264
from raydata.ray_data.type_inference import TypedBatch

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
H264 = {"encode": "h264", "fit": "none", "workers": 0}
COLOURS = np.array(
    [
        (255, 0, 0),
        (0, 255, 0),
        (0, 0, 255),
        (0, 0, 0),
        (255, 255, 255),
        (20, 20, 20),
        (200, 130, 90),
    ]
)
BARS = COLOURS.astype(np.uint8).repeat(32, 0)[None].repeat(33, 0)[:, :-1]  # both sides are odd
PLAYER = """<video muted src="data:video/mp4;base64,%s"></video><script>
  const video = document.querySelector('video');
  video.onerror = () => { console.log('seen [] end'); window.close() };
  video.onended = () => {
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext('2d');
    canvas.drawImage(video, 0, 0);
    const row = [...canvas.getImageData(0, 16, video.videoWidth, 1).data];
    console.log('seen ' + JSON.stringify([video.duration, row]) + ' end');
    window.close();
  };
  video.play();
</script>"""


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for n in range(4):
        film(folder / f"{'ab'[n % 2]}/{n}.mp4", 50, tint=2 * (n % 2))
    return folder


@pytest.fixture(scope="module")
def built(videos, tmp_path_factory):
    out = tmp_path_factory.mktemp("built")
    raydata.build(VideoFolder(videos), out / "h264", clip_len=40, **H264)
    raydata.build(VideoFolder(videos), out / "raw", clip_len=40, **H264 | {"encode": "raw"})
    return out


def off_colour(row):
    return np.abs(np.array(row)[16::32, :3] - COLOURS).max()


@needs_ffmpeg
def test_ffmpeg_plays_a_clip_from_a_pipe_in_the_right_colours():
    data = h264.encode([BARS] * 5, 25, 95)
    assert data.index(b"moov") < data.index(b"mdat")
    played = ffmpeg("-i", "-", "-f", "rawvideo", "-pix_fmt", "rgb24", "-", given=data)
    frames = np.frombuffer(played, np.uint8).reshape(5, 34, 224, 3)
    assert off_colour(frames[-1, 16]) <= 3
    ours = H264Clip().load(data, {})
    assert ours.shape == (5, 33, 223, 3) and off_colour(ours[-1, 16]) <= 3


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_browser_plays_a_clip_in_the_right_colours(tmp_path):
    page = PLAYER % base64.b64encode(h264.encode([BARS] * 5, 25, 95)).decode()
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync "
    flags += "--disable-background-networking --disable-component-update --enable-logging=stderr"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    words = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path}/profile"]
    words.append(put(tmp_path / "player.html", page).as_uri())
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as browser:
        try:
            seen = next(filter(None, (re.search("seen (.*) end", x) for x in browser.stderr)))
        finally:
            browser.terminate()
    duration, row = json.loads(seen[1])
    assert duration == pytest.approx(0.2) and off_colour(np.reshape(row, (-1, 4))) <= 3


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (17, 16), (95, 63)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_any_size_comes_back_in_colour_and_in_grey(tmp_path, size, mode):
    source = VideoFolder(film_of(tmp_path / "x.mp4", shot(0, 4, 0)))
    options = {"clip_len": 4, "size": size, "fit": "crop", "mode": mode}
    ((row,),) = decoded(source, encode="h264", **options).values()
    ((raw,),) = decoded(source, encode="raw", **options).values()
    wanted, got = Clip(mode, raw=True).load(raw["clip"], raw), H264Clip(mode).load(row["clip"], row)
    assert got.shape == wanted.shape and (row["width"], row["height"]) == size
    assert psnr(wanted, got) > (35 if mode == "L" else 30 if size[0] > 90 else 18)


@pytest.mark.parametrize(
    ("options", "rate"),
    [({}, 10), ({"frame_step": 2}, 5), ({"fps": 40}, 40), ({"clip_len": 30, "short": "loop"}, 10)],
)
def test_a_clip_plays_each_frame_once_at_its_mean_rate(tmp_path, options, rate):
    times = np.cumsum([0, *[1, 4] * 10]).tolist()  # twenty-fifths of a second
    source = VideoFolder(film(tmp_path / "x.mp4", 21, times=times))
    ((row,),) = decoded(source, **{"clip_len": 9, **H264, **options}).values()
    with av.open(io.BytesIO(row["clip"])) as file:
        assert file.streams.video[0].average_rate == pytest.approx(rate, rel=0.02)
        shown = [number_of(frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)]
    assert [times[number] / 25 for number in shown] == row["timestamps"]


def test_clips_are_a_fifth_of_jpeg_frames_and_quality_sets_their_size(tmp_path):
    source = VideoFolder(film_of(tmp_path / "x.mp4", shot(0, 32)))

    def size(**options):
        ((row,),) = decoded(source, size=224, **options).values()
        return len(row["clip"])

    low, usual, high = (size(encode="h264", quality=quality) for quality in (60, 95, 100))
    assert low < usual < high and usual < size() / 5


def test_the_bytes_do_not_depend_on_the_process_or_its_cores(videos, built, tmp_path):
    flags = f"videos {videos} --out {tmp_path}/out --clip-len 40 --encode h264 --fit none"
    subprocess.run(
        [sys.executable, "-m", "raydata", *flags.split(), "--workers", "0"],
        env={**os.environ, "MALLOC_PERTURB_": "85"},  # memory that is read unwritten would show
        preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        check=True,
    )
    assert checksums(tmp_path / "out") == checksums(built / "h264")


@pytest.mark.parametrize(
    "view",
    [
        {},
        {"clip_len": 4, "augment": True, "size": 48, "normalize": True},
        {"clip_len": 6, "augment": True, "resize": 64, "size": 48},  # a crop and a flip alone
        {"clip_len": 1, "size": 32, "buckets": True, "bucket_step": 8},
    ],
)
def test_readers_give_what_they_give_for_raw_frames(built, view):
    data, raw = (raydata.open_dataset(built / name, **view) for name in ("h264", "raw"))
    (wanted,) = raydata.Loader(raw, 4, workers=0)
    (batch,) = raydata.Loader(data, 4, workers=2)
    assert batch.keys() == wanted.keys() and batch["clip"].shape == wanted["clip"].shape
    assert torch.equal(batch["timestamps"], wanted["timestamps"])
    error = (batch["clip"].float() - wanted["clip"].float()).abs().mean()
    assert error < (0.06 if "normalize" in view else 3.5)
    samples = {sample["key"]: sample["clip"] for sample in data}
    assert torch.equal(batch["clip"], torch.stack([samples[key] for key in batch["key"]]))


def test_any_frames_of_a_clip_equal_those_decoded_in_order(built):
    data = pq.read_table(built / "h264")["clip"][0].as_py()
    every = H264Clip().load(data, {})
    assert [number_of(frame) for frame in every] == list(range(5, 45))
    for wanted in ([0], [3, 4], [1, 30, 33], [31, 32], [39], [2, 2, 35]):
        file = h264.Mp4(data)
        for index, frame in zip(wanted, file.frames(wanted), strict=True):
            assert np.array_equal(file.pixels(frame, "RGB"), every[index])
            assert np.array_equal(np.dstack(file.planes(frame, "RGB")), every[index])


def test_h264_and_other_clips_mix_in_one_loader(built):
    for names in (("h264", "raw"), ("raw", "h264")):
        data = raydata.open_dataset([built / name for name in names], size=32, clip_len=2)
        (batch,) = raydata.Loader(data, 8, workers=1)
        assert batch["clip"].shape == (8, 3, 2, 32, 32)


def test_every_format_keeps_the_files_and_webdataset_names_them_mp4(built, tmp_path):
    stored = pq.read_table(built / "h264")["clip"].to_pylist()
    before = built / "h264"
    for format in ("webdataset", "lmdb", "hdf5"):
        assert (
            main(["convert", str(before), "--out", str(tmp_path / format), "--format", format]) == 0
        )
        assert main(["verify", str(before := tmp_path / format)]) == 0
        assert [row["clip"] for row in raydata.open_dataset(before, decode=False)] == stored
    with tarfile.open(min((tmp_path / "webdataset").glob("*.tar"))) as tar:
        assert {name.partition(".")[2] for name in tar.getnames()} == {"mp4", "cls", "json"}


def test_stages_and_the_report_decode_clips(videos, tmp_path):
    def first_numbers(batch):
        return {"number": [number_of(clip[0]) for clip in batch["clip"]]}

    stage = raydata.Stage(first_numbers, columns={"number": pa.int64()}, inputs=["clip"])
    raydata.build(VideoFolder(videos), tmp_path / "out", clip_len=4, stages=[stage], **H264)
    assert pq.read_table(tmp_path / "out")["number"].to_pylist() == [23] * 4
    assert main(["report", str(tmp_path / "out"), "--out", str(tmp_path / "r.html")]) == 0
    assert html.unescape((tmp_path / "r.html").read_text()).count("data:image/jpeg") >= 4


def test_write_knows_the_clips_by_their_bytes(videos):
    ours, other = h264.encode([BARS], 25, 95), (videos / "a/0.mp4").read_bytes()

    def type_of(cells, hints):
        keys = pa.array(map(str, range(len(cells))))
        return TypedBatch({"key": keys, "clip": cells}, len(cells), hints).columns["clip"]

    grey = {"clip": H264Clip("L")}
    assert type_of(pa.array([ours, None]), {}) == H264Clip()
    assert type_of(pa.array([ours]), grey) == H264Clip("L")
    assert type_of([BARS[None]], grey) == Clip(raw=True)
    assert type_of(pa.array([other]), grey) == type_of(pa.array([other]), {}) == Bytes()
    with pytest.raises(UsageError, match="mixes"):
        type_of(pa.array([ours, other]), {})


def test_a_damaged_clip_is_an_error():
    data = h264.encode(shot(0, 20, 3), 25, 95)
    for damaged in (b"", data[:40], data[:-50], data[:-900] + bytes(900)):
        with pytest.raises(BadInput):
            H264Clip().load(damaged, {})


def test_what_h264_cannot_hold_is_refused(videos, tmp_path):
    for source, options, why in (
        (VideoFolder(videos), {"mode": "RGBA"}, "no alpha"),
        (VideoFolder(videos), {"frames": True}, "is for clips"),
        (raydata.ImageFolder(videos), {}, "not for images"),
    ):
        with pytest.raises(UsageError, match=why):
            raydata.build(source, tmp_path / "out", encode="h264", **options)


@pytest.mark.ray
def test_ray_builds_writes_and_reads_the_same_clips(local_ray, videos, built, tmp_path):
    options = {"clip_len": 40, "encode": "h264", "fit": "none"}
    references = raydata.read_videos(videos)
    clips = references.map_batches(
        raydata.DecodeClips, fn_constructor_kwargs=options, concurrency=1
    )
    raydata.write(clips, tmp_path / "out")
    assert manifest(tmp_path / "out")["column_types"]["clip"]["type"] == "h264_clip"
    ours, theirs = (pq.read_table(out).sort_by("key") for out in (tmp_path / "out", built / "h264"))
    assert ours["clip"] == theirs["clip"]
    (row,) = raydata.read_dataset(tmp_path / "out", clip_len=2).take(1)
    assert number_of(row["clip"][:, 0].transpose(1, 2, 0)) == 24
