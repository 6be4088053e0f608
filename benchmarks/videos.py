"""Videos to clips, and the ways in which a clip could be stored."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import av
import numpy as np

from benchmarks import environments, inputs
from benchmarks.harness import PEER_SCRIPTS, chosen, report, self_timed, table
from benchmarks.peers.videos import raydata as read_clip
from raydata.media import h264, image
from raydata.media.encode import encode
from raydata.media.video import Video
from raydata.sources.files.suffixes import VIDEOS

CONTENDERS = ("raydata", "opencv", "torchcodec", "decord")
TITLES = {"avi": "short AVI clips", "short": "other clips under 15 s", "long": "a minute and more"}


def videos_in(folders: list[Path]) -> dict[Path, float]:
    """Those that are long enough for a clip, with their seconds."""
    found = {}
    for path in (path for folder in folders for path in sorted(folder.resolve().rglob("*"))):
        if path.suffix.lower() in VIDEOS:
            with contextlib.closing(Video(str(path))) as video:
                found |= {path: video.times[-1]} if len(video.times) > 40 else {}
    return found


def looped(path: Path, times: int, folder: Path) -> Path:
    """The same packets several times over, with no new encoding."""
    folder.mkdir(exist_ok=True)
    with av.open(str(folder / path.name), "w") as out:
        stream, offset = None, 0
        for _ in range(times):
            with av.open(str(path)) as file:
                stream = stream or out.add_stream_from_template(file.streams.video[0])
                packets = [packet for packet in file.demux(video=0) if packet.size]
                length = max(packet.pts + packet.duration for packet in packets) - packets[0].pts
                for packet in packets:
                    packet.pts, packet.dts, packet.stream = (
                        packet.pts + offset,
                        packet.dts + offset,
                        stream,
                    )
                    out.mux(packet)
                offset += length
    return folder / path.name


def sets(arguments: argparse.Namespace) -> dict[str, list[Path]]:
    videos, folder = videos_in(arguments.videos), inputs.fresh("long")
    long = [path for path, seconds in videos.items() if seconds >= 60] or [
        looped(path, int(90 // seconds) + 1, folder)
        for path, seconds in videos.items()
        if seconds >= 20 and path.suffix == ".mp4"
    ]
    short = [path for path, seconds in videos.items() if seconds < 15]
    found = {
        "avi": [path for path in short if path.suffix == ".avi"],
        "short": [path for path in short if path.suffix != ".avi"],
        "long": long,
    }
    return {kind: found[kind] for kind in chosen(found, arguments.sets) if found[kind]}


def _commands(script: str, names: Iterable[str], *words: object) -> dict[str, list[Any]]:
    def python(name: str) -> str:
        return sys.executable if name == "raydata" else environments.python("video")

    return {name: [python(name), PEER_SCRIPTS / script, name, *words] for name in names}


def main(arguments: argparse.Namespace) -> None:
    for kind, paths in sets(arguments).items():
        commands = _commands("videos.py", chosen(CONTENDERS, arguments.contenders), *paths)
        figures = self_timed(commands, arguments.rounds)
        report(f"Videos to clips on one core, {TITLES[kind]}", "clips", figures)


def spread(arguments: argparse.Namespace) -> None:
    """Frames evenly over each whole video, of the videos that last a minute and more."""
    names = chosen(("raydata", "torchcodec", "decord"), arguments.contenders)
    paths = sets(arguments)["long"]
    for frames in arguments.counts or (8, 32):
        figures = self_timed(_commands("spread.py", names, str(frames), *paths), arguments.rounds)
        report(f"{frames} frames spread over a long video, on one core", "videos", figures)


def _stored(clip: np.ndarray, encoding: str, quality: int) -> list[bytes]:
    if encoding == "h264":
        return [h264.encode(list(clip), 25, quality)]
    return [encode(frame, encoding, quality) for frame in clip]


def _middle_eight(stored: list[bytes]) -> list[np.ndarray]:
    if len(stored) > 1:
        return [image.decode(data).pixels for data in stored[12:20]]
    file = h264.Mp4(stored[0])
    return [file.pixels(frame, "RGB") for frame in file.frames(range(12, 20))]


def encodings(arguments: argparse.Namespace) -> None:
    clips = [read_clip(str(path), 4) for path in videos_in(arguments.videos)]
    ways = {
        "JPEG 95": ("jpeg", 95),
        "JPEG 80": ("jpeg", 80),
        "WebP 80": ("webp", 80),
        "PNG": ("png", 0),
        "H.264 100": ("h264", 100),
        "H.264 95": ("h264", 95),
        "H.264 80": ("h264", 80),
    }
    rows: list[dict[str, object]] = []
    jpeg_sizes = None
    for name, way in ways.items():
        start = time.process_time()
        stored = [_stored(clip, *way) for clip in clips]
        middle = time.process_time()
        read = [_middle_eight(each) for each in stored]
        end = time.process_time()
        error = np.mean((np.array(read, float) - np.array(clips)[:, 12:20]) ** 2)
        sizes = np.array([sum(map(len, each)) for each in stored])
        jpeg_sizes = sizes if jpeg_sizes is None else jpeg_sizes
        rows.append(
            {
                "": name,
                "KB": f"{sizes.mean() / 1e3:,.0f}",
                "of JPEG 95": f"{sizes.sum() / jpeg_sizes.sum():.0%}",
                "in the worst clip": f"{(sizes / jpeg_sizes).max():.0%}",
                "write ms": f"{(middle - start) / len(clips) * 1e3:.0f}",
                "ms to read 8 frames": f"{(end - middle) / len(clips) * 1e3:.1f}",
                "dB": f"{10 * np.log10(255**2 / error):.0f}" if error else "exact",
            }
        )
    table("A 32-frame clip of 224x224, stored", rows)
