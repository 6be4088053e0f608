"""This MkDocs hook writes the command reference from the command line's own parser."""

import argparse
import html
from collections.abc import Iterator
from typing import Any

from raydata.cli.arguments import parser

_MARK = "<!-- commands -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(_MARK, "\n".join(reference())) if _MARK in markdown else markdown


def reference() -> Iterator[str]:
    """Yield the page's lines. A group of flags that several commands share is listed once."""
    (commands,) = (each for each in parser()._actions if isinstance(each.choices, dict))
    first_seen: dict[tuple[str, ...], str] = {}
    yield "`raydata --version` prints the version and the kernel in use.\n"
    for summary in commands._choices_actions:
        name, command = summary.dest, commands.choices[summary.dest]
        words = [_spelled(each) for each in command._get_positional_actions()]
        words += [_spelled(each) for each in command._get_optional_actions() if each.required]
        yield f"## raydata {name}\n\n{summary.help[0].upper()}{summary.help[1:]}.\n"
        yield f"```text\nraydata {name} {' '.join(words)}\n```\n"
        own, groups, shared = [], [], []
        for group in command._action_groups:
            rows = tuple(_row(each) for each in group._group_actions if _is_listed(each))
            if group in (command._positionals, command._optionals):
                own += rows
            elif len(rows) > 1 and first_seen.setdefault(rows, name) != name:
                title, other = group.title[0].lower() + group.title[1:], first_seen[rows]
                shared.append(f"- {title}, as for [`{other}`](#raydata-{other})")
            else:
                groups.append((f"**{group.title}**\n", rows))
        for title, rows in [("", own), *groups]:
            if rows:
                yield from (title, "| Argument | Meaning |\n|---|---|", *rows, "")
        if shared:
            yield from ("It also takes the flags for:\n", *shared, "")


def _is_listed(action: argparse.Action) -> bool:
    return bool(action.help) and action.dest != "help"


def _spelled(action: argparse.Action) -> str:
    value = f"[{action.metavar}]" if action.nargs == "?" else action.metavar or ""
    return " ".join(filter(None, [*action.option_strings, value])) + "..." * (action.nargs == "+")


def _row(action: argparse.Action) -> str:
    spelled = html.escape(_spelled(action)).replace("|", "&#124;<wbr>")
    text = html.escape(action.help.replace("%%", "%"), quote=False).replace("|", "&#124;")
    return f"| <code>{spelled}</code> | {text} |"
