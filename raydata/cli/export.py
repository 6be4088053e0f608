"""`raydata export`."""

from typing import Any

from raydata.cli.summary import escaped


def add_parser(commands: Any) -> None:
    text = "write a dataset's rows as ordinary files"
    parser = commands.add_parser("export", help=text, description=text)
    parser.add_argument("dataset", metavar="DIR")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    add_where(parser)


def add_where(parser: Any) -> None:
    text = "take only the rows that match, as in \"sharpness > 50 and label = 'cat'\""
    parser.add_argument("--where", metavar="EXPRESSION", help=text)


def run(folder: Any, out: str, where: str | None = None) -> int:
    from raydata.curation.export.export import export

    done = export(folder.uri, out, where=where)
    left = f"; {done['left_out']:,} do not match" if where is not None else ""
    print(escaped(f"Exported {done['rows']:,} rows to {out}{left}."))
    if done["renamed"]:
        print(f"{done['renamed']:,} had another's file name, and got a number after it.")
    if done["already"]:
        print("Already complete: nothing to do.")
    return 0
