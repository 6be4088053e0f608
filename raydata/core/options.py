"""An option is declared once, as a field. The command, the API and the manifest share it."""

import dataclasses
import difflib
import math
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from raydata.core.errors import UsageError, opt
from raydata.core.limits import MAX_FILE_BYTES, MAX_PIXELS

G = TypeVar("G", bound="Options")


def option(default: Any, help: str, kind: type | None = None, **rules: Any) -> Any:
    """Declare an option. Its flag, its help, its check and its place in the manifest follow.

    The `rules` are:
        choices, low, high: the values that it takes.
        metavar: how `--help` shows its value.
        repeated, bare: its flag may be given several times, or with no value.
        tuning: it does not change the rows, so it may differ when a run resumes.
        recorded: False keeps it out of the manifest, and "if set" records it only when it is not
            at its default. A new option needs one of these, so that released datasets still match.
    """
    kind = kind or type(default)
    return dataclasses.field(default=default, metadata={"help": help, "kind": kind, **rules})


@dataclass(frozen=True)
class Options:
    """A group of options checks itself once, when it is made. `--help` shows its first sentence."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                self._set(field.name, _checked(field.name, value, field.metadata))
        self._validate()

    def _validate(self) -> None:
        """Check options against each other, and fill in defaults that depend on others."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def pick(cls: type[G], values: Mapping[str, Any]) -> G:
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values})

    def recorded(self, tuning: bool = False) -> dict[str, Any]:
        """Return the options that decide the rows, or else the `tuning` ones, for a manifest."""
        values = {}
        for field in dataclasses.fields(self):
            value, rule = getattr(self, field.name), field.metadata.get("recorded", True)
            is_wanted = value != field.default if rule == "if set" else rule
            if is_wanted and field.metadata.get("tuning", False) == tuning:
                values[field.name] = list(value) if isinstance(value, tuple) else value
        return values


def refuse_unknown(values: Mapping[str, Any], groups: Iterable[type[Options]]) -> None:
    check_known(values, [field.name for group in groups for field in dataclasses.fields(group)])


def check_known(names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else f"there are {', '.join(known)}."
            raise UsageError(f"There is no option {name} here; {hint}")


def _checked(name: str, value: Any, rules: Mapping[str, Any]) -> Any:
    kind = rules["kind"]
    if "choices" in rules:
        for choice in rules["choices"]:
            if str(value).lower() == choice.lower():
                return choice
        choices = ", ".join(rules["choices"])
        raise UsageError(f"{opt(name)} must be one of {choices}, not {value!r}.")
    if kind in (int, float):
        low, high = rules.get("low", -math.inf), rules.get("high", math.inf)
        wanted = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, bool) or not isinstance(value, wanted) or not low <= value <= high:
            noun = "a whole number" if kind is int else "a number"
            span = f" from {low} to {high}" if high < math.inf else f" of at least {low}"
            span = span if low > -math.inf else ""
            raise UsageError(f"{opt(name)} must be {noun}{span}, not {value!r}.")
        return kind(value)
    if kind is bool and value in (None, False, True):
        return bool(value)
    if kind in (bool, str) and not isinstance(value, kind):
        raise UsageError(f"{opt(name)} must be a {kind.__name__}, not {value!r}.")
    return value


def positive_pair(name: str, value: Any, separator: str) -> tuple[int, int]:
    """Read 3, "3", (3, 4) or "3x4" as two positive integers."""
    parts = value if isinstance(value, tuple | list) else str(value).lower().split(separator)
    texts = [str(part).strip() for part in parts]
    if len(texts) not in (1, 2) or not all(re.fullmatch("0*[1-9][0-9]{0,8}", t) for t in texts):
        raise UsageError(f"{opt(name)} must be N or N{separator}M, both above 0, not {value!r}.")
    return int(texts[0]), int(texts[-1])


