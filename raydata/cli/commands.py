"""These functions carry out the commands. Results go to standard output."""

import inspect
import json
import sys
import time
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from raydata.cli import annotate, dedup, export, status
from raydata.cli.summary import escaped, failure_lines, lines
from raydata.core import storage
from raydata.core.errors import RaydataError
from raydata.core.options import Run
from raydata.store.census import census
from raydata.store.change import complete_commit, restore_manifest
from raydata.store.folder import JOB, MANIFEST, DatasetFolder
from raydata.store.job import Manifest
from raydata.store.status import live_status

_SOURCES = {
    "images": "raydata.sources.images:ImageFolder",
    "pairs": "raydata.sources.pairs:PairFolders",
    "videos": "raydata.sources.videos:VideoFolder",
    "urls": "raydata.sources.urls:UrlTable",
    "convert": "raydata.sources.datasets:any_dataset",
}


def run(values: dict[str, Any], command: str) -> int:
    name = values.pop("command")
    if name in _SOURCES:
        return _build(resolve_name(_SOURCES[name]), values, storage.printable(command))
    folder = DatasetFolder.at(values.pop("dataset"))
    if folder.remote:
        storage.check_bucket(folder.uri)
    checks: dict[str, Callable[..., int]] = {
        "inspect": _inspect,
        "status": status.run,
        "verify": _verify,
        "report": _report,
        "annotate": annotate.run,
        "dedup": dedup.run,
        "export": export.run,
    }
    return checks[name](folder, **values)


def _build(source_type: Callable[..., Any], values: dict[str, Any], command: str) -> int:
    from raydata.pipeline.driver import check_result, run_build
    from raydata.pipeline.request import Request
    from raydata.pipeline.scheduling import TooManyFailures

    start = time.monotonic()
    folder, paths = DatasetFolder.at(values.pop("out")), values.pop("paths")
    own = {
        name: values.pop(name)
        for name in inspect.signature(source_type).parameters
        if name in values
    }
    as_json = values.pop("json")
    request = Request(source_type(*paths, **own), values, command=command)
    if request.run.dry_run:
        from raydata.cli import dry_run
        from raydata.pipeline.dry_run.forecast import forecast

        found = forecast(request, folder)
        print(
            json.dumps(found.to_json(), indent=1) if as_json else dry_run.lines(found, folder.uri)
        )
        return 0
    try:
        result = run_build(request, folder)
    except TooManyFailures:
        if not folder.exists(MANIFEST):
            _print_summary(folder, *folder.so_far(), as_json=as_json)
        raise
    _print_summary(folder, result.manifest, as_json=as_json, changed=str(result.counts or ""))
    if result.built is None:
        ending = "Already complete: nothing to do."
    else:
        kept = len(result.manifest.shards) - result.built
        earlier = f"; {kept:,} of the shards were there already" if kept else ""
        ending = f"Done in {time.monotonic() - start:,.1f} s{earlier}."
    print(ending, file=sys.stderr if as_json else sys.stdout)
    check_result(result, request.run.max_failures)
    return 0


def _print_summary(
    folder: DatasetFolder,
    manifest: Manifest,
    complete: bool = True,
    *,
    as_json: bool,
    full: bool = False,
    **news: str,
) -> None:
    counts = census(folder, manifest, complete)
    summary = counts.summary(manifest, complete)
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        examples = failure_lines(folder.failure_examples(manifest, 1))
        print(lines(summary, folder.uri, counts, full, **news), *examples, sep="\n")


def _inspect(folder: DatasetFolder, **values: Any) -> int:
    running = _running(folder, needs=JOB)
    if running and values["json"]:
        print(f"raydata: A job is {escaped(running)}.", file=sys.stderr)
    news = running and f"still {running}"
    _print_summary(folder, *folder.so_far(), as_json=values["json"], full=True, job=news)
    return 0


def _report(folder: DatasetFolder, page: str, where: str | None = None) -> int:
    from raydata.report.page import write_report

    running = _running(folder, needs=MANIFEST)
    notes = [f"a job that changes this dataset is still {running}"] * bool(running)
    print(escaped(write_report(folder, page, where, notes)))
    for note in notes:
        print(f"raydata: Note that {escaped(note)}.", file=sys.stderr)
    return 0


def _running(folder: DatasetFolder, needs: str) -> str:
    """Describe the job that is writing to the folder, if any. Raise if it has not yet written the
    file that a command `needs`."""
    if not (found := live_status(folder)):
        return ""
    text, now = status.described(found).replace("stalled", "running, but stalled", 1), found.figures
    if not (folder.exists(needs) or found.readable):
        done = (
            f", with {now.shards:,} of {now.planned_shards:,} shards" if now.planned_shards else ""
        )
        raise RaydataError(
            f"The job that builds {folder.uri} is still {text}{done}; `raydata status` follows it."
        )
    return text


def _verify(folder: DatasetFolder, repair: bool, **values: Any) -> int:
    from raydata.pipeline.changes import repair as repairs
    from raydata.store.verify import verify

    settings = Run.pick(values)
    if repair:
        complete_commit(folder)
        if restore_manifest(folder):
            print("Made the manifest again.")
    manifest = folder.finished()
    problems = verify(folder, manifest)
    for problem in problems:
        print(escaped(str(problem)))
    if problems and repair:
        rebuilt = repairs.repair(folder, manifest, problems, settings).built or 0
        aside = f"; strays are in {repairs.STRAYS}/" if any(p.stray for p in problems) else ""
        print(f"Rebuilt {rebuilt:,} of {len(manifest.shards):,} shards{aside}.")
        return _verify(folder, False)
    if not problems:
        print(f"OK: {len(manifest.shards):,} shards and {manifest.counts()['rows']:,} rows.")
    return 1 if problems else 0
