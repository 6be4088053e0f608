"""The parser's flags come from the option groups, so that each default stands once."""

import argparse
import dataclasses
import re
import sys
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

from raydata.core.errors import UsageError, flag
from raydata.core.options import Options


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Join a flag to a value such as -1000,400, which argparse would take for another flag."""
        words: list[str] = []
        for word in sys.argv[1:] if args is None else args:
            if words and re.fullmatch(r"--[a-z-]+", words[-1]) and re.match(r"-\.?\d.*[,e]", word):
                words[-1] += f"={word}"
            else:
                words.append(word)
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def add_options(
    parser: argparse.ArgumentParser,
    group: type[Options],
    only: Iterable[str] | None = None,
    hidden: Collection[str] = (),
) -> None:
    """Add a group's flags, or `only` some. The help does not offer the `hidden` choices."""
    section = parser.add_argument_group((group.__doc__ or "").split(".")[0])
    for field in dataclasses.fields(group):
        if only is not None and field.name not in only:
            continue
        rules, text = field.metadata, field.metadata["help"].replace("%", "%%")
        if rules["kind"] is bool:
            section.add_argument(flag(field.name), action="store_true", help=text)
            continue
        metavar = rules.get("metavar") or "|".join(
            c for c in rules.get("choices", ()) if c not in hidden
        )
        has_default = field.default is not None and field.default is not False
        section.add_argument(
            flag(field.name),
            action="append" if rules.get("repeated") else "store",
            type=rules["kind"] if rules["kind"] in (int, float) else str,
            metavar=metavar or {int: "N", float: "X"}.get(rules["kind"], "TEXT"),
            help=f"{text} (default: {field.default})" if has_default else text,
            nargs="?" if rules.get("bare") else None,
            const=rules.get("bare"),
        )
