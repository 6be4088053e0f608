"""Generated videos in which every frame shows its own number."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
QUICK = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
    "libsvtav1": {"preset": "12"},
}


def numbered(number, width=96, height=64, tint=0):
    """Twelve bars give the number in binary; below them, a gradient moves."""
    frame = np.empty((height, width, 3), np.uint8)
    frame[...] = ((np.arange(width) * 2 + number * 3) % 200)[None, :, None]
    frame[..., tint] = 230
    bits = (number >> np.arange(12)) & 1
    frame[: height // 2] = (bits[np.arange(width) * 12 // width] * 200 + 25)[None, :, None]
    return frame


def number_of(frame):
    row = np.asarray(frame)[len(frame) // 4, :, 1]
    return sum(int(row[int((bit + 0.5) * len(row) / 12)] > 125) << bit for bit in range(12))


def film(*arguments, **options):
    """In a thread of its own. For root, SVT-AV1 gives its caller real-time priority, which every
    process that the tests start later would inherit."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_film, *arguments, **options).result()


def _film(
    path, count=60, codec="libx264", gop=12, times=None, tint=0, container=None, first=0, **options
):
    """`times` are the frames' timestamps, in twenty-fifths of a second. `first` is the number
    that the first frame shows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=container or {}) as file:
        stream = file.add_stream(codec, 25, {**QUICK.get(codec, {}), "g": str(gop), **options})
        stream.width, stream.height, stream.pix_fmt = 96, 64, "yuv420p"
        if codec == "mpeg4":
            stream.bit_rate = 1_000_000
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(numbered(first + number, tint=tint), "rgb24")
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 25)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def in_order(path):
    with av.open(str(path)) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]


def film_of(path, frames, rate=25, **options):
    """An H.264 video of these RGB frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", rate, {**QUICK["libx264"], **options})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return path


def shot(seed, count, speed=1):
    """Frames of a camera that pans over a smooth random picture, by `speed` pixels a frame."""
    blobs = np.random.default_rng(seed).integers(0, 256, (4, 6 + count * speed // 16 + 1, 3))
    wide = Image.fromarray(blobs.astype(np.uint8)).resize((16 * blobs.shape[1], 64))
    return [np.asarray(wide)[:, n * speed :][:, :96].copy() for n in range(count)]


def ffmpeg(*words, given=None):
    words = ["ffmpeg", "-v", "error", "-y", *map(str, words)]
    return subprocess.run(words, input=given, check=True, stdout=subprocess.PIPE).stdout
