"""A view is how a reader shows each sample: its size, augmentation and normalisation."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from raydata.columns import Viewport
from raydata.columns.planar import planar
from raydata.core.errors import BadInput, UsageError
from raydata.core.options import Clips, Options, option, positive_pair
from raydata.core.seeds import Draws
from raydata.media import geometry
from raydata.media.buckets import Buckets
from raydata.media.geometry import Size, Window, random_box

Normalize = bool | tuple[float | Sequence[float], float | Sequence[float]]
Transform = Callable[[Any], Any]
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class View(Options):
    """These options make a sample of a row. `open_dataset` documents them."""

    size: Any = option(None, "size of the crop (default: as stored)", object)
    augment: bool = option(False, "a random resized crop, a flip, and a random start in a clip")
    scale: Any = option(None, "least and most of the area that a random crop takes", object)
    flip: bool = option(True, "whether augmentation mirrors half of the samples")
    normalize: Any = option(False, "float32: True for ImageNet's (mean, std), or your own", object)
    clip_len: int | None = option(None, "frames to take from a clip (default: all)", int, low=1)
    seed: int = option(0, "of the order, the mixture and the augmentation")
    decode: bool = option(True, "False gives the stored bytes")
    resize: Any = option(None, "scale the shorter side to this before the crop", object)
    interpolation: str = option("bilinear", "of every resize", choices=("bilinear", "bicubic"))
    buckets: Any = option(False, "batch by each picture's ratio, or by this column", object)
    bucket_step: int = option(32, "a bucket's sides are multiples of this", low=1)
    transform: Any = option(None, "a pipeline, or a function from sample to sample", object)
    ratio: Any = option(None, "least and most width over height of a random crop", object)
    sample: str | None = option(None, "which frames are taken", str, choices=("spread",))
    # These choose among the frames of whole videos. `Clips` checks them.
    frame_step: Any = option(None, "take every Nth frame, or draw N per clip", object)
    fps: Any = option(None, "take frames at this rate", object)
    short: Any = option(None, "for a video shorter than a clip", object)
    folder_fps: Any = option(None, "the frame rate of a folder of frames", object)

    def _validate(self) -> None:
        if not isinstance(self.buckets, str):
            if self.buckets not in (None, False, True):
                raise UsageError(f"buckets must be True or a column, not {self.buckets!r:.60}.")
            self._set("buckets", bool(self.buckets))
        if self.size is not None:
            self._set("size", positive_pair("size", self.size, "x"))
        if self.resize is not None:
            self._check_resize()
        if self.keeps_ratio and (self.size is None or min(self.size) < self.bucket_step):
            raise UsageError(f"buckets needs a size of at least bucket_step, {self.bucket_step}.")
        if self.transform is not None and not callable(self.transform):
            raise UsageError(f"transform must be a function, not {self.transform!r:.60}.")
        if self.scale is None:
            self._set("scale", (1.0, 1.0) if self.keeps_ratio else (0.08, 1.0))
        if _range("scale", self.scale)[1] > 1 and (self.size is None or self.keeps_ratio):
            raise UsageError(
                f"scale must be (least, most) in (0, 1], not {self.scale!r}. A most above 1 is "
                "large-scale jitter, which needs a size and no buckets."
            )
        if self.ratio is not None:
            self._check_ratio()
        if not isinstance(self.normalize, bool):
            try:
                mean, std = (np.array(values, np.float32, ndmin=1) for values in self.normalize)
                if not (std > 0).all() or mean.ndim != 1 or std.ndim != 1:
                    raise ValueError
            except (TypeError, ValueError):
                raise UsageError(
                    f"normalize must be (mean, std), not {self.normalize!r}."
                ) from None

    def _check_resize(self) -> None:
        self._set("resize", positive_pair("resize", self.resize, "x"))
        if self.keeps_ratio or self.scale is not None:
            other = "buckets" if self.keeps_ratio else "scale"
            raise UsageError(f"resize and {other} both say how a picture is scaled: give one.")
        if self.size and (self.size[0] > self.resize[0] or self.size[1] > self.resize[1]):
            raise UsageError(f"The size {self.size} does not fit inside resize, {self.resize}.")

    def _check_ratio(self) -> None:
        self._set("ratio", _range("ratio", self.ratio))
        if not self.augment or self.resize or self.keeps_ratio or self.scale[1] > 1:
            raise UsageError(
                "ratio shapes a random resized crop, so it needs augment=True, and no resize, "
                "buckets or scale above 1."
            )

    @property
    def keeps_ratio(self) -> bool:
        """Each picture then takes the size of the bucket that is closest to its ratio."""
        return self.buckets is True

    @property
    def bucket_column(self) -> str | None:
        return self.buckets if isinstance(self.buckets, str) else None

    @property
    def video_options(self) -> dict[str, Any]:
        """These are the options that were given, of those that only whole videos take."""
        given = {name: getattr(self, name) for name in ("frame_step", "fps", "short", "folder_fps")}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def clip_options(self) -> dict[str, Any]:
        """These options of `Clips` choose a sample's frames from a whole video."""
        sample = self.sample or ("random" if self.augment else "center")
        return {**self.video_options, "sample": sample, "clip_len": self.clip_len or Clips.clip_len}

    @cached_property
    def stored_clips(self) -> Clips:
        """A stored video that is too short is padded, since no other can take its place."""
        return Clips(**{"short": "pad", **self.clip_options})

    @property
    def has_window(self) -> bool:
        """Without a window, pictures keep their stored pixels."""
        return bool(self.size or self.resize or self.augment)

    @property
    def varies(self) -> bool:
        """A view varies if a sample may differ from epoch to epoch."""
        return self.augment or self.transform is not None

    @cached_property
    def bucket_sizes(self) -> Buckets:
        return Buckets(self.size, self.bucket_step)

    def draws(self, epoch: int, key: str, purpose: str = "crop") -> Draws:
        return Draws(purpose, self.seed, epoch, key)

    def viewport(self, epoch: int, key: str, stored: Size | None = None) -> Viewport:
        """Return what the columns need to decode one row. With buckets, the `stored` size of
        the row's main picture chooses the size of all its pictures."""
        size = self.bucket_sizes.size_for(stored) if stored else self.size
        window = functools.partial(self.window, epoch=epoch, key=key, size=size)
        frames = functools.partial(self.frames, epoch=epoch, key=key)
        moments = functools.partial(self.moments, epoch=epoch, key=key)
        affine, spread = self._affine_in_decoding, self.sample == "spread"
        return Viewport(window, frames, size, affine, None, moments, spread)

    @cached_property
    def _affine_in_decoding(self) -> Any:
        """Decoding normalises unless there is a transform, which must get uint8."""
        return None if self.normalize is False or self.transform is not None else self.affine

    def window(self, source: Size, epoch: int, key: str, size: Size | None = None) -> Window:
        if not self.decode:  # boxes must stay where they are in the stored picture
            return geometry.whole(source)
        size = size or self.size
        draws = self.draws(epoch, key) if self.augment else None
        canvas = None
        if draws and size and self.scale[1] > 1:
            box, size, canvas = geometry.scale_jitter(source, size, self.scale, draws)[:3]
        elif draws and not (self.resize or self.keeps_ratio):
            size = size or source
            low, high = self.ratio or (size[0] / size[1] * 3 / 4, size[0] / size[1] * 4 / 3)
            box = random_box(*source, self.scale, (math.log(low), math.log(high)), draws.uniform)
        elif least := self.resize or size:
            if draws and self.keeps_ratio:  # a smaller part, in exactly the bucket's ratio
                zoom = 1 / math.sqrt(draws.uniform(*self.scale))
                least = round(least[0] * zoom), round(least[1] * zoom)
            box, size = geometry.resize_then_crop(source, least, size, draws)[:2]
        else:
            return geometry.whole(source)
        flip = draws is not None and self.flip and draws.coin()
        return Window(box, size, canvas, flip, self.interpolation == "bicubic")

    def frames(self, count: int, epoch: int, key: str) -> Sequence[int]:
        length = self.clip_len or count
        if length > count:
            raise UsageError(f"clip_len is {length}, but {key} has {count} frames.")
        if self.sample == "spread":
            return self.moments(np.arange(count, dtype=float), epoch, key, length)
        spare = count - length
        start = self.draws(epoch, key, "start").integer(0, spare) if self.augment else spare // 2
        return range(start, start + length)

    def moments(self, times: np.ndarray, epoch: int, key: str, length: int = 0) -> list[int]:
        """Choose among the frames of a whole video, which have these times."""
        from raydata.media import clips  # which imports PyAV

        options = replace(self.stored_clips, clip_len=length) if length else self.stored_clips
        draws = self.draws(epoch if self.augment else 0, key, "start")
        try:
            return clips.choose(times, options, draws, jitter=self.augment)[0].frames
        except BadInput as error:
            raise UsageError(f"Cannot take a clip from {key}: {error.message}.") from None

    @cached_property
    def _affines(self) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
        return {}

    def affine(self, channels: int, dtype: Any = np.uint8) -> tuple[np.ndarray, np.ndarray]:
        """Return for each channel what a value is multiplied by, and what is then added. Bytes
        count from 0 to 1, and other types in their own units."""
        key = channels, dtype == np.uint8
        if key not in self._affines:
            self._affines[key] = self._affine(*key)
        return self._affines[key]

    def _affine(self, channels: int, is_bytes: bool) -> tuple[np.ndarray, np.ndarray]:
        if self.normalize is True and not (is_bytes and channels in (1, 3, 4)):
            raise UsageError(
                "normalize=True is for 8-bit photos: give (mean, std), which `raydata inspect` "
                "prints."
            )
        if self.normalize is True:  # grey gets the colours' average; alpha stays in [0, 1]
            pair = [
                (*rgb, alpha)[:channels] if channels > 1 else np.mean(rgb)
                for rgb, alpha in zip(IMAGENET, (0, 1), strict=True)
            ]
        else:
            pair = self.normalize
        mean, std = (np.array(values, np.float32, ndmin=1) for values in pair)
        if {len(mean), len(std)} - {1, channels}:
            raise UsageError(f"normalize has {len(mean)} means for {channels} channels.")
        times = 1 / (255 * std if is_bytes else std)
        return np.broadcast_to(times, channels), np.broadcast_to(-mean / std, channels)

    def planar(self, frames: list[np.ndarray]) -> np.ndarray:
        """Stack (H, W, C) frames into one contiguous (C, T, H, W) array, normalised if asked."""
        return planar(frames, self._affine_in_decoding)


def _range(name: str, given: Any) -> tuple[float, float]:
    try:
        low, high = map(float, given)
        if not 0 < low <= high < math.inf:
            raise ValueError
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be (least, most), both above 0, not {given!r}.") from None
    return low, high
