"""COCO's JSON describes the objects of the exported pictures."""

import itertools
import json
import math
import shutil
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from raydata.columns import first_of, objects
from raydata.columns.boxes import (
    BOX_AREAS,
    BOX_CROWD,
    BOX_DIFFICULT,
    BOX_IDS,
    BOX_LABELS,
    IMAGE_ID,
    Boxes,
    BoxIds,
    ToOriginal,
)
from raydata.columns.categories import Categories
from raydata.columns.conventions import KEY
from raydata.columns.instances import Instances
from raydata.columns.keypoints import Keypoints
from raydata.columns.names import class_name
from raydata.core import storage
from raydata.core.ledger import Ledger
from raydata.core.records import Row
from raydata.media import boxes
from raydata.store.matches import Matches

COCO = "annotations.json"
_EDGE = 0.01  # pixels


class _Ids:
    """Each of the source's ids is given out once. A repeat gets a number above them all."""

    def __init__(self, given: Iterable[Any]) -> None:
        self._unused = set(given) - {None, BoxIds.unknown}
        self._has_text = any(isinstance(each, str) for each in self._unused)
        numbers = (int(n) for n in self._unused if str(n).isdecimal() and len(str(n)) < 100)
        self._new = itertools.count(max(numbers, default=0) + 1)

    def take(self, wanted: Any) -> Any:
        if wanted in self._unused:
            self._unused.remove(wanted)
            return wanted
        return str(next(self._new)) if self._has_text else next(self._new)


class Coco:
    """The JSON is written as it goes, in two files that `close` joins."""

    def __init__(self, out: storage.Folder, matches: Matches, ledger: Ledger) -> None:
        self.draft, self._rest = out.draft(uuid.uuid4().hex), out.draft(uuid.uuid4().hex)
        job, self._ledger = matches.manifest.job, ledger
        self._columns, self._classes = job.columns, list(job.classes)
        self._boxes, self._masks, self._points = (
            first_of(job.columns, kind) or "" for kind in (Boxes, Instances, Keypoints)
        )
        self._has_ids = isinstance(job.columns.get(BOX_IDS), BoxIds) and IMAGE_ID in job.columns
        tables = list(matches.tables([IMAGE_ID, BOX_IDS])) if self._has_ids else []
        self._image_ids = _Ids(n for table in tables for n in table[IMAGE_ID].to_pylist())
        self._object_ids = _Ids(n for t in tables for n in pc.list_flatten(t[BOX_IDS]).to_pylist())
        self._categories = Categories(self._columns, self._classes)
        self._images, self._objects = _List(), _List()
        self.draft.write_text('{"info": {}, "images": [')
        self._rest.write_text('\n], "annotations": [')

    def add(self, rows: list[Row], paths: list[str]) -> None:
        with open(self.draft, "a") as images, open(self._rest, "a") as annotations:
            for row, path in zip(rows, paths, strict=True):
                # A tile is another picture than its scene.
                wanted = row[IMAGE_ID] if self._has_ids and "tile_x" not in row else None
                image_id = self._id(self._image_ids, wanted, "images", row)
                size = {"width": row["width"], "height": row["height"]}
                images.write(self._images.entry({"id": image_id, "file_name": path, **size}))
                for found in self._annotations(row):
                    own = self._id(self._object_ids, found.pop("id"), "objects", row)
                    annotations.write(
                        self._objects.entry({"id": own, "image_id": image_id, **found})
                    )

    def _id(self, ids: _Ids, wanted: Any, noun: str, row: Row) -> Any:
        if (given := ids.take(wanted)) != wanted and wanted not in (None, BoxIds.unknown):
            text = f"{noun} that got a new id in {COCO}, since another has theirs"
            self._ledger.add("ids_changed", text, [str(row[KEY])])
        return given

    def _annotations(self, row: Row) -> list[Row]:
        size = objects.size_of(row)
        cells = objects.moved(row, self._columns, size, [])
        corners = cells.get(self._boxes, np.empty((0, 4)))
        masks = cells[self._masks].to_rle() if self._masks in cells else None
        blanks = {BOX_LABELS: 0, BOX_CROWD: 0, BOX_DIFFICULT: 0, BOX_IDS: None}
        lists = (cells[n].tolist() if n in cells else [blanks[n]] * len(corners) for n in blanks)
        areas, found = self._areas(row, cells, corners).tolist(), []
        for at, (label, crowd, difficult, number) in enumerate(zip(*lists, strict=True)):
            category, (x1, y1, x2, y2) = self._category(label), corners[at].tolist()
            one = {"id": number, "category_id": category["id"]}
            one |= {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": areas[at]}
            one |= {"iscrowd": int(crowd), "difficult": int(difficult)}
            if masks:
                one["segmentation"] = {"size": [*size[::-1]], "counts": masks[at].decode()}
            if self._points in cells:
                one["keypoints"] = self._categories.own_points(cells[self._points][at], category)
                one["num_keypoints"] = sum(map(bool, one["keypoints"][2::3]))
            found.append(one)
        return found

    def _areas(self, row: Row, cells: Row, corners: np.ndarray) -> np.ndarray:
        """Return the source's areas, at the scale of the stored picture. An object that has none,
        or that a crop has cut, gets that of its mask or else its box."""
        own = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
        if self._masks in cells:
            own = np.where((pixels := cells[self._masks].areas()) > 0, pixels, own)
        if BOX_AREAS not in cells or not (back := ToOriginal.warp(row)):
            return own
        size = objects.size_of(row)
        a, b, _, d, e, _ = back.matrix
        whole = boxes.around(np.array([[0, 0, *back.size]]), back.inverse(size))[0]
        frame = np.array([0, 0, *size])
        is_cut = ((np.abs(corners - frame) < _EDGE) & (np.abs(whole - frame) > _EDGE)).any(axis=1)
        given = cells[BOX_AREAS] / math.fabs(a * e - b * d)
        return np.where(is_cut | np.isnan(given), own, given)

    def _category(self, label: int) -> Row:
        if label >= len(self._classes):  # a user's own pipeline may have stored no classes
            self._classes += map(str, range(len(self._classes), label + 1))
            self._categories = Categories(self._columns, self._classes)
        name = str(class_name(self._classes, label))
        return self._categories.by_name.get(name) or {"id": 0}

    def close(self) -> None:
        with open(self.draft, "a") as whole, open(self._rest) as rest:
            shutil.copyfileobj(rest, whole)
            whole.write('\n], "categories": [')
            whole.writelines(map(_List().entry, self._categories.by_name.values()))
            whole.write("\n]}\n")
        self._rest.unlink()


class _List:
    """This writes the entries of a JSON list, one to a line."""

    _separator = "\n"

    def entry(self, fields: Row) -> str:
        before, self._separator = self._separator, ",\n"
        return before + json.dumps(fields)
