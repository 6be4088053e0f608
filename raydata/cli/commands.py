"""These functions carry out the commands. Results go to standard output."""

import inspect
import json
import time
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from raydata.cli import annotate, dedup, export
from raydata.cli.summary import escaped, lines
from raydata.core import storage
from raydata.core.options import Run
from raydata.store.census import census
from raydata.store.change import complete_commit, restore_manifest
from raydata.store.folder import MANIFEST, DatasetFolder
from raydata.store.job import Manifest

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
    request = Request(source_type(*paths, **own), values, command=command)
    try:
        result = run_build(request, folder)
    except TooManyFailures:
        if not folder.exists(MANIFEST):
            _print_summary(folder, *folder.so_far())
        raise
    _print_summary(folder, result.manifest, changed=str(result.counts or ""))
    if result.built is None:
        print("Already complete: nothing to do.")
    else:
        kept = len(result.manifest.shards) - result.built
        earlier = f"; {kept:,} of the shards were there already" if kept else ""
        print(f"Done in {time.monotonic() - start:,.1f} s{earlier}.")
    check_result(result, request.run.max_failures)
    return 0


def _print_summary(
    folder: DatasetFolder,
    manifest: Manifest,
    complete: bool = True,
    full: bool = False,
    changed: str = "",
) -> None:
    counts = census(folder, manifest, complete)
    text = lines(counts.summary(manifest, complete), folder.uri, counts, full, changed)
    print(text, *_examples(folder, manifest), sep="\n")


def _examples(folder: DatasetFolder, manifest: Manifest) -> list[str]:
    """Return one failure for each reason, since its message often says what to do."""
    found = folder.failure_examples(manifest, 1)
    return [escaped(f"  {r}, such as {f['key']}: {f['message']}") for r, (f,) in found.items()][:12]


def _inspect(folder: DatasetFolder, **values: Any) -> int:
    manifest, complete = folder.so_far()
    if values["json"]:
        print(json.dumps(census(folder, manifest, complete).summary(manifest, complete), indent=1))
    else:
        _print_summary(folder, manifest, complete, full=True)
    return 0


def _report(folder: DatasetFolder, page: str, where: str | None = None) -> int:
    from raydata.report.page import write_report

    print(escaped(write_report(folder, page, where)))
    return 0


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
