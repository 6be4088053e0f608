"""COCO's files call a class a category, which has an id and may have keypoints of its own."""

import itertools
from collections.abc import Sequence

import numpy as np

from raydata.columns.base import Columns, first_of
from raydata.columns.boxes import BoxIds
from raydata.columns.keypoints import Keypoints
from raydata.core.records import Row


class Categories:
    """A class has the id that its source gave it, or else the first free one from 1."""

    def __init__(self, columns: Columns, classes: Sequence[str]) -> None:
        ids, points = (columns.get(first_of(columns, kind) or "") for kind in (BoxIds, Keypoints))
        self.points = points if isinstance(points, Keypoints) else None
        given = ids.categories if isinstance(ids, BoxIds) else []
        known = {each["name"]: each for each in given}
        taken = {each["id"] for each in given}
        free = (number for number in itertools.count(1) if number not in taken)
        self.by_name = {name: known.get(name) or self._new(name, next(free)) for name in classes}

    def _new(self, name: str, number: int) -> Row:
        category: Row = {"id": number, "name": name}
        if points := self.points:
            category["keypoints"], category["flip_idx"] = list(points.names), list(points.mirrored)
            category["skeleton"] = [[one + 1, other + 1] for one, other in points.skeleton]
        return category

    def own_points(self, points: np.ndarray, category: Row) -> list[float]:
        """Return those of an object's (K, 3) keypoints that its category has, as a flat list."""
        if self.points:
            points = points[[self.points.names.index(n) for n in category.get("keypoints") or ()]]
        return [n for x, y, v in points.tolist() for n in (x, y, int(v) if v.is_integer() else v)]
