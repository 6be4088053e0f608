"""These classes decide whether a table's `objects` are boxes, and tell the user."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns.boxes import BOX_TYPES, TO_ORIGINAL
from raydata.core.ledger import Ledger
from raydata.sources.listing import Source
from raydata.sources.metadata.boxes import annotation, hub
from raydata.sources.tables import cells
from raydata.sources.tables.read import Table

FRAME = "upright"  # as Hugging Face turns a photo when it reads it
_UNMOVED = "objects.bbox is stored as it came, and does not move with the pictures"
_CONVINCING = 8  # boxes, all of which must look like corners before that is worth a word


def note_text(ledger: Ledger, column: cells.Column) -> None:
    """Tell of objects that came as text: from a CSV, or from JSON with a cell of another type."""
    if column.type == pa.string() and pc.any(pc.match_substring(column, "bbox")).as_py():
        ledger.add("unmoved_boxes", f"{_UNMOVED}, since its cells are text or differ in type")


class Survey:
    """A survey looks at every object of some tables, before any becomes a box."""

    def __init__(self, source: Source, ledger: Ledger, box_format: str | None) -> None:
        self._source, self._ledger, self._format = source, ledger, box_format
        self.categories: set[str] = set()
        self.flaws = Ledger()  # for the summary, if the objects become boxes
        self._boxes = self._like_corners = self._in_pixels = 0

    def add(self, objects: Iterable[Any]) -> None:
        for cell in objects:
            for box in hub.parse(cell, "", {}, "xywh").boxes:
                left, top, right, bottom = box.corners
                self.categories.add(box.class_name)
                self._boxes += 1
                self._like_corners += right > 2 * left and bottom > 2 * top
                self._in_pixels += max(left, top, right - left, bottom - top) > 1

    def classes(self, names: Mapping[str, str]) -> list[str]:
        """Return the label map. Categories that are small numbers keep those numbers."""
        if not all(name.isdecimal() and len(name) < 6 for name in self.categories):
            return list(dict.fromkeys([*names.values(), *sorted(self.categories)]))
        most = max(map(int, self.categories), default=-1)
        return list(names.values()) or [str(number) for number in range(most + 1)]

    def gives_boxes(self, columns: Collection[str], has_labels: bool) -> bool:
        """Say whether the objects become boxes. If they do not, the ledger says why."""
        if self._boxes and not self._in_pixels:
            self._ledger.add("unmoved_boxes", f"{_UNMOVED}, since its numbers are not pixels")
        elif taken := {*BOX_TYPES, TO_ORIGINAL}.intersection(columns):
            self._ledger.add("unmoved_boxes", f"{_UNMOVED}, since there is a column {min(taken)}")
        elif has_labels and not self._format:
            remedy = "--box-format xywh takes the boxes in place of the labels"
            self._ledger.add("unmoved_boxes", _UNMOVED, remedy=remedy)
        else:
            return self._source.corrects(
                self._ledger, "did not move objects.bbox with the pictures"
            )
        return False

    def tell(self, fields: list[str]) -> str:
        """Record what the boxes leave out or assume, and return their line of the summary."""
        self._ledger.extend(self.flaws)
        if unread := hub.unread(fields):
            text = f"the fields {', '.join(unread)} of objects were left out"
            self._ledger.add("fields_dropped", text, remedy="--box-format none keeps the column")
        if not self._format and self._like_corners == self._boxes >= _CONVINCING:
            text = "objects.bbox was read as left, top, width and height, but looks like corners"
            self._ledger.add("box_format", text, remedy="--box-format xyxy reads it so")
        return f"the column objects, as {self._format or 'xywh'} in pixels (--box-format)"


class StreamedObjects(Survey):
    """The objects of streamed tables take a pass of their own. Each table may name its classes."""

    def survey(self, tables: Iterable[Table], fields: list[str]) -> list[str]:
        """Look at all the objects, and return the label map."""
        self._names: dict[str, dict[str, str]] = {}
        classes: list[str] = []
        for table in (table for table in tables if hub.OBJECTS in table.schema.names):
            names = table.class_names(hub.OBJECTS, hub.category_of(fields) or "")
            self._names[table.uri] = {str(number): name for number, name in enumerate(names)}
            known, self.categories = self.categories, set()
            for batch in table.batches([hub.OBJECTS]):
                self.add(objects := batch[0].to_pylist())
                how = table.uri, self._names[table.uri], self._format or "xywh"
                annotation.note_flaws(self.flaws, (hub.parse(cell, *how) for cell in objects))
            classes, self.categories = classes + names, known if names else known | self.categories
        return list(dict.fromkeys(classes + self.classes({})))

    @property
    def arrow_types(self) -> dict[str, pa.DataType]:
        return {
            name: column.type
            for name, column in annotation.Table([]).of_boxes(False, FRAME).items()
        }

    def applied(self, rows: pa.Table, uri: str) -> pa.Table:
        """Add the boxes to some rows of one table."""
        objects = rows[hub.OBJECTS].to_pylist() if uri in self._names else [None] * len(rows)
        names, box_format = self._names.get(uri, {}), self._format or "xywh"
        found = [hub.parse(cell, uri, names, box_format) for cell in objects]
        for name, values in annotation.Table(found).of_boxes(False, FRAME).items():
            rows = cells.with_column(rows, name, values)
        both = enumerate(zip(annotation.problems(found), annotation.excesses(found), strict=True))
        return cells.with_problems(rows, {row: a or b or "" for row, (a, b) in both if a or b})