@dataclass(frozen=True)
class Pixels(Options):
    """What each image becomes."""

    size: Any = option(256, "target size", object, metavar="N|WxH")
    fit: str = option(
        None,
        "crop scales the shorter side and takes the centre; shortest and longest scale that side; "
        "pad adds black bars; none keeps the size, but still encodes anew (default: crop)",
        str,
        choices=("crop", "shortest", "longest", "pad", "stretch", "none"),
    )
    no_upscale: bool = option(False, "leave images smaller than the target at their size")
    mode: str = option("RGB", "channels", choices=("RGB", "RGBA", "L"))
    srgb: bool = option(False, "convert embedded colour profiles to sRGB")
    encode: str = option(
        None,
        "how pixels are stored; keep stores the original file (default: jpeg; png with alpha; "
        "tiff with --dtype keep; raw in HDF5)",
        str,
        choices=("jpeg", "png", "webp", "tiff", "raw", "keep", "h264"),
    )
    quality: int = option(95, "of a lossy encoding, from 1 to 100", low=1, high=100)

    def _validate(self) -> None:
        self._set("size", positive_pair("size", self.size, "x"))
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise UsageError(f"{opt('size')} is past the limit of {MAX_PIXELS:,} pixels.")
        self._set("encode", self.encode or ("png" if self.mode == "RGBA" else "jpeg"))
        self._set("fit", self.fit or ("none" if self.encode == "keep" else "crop"))
        if self.encode == "keep" and (self.fit != "none" or self.srgb):
            change = f"{opt('srgb')}" if self.srgb else f"{opt('fit')} {self.fit}"
            raise UsageError(
                f"{opt('encode')} keep stores the original bytes, so it cannot do {change}."
            )
        if self.encode in ("jpeg", "h264") and self.mode == "RGBA":
            name = "JPEG" if self.encode == "jpeg" else "H.264"
            raise UsageError(f"{name} has no alpha: use {opt('mode')} RGBA with png, webp or raw.")

    @property
    def one_size(self) -> bool:
        return self.fit == "pad" or (self.fit in ("crop", "stretch") and not self.no_upscale)


@dataclass(frozen=True)
class Run(Options):
    """How the work is done. None of these is recorded."""

    workers: int | None = option(
        None, "most decoders; 0 runs in this process (default: all CPUs)", int, low=0
    )
    max_failures: float | None = option(
        None, "share of inputs that may fail (default: any, short of all)", float, low=0, high=1
    )
    overwrite: bool = option(False, "replace a raydata dataset at --out")
    append: bool = option(False, "add new inputs to a finished dataset")
    update: bool = option(False, "follow the sources: add, rebuild and remove what has changed")
    dry_run: bool = option(False, "write nothing: show the layout, and estimate from a sample")
    drop_lost: bool = option(False, "turn rows that cannot be rebuilt into failures, and go on")
    decode_timeout: float | None = option(
        None,
        "seconds before a decoder counts as hung (default: 120; videos and tiles 1800)",
        float,
        low=0.1,
        high=10**6,
    )
    address: str | None = option(
        None, "a Ray cluster, or local to start one (default: RAY_ADDRESS)", str
    )
    verbose: bool = option(False, "show Ray's own logs")

    def _validate(self) -> None:
        if self.overwrite + self.append + self.update > 1:
            raise UsageError(
                f"Choose one of {opt('overwrite')}, {opt('append')} and {opt('update')}."
            )
        if self.workers == 0 and self.address:
            raise UsageError(
                f"{opt('workers')} 0 runs in this process, so it takes no {opt('address')}."
            )


