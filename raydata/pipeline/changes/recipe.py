"""Refuse a request whose options, transform or stages differ from a dataset's."""

import dataclasses
import functools
import inspect
from typing import Any

from raydata.core import seeds
from raydata.core.errors import UsageError, opt
from raydata.media import kernel
from raydata.pipeline.request import Request
from raydata.sources.listing import FileListing
from raydata.store.job import Job

ADVICE = f"use {opt('overwrite')} to replace it, or another {opt('out')}."


def check_recipe(request: Request, old: Job, uri: str) -> None:
    new = request.new_job
    if old.kind != new.kind:
        raise UsageError(f"{uri} holds a dataset of {old.kind}, not {new.kind}; {ADVICE}")
    was, now = dict(old.options), dict(new.options)
    if request.transform and was.get("transform") == _version_1_identity(request.transform):
        was["transform"] = now["transform"]
    # Where inputs are compared one by one, that covers the limit.
    if isinstance(request.listing, FileListing) or request.run.update or lifts_limit(request, old):
        was["limit"] = now["limit"]
    defaults = _defaults(request)
    for name in now | was:
        before, value = (options.get(name, defaults.get(name)) for options in (was, now))
        # A converted dataset has the options of its source, whose defaults are not known here.
        if before == value or not (name in defaults or (name in was and name in now)):
            continue
        differs = f"{uri} was built with {opt(name)} {_shown(before)}, not {_shown(value)}"
        if name in ("transform", "stages") and before and value and request.version is None:
            differs += ": the code or a value that it uses differs"
            if name == "transform":
                differs += " (one that keeps a cache or the time needs a version from the start)"
        raise UsageError(f"{differs}; {ADVICE}")
    if request.source.fixes_classes and old.classes != new.classes[: len(old.classes)]:
        raise UsageError(f"{uri} was built with another label map; {ADVICE}")


def lifts_limit(request: Request, old: Job) -> bool:
    """Say whether the dataset is a trial, which the request continues with a higher limit or none.
    One that --append has taken past its limit is no longer the start of its sources."""
    was, now = old.options.get("limit"), request.layout.limit
    if any(entry.kind == "originals_left_out" for entry in old.ledger):
        return False  # its marks of duplicates hold only for the rows that it took
    return was is not None and old.inputs <= was and (now is None or now > was)


def _defaults(request: Request) -> dict[str, Any]:
    """Return what each option counts as where a job lacks it, as JSON would hold it."""
    groups = [*request.groups, *filter(None, [getattr(request.source, "options", None)])]
    fields = (field for group in groups for field in dataclasses.fields(group))
    found = {f.name: list(f.default) if isinstance(f.default, tuple) else f.default for f in fields}
    return found | {"stages": None, "where": None}


def check_kernel(job: Job, uri: str) -> None:
    if job.kernel and not kernel.available():
        raise UsageError(
            f"{uri} was built with the native JPEG kernel, which this raydata lacks: install it "
            f"again with a C compiler, or {ADVICE}"
        )


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return (", " if all(isinstance(v, str) for v in value) else "x").join(map(str, value))
    return "unset" if value is None else str(value)


def _version_1_identity(transform: Any) -> str:
    """Return what format version 1 recorded of a transform: its source, and its plain settings."""
    plain = (int, float, str, bool, tuple, type(None))
    settings: list[Any] = []
    while isinstance(transform, functools.partial):
        settings += [*transform.args, *transform.keywords.values()]
        transform = transform.func
    if inspect.isfunction(transform):
        settings += [cell.cell_contents for cell in transform.__closure__ or ()]
    elif not inspect.isroutine(transform):
        settings += getattr(transform, "__dict__", {}).values()
        transform = type(transform)
    try:
        code = inspect.getsource(transform)
    except (OSError, TypeError):
        code = ""
    shown = [repr(value) for value in settings if isinstance(value, plain)]
    digest = seeds.hashed(code, *(text for text in shown if " at 0x" not in text))
    return f"{transform.__qualname__} ({digest:016x})"
