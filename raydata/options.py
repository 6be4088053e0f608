"""Every option, its default and its check. The command, the API and the manifest share them."""

import dataclasses
import difflib
import math
import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from raydata.errors import UsageError
from raydata.limits import MAX_PIXELS

FORMATS = ("parquet", "lmdb", "hdf5", "webdataset")
G = TypeVar("G", bound="Options")


def option(default: Any, help: str, kind: type | None = None, **rules: Any) -> Any:
    """Declare an option. `rules`: choices, low, high, metavar, and `tuning` for those
    that do not change the rows, which may differ when a run resumes."""
    kind = kind or type(default)
    return dataclasses.field(default=default, metadata={"help": help, "kind": kind, **rules})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    """A group of options that checks itself once."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                self._set(field.name, _checked(field.name, value, field.metadata))
        self._settle()

    def _settle(self) -> None:
        """Check options against each other, and fill in defaults that depend on others."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @classmethod
    def pick(cls: type[G], values: Mapping[str, Any]) -> G:
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls) if f.name in values})

    def recorded(self, tuning: bool = False) -> dict[str, Any]:
        """The options that decide the rows, or else the `tuning` ones, as JSON holds them."""
        names = [
            f.name for f in dataclasses.fields(self) if f.metadata.get("tuning", False) == tuning
        ]
        values = {name: getattr(self, name) for name in names}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def refuse_unknown(values: Mapping[str, Any], groups: Iterable[type[Options]]) -> None:
    known = [field.name for group in groups for field in dataclasses.fields(group)]
    for name in values:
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
        raise UsageError(f"{flag(name)} must be one of {choices}, not {value!r}.")
    if kind in (int, float):
        low, high = rules.get("low", -math.inf), rules.get("high", math.inf)
        wanted = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, bool) or not isinstance(value, wanted) or not low <= value <= high:
            noun = "a whole number" if kind is int else "a number"
            span = f" from {low} to {high}" if high < math.inf else f" of at least {low}"
            span = span if low > -math.inf else ""
            raise UsageError(f"{flag(name)} must be {noun}{span}, not {value!r}.")
        return kind(value)
    if kind in (bool, str) and not isinstance(value, kind):
        raise UsageError(f"{name} must be a {kind.__name__}, not {value!r}.")
    return value


def positive_pair(name: str, value: Any, separator: str) -> tuple[int, int]:
    """Read 3, "3", (3, 4) or "3x4" as two positive integers."""
    parts = value if isinstance(value, tuple | list) else str(value).lower().split(separator)
    texts = [str(part).strip() for part in parts]
    if len(texts) not in (1, 2) or not all(re.fullmatch("0*[1-9][0-9]{0,8}", t) for t in texts):
        raise UsageError(f"{flag(name)} must be N or N{separator}M, both above 0, not {value!r}.")
    return int(texts[0]), int(texts[-1])


@dataclass(frozen=True)
class Pixels(Options):
    """What each image becomes."""

    size: Any = option(256, "target size", object, metavar="N|WxH")
    fit: str = option(
        None,
        "how to reach the size (default: crop)",
        str,
        choices=("crop", "shortest", "longest", "pad", "stretch", "none"),
    )
    no_upscale: bool = option(False, "leave images smaller than the target at their size")
    mode: str = option("RGB", "channels", choices=("RGB", "RGBA", "L"))
    srgb: bool = option(False, "convert embedded colour profiles to sRGB")
    encode: str = option(
        None,
        "how pixels are stored (default: jpeg; png with alpha; raw in HDF5)",
        str,
        choices=("jpeg", "png", "webp", "raw", "keep"),
    )
    quality: int = option(95, "for JPEG and WebP", low=1, high=100)

    def _settle(self) -> None:
        self._set("size", positive_pair("size", self.size, "x"))
        if self.size[0] * self.size[1] > MAX_PIXELS:
            raise UsageError(f"--size is past the limit of {MAX_PIXELS:,} pixels.")
        self._set("encode", self.encode or ("png" if self.mode == "RGBA" else "jpeg"))
        self._set("fit", self.fit or ("none" if self.encode == "keep" else "crop"))
        if self.encode == "keep" and (self.fit != "none" or self.srgb):
            change = "--srgb" if self.srgb else f"--fit {self.fit}"
            raise UsageError(f"--encode keep stores the original bytes, so it cannot do {change}.")
        if self.encode == "jpeg" and self.mode == "RGBA":
            raise UsageError("JPEG has no alpha: use --mode RGBA with png, webp or raw.")

    @property
    def one_size(self) -> bool:
        return self.fit == "pad" or (self.fit in ("crop", "stretch") and not self.no_upscale)


@dataclass(frozen=True)
class Layout(Options):
    """Which inputs go into which shards."""

    format: str = option("parquet", "shard format", choices=FORMATS)
    shard_size: int | None = option(None, "inputs per shard (default: from the inputs)", int, low=1)
    shuffle: int | None = option(None, "permute the listing", int, metavar="SEED")
    limit: int | None = option(None, "take the first N inputs, for a trial", int, low=1)
    lmdb_key: str = option("{:07d}", "an LMDB image key, from its index", metavar="PATTERN")

    def _settle(self) -> None:
        if not re.fullmatch(r"[^{}]{0,200}\{0?(:(0?\d{1,2})?d?)?\}[^{}]{0,200}", self.lmdb_key):
            raise UsageError(
                "--lmdb-key needs one place for the index, as in '256-{:05d}', "
                f"not {self.lmdb_key!r}."
            )
        if self.lmdb_key != Layout.lmdb_key and self.format != "lmdb":
            raise UsageError("--lmdb-key goes with --format lmdb.")


@dataclass(frozen=True)
class Run(Options):
    """How the work is done. None of these is recorded."""

    workers: int | None = option(None, "decode actors (default: the cluster's CPUs)", int, low=1)
    max_failures: float | None = option(
        None, "share of inputs that may fail (default: any, short of all)", float, low=0, high=1
    )
    overwrite: bool = option(False, "replace a raydata dataset at --out")
    append: bool = option(False, "add new inputs to a finished dataset")
    decode_timeout: float | None = option(
        None,
        "seconds before a decoder counts as hung (default: 120; videos 1800)",
        float,
        low=0.1,
        high=10**6,
    )
    address: str | None = option(None, "Ray cluster (default: RAY_ADDRESS, else a local Ray)", str)
    verbose: bool = option(False, "show Ray's own logs")

    def _settle(self) -> None:
        if self.overwrite and self.append:
            raise UsageError("Choose one of --overwrite and --append.")
