"""With `--encode keep`, a row holds a video's own file, once that has proved to decode."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, Value
from raydata.columns.video import Video
from raydata.core.errors import BadInput, UsageError, opt
from raydata.core.ledger import Entry, note
from raydata.core.limits import MAX_ROW_BYTES
from raydata.core.options import Clips
from raydata.core.records import Row
from raydata.decoders.decoder import SIZE_COLUMNS
from raydata.decoders.video_files import LocalFile
from raydata.media import clips
from raydata.media.footage import Footage
from raydata.media.geometry import Window

FACTS: Columns = {"frame_count": Value(pa.int64()), "duration": Value(pa.float64())}
_SPANS = Entry(
    "spans_kept_whole",
    "spans that are each stored with the whole of their video",
    remedy="--encode h264 stores clips alone",
)


def check_options(given: Clips) -> None:
    for field in dataclasses.fields(Clips):
        name = field.name
        if not name.startswith("audio") and getattr(given, name) != getattr(Clips(), name):
            raise UsageError(
                f"{opt('encode')} keep stores whole videos, and readers choose their frames: "
                f"leave out {opt(name)}."
            )


def columns(mode: str) -> Columns:
    return {"clip": Video(mode), "timestamps": Value(pa.list_(pa.float64())), **FACTS}


def sample(footage: Footage, file: LocalFile, span: clips.Span) -> tuple[Row, tuple[float, float]]:
    """Return a video's cells, and when its span begins and ends."""
    if file.path is None:
        raise BadInput("unsupported", "a folder of frames has no file for --encode keep")
    if (size := os.path.getsize(file.path)) > MAX_ROW_BYTES:
        raise BadInput(
            "too_large", f"{size:,} bytes is past the limit of {MAX_ROW_BYTES:,} in a row"
        )

    def ends(times: np.ndarray) -> list[clips.Choice]:
        frames = clips.frames_in(times, span)
        return [clips.Choice([frames[0], frames[-1]], 1)]

    (clip,) = clips.decode(footage, ends, lambda _, size: Window((0, 0, *size), (16, 16)))
    times, (first, last) = footage.times, clip.choice.frames
    end = times[last + 1] if last + 1 < len(times) else clips.end_time(times)
    cells = {
        "clip": Path(file.path).read_bytes(),
        "timestamps": times[[first, last]].round(6).tolist(),
        "frame_count": last - first + 1,
        "duration": round(float(end - times[first]), 6),
        **dict(zip(SIZE_COLUMNS, clip.original * 2, strict=True)),
    }
    return note(cells, *[_SPANS] * (last - first + 1 < len(times))), (times[first], end)
