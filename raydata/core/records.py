"""These records pass between layers: a reference to an input, its rows, or its failure."""

import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raydata.core.errors import BadInput

Row = dict[str, Any]  # one value for each of a dataset's columns, which users choose
GIVEN_BY = "__given_by"  # the detail that names the file from which an input has its labels


@dataclass(frozen=True, slots=True)
class Member:
    """A member is a place in a file that holds many inputs. Plans store it as text."""

    container: str  # range (of a tar), zip, lmdb or parquet
    position: str  # a byte offset, a member's number, a key in hex or a row's number
    column: str = ""  # of a Parquet table

    def __str__(self) -> str:
        return f"{self.container}:{self.position}" + (f":{self.column}" if self.column else "")

    @classmethod
    def parse(cls, text: str) -> "Member":
        return cls(*text.split(":", 2))


class File(NamedTuple):
    """A file says where some bytes are, and their size and time when they were listed."""

    source: str  # a path or a URL
    size: int | None = None
    mtime: int | None = None  # nanoseconds
    member: Member | None = None

    @classmethod
    def from_plan(
        cls, source: str, size: int | None, mtime: int | None, inside: str | None
    ) -> "File":
        return cls(source, size, mtime, Member.parse(inside) if inside else None)

    @property
    def stamp(self) -> tuple[Any, ...]:
        """The stamp changes when the file does, and stays when its folder moves."""
        return os.path.basename(self.source or ""), self.size, self.mtime, self.member


@dataclass(slots=True)
class Reference:
    """A reference describes one input, before anything of it is read."""

    key: str
    file: File
    values: Row = field(default_factory=dict)  # columns for its rows, such as `label`
    details: dict[str, Any] = field(default_factory=dict)  # from its source to its decoder
    problem: BadInput | None = None  # if the listing already shows that it cannot work

    def companion(self, name: str) -> File | None:
        """Return a second file that belongs to this input, such as its mask."""
        cell = self.details.get(name)
        return File.from_plan(**cell) if cell else None

    def companions(self, name: str) -> list[File]:
        return [File.from_plan(**cell) for cell in self.details.get(name) or ()]

    def files(self) -> list[File]:
        """Return its own file and all its companions."""
        cells = [c for cell in self.details.values() for c in _as_list(cell) if _is_file(c)]
        return [self.file, *(File.from_plan(**cell) for cell in cells)]

    def settings(self) -> dict[str, Any]:
        """Return the details that are not files."""
        return {n: c for n, c in self.details.items() if not all(map(_is_file, _as_list(c)))}


def _as_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _is_file(cell: Any) -> bool:
    return isinstance(cell, dict) and cell.keys() == {"source", "size", "mtime", "inside"}


def same_files(old: Reference, new: Reference) -> bool:
    """Say whether two references stand for the same bytes, though the files may have moved."""
    return _stamps(old) == _stamps(new) and _problem(old) == _problem(new)


def same_columns(old: Reference, new: Reference) -> bool:
    """Say whether two references give their rows the same values and settings."""
    return _described(old) == _described(new)


def _stamps(reference: Reference) -> list[tuple[Any, ...]]:
    return [file.stamp for file in reference.files()]


def _problem(reference: Reference) -> str | None:
    return reference.problem.reason if reference.problem else None


def _described(reference: Reference) -> dict[str, str]:
    """Return the values and settings as text, in which NaN equals itself."""
    cells = {**reference.values, **reference.settings()}
    cells.pop(GIVEN_BY, None)  # that file may move
    return {name: repr(value) for name, value in cells.items() if value is not None}


class Failure(NamedTuple):
    """A failure records an input that gave no rows."""

    key: str
    source: str | None
    reason: str
    message: str
