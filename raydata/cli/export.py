"""`raydata export` takes its flags and prints its result here."""

from typing import Any

from raydata.cli.parsing import add_options
from raydata.cli.summary import escaped
from raydata.curation.export.options import RowFilter


def add_parser(commands: Any) -> None:
    text = "write a dataset's rows as ordinary files"
    parser = commands.add_parser("export", help=text, description=text)
    parser.add_argument("dataset", metavar="DIR")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    add_where(parser)


def add_where(parser: Any) -> None:
    add_options(parser, RowFilter)


def run(folder: Any, out: str, **options: Any) -> int:
    from raydata.curation.export.export import run_export

    done = run_export(folder.uri, out, RowFilter.pick(options))
    left = f"; {done['left_out']:,} do not match" if "where" in options else ""
    print(escaped(f"Exported {done['rows']:,} rows to {out}{left}."))
    if done["renamed"]:
        print(f"{done['renamed']:,} had another's file name, and got a number after it.")
    for text in done["warnings"]:
        print(f"warning     {escaped(text)}")
    if done["already"]:
        print("Already complete: nothing to do.")
    return 0
