"""A request is a checked call of `build`. It gives the decoder, the stages and the job."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import Columns
from raydata.core.errors import UsageError, opt
from raydata.core.fingerprint import fingerprint, name_of
from raydata.core.options import Options, Pixels, Run, Text, refuse_unknown
from raydata.core.raster_options import Rasters
from raydata.decoders.decoder import Decoder, Transform, decoder_for
from raydata.media import kernel
from raydata.pipeline import shard_sizes
from raydata.sources.folders import FolderSource
from raydata.sources.listing import Listing, Source, labelled
from raydata.stages.stage import Stage, declared_columns
from raydata.stages.text import TextStage
from raydata.store import plan
from raydata.store.folder import DatasetFolder
from raydata.store.formats import FORMATS
from raydata.store.job import LISTING_VERSION, Job
from raydata.store.layout import Layout

_SOURCE_BYTES_PER_SHARD = 1 << 30  # bounds the work that a crash can undo


class Request:
    """A request reads no input and starts nothing until its listing or its job is asked for."""

    def __init__(
        self,
        source: Source,
        values: Mapping[str, Any],
        transform: Transform | None = None,
        columns: Mapping[str, pa.DataType] | None = None,
        stages: Sequence[Stage] = (),
        command: str = "",
        version: str | None = None,
    ) -> None:
        if not isinstance(source, Source):
            raise UsageError(f"build takes a source, such as ImageFolder(path), not {source!r}.")
        if not isinstance(stages, Sequence) or not all(isinstance(s, Stage) for s in stages):
            raise UsageError(f"stages must be a list of raydata.Stage, not {stages!r}.")
        if columns and not transform:
            raise UsageError("columns declares what a transform adds; a Stage declares its own.")
        if version is not None and not transform:
            raise UsageError("version is that of a transform; a Stage takes its own.")
        self.source, self.transform, self.command = source, transform, command
        self.version = version
        groups: list[type[Options]] = [*decoder_for(source.kind).option_groups, Layout]
        groups += [Text] if Pixels in groups else []
        values = {name: value for name, value in values.items() if value is not None}
        source.check_options(values)
        refuse_unknown(values, (*groups, Run))
        values = {**source.defaults(), **values}
        self.layout, self.run = Layout.pick(values), Run.pick(values)
        stacks_pixels = FORMATS[self.layout.format].stacks_pixels
        if Rasters in groups and (rasters := Rasters.pick(values)).are_given:
            values = {**rasters.defaults(values, stacks_pixels), **values}
            if rasters.change_values and isinstance(source, FolderSource):
                self.source = source.with_arrays()
        if stacks_pixels and Pixels in groups and decoder_for(source.kind).may_be_raw:
            values = _stacked_pixels(values, self.layout.format)
        self.options: dict[str, Any] = {}
        self.tuning: dict[str, Any] = {}
        for group in groups:
            self.options |= group.pick(values).recorded()
            self.tuning |= group.pick(values).recorded(tuning=True)
        self.groups = groups
        self.options["transform"] = transform and _identity(transform, version)
        if stages:
            self.options["stages"] = [stage.identity() for stage in stages]
        self._own_stages = list(stages)
        self._added = declared_columns(columns or {}, raw=self.options.get("encode") == "raw")
        self.kernel = kernel.VERSION if Pixels in groups and kernel.available() else 0
        self.decoder = self._decoder(source.kind, self.kernel)

    def with_listing_version(self, listing_version: int) -> "Request":
        """Return this request with its sources read as those of an existing dataset were."""
        if listing_version == self.source.listing_version:
            return self
        if listing_version > LISTING_VERSION:
            raise UsageError("A later raydata built this dataset: upgrade to change it.")
        return self._listing_again(self.source.with_listing_version(listing_version), self.layout)

    def source_option(self, name: str) -> Any:
        """Return an option of the source, or None if its kind has no such option."""
        return getattr(getattr(self.source, "options", None), name, None)

    def with_source_options(self, **changes: Any) -> "Request":
        source: Any = copy.copy(self.source)
        source.options = dataclasses.replace(source.options, **changes)
        return self._listing_again(source, self.layout)

    def unbounded(self) -> "Request":
        """Return this request with all that its sources hold, in their own order."""
        own = self.with_source_options(per_class=None) if self.source_option("per_class") else self
        layout = dataclasses.replace(self.layout, limit=None, shuffle=None)
        return self._listing_again(own.source, layout)

    def _listing_again(self, source: Source, layout: Layout) -> "Request":
        request = copy.copy(self)
        request.source, request.layout = source, layout
        for cached in ("listing", "new_job"):
            vars(request).pop(cached, None)
        return request

    def worker(self, job: Job) -> tuple[Decoder, tuple[Stage, ...]]:
        """Return what builds the shards of `job`. A job begun without the kernel goes on so."""
        return self._decoder(job.kind, job.kernel, job.shard_count), self.stages

    def _decoder(self, kind: str, kernel_version: int, shards: int = 0) -> Decoder:
        options = {**self.options, **self.tuning, "kernel": kernel_version, "shards": shards}
        return decoder_for(kind)(options, self.source.paths, self.transform, list(self._added))

    @functools.cached_property
    def stages(self) -> tuple[Stage, ...]:
        return (*built_in_stages(self.options), *self._own_stages)

    @functools.cached_property
    def listing(self) -> Listing:
        if self.source.listing_version == 1:
            from raydata.sources import version_1  # which imports every source

            return version_1.scan(self.source, self.layout)
        return self.source.scan(self.layout)

    @functools.cached_property
    def new_job(self) -> Job:
        """This is the job before any input is planned."""
        listing = self.listing
        return Job(
            kind=(kind := listing.kind or self.source.kind),
            options={**self.options, **listing.options},
            columns=self._columns(self._decoder(kind, self.kernel)),
            classes=listing.classes,
            sources=[path.encode(errors="backslashreplace").decode() for path in self.source.paths],
            passed_over=listing.passed_over,
            command=self.command,
            tuning=self.tuning,
            kernel=self.kernel,
            listing_version=self.source.listing_version,
            interpretation=listing.interpretation,
            ledger=listing.ledger,
        ).signed()

    def _columns(self, decoder: Decoder) -> Columns:
        references = labelled(self.listing.no_references(), []).schema
        columns = _joined(self.listing.typed(decoder.columns(references)), self._added)
        if self.options.get("text_encoder") and "caption" not in columns:
            raise UsageError(f"{opt('text_encoder')} needs captions, and the inputs have none.")
        for stage in self.stages:
            if lacking := [name for name in stage.inputs if name not in columns]:
                raise UsageError(
                    f"The stage {stage.name} takes {lacking[0]!r} among its inputs, but the "
                    f"columns before it are {', '.join(columns)}."
                )
            columns = _joined(columns, stage.columns)
        return columns

    def plan_all(self, folder: DatasetFolder) -> Job:
        """Write the plan of a new dataset into `folder`."""
        job = dataclasses.replace(self.new_job, tables=self.listing.tables)
        job = self.plan_more(folder, job, self.listing.references())
        if not job.inputs:
            raise UsageError(f"Found no inputs in {', '.join(job.sources[:3])}.")
        return job

    def plan_more(self, folder: DatasetFolder, job: Job, tables: Iterator[pa.Table]) -> Job:
        """Write the plan of further inputs into `folder`, and return the longer job."""
        return self.plan_labelled(folder, job, (labelled(table, job.classes) for table in tables))

    def plan_labelled(self, folder: DatasetFolder, job: Job, tables: Iterator[pa.Table]) -> Job:
        """Do as `plan_more` does, for references that have their labels."""
        if self.decoder.uneven:
            job = dataclasses.replace(job, shard_size=self.layout.shard_size or job.shard_size)
            shards = shard_sizes.cut(tables, self.decoder, self.layout.shard_size)
            return plan.extend(folder, job, shards)
        size = self.layout.shard_size or job.shard_size
        if not size:
            least, most = self.decoder.shard_sizes
            head = next(groups := plan.regrouped(tables, most * shard_sizes.SHARDS_WANTED), None)
            size = least if head is None else _shard_size(head, least, most)
            tables = itertools.chain([] if head is None else [head], groups)
        job = dataclasses.replace(job, shard_size=size)
        return plan.extend(folder, job, plan.regrouped(tables, size))


def built_in_stages(options: Mapping[str, Any]) -> list[Stage]:
    """Return the stages that a build's options ask for."""
    return [TextStage(options["text_encoder"])] if options.get("text_encoder") else []


def _identity(transform: Transform, version: str | None) -> str:
    own = f"({fingerprint(transform)})" if version is None else f"version {version}"
    return f"{name_of(transform)} {own}"


def _joined(columns: Columns, added: Columns) -> Columns:
    if taken := set(added) & set(columns):
        raise UsageError(f"The column {taken.pop()} exists already.")
    return columns | added


def _shard_size(head: pa.Table, least: int, most: int) -> int:
    """Choose a size from the inputs alone, so that any cluster cuts the same shards."""
    mean_bytes = pc.mean(head["size"]).as_py() or 1
    size = min(
        -(-len(head) // shard_sizes.SHARDS_WANTED), int(_SOURCE_BYTES_PER_SHARD / mean_bytes)
    )
    return max(least, min(most, size))


def _stacked_pixels(values: dict[str, Any], format: str) -> dict[str, Any]:
    values = {"encode": "raw", **values}
    pixels = Pixels.pick(values)
    if pixels.encode == "raw" and not pixels.one_size and pixels.fit != "none":
        raise UsageError(
            f"Raw {format.upper()} needs one size: use {opt('fit')} crop, pad or stretch and let "
            f"small images be scaled up, or choose {opt('encode')} jpeg or png."
        )
    return values