@dataclass(frozen=True)
class Clips(Options):
    """Which frames of a video are taken."""

    clip_len: int = option(32, "frames per clip", low=1, high=10_000)
    clips_per_video: int | None = option(
        None, "at most (default: 1, or with --scenes 1 for each scene)", int, low=1, high=10_000
    )
    sample: str = option(
        None,
        "where clips start; spread takes their frames evenly over the whole video "
        "(default: uniform; all with --frames)",
        str,
        choices=("random", "uniform", "center", "all", "spread"),
    )
    frame_step: Any = option(1, "take every Nth frame, or draw N per clip", object, metavar="N|N-M")
    fps: float | None = option(None, "take frames at this rate", float, low=0.0001, high=1000)
    short: str = option("fail", "for a video shorter than a clip", choices=("pad", "loop", "fail"))
    random_crop: bool = option(False, "with --fit crop, crop each clip at a random place")
    random_flip: bool = option(False, "mirror half of the clips")
    seed: int = option(0, "of random starts, steps, crops and flips")
    frames: bool = option(False, "write single frames, as an image dataset")
    scenes: bool = option(False, "find cuts, and keep each clip within one scene")
    folder_fps: float = option(30.0, "the frame rate of a folder of frames", low=0.001, high=1e5)
    audio: bool = option(False, "keep each clip's sound", recorded="if set")
    audio_rate: int = option(
        16_000, "its samples a second", low=1000, high=192_000, recorded="if set"
    )
    audio_channels: int = option(1, "its channels", low=1, high=8, recorded="if set")

    def _validate(self) -> None:
        self._set("frame_step", positive_pair("frame_step", self.frame_step, "-"))
        if self.frame_step[0] > self.frame_step[1]:
            raise UsageError(f"{opt('frame_step')} must give its lower end first.")
        if self.fps and self.frame_step != (1, 1):
            raise UsageError(f"Choose one of {opt('fps')} and {opt('frame_step')}.")
        if self.sample == "spread" and (self.fps or self.frame_step != (1, 1)):
            name = "fps" if self.fps else "frame_step"
            raise UsageError(
                f"{opt('sample')} spread sets its own steps, so it takes no {opt(name)}."
            )
        for name in ("audio_rate", "audio_channels"):
            if not self.audio and getattr(self, name) != getattr(Clips, name):
                raise UsageError(f"{opt(name)} goes with {opt('audio')}.")
        if self.frames:
            if self.audio:
                raise UsageError(f"{opt('audio')} is for clips, and {opt('frames')} writes images.")
            if self.clip_len not in (1, Clips.clip_len):
                raise UsageError(
                    f"{opt('frames')} takes single frames: count them with "
                    f"{opt('clips_per_video')}."
                )
            self._set("clip_len", 1)
        every = self.frames and self.clips_per_video is None
        self._set("sample", self.sample or ("all" if every else "uniform"))


@dataclass(frozen=True)
class Download(Options):
    """How URLs are fetched."""

    timeout: float = option(10.0, "seconds for a whole request", low=0.01, high=1e5, tuning=True)
    max_bytes: int = option(64 << 20, "of one body", low=1, high=MAX_FILE_BYTES, tuning=True)
    retries: int = option(1, "further tries after a transient failure", low=0, high=20, tuning=True)
    connections: int = option(256, "requests at once, per actor", low=1, high=10_000, tuning=True)
    per_host: int = option(32, "of those, to one host", low=1, tuning=True)
    user_agent: str = option("Mozilla/5.0 (compatible; raydata)", "sent as is", tuning=True)
    allow_private: bool = option(False, "allow loopback, private and link-local addresses")
    ignore_robots: bool = option(False, "take images that opt out with X-Robots-Tag")
    placeholders: str | None = option(
        None, "fail the downloads whose SHA-256 begins so", str, metavar="A,B", recorded="if set"
    )
    no_verify_tls: bool = option(False, "accept any certificate")
    ignore_outage: bool = option(False, "go on even if no host at all answers", tuning=True)
    retry_failed: bool = option(False, "try a finished dataset's transient failures", tuning=True)

    def _validate(self) -> None:
        if not self.user_agent.isprintable():
            raise UsageError(f"{opt('user_agent')} must be one line of text.")
        if self.placeholders is not None:
            digests = {part.strip() for part in self.placeholders.lower().split(",")}
            if not all(re.fullmatch("[0-9a-f]{12,64}", digest) for digest in digests):
                raise UsageError(
                    f"{opt('placeholders')} must be SHA-256 digests, or at least their first 12 "
                    f"digits, with commas between them, not {self.placeholders!r}."
                )
            self._set("placeholders", ",".join(sorted(digests)))


@dataclass(frozen=True)
class Screening(Options):
    """Which downloaded images are kept, and what is kept of them."""

    min_size: int | None = option(None, "least length of the shorter side", int, low=1)
    max_area: int | None = option(None, "most pixels", int, low=1)
    max_aspect: float | None = option(
        None, "most ratio of the longer side to the shorter", float, low=1
    )
    keep_exif: bool = option(False, "store EXIF tags as JSON, in the column exif")


@dataclass(frozen=True)
class Text(Options):
    """Caption embeddings."""

    text_encoder: str | None = option(
        None, "store each caption's output of this T5 encoder", str, metavar="NAME"
    )
