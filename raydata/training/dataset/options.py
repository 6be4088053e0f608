"""These options say which rows a reader gives. `Split` and `View` have the others."""

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow.compute as pc

from raydata.core.errors import UsageError
from raydata.core.options import Options, option
from raydata.core.storage import PathLike
from raydata.sources.metadata.classes import class_map

Filter: TypeAlias = str | pc.Expression | None
Classes: TypeAlias = Sequence[str] | PathLike | None


@dataclass(frozen=True)
class Query(Options):
    """A query chooses columns, rows and classes. `open_dataset` documents its options."""

    columns: Any = option(None, "read only these", object)
    filter: Any = option(None, "keeps rows by their small columns", object)
    weights: Any = option(None, "each dataset's share of an epoch", object)
    classes: Any = option(None, "number the labels by their names' places in this list", object)
    one_caption: bool = option(False, "of the rows with one picture, take one in each epoch")

    def _validate(self) -> None:
        if isinstance(self.columns, str):
            self._set("columns", [self.columns])
        if not isinstance(self.filter, Filter):
            raise UsageError(
                "filter must be a pyarrow expression, or text such as \"label = 'cat'\"."
            )
        if self.classes is not None:
            self._set("classes", _class_names(self.classes))


def _class_names(given: Any) -> list[str] | None:
    if isinstance(given, str | os.PathLike):
        return class_map(given, [])
    # A set has no order, and that of a mapping's keys need not be that of its numbers.
    if isinstance(given, Iterable) and not isinstance(given, Mapping | Set):
        names = list(given)
        if all(isinstance(name, str | numbers.Integral) for name in names):
            return class_map(names, [])
    shown = repr(given).partition("\n")[0][:60]
    raise UsageError(f"classes must be a list of names, such as train.classes, not {shown}.")
