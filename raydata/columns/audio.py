"""An audio column holds the sound that goes with a row's clip."""

import contextlib
import io
import wave
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns.base import Batching, Viewport, described
from raydata.columns.clip import Clip
from raydata.columns.opaque import Binary
from raydata.columns.video import CHOSEN_TIMES
from raydata.core.errors import BadInput, UsageError
from raydata.core.records import Row

AUDIO, AUDIO_START = "audio", "audio_start"
_FULL_SCALE = 32768
_ONE_FRAME = 0.04  # seconds


@dataclass(frozen=True)
class Audio(Binary):
    """Sound is a 16-bit WAV file, and loads as float32 (channels, samples) from -1 to 1. Its first
    sample is at `audio_start`, on the clock of the clip's `timestamps`."""

    name = "audio"
    is_encoded = True
    rate: int = 16_000
    of_video: bool = False  # whether the clip is a whole video, of which readers choose frames

    @classmethod
    def of_file(cls, data: bytes, of_video: bool) -> "Audio | None":
        """Return the type that holds this WAV file, or None if it is not one of 16 bits."""
        with contextlib.suppress(wave.Error, EOFError), wave.open(io.BytesIO(data)) as reader:
            if reader.getsampwidth() == 2:
                return cls(reader.getframerate(), of_video)
        return None

    @property
    def companions(self) -> dict[str, pa.DataType]:
        return {AUDIO_START: pa.float64()}

    @property
    def index_columns(self) -> list[str]:
        return [AUDIO_START, Clip.timestamps]

    @property
    def batching(self) -> Batching:
        return Batching.PAD_LAST

    def extension(self, stored: bytes) -> str:
        return "wav"

    def store(self, value: Any) -> bytes | None:
        if value is None or (isinstance(value, bytes) and value[8:12] == b"WAVE"):
            return value
        samples = np.asarray(value)
        if samples.ndim != 2 or samples.dtype.kind != "f" or not 0 < len(samples) <= 8:
            raise UsageError(
                f"Sound must be floats shaped (channels, samples), not {described(value)}."
            )
        whole = (samples.T * _FULL_SCALE).round().clip(-_FULL_SCALE, _FULL_SCALE - 1)
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((len(samples), 2, self.rate, 0, "NONE", ""))
            writer.writeframes(whole.astype("<i2").tobytes())
        return file.getvalue()

    def decode(self, stored: bytes, row: Row, viewport: Viewport) -> np.ndarray:
        return self._samples(stored, 0, None)

    def _samples(self, stored: bytes, first: int, count: int | None) -> np.ndarray:
        try:
            with wave.open(io.BytesIO(stored)) as reader:
                reader.setpos(min(first, reader.getnframes()))
                data = reader.readframes(reader.getnframes() if count is None else count)
                values = np.frombuffer(data, "<i2").reshape(-1, reader.getnchannels())
        except (wave.Error, EOFError) as error:
            raise BadInput("corrupt", f"its sound is no WAV file ({error})") from None
        return np.ascontiguousarray(values.T) / np.float32(_FULL_SCALE)

    def for_training(self, name: str, rows: list[Row], viewports: list[Viewport]) -> list[Row]:
        """Give the sound of the frames that the reader takes. Spread frames keep all of it."""
        samples = []
        for row, viewport in zip(rows, viewports, strict=True):
            start, first, count = row[AUDIO_START], 0, None
            if (times := self._chosen_times(row, viewport)) is not None:
                step = np.ptp(times) / (len(times) - 1) if len(times) > 1 else _ONE_FRAME
                first = max(0, round((times[0] - start) * self.rate))
                start, count = times[0], round((np.ptp(times) + step) * self.rate)
            samples.append(
                {name: self._samples(row[name], first, count), AUDIO_START: float(start)}
            )
        return samples

    def _chosen_times(self, row: Row, viewport: Viewport) -> np.ndarray | None:
        """Return the distinct times of the chosen frames, or None if they stand for all."""
        times = row.get(CHOSEN_TIMES if self.of_video else Clip.timestamps)
        if viewport.spread or times is None:
            return None
        if self.of_video:
            return np.unique(times)
        chosen = viewport.frames(len(times))
        return np.unique(np.take(times, chosen)) if len(chosen) < len(times) else None
