"""`annotate` adds, corrects and drops the columns of a finished dataset."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError, opt
from raydata.core.fingerprint import fingerprint
from raydata.core.ledger import escaped
from raydata.core.options import Run
from raydata.curation.annotate.corrections import Corrections, Joined
from raydata.curation.annotate.declare import declare_stages
from raydata.curation.annotate.options import AnnotateOptions
from raydata.pipeline.compute_columns import Computed, compute_columns, shards_to_compute
from raydata.pipeline.ray import cluster
from raydata.pipeline.scheduling import listed
from raydata.stages.stage import Stage
from raydata.store.annotations import ColumnChange
from raydata.store.change import PROGRESS, Change, complete_commit, transaction
from raydata.store.folder import DatasetFolder, summary
from raydata.store.job import Manifest
from raydata.store.matches import Matches


@dataclass
class AnnotateResult:
    """A result tells what one call of `annotate` did."""

    manifest: Manifest
    changed: bool = False
    dropped: list[str] = field(default_factory=list)
    joined: Joined | None = None
    stages: list[tuple[Stage, Computed]] = field(default_factory=list)

    def warnings(self) -> Iterator[str]:
        if self.joined and (count := self.joined.unmatched):
            examples = ", ".join(map(repr, self.joined.unmatched_examples))
            yield f"the dataset lacks {count:,} of the table's keys, such as {examples}"
        for name, cell in self.joined.not_numbers.items() if self.joined else ():
            yield f"the column {name} is text, because {cell!r:.60} is not a number"
        for stage, computed in self.stages:
            yield from map(str, computed.ledger)
            if stage.flaw:
                yield f"{stage.flaw}; the same command with --replace corrects it"
            if computed.failures:
                failed = f"failed on some rows ({listed(computed.failures)})"
                yield f"the stage {stage.name} {failed}, such as {computed.example}"
            if computed.unwanted:
                yield (
                    f"the stage {stage.name} would not keep {computed.unwanted:,} of the rows, but "
                    "annotate removes none; return that as a column, and filter by it"
                )
        yield from self.manifest.gaps()


def _annotate(path: storage.PathLike, stage: Stage | None, **options: Any) -> dict[str, Any]:
    folder = DatasetFolder.at(path)
    done = run_annotate(folder, AnnotateOptions.pick(options), Run.pick(options), stage)
    for warning in done.warnings():
        logging.getLogger("raydata").warning("%s: %s.", folder.uri, escaped(warning))
    computed = {name: counts.rows for each, counts in done.stages for name in each.columns}
    joined = {"table": asdict(done.joined)} if done.joined else {}
    return {**summary(done.manifest), "computed": computed, **joined}


@implemented_by(_annotate)
def annotate(
    path: storage.PathLike,
    stage: Stage | None = None,
    *,
    stats: bool = False,
    image_encoder: str | None = None,
    embedding_col: str | None = None,
    text_encoder: str | None = None,
    table: storage.PathLike | None = None,
    key_col: str | None = None,
    replace: bool = False,
    drop: str | Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
    verbose: bool = False,
    vae: str | None = None,
    size: int | str | tuple[int, int] | None = None,
    where: str | None = None,
) -> dict[str, Any]:
    """Store new columns beside the shards of a finished dataset, or compute the rows they lack.

    All that one call asks for is committed together. A call that was stopped resumes.

    Args:
        path: The dataset's folder, local or in a bucket.
        stage: Computes the columns. It runs last, so it may take the other new ones as inputs.
        stats: Add `sharpness`, `brightness`, `contrast` and `phash`.
        image_encoder: A Hugging Face vision model's name or folder. Adds `image_embedding`, and
            with a CLIP-like model and captions, `clip_score`.
        embedding_col: Another name for `image_embedding`.
        text_encoder: A T5 model's name or folder. Adds `text_embedding`.
        vae: A diffusers AutoencoderKL's name or folder. Adds `latent`, `latent_shape`,
            `original_size` and `crop_top_left`.
        size: Each picture reaches the VAE at its own ratio, and about the area of this size.
        where: A condition such as `"sharpness > 50"`, to compute only the rows that match.
        table: A CSV, JSON or Parquet file whose columns are added, or corrected, by key.
        key_col: The table's column of keys, by default `key`.
        replace: Make the columns afresh, whatever made those that exist.
        drop: Annotated columns to remove.
        workers: The most actors at once. 0 runs the stage in this process.
        address: A Ray cluster, or "local" to start one.
        verbose: Show Ray's own logs.

    Returns:
        What `raydata inspect --json` prints, with `computed`, the rows that this call computed
        for each column, and after a table, `table`: its matched rows and unmatched keys.
    """


def run_annotate(
    folder: DatasetFolder, asked: AnnotateOptions, run: Run, stage: Stage | None = None
) -> AnnotateResult:
    _check_request(asked, run, stage)
    recovered = complete_commit(folder)
    old = folder.finished()
    if asked.where is not None:
        Matches(folder, old, asked.where)  # which refuses a condition that no row meets
    dropped = _to_drop(old, asked.drop, lenient=bool(recovered))
    table = Corrections(asked.table, asked.key_col, list(old.job.columns)) if asked.table else None
    columns = ColumnChange(Change(folder, _change_name(asked, stage), keeps_shards=True), old)
    columns.drop(dropped + (table.names if table and asked.replace else []))
    # A stage may read a table's columns. Without a table, its mistakes come before the lock.
    stages = [] if table else declare_stages(columns, asked, stage)
    due = (shards_to_compute(columns, each, asked.where) for each in stages)
    if not (table or columns.manifest != old or any(due)):
        return AnnotateResult(old, stages=[(each, Computed()) for each in stages])
    with transaction(folder, old) as held:
        columns.change = change = replace(columns.change, dataset=held)
        with change.preparing(lambda: change.folder.files(PROGRESS)):
            joined = table.join(columns) if table else None
            if table:
                stages = declare_stages(columns, asked, stage, table.names)
            computed = [
                (each, compute_columns(columns, each, run, where=asked.where)) for each in stages
            ]
        new = columns.commit()
    return AnnotateResult(new, new != old or bool(recovered), dropped, joined, computed)


def _check_request(asked: AnnotateOptions, run: Run, stage: Stage | None) -> None:
    if stage is not None and not isinstance(stage, Stage):
        raise UsageError(f"annotate takes a raydata.Stage, not {stage!r}.")
    if stage and not stage.columns:
        raise UsageError(f"The stage {stage.name} declares no columns, so it would add nothing.")
    if not (stage or asked.built_in() or asked.table or asked.drop):
        raise UsageError(
            f"Say what to change: {opt('stats')}, {opt('image_encoder')}, {opt('text_encoder')}, "
            f"{opt('vae')}, {opt('table')} or {opt('drop')}."
        )
    if asked.where is not None and (asked.table or asked.drop):
        name = "table" if asked.table else "drop"
        raise UsageError(
            f"{opt('where')} chooses rows to compute, so run {opt(name)} apart from it."
        )
    if run.address and not cluster.is_connected():
        cluster.check_address(run.address)


def _change_name(asked: AnnotateOptions, stage: Stage | None) -> str:
    """The same columns are prepared in the same place. Each shard's note says by which stage."""
    kinds = [[*options, options.get("embedding_col")] for options in asked.built_in()]
    return "columns-" + fingerprint([kinds, list(stage.columns) if stage else None])


def _to_drop(manifest: Manifest, asked: list[str], lenient: bool) -> list[str]:
    """Check the names. Be `lenient` after a drop that was stopped in its commit, and is done."""
    have = manifest.annotations
    names = [n for text in asked for n in ([text] if text in have else str(text).split(","))]
    for name in () if lenient else names:
        if name in manifest.built.columns and name not in have:
            raise UsageError(f"{name} is stored in the shards; only annotated columns are dropped.")
        if name not in have:
            there = f"they are {', '.join(have)}" if have else "there is none"
            raise UsageError(f"{name!r} is not among the annotated columns: {there}.")
    return [name for name in dict.fromkeys(names) if name in have]
