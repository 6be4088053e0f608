"""Frames spread over a whole video, at 224x224 on one core: `spread.py CONTENDER COUNT VIDEO...`.

Each contender opens the file anew, and takes the frame in the middle of each equal part.
"""

import contextlib
import json
import os
import sys
import time
from typing import Any

import av
import numpy as np

SIZE = 224


def middles(frames: int, count: int) -> list[int]:
    return [int((part + 0.5) * frames / count) for part in range(count)]


def raydata(path: str, count: int) -> tuple[list[int], Any]:
    from raydata.core.options import Clips
    from raydata.core.seeds import Draws
    from raydata.media import clips
    from raydata.media.footage import VideoFile
    from raydata.media.geometry import Window
    from raydata.media.pixels import packed

    options = Clips(clip_len=count, sample="spread")
    with contextlib.closing(VideoFile(path, "RGB")) as video:
        (clip,) = clips.decode(
            video,
            lambda times: clips.choose(times, options, Draws(0)),
            lambda _, size: Window((0, 0, *size), (SIZE, SIZE)),
        )
    return clip.choice.frames, np.stack([packed(frame) for frame in clip.pixels()])


def torchcodec(path: str, count: int) -> tuple[list[int], Any]:
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    settings = {"seek_mode": "approximate", "dimension_order": "NHWC", "num_ffmpeg_threads": 1}
    decoder = VideoDecoder(path, transforms=[Resize((SIZE, SIZE))], **settings)
    wanted = middles(len(decoder), count)
    return wanted, decoder.get_frames_at(wanted).data.numpy()


def decord(path: str, count: int) -> tuple[list[int], Any]:
    import decord

    reader = decord.VideoReader(path, width=SIZE, height=SIZE, num_threads=1)
    wanted = middles(len(reader), count)
    return wanted, reader.get_batch(wanted).asnumpy()


def in_order(path: str, wanted: list[int]) -> np.ndarray:
    """What decoding the whole video gives at these frames."""
    with av.open(path) as file:
        frames = (frame for n, frame in enumerate(file.decode(video=0)) if n in wanted)
        return np.stack([f.to_ndarray(width=SIZE, height=SIZE, format="rgb24") for f in frames])


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    read, count, videos = globals()[sys.argv[1]], int(sys.argv[2]), sys.argv[3:]
    read(videos[0], 1)
    seconds, worst = 0.0, 0.01
    for video in videos:
        began = time.perf_counter()
        for _ in range(3):
            frames, made = read(video, count)
        seconds += time.perf_counter() - began
        errors = (made.astype(float) - in_order(video, frames)) ** 2
        worst = max(worst, errors.mean((1, 2, 3)).max())
    least = round(10 * np.log10(255**2 / worst))
    print(json.dumps({"rate": 3 * len(videos) / seconds, "least dB": least}))
