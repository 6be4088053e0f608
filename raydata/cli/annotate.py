"""`raydata annotate` takes its flags and prints its result here."""

import time
from typing import Any

from raydata.cli.parsing import add_options
from raydata.cli.summary import escaped
from raydata.core.options import Run
from raydata.curation.annotate.options import AnnotateOptions
from raydata.store.folder import DatasetFolder


def add_parser(commands: Any) -> None:
    text = "add, correct or drop the columns of a finished dataset"
    parser = commands.add_parser("annotate", help=text, description=text)
    parser.add_argument("dataset", metavar="DIR")
    add_options(parser, AnnotateOptions)
    add_options(parser, Run, only=("workers", "address", "verbose"))


def run(folder: DatasetFolder, **values: Any) -> int:
    from raydata.curation.annotate.annotate import run_annotate

    start = time.monotonic()
    done = run_annotate(folder, AnnotateOptions.pick(values), Run.pick(values))
    types = done.manifest.job.arrow_types
    facts = [("dropped", ", ".join(done.dropped))] if done.dropped else []
    if joined := done.joined:
        facts.append(("matched", f"{joined.matched:,} rows"))
        for name, count in joined.changed.items():
            facts.append(("set", f"{count:,} of {name} ({types.get(name, 'no values')})"))
        if joined.new_classes:
            facts.append(("new classes", ", ".join(joined.new_classes[:20])))
    for stage, counts in done.stages if done.changed else ():
        earlier = f", after {counts.resumed:,} in an earlier run" if counts.resumed else ""
        facts.append(("computed", f"{', '.join(stage.columns)} for {counts.rows:,} rows{earlier}"))
    facts += [("warning", text) for text in done.warnings()]
    for name, text in facts:
        print(f"{name:<12}{escaped(text)}")
    print(f"Done in {time.monotonic() - start:,.1f} s." if done.changed else "Nothing has changed.")
    return 0
