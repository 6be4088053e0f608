"""This decoder turns videos into rows of clips, or of single frames."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Clip, Columns, H264Clip, Image, Value
from raydata.columns.picture import Encoding
from raydata.core.errors import RaydataError, UsageError, opt
from raydata.core.ledger import Entry, note
from raydata.core.options import Clips
from raydata.core.records import Reference, Row
from raydata.core.seeds import Draws
from raydata.decoders.decoder import SIZE_COLUMNS
from raydata.decoders.video_files import LocalFile, VideoDecoder
from raydata.media import clips, geometry, h264, scenes
from raydata.media.pixels import packed
from raydata.sources.listing import NAME
from raydata.sources.tables.roles import END, START

_SCENE_COLUMNS: Columns = dict.fromkeys(("scene_start", "scene_end", "motion"), Value(pa.float64()))
_SHORT_SCENES = Entry(
    "short_scenes", "scenes shorter than a clip, left out", remedy="--short pad or loop keeps them"
)


class ClipDecoder(VideoDecoder):
    def input_key(self, row_key: str) -> str:
        return row_key.rpartition("#")[0]

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        if self.pixels.encode == "keep" or self.pixels.srgb:
            raise UsageError(
                f"{opt('encode')} keep and {opt('srgb')} are for images, not for videos."
            )
        if self.clips.random_crop and self.pixels.fit != "crop":
            raise UsageError(f"{opt('random_crop')} goes with {opt('fit')} crop.")
        if self.pixels.encode == "h264":
            if self.clips.frames:
                raise UsageError(
                    f"{opt('frames')} writes images, and {opt('encode')} h264 is for clips."
                )
            h264.check_encoder()

    def own_columns(self) -> Columns:
        mode, raw = self.pixels.mode, self.pixels.encode == "raw"
        if self.clips.frames:
            own = {
                "image": Image(mode, raw=raw),
                "frame": Value(pa.int64()),
                "timestamp": Value(pa.float64()),
            }
        else:
            own = {"clip": Clip(mode, raw=raw), "frame_bytes": Value(pa.list_(pa.int32()))}
            own = {"clip": H264Clip(mode)} if self.pixels.encode == "h264" else own
            own |= {
                "first_frame": Value(pa.int64()),
                "step": Value(pa.int32()),
                "timestamps": Value(pa.list_(pa.float64())),
            }
        own |= _SCENE_COLUMNS if self.clips.scenes else {}
        return {**own, "source": Value(pa.string()), **SIZE_COLUMNS}

    def columns(self, references: pa.Schema) -> Columns:
        renamed = (field.with_name(self._stored_name(field.name)) for field in references)
        return super().columns(pa.schema(renamed, references.metadata))

    def rows(self, reference: Reference, payload: LocalFile) -> Iterator[Row]:
        values = {self._stored_name(name): value for name, value in reference.values.items()}
        return super().rows(dataclasses.replace(reference, values=values), payload)

    def _stored_name(self, name: str) -> str:
        """A table's own `motion` keeps its name, unless --scenes needs that name."""
        return f"table_{name}" if self.clips.scenes and name in _SCENE_COLUMNS else name

    def samples(self, reference: Reference, payload: LocalFile) -> Iterator[Row]:
        key, options = reference.key, self.clips
        span = reference.details.get(START), reference.details.get(END)

        found: scenes.Scenes | None = None

        def plan(times: np.ndarray) -> list[clips.Choice]:
            nonlocal found
            draws = Draws("clips", options.seed, key)
            if not options.scenes:
                return clips.choose(times, options, draws, span)
            found = scenes.find(footage, clips.frames_in(times, span))
            return clips.choose_in_scenes(times, options, draws, found.ranges())

        def window(number: int, size: geometry.Size) -> geometry.Window:
            draws = Draws("window", options.seed, key, number)
            flip = draws.coin() and options.random_flip
            fitted = geometry.fit(size, self.pixels, draws if options.random_crop else None)
            return fitted._replace(flip=flip)

        noted: set[Entry] = set()
        with self.footage(reference, payload) as footage:
            for clip in clips.decode(footage, plan, window):
                frames, first = clip.pixels(), clip.choice.frames[0]
                times = footage.times[clip.choice.frames].round(6).tolist()
                row = {
                    "key": f"{key}#{clip.number}",
                    "source": reference.details[NAME],
                    "width": frames[0].shape[1],
                    "height": frames[0].shape[0],
                    "original_width": clip.original[0],
                    "original_height": clip.original[1],
                }
                row |= _scene_cells(found, clip.choice, footage.times) if found else {}
                note(row, *footage.losses - noted)  # each counts once for a video
                noted |= footage.losses
                if found and not clip.number:
                    note(row, *_short_scenes(found, footage.times, options))
                if options.frames:
                    yield {**row, "image": frames[0], "frame": first, "timestamp": times[0]}
                else:
                    own = {"first_frame": first, "step": clip.choice.step, "timestamps": times}
                    # One array costs a copy, which only a user's transform needs.
                    whole = np.stack([*map(packed, frames)]) if self.transform else frames
                    yield {**row, "clip": whole, **own}

    def encode(self, sample: Row) -> None:
        encoding = Encoding(self.pixels.encode, self.pixels.quality, self.native)
        if self.clips.frames:
            self.encode_picture(sample, "image", encoding)
            return
        times = sample["timestamps"]
        if len(sample["clip"]) != len(times):
            raise RaydataError("A transform that drops frames must drop their timestamps too.")
        if encoding.format == "h264":
            encoding = encoding._replace(fps=self.clips.fps or h264.frame_rate(times))
        self.encode_picture(sample, "clip", encoding)


def _short_scenes(found: scenes.Scenes, times: np.ndarray, options: Clips) -> list[Entry]:
    count = clips.short_scenes(times, options, found.ranges())
    return [dataclasses.replace(_SHORT_SCENES, count=count)] if count else []


def _scene_cells(found: scenes.Scenes, choice: clips.Choice, times: np.ndarray) -> Row:
    scene = found.around(choice.frames[0])
    end = times[scene.stop] if scene.stop < len(times) else clips.end_time(times)
    values = times[scene.start], end, found.motion(choice.frames[0], max(choice.frames))
    return dict(zip(_SCENE_COLUMNS, np.round(values, 6).tolist(), strict=True))
