"""The ledger records what a build left out or assumed, so that nothing happens in silence."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import Any

_EXAMPLES = 3


@dataclass(frozen=True)
class Entry:
    """An entry is one kind of loss or assumption, with how often it happened."""

    kind: str  # a code for programs, such as `boxes_cropped_away`
    text: str  # what happened, without the count: "boxes that the crop left out"
    count: int = 1
    keys: tuple[str, ...] = ()  # a few of the inputs that it happened to
    remedy: str = ""  # the flag that changes the outcome: "--fit pad keeps them"

    def __str__(self) -> str:
        examples = f", such as {', '.join(self.keys)}" if self.keys else ""
        counted = f"{self.text}: {self.count:,}{examples}" if self.count else self.text
        return f"{counted}; {self.remedy}" if self.remedy else counted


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
        return [vars(entry) | {"keys": list(entry.keys)} for entry in self]

    @classmethod
    def from_json(cls, stored: list[dict[str, Any]]) -> "Ledger":
        return cls(
            Entry(each["kind"], each["text"], each["count"], tuple(each["keys"]), each["remedy"])
            for each in stored
        )
