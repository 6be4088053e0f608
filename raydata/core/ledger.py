"""The ledger records what a build left out or assumed, so that nothing happens in silence.

A source adds to its listing's ledger. A decoder calls `note` on a sample, whose notes then travel
with it to its shard's receipt.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import Any

from raydata.core.records import Row

NOTES = "__notes"  # the cell in which a row carries its entries, if it has any
_EXAMPLES = 3


@dataclass(frozen=True)
class Entry:
    """An entry is one kind of loss or assumption, with how often it happened.

    Entries add up if their kind, text and remedy are the same. So a decoder's text holds nothing
    that varies from input to input. Both texts are stored, and spell an option as its flag.
    """

    kind: str  # a code for programs, such as `boxes_cropped_away`
    text: str  # what happened, without the count: "boxes that the crop left out"
    count: int = 1
    keys: tuple[str, ...] = ()  # a few of the inputs that it happened to
    remedy: str = ""  # the flag that changes the outcome: "--fit pad keeps them"

    def __str__(self) -> str:
        examples = f", such as {', '.join(self.keys)}" if self.keys else ""
        counted = f"{self.text}: {self.count:,}{examples}" if self.count else self.text
        return f"{counted}; {self.remedy}" if self.remedy else counted

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"keys": list(self.keys)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Entry":
        keys = tuple(stored["keys"])
        return cls(stored["kind"], stored["text"], stored["count"], keys, stored["remedy"])


def escaped(text: str) -> str:
    """Escape what cannot be printed: a file's name must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def note(sample: Row, *entries: Entry) -> Row:
    """Attach entries to a decoder's sample, and return it. They need no keys: they count for the
    sample's input, if that is written."""
    if entries:
        sample[NOTES] = (*sample.get(NOTES, ()), *entries)
    return sample


class Ledger:
    """A ledger adds up entries. The order in which they arrive makes no difference."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries: dict[tuple[str, str, str], Entry] = {}
        self.extend(entries)

    def add(
        self,
        kind: str,
        text: str,
        keys: Collection[str] = (),
        *,
        count: int | None = None,
        remedy: str = "",
    ) -> None:
        """Record something that happened to `keys`, once to each unless `count` says otherwise.

        With neither, the entry is about the whole source, and shows no count.
        """
        count = len(keys) if count is None else count
        self.extend([Entry(kind, text, count, tuple(nsmallest(_EXAMPLES, set(keys))), remedy)])

    def extend(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            name = entry.kind, entry.text, entry.remedy
            if known := self._entries.get(name):
                keys = tuple(nsmallest(_EXAMPLES, {*known.keys, *entry.keys}))
                entry = replace(entry, count=known.count + entry.count, keys=keys)
            self._entries[name] = entry

    def __iter__(self) -> Iterator[Entry]:
        return (self._entries[name] for name in sorted(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ledger) and self._entries == other._entries

    def to_json(self) -> list[dict[str, Any]]:
        return [entry.to_json() for entry in self]

    @classmethod
    def from_json(cls, stored: list[dict[str, Any]]) -> "Ledger":
        return cls(map(Entry.from_json, stored))
