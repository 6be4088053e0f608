"""The command line, generated from the option groups so that each default stands once."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import Any, NoReturn

from raydata.errors import UsageError
from raydata.options import Layout, Options, Pixels, Run, flag


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def _add_options(
    parser: argparse.ArgumentParser, group: type[Options], only: Iterable[str] | None = None
) -> None:
    section = parser.add_argument_group((group.__doc__ or "").split(".")[0])
    for field in dataclasses.fields(group):
        if only is not None and field.name not in only:
            continue
        rules, text = field.metadata, field.metadata["help"].replace("%", "%%")
        if rules["kind"] is bool:
            section.add_argument(flag(field.name), action="store_true", help=text)
            continue
        metavar = rules.get("metavar") or "|".join(rules.get("choices", ()))
        section.add_argument(
            flag(field.name),
            type=rules["kind"] if rules["kind"] in (int, float) else str,
            metavar=metavar or {int: "N", float: "X"}.get(rules["kind"], "TEXT"),
            help=text if field.default is None else f"{text} (default: {field.default})",
        )


def _builder(commands: Any, name: str, text: str, *groups: type[Options]) -> Parser:
    parser = commands.add_parser(name, help=text, description=text)
    parser.add_argument("--out", required=True, metavar="DIR", help="the dataset's folder")
    for group in (*groups, Layout, Run):
        _add_options(parser, group)
    return parser


def _add_labelling(parser: Parser) -> None:
    parser.add_argument("--classes", metavar="FILE|DATASET", help="fix the label map")
    parser.add_argument("--list", metavar="TABLE", help="take the inputs that a table names")


def parser() -> Parser:
    root = Parser(prog="raydata", description="Build training shards on Ray, and check them.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    images = _builder(commands, "images", "folders of images to shards", Pixels)
    images.add_argument(
        "paths", nargs="+", metavar="SRC", help="folder, glob, s3:// prefix, tar or zip"
    )
    _add_labelling(images)

    inspect = commands.add_parser("inspect", help="counts, columns, classes and failures")
    inspect.add_argument("dataset", metavar="DIR")
    inspect.add_argument("--json", action="store_true", default=False, help="print JSON")

    verify = commands.add_parser("verify", help="check every checksum and count")
    verify.add_argument("dataset", metavar="DIR")
    verify.add_argument("--repair", action="store_true", default=False, help="rebuild bad shards")
    _add_options(verify, Run, only=("workers", "decode_timeout", "address", "verbose"))
    return root
