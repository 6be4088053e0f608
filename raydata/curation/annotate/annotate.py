"""`raydata.annotate`: add, correct and drop the columns of a finished dataset."""

import contextlib
import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import RaydataError, UsageError, flag, opt
from raydata.core.fingerprint import fingerprint
from raydata.core.options import Run
from raydata.curation.annotate.corrections import Corrections, Joined
from raydata.curation.annotate.options import Annotating
from raydata.pipeline.compute_columns import Filled, compute_columns, shards_to_fill
from raydata.pipeline.ray import cluster
from raydata.pipeline.scheduling import listed
from raydata.stages.built_in import stages_for
from raydata.stages.stage import Stage
from raydata.store.annotations import ColumnChange, check_replaceable
from raydata.store.change import PROGRESS, Change, complete_commit, exclusive
from raydata.store.folder import DatasetFolder, summary
from raydata.store.job import Annotation, Manifest


@dataclass
class Annotated:
    """What a call of `annotate` did."""

    manifest: Manifest
    changed: bool = False
    dropped: list[str] = field(default_factory=list)
    joined: Joined | None = None
    stages: list[tuple[Stage, Filled]] = field(default_factory=list)

    def warnings(self) -> Iterator[str]:
        if self.joined and (count := self.joined.unmatched):
            examples = ", ".join(map(repr, self.joined.unmatched_examples))
            yield f"the dataset lacks {count:,} of the table's keys, such as {examples}"
        for name, cell in self.joined.not_numbers.items() if self.joined else ():
            yield f"the column {name} is text, because {cell!r:.60} is not a number"
        for stage, filled in self.stages:
            if filled.failures:
                failed = f"failed on some rows ({listed(filled.failures)})"
                yield f"the stage {stage.name} {failed}, such as {filled.example}"
            if filled.unwanted:
                yield (
                    f"the stage {stage.name} would not keep {filled.unwanted:,} of the rows, but "
                    "annotate removes none; return that as a column, and filter by it"
                )


@public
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
    values, folder = dict(locals()), DatasetFolder.at(path)
    done = run_annotate(folder, Annotating.pick(values), Run.pick(values), stage)
    for warning in done.warnings():
        logging.getLogger("raydata").warning("%s: %s.", folder.uri, warning)
    computed = {name: filled.rows for each, filled in done.stages for name in each.columns}
    joined = {"table": asdict(done.joined)} if done.joined else {}
    return {**summary(done.manifest), "computed": computed, **joined}


def run_annotate(
    folder: DatasetFolder, asked: Annotating, run: Run, stage: Stage | None = None
) -> Annotated:
    _check_request(asked, run, stage)
    recovered = complete_commit(folder)
    old = folder.finished()
    dropped = _to_drop(old, asked.drop, lenient=bool(recovered))
    table = None
    if asked.table:
        table = Corrections(asked.table, asked.key_col, list(old.job.columns))
    columns = ColumnChange(Change(folder, _change_name(asked, stage), keeps_shards=True), old)
    columns.drop(dropped + (table.names if table and asked.replace else []))
    done = Annotated(old, dropped=dropped)
    # A stage may read a table's columns. Without a table, its mistakes come before the lock.
    stages = [] if table else _declared(columns, asked, stage)
    if (
        not table
        and columns.manifest == old
        and not any(shards_to_fill(columns, s) for s in stages)
    ):
        return replace(done, stages=[(each, Filled()) for each in stages])
    with exclusive(folder) as check_lock:
        if folder.manifest() != old:
            raise UsageError(f"Another raydata run has just changed {folder.uri}; try again.")
        try:
            if table:
                done.joined = table.join(columns)
                stages = _declared(columns, asked, stage, table.names)
            done.stages = [
                (each, compute_columns(columns, each, run, check_lock)) for each in stages
            ]
        except BaseException:
            with contextlib.suppress(OSError, RaydataError), storage.single_try():
                if not columns.change.folder.files(PROGRESS):  # with no shard done, leave no trace
                    columns.change.discard()
            raise
        check_lock()
        done.manifest = columns.commit()
    return replace(done, changed=done.manifest != old or bool(recovered))


