"""These functions decide whether a table's `objects` are boxes, and tell the user."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from raydata.core.ledger import Ledger
from raydata.sources.metadata.boxes import hub

_CONVINCING = 8  # boxes, all of which must look like corners before that is worth a word


class Survey:
    """A survey looks at every object of some tables, before any becomes a box."""

    def __init__(self, cells: Iterable[Any] = ()) -> None:
        self.categories: set[str] = set()
        self._boxes = self._like_corners = self._in_pixels = 0
        self.add(cells)

    def add(self, cells: Iterable[Any]) -> None:
        for cell in cells:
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

    def is_usable(self, ledger: Ledger, box_format: str | None, has_labels: bool) -> bool:
        """Say whether the objects become boxes. If they do not, the ledger says why."""
        text = "objects.bbox is stored as it came, and does not move with the pictures"
        if self._boxes and not self._in_pixels:
            ledger.add("unmoved_boxes", f"{text}, since its numbers are not pixels")
        elif has_labels and not box_format:
            remedy = "--box-format xywh takes the boxes in place of the labels"
            ledger.add("unmoved_boxes", text, remedy=remedy)
        else:
            return True
        return False

    def tell(self, ledger: Ledger, box_format: str | None, fields: Collection[str]) -> str:
        """Record what the boxes leave out or assume, and return their line of the summary."""
        if unread := hub.unread(list(fields)):
            text = f"the fields {', '.join(unread)} of objects were left out"
            ledger.add("fields_dropped", text, remedy="--box-format none keeps objects as it is")
        if not box_format and self._like_corners == self._boxes >= _CONVINCING:
            text = "objects.bbox was read as left, top, width and height, but looks like corners"
            ledger.add("box_format", text, remedy="--box-format xyxy reads it so")
        return f"the column objects, as {box_format or 'xywh'} in pixels (--box-format)"
