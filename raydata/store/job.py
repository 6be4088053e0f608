"""A job says what a dataset is to hold. Receipts and the manifest say what it came to hold."""

import base64
import dataclasses
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import pyarrow as pa

from raydata.columns import TEXT_EMBEDDING, Caption, Columns, ColumnType, first_of, schema_of
from raydata.columns.mask import with_ignore
from raydata.columns.registry import columns_from_json, columns_to_json
from raydata.core.ledger import Entry, Ledger
from raydata.core.version import versions
from raydata.store.formats.base import ShardSpec
from raydata.store.migrations import version_1_columns

FORMAT_VERSION = 2
# How sources are listed. A dataset keeps the version that began it, so that its rows never shift:
# see `sources/version_1.py` for the first, and `Source.corrects` for what the third changed.
LISTING_VERSION = 3
_STORED_AS = {"listing_version": "reading", "interpretation": "understood"}


def known_fields(record: type, stored: dict[str, Any]) -> dict[str, Any]:
    """A field that an older file lacks keeps its default, so every new field needs one."""
    keys = {f.name: _STORED_AS.get(f.name, f.name) for f in fields(record)}
    return {name: stored[key] for name, key in keys.items() if key in stored}


def _schema_to_json(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _schema_from_json(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


@dataclass(frozen=True)
class Job:
    kind: str  # images, pairs, videos, urls, convert, import, or write for a user's pipeline
    options: dict[str, Any]
    columns: Columns
    classes: list[str]
    sources: list[str] = field(default_factory=list)
    tables: list[list[Any]] = field(default_factory=list)  # path, size, time of streamed sources
    passed_over: dict[str, int] = field(default_factory=dict)
    inputs: int = 0
    shard_size: int = 0
    shard_count: int = 0
    plan: list[int] = field(default_factory=list)  # the first shard in each of the plan's files
    retried_below: int = 0  # earlier shards have handed their transient failures to later ones
    command: str = ""
    tuning: dict[str, Any] = field(default_factory=dict)  # of the last run, for a repair
    kernel: int = 0  # the version of the native JPEG kernel that makes its pictures, or 0 for none
    listing_version: int = 1
    interpretation: dict[str, str] = field(default_factory=dict)  # the origin of labels and splits
    warnings: list[str] = field(default_factory=list)  # what 76313e1 had in place of a ledger
    ledger: Ledger = field(default_factory=Ledger)  # what the listing left out or assumed
    # The versions of raydata and its libraries, for each set of them that wrote shards.
    built_by: list[dict[str, str]] = field(default_factory=list, compare=False)

    @cached_property
    def spec(self) -> ShardSpec:
        options = self.options
        # What version 1 began keeps the names that its tars' members have.
        encode = options.get("encode", "keep") if self.listing_version > 1 else None
        has_classes = bool(self.classes)
        return ShardSpec(options["format"], self.columns, options["lmdb_key"], encode, has_classes)

    @property
    def schema(self) -> pa.Schema:
        return self.spec.schema

    @property
    def arrow_types(self) -> dict[str, str]:
        return {name: str(kind.arrow_type) for name, kind in self.columns.items()}

    def signed(self, has_shards: bool = False) -> "Job":
        """Return the job with this raydata among its builders. An empty set of versions stands
        for a raydata that recorded none."""
        before = self.built_by or [{}] * has_shards
        if versions() in before:
            return self
        return dataclasses.replace(self, built_by=[*before, versions()])

    def to_json(self) -> dict[str, Any]:
        values = {_STORED_AS.get(f.name, f.name): getattr(self, f.name) for f in fields(self)}
        # A change is named by a hash of this, so a released job must give the same text.
        if ledger := values.pop("ledger"):
            values["ledger"] = ledger.to_json()
        if not self.built_by:
            del values["built_by"]
        return {
            "format_version": FORMAT_VERSION,
            "format": self.spec.format,
            **values,
            "columns": self.arrow_types,
            "column_types": columns_to_json(self.columns),
            "schema": _schema_to_json(self.schema),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Job":
        schema = _schema_from_json(stored["schema"])
        if stored["format_version"] == 1:
            columns = version_1_columns(schema, stored["options"])
            stored = {**stored, "reading": 1}
        else:
            columns = columns_from_json(stored["column_types"], schema)
        columns = with_ignore(columns, stored["options"])
        ledger = Ledger.from_json(stored.get("ledger", []))
        return cls(**{**known_fields(cls, stored), "columns": columns, "ledger": ledger})


@dataclass(frozen=True)
class Annotation:
    """An annotation is a column that was added to a finished dataset, and lies beside its
    shards."""

    kind: ColumnType
    made_by: str  # a stage's identity, or the name of a command
    inputs: tuple[str, ...] = ()  # a row loses its value when one of these columns changes
    command: str = ""  # computes the missing rows, unless it takes a user's program
    options: dict[str, Any] = field(default_factory=dict)  # of `annotate`, for a built-in stage
    holds_keys: bool = False  # a value is lost with the row that it names
    partial: bool = False  # it came from tables, which need not cover every row
    outdated: int = 0  # values of a partial column that were lost since its last table
    classes: tuple[str, ...] = ()  # those that its labels added
    where: tuple[str, ...] = ()  # it was asked for only in the rows that meet one of these

    @property
    def condition(self) -> str | None:
        return " or ".join(f"({text}\n)" for text in self.where) or None

    def to_json(self, name: str) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}
        if not self.where:
            del values["where"]
        schema = _schema_to_json(schema_of({name: self.kind}))
        return {**values, "kind": self.kind.to_json(), "schema": schema}

    @classmethod
    def from_json(cls, name: str, stored: dict[str, Any]) -> "Annotation":
        kind = columns_from_json({name: stored["kind"]}, _schema_from_json(stored["schema"]))[name]
        known = known_fields(cls, stored).items()
        values: dict[str, Any] = {n: tuple(v) if isinstance(v, list) else v for n, v in known}
        return dataclasses.replace(cls(**values), kind=kind)


@dataclass(frozen=True)
class ColumnFile:
    """This describes one shard's part of an annotated column."""

    filled: int  # rows that have been given a value, which may be null
    bytes: int
    sha256: str
    index_sha256: str  # the file of a small column is its own index


@dataclass(frozen=True, kw_only=True)
class AnnotatedSpec(ShardSpec):
    """This spec has the columns that readers see, of which the shards hold those in `stored`."""

    stored: ShardSpec
    annotated: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class AnnotatedJob(Job):
    """This is a job with the columns and classes that were added to its dataset. It is never
    stored."""

    stored: ShardSpec
    annotated: frozenset[str]

    @cached_property
    def spec(self) -> ShardSpec:
        values = {f.name: getattr(self.stored, f.name) for f in dataclasses.fields(ShardSpec)}
        values["columns"] = self.columns
        return AnnotatedSpec(**values, stored=self.stored, annotated=self.annotated)


def stored_spec(spec: ShardSpec) -> ShardSpec:
    """Return the spec without the annotated columns."""
    return spec.stored if isinstance(spec, AnnotatedSpec) else spec


@dataclass(frozen=True)
class Receipt:
    """A receipt is proof that a shard was published whole."""

    number: int
    file: str
    rows: int
    bytes: int
    sha256: str
    index_sha256: str
    written: int  # inputs that gave rows
    failures: dict[str, int]
    annotations: dict[str, ColumnFile] = field(default_factory=dict)  # where it has any value
    ledger: tuple[Entry, ...] = ()  # what its decoder left out or assumed
    # Its columns of integers or booleans that have a null. Earlier releases did not say.
    nulls: tuple[str, ...] | None = field(default=None, compare=False)
    # Left out of the manifest, which is the same from run to run:
    seconds: dict[str, float] = field(default_factory=dict, compare=False)
    worker: str = field(default="", compare=False)  # node id and process id

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

    def to_json(self) -> dict[str, Any]:
        """Empty fields of later releases are left out: a change is named by a hash of this."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        files, ledger = values.pop("annotations"), values.pop("ledger")
        if files:
            values["annotations"] = {name: vars(files[name]) for name in sorted(files)}
        if ledger:
            values["ledger"] = [entry.to_json() for entry in ledger]
        if (nulls := values.pop("nulls")) is not None:
            values["nulls"] = list(nulls)
        return values

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Receipt":
        values = known_fields(cls, stored)
        values["ledger"] = tuple(map(Entry.from_json, values.get("ledger", ())))
        values["nulls"] = tuple(values["nulls"]) if "nulls" in values else None
        files = values.pop("annotations", {}).items()
        return cls(
            **values, annotations={n: ColumnFile(**known_fields(ColumnFile, f)) for n, f in files}
        )


@dataclass(frozen=True)
class Manifest:
    built: Job  # what the shards hold
    shards: list[Receipt]
    annotations: dict[str, Annotation] = field(default_factory=dict)

    @cached_property
    def job(self) -> Job:
        """This is what readers see: the shards' columns, and the annotated ones over and after
        them."""
        built = self.built
        if not self.annotations:
            return built
        values = {f.name: getattr(built, f.name) for f in dataclasses.fields(Job)}
        added = (name for each in self.annotations.values() for name in each.classes)
        values |= {
            "columns": built.columns | {n: each.kind for n, each in self.annotations.items()},
            "classes": list(dict.fromkeys([*built.classes, *added])),
        }
        return AnnotatedJob(**values, stored=built.spec, annotated=frozenset(self.annotations))

    def ledger(self) -> Ledger:
        """Add up all that the sources and the decoders left out or assumed."""
        total = Ledger(self.built.ledger)
        total.extend(Entry("source", text, 0) for text in self.built.warnings)
        total.extend(entry for shard in self.shards for entry in shard.ledger)
        total.extend(Entry("values_missing", text, 0) for text in self.gaps())
        return total

    def missing(self, name: str) -> int:
        """Say how many rows an annotated column has no value for."""
        files = (shard.annotations[name] for shard in self.shards if name in shard.annotations)
        return sum(shard.rows for shard in self.shards) - sum(file.filled for file in files)

    def gaps(self) -> Iterator[str]:
        """Yield warnings of the values that annotated columns lack, or have made stale."""
        encoder, added = self.built.options.get("text_encoder"), self.annotations
        if (
            encoder
            and TEXT_EMBEDDING not in added
            and first_of(self.built.columns, Caption) in added
        ):
            yield (
                f"{TEXT_EMBEDDING} is of the captions before they were corrected; run "
                f"`raydata annotate DIR --text-encoder {shlex.quote(encoder)} --replace`"
            )
        gaps: dict[tuple[int, bool, str, tuple[str, ...]], list[str]] = {}
        for name, each in self.annotations.items():
            if count := each.outdated if each.partial else self.missing(name):
                gaps.setdefault((count, each.partial, each.command, each.where), []).append(name)
        for (count, partial, command, where), names in gaps.items():
            rows = "1 row has" if count == 1 else f"{count:,} rows have"
            if partial:
                yield f"{rows} lost the {', '.join(names)} that a table gave; join the table again"
            else:
                how = f"`{command}`" if command else "raydata.annotate with the same stage"
                why = f", which was computed where {' or '.join(where)}" if where else " yet"
                yield f"{rows} no {', '.join(names)}{why}; run {how}"

    def without_annotations(self) -> "Manifest":
        shards = [dataclasses.replace(shard, annotations={}) for shard in self.shards]
        return Manifest(self.built, shards)

    def counts(self) -> dict[str, Any]:
        failures: Counter[str] = Counter()
        for shard in self.shards:
            failures.update(shard.failures)
        return {
            "inputs": self.built.inputs,
            "written": sum(shard.written for shard in self.shards),
            "failed": failures.total(),
            "rows": sum(shard.rows for shard in self.shards),
            "bytes": sum(shard.bytes for shard in self.shards),
            "failures": dict(sorted(failures.items())),
        }

    def to_json(self) -> dict[str, Any]:
        shards = [shard.to_json() for shard in self.shards]
        for shard in shards:
            del shard["seconds"], shard["worker"]
        added = {name: each.to_json(name) for name, each in self.annotations.items()}
        more = {"annotations": added} if added else {}
        return {**self.built.to_json(), **self.counts(), **more, "shards": shards}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Manifest":
        shards = [Receipt.from_json(shard) for shard in stored["shards"]]
        added = stored.get("annotations", {}).items()
        return cls(Job.from_json(stored), shards, {n: Annotation.from_json(n, a) for n, a in added})
