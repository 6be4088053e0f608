"""A listing of files while it is being put together."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns import SplitName, Value
from raydata.sources.files import walk
from raydata.sources.listing import BOX_NAMES, CLASS_NAMES
from raydata.sources.splits import SPLIT
from raydata.sources.tables.cells import with_column


@dataclass
class Inputs:
    """Each reader of a layout takes this, and adds what its files say."""

    table: pa.Table  # references, sorted by key
    others: dict[str, walk.Found]  # text files and tables that may describe the inputs, by key
    passed_over: Counter[str]
    classes: list[str] = field(default_factory=list)  # if empty, those in use, sorted
    types: dict[str, Value] = field(default_factory=dict)
    interpretation: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def keys(self) -> list[str]:
        return self.table["key"].to_pylist()

    def set(self, name: str, values: Any) -> None:
        self.table = with_column(self.table, name, values)

    def set_splits(self, names: Any, origin: str) -> None:
        self.set(SPLIT, names)
        self.types[SPLIT] = SplitName()
        self.interpretation["splits"] = origin

    def drop_labels(self) -> None:
        self.set("class_name", pa.nulls(len(self.table), pa.string()))
        self.classes = []
        self.interpretation.pop("labels", None)

    def fail(self, reason: str, messages: Any) -> None:
        """Fail the inputs whose message is not null, unless they have failed already."""
        if not isinstance(messages, pa.Array | pa.ChunkedArray):
            messages = pa.array(messages, pa.string())
        reasons = pc.if_else(messages.is_valid(), reason, pa.scalar(None, pa.string()))
        self.set("failure_reason", pc.coalesce(self.table["failure_reason"], reasons))
        self.set("failure_message", pc.coalesce(self.table["failure_message"], messages))

    def used(self, key: str) -> walk.Found:
        """One of the other files, which no longer counts as passed over."""
        self.passed_over[kind_of(key)] -= 1
        return self.others.pop(key)

    def classes_in_use(self) -> list[str]:
        columns = [self.table["class_name"]]
        for name in {CLASS_NAMES, BOX_NAMES}.intersection(self.table.column_names):
            columns.append(pc.list_flatten(self.table[name]))
        return sorted({n for column in columns for n in pc.unique(column).drop_null().to_pylist()})


def kind_of(key: str) -> str:
    """How a passed-over file is counted in the summary."""
    return walk.suffix(key) or "no extension"
