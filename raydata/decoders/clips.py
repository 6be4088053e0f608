"""This decoder turns videos into rows of clips, or of single frames."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Clip, Columns, H264Clip, Image, Value
from raydata.columns.audio import AUDIO, AUDIO_START, Audio
from raydata.columns.picture import Encoding
from raydata.core.errors import RaydataError, UsageError, opt
from raydata.core.ledger import NOTES, Entry, note
from raydata.core.options import Clips
from raydata.core.records import Reference, Row
from raydata.core.seeds import Draws
from raydata.decoders import whole_videos
from raydata.decoders.decoder import SIZE_COLUMNS
from raydata.decoders.video_files import LocalFile, VideoDecoder
from raydata.media import clips, geometry, h264, scenes
from raydata.media.footage import SOUND
from raydata.media.pixels import packed
from raydata.media.sound import SoundTrack
from raydata.media.video import Scan
from raydata.sources.listing import NAME
from raydata.sources.tables.roles import END, START

_SCENE_COLUMNS: Columns = dict.fromkeys(("scene_start", "scene_end", "motion"), Value(pa.float64()))
_OPTIONAL_COLUMNS = {*_SCENE_COLUMNS, AUDIO, AUDIO_START, *whole_videos.FACTS}
_SHORT_SCENES = Entry(
    "short_scenes", "scenes shorter than a clip, left out", remedy="--short pad or loop keeps them"
)


class ClipDecoder(VideoDecoder):
    def input_key(self, row_key: str) -> str:
        return row_key.rpartition("#")[0]

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        if self.pixels.srgb:
            raise UsageError(f"{opt('srgb')} is for images, not for videos.")
        self._keeps_files = self.pixels.encode == "keep"
        if self._keeps_files:
            whole_videos.check_options(self.clips)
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
        if self._keeps_files:
            own = whole_videos.columns(mode)
        elif self.clips.frames:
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
        if self.clips.audio:
            own |= {
                AUDIO: Audio(self.clips.audio_rate, self._keeps_files),
                AUDIO_START: Value(pa.float64()),
            }
        return {**own, "source": Value(pa.string()), **SIZE_COLUMNS}

    def columns(self, references: pa.Schema) -> Columns:
        renamed = (field.with_name(self._stored_name(field.name)) for field in references)
        return super().columns(pa.schema(renamed, references.metadata))

    def rows(self, reference: Reference, payload: LocalFile) -> Iterator[Row]:
        values = {self._stored_name(name): value for name, value in reference.values.items()}
        return super().rows(dataclasses.replace(reference, values=values), payload)

    def _stored_name(self, name: str) -> str:
        """A table's own `motion` or `audio` keeps its name, unless these options need that."""
        is_taken = name in _OPTIONAL_COLUMNS and name in self._own_columns
        return f"table_{name}" if is_taken else name

    @contextlib.contextmanager
    def _sound(self, file: LocalFile) -> Iterator[Callable[[float, float], Row]]:
        """Yield a function that gives the cells of sound for a stretch of open footage."""
        rate, channels = self.clips.audio_rate, self.clips.audio_channels
        if not self.clips.audio:
            yield lambda start, end: {}
        elif file.path is None or not isinstance(file.scan, Scan):  # a folder of frames
            yield lambda start, end: {
                AUDIO: np.zeros((channels, 0), np.float32),
                AUDIO_START: start,
            }
        else:
            with contextlib.closing(SoundTrack(file.path, file.scan, rate, channels)) as track:

                def cells(start: float, end: float) -> Row:
                    losses, track.losses = track.losses, []  # each counts once for a video
                    made = {AUDIO: track.samples(start, end), AUDIO_START: round(float(start), 6)}
                    return note(made, *losses)

                yield cells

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

        noted = {SOUND} if options.audio else set()
        with self.footage(reference, payload) as footage, self._sound(payload) as sound:
            if self._keeps_files:
                whole, seconds = whole_videos.sample(footage, payload, span)
                heard = sound(*seconds)
                note(whole, *heard.pop(NOTES, ()))
                yield {"key": f"{key}#0", "source": reference.details[NAME], **whole, **heard}
                return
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
                    **(sound(*clip.choice.seconds(footage.times)) if options.audio else {}),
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
                    pixels = np.stack([*map(packed, frames)]) if self.transform else frames
                    yield {**row, "clip": pixels, **own}

    def encode(self, sample: Row) -> None:
        encoding = Encoding(self.pixels.encode, self.pixels.quality, self.native)
        if self.clips.audio:
            sample[AUDIO] = self._own_columns[AUDIO].store(sample[AUDIO])
        if self._keeps_files:
            return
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
