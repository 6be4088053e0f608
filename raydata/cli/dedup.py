"""`raydata dedup` takes its flags and prints its result here."""

from typing import Any

from raydata.cli.parsing import add_options
from raydata.core.options import Run
from raydata.curation.dedup.options import DedupOptions


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("dedup", help="mark exact and near duplicates")
    parser.add_argument("dataset", metavar="DIR")
    add_options(parser, DedupOptions)
    add_options(parser, Run, ["workers", "address", "verbose"])


def run(folder: Any, **values: Any) -> int:
    from raydata.cli.summary import escaped
    from raydata.curation.dedup.dedup import mark_duplicates

    against = values.get("against")
    found = mark_duplicates(folder.uri, DedupOptions.pick(values), Run.pick(values))
    rows, duplicates, elsewhere = found["rows"], found["duplicates"], found["against"]
    facts = [
        ("dataset", folder.uri),
        ("rows", f"{rows:,} = {rows - duplicates:,} kept + {duplicates:,} duplicates"),
        ("copies", f"{duplicates - elsewhere:,}, of {found['originals']:,} of the kept rows"),
        *([("against", f"{elsewhere:,}, of pictures in {against}")] if against else []),
        *(("warning", text) for text in found["warnings"]),
    ]
    print(*(f"{name:<12}{escaped(text)}" for name, text in facts), sep="\n")
    if duplicates:
        print('Nothing was deleted: the filter "duplicate_of is null" leaves the duplicates out.')
    return 0
