"""Each stage of an `annotate` declares its columns before any runs, so that none is mixed up."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from raydata.core.errors import UsageError, flag, opt
from raydata.curation.annotate.options import AnnotateOptions
from raydata.stages.built_in import stages_for
from raydata.stages.stage import Stage
from raydata.store.annotations import ColumnChange, check_replaceable
from raydata.store.job import Annotation


def declare_stages(
    columns: ColumnChange, asked: AnnotateOptions, own: Stage | None, taken: Sequence[str] = ()
) -> list[Stage]:
    """Return the stages to run, in order, with their columns declared in the change.

    `taken` names the columns that the same run gets from a table.
    """
    stages = []
    for options in [*asked.built_in(), {}]:
        now = columns.manifest
        existing = {} if asked.replace else now.annotations
        for stage in stages_for(options, now.job, existing) if options else filter(None, [own]):
            if twice := [name for name in stage.columns if name in taken]:
                raise UsageError(f"The column {twice[0]} would be made twice in this one run.")
            _declare(columns, stage, options, asked)
            stages.append(stage)
            taken = [*taken, *stage.columns]
    return stages


def _declare(
    columns: ColumnChange, stage: Stage, options: dict[str, Any], asked: AnnotateOptions
) -> None:
    afresh, where = asked.replace, (asked.where,) if asked.where else ()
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
            either = (
                tuple(dict.fromkeys(existing.where + where)) if existing.where and where else ()
            )
            added[name] = replace(existing, options=options, command=command, where=either)
            continue
        if stored := now.built.columns.get(name):
            kind = stored if stored.arrow_type == kind.arrow_type else kind
        check_replaceable(now.built, name, kind)
        if stored and not afresh:
            raise UsageError(
                f"The shards have a column {name}; {opt('replace')} puts the new one over it."
            )
        added[name] = Annotation(kind, identity, tuple(stage.inputs), command, options, where=where)
    columns.declare(added)


def _maker(identity: str, options: dict[str, Any]) -> str:
    model = options.get("image_encoder") or options.get("text_encoder") or options.get("vae")
    return f"{model} ({identity})" if model else identity


def _command(options: dict[str, Any]) -> str:
    words = ([flag(name)] + ([] if value is True else [value]) for name, value in options.items())
    return shlex.join(["raydata", "annotate", "DIR", *sum(words, [])]) if options else ""