def _check_request(asked: Annotating, run: Run, stage: Stage | None) -> None:
    if stage is not None and not isinstance(stage, Stage):
        raise UsageError(f"annotate takes a raydata.Stage, not {stage!r}.")
    if stage and not stage.columns:
        raise UsageError(f"The stage {stage.name} declares no columns, so it would add nothing.")
    if not (stage or asked.built_in() or asked.table or asked.drop):
        raise UsageError(
            f"Say what to change: {opt('stats')}, {opt('image_encoder')}, {opt('text_encoder')}, "
            f"{opt('table')} or {opt('drop')}."
        )
    if run.address and not cluster.is_connected():
        cluster.check_address(run.address)


def _change_name(asked: Annotating, stage: Stage | None) -> str:
    """The same columns are prepared in the same place. Each shard's note says by which stage."""
    kinds = [[*options, options.get("embedding_col")] for options in asked.built_in()]
    return "columns-" + fingerprint([kinds, list(stage.columns) if stage else None])


def _to_drop(manifest: Manifest, asked: list[str], lenient: bool) -> list[str]:
    """`lenient` is for a drop that was stopped in its commit, and so has just happened."""
    have = manifest.annotations
    names = [n for text in asked for n in ([text] if text in have else str(text).split(","))]
    for name in () if lenient else names:
        if name in manifest.built.columns and name not in have:
            raise UsageError(f"{name} is stored in the shards; only annotated columns are dropped.")
        if name not in have:
            there = f"they are {', '.join(have)}" if have else "there is none"
            raise UsageError(f"{name!r} is not among the annotated columns: {there}.")
    return [name for name in dict.fromkeys(names) if name in have]


def _declared(
    columns: ColumnChange, asked: Annotating, own: Stage | None, taken: Sequence[str] = ()
) -> list[Stage]:
    """The stages to run, in order, with their columns declared in the change."""
    stages = []
    for options in [*asked.built_in(), {}]:
        for stage in stages_for(options, columns.manifest.job) if options else filter(None, [own]):
            if twice := [name for name in stage.columns if name in taken]:
                raise UsageError(f"The column {twice[0]} would be made twice in this one run.")
            _declare(columns, stage, options, asked.replace)
            stages.append(stage)
            taken = [*taken, *stage.columns]
    return stages


def _declare(columns: ColumnChange, stage: Stage, options: dict[str, Any], afresh: bool) -> None:
    if afresh:
        columns.drop(stage.columns)
    now, identity, command = columns.manifest, stage.identity(), _command(options)
    readable = [n for n in now.job.columns if n in now.built.columns or n not in stage.columns]
    if lacking := [name for name in stage.inputs if name not in readable]:
        raise UsageError(
            f"The stage {stage.name} takes {lacking[0]!r} among its inputs, but the columns are "
            f"{', '.join(readable)}."
        )
    added = {}
    for name, kind in stage.columns.items():
        if existing := now.annotations.get(name):
            if existing.made_by != identity or existing.inputs != tuple(stage.inputs):
                raise UsageError(
                    f"The column {name} was made by {_maker(existing.made_by, existing.options)}, "
                    f"not by {_maker(identity, options)}; {opt('replace')} makes it afresh."
                )
            added[name] = replace(existing, options=options, command=command)
            continue
        if stored := now.built.columns.get(name):
            kind = stored if stored.arrow_type == kind.arrow_type else kind
        check_replaceable(now.built, name, kind)
        if stored and not afresh:
            raise UsageError(
                f"The shards have a column {name}; {opt('replace')} puts the new one over it."
            )
        added[name] = Annotation(kind, identity, tuple(stage.inputs), command, options)
    columns.declare(added)


def _maker(identity: str, options: dict[str, Any]) -> str:
    model = options.get("image_encoder") or options.get("text_encoder")
    return f"{model} ({identity})" if model else identity


def _command(options: dict[str, Any]) -> str:
    words = ([flag(name)] + ([] if value is True else [value]) for name, value in options.items())
    return shlex.join(["raydata", "annotate", "DIR", *sum(words, [])]) if options else ""
