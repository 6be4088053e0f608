"""These functions find a dataset's keypoints: their names, and which two a mirror swaps."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raydata.columns.keypoints import Keypoints
from raydata.core.errors import UsageError
from raydata.core.ledger import Ledger
from raydata.core.limits import MAX_KEYPOINTS
from raydata.core.records import Row
from raydata.sources.metadata.boxes.annotation import Annotation

_POINT_BYTES = 24
_PARTS = "eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle"
_PERSON = ["nose", *(f"{side}_{part}" for part in _PARTS for side in ("left", "right"))]
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^\W\d_]+")


def of_yolo(count: int, document: Mapping[str, Any], ledger: Ledger) -> Keypoints:
    """Ultralytics' YAML may have `kpt_names` for each class, and `flip_idx`."""
    _check_count(count)
    lists = document.get("kpt_names")
    given = next(iter(lists.values()), None) if isinstance(lists, dict) else lists
    names = _names(given, count)
    mirrored = _permutation(document.get("flip_idx"), count)
    if count == len(_PERSON) and names != given and mirrored in (None, _by_name(_PERSON)):
        if mirrored is None:
            text = "the 17 keypoints were taken for those of COCO's person"
            ledger.add("keypoints_assumed", text, remedy="flip_idx in the YAML gives other sides")
        names = _PERSON
    return _keypoints(names, mirrored, [], ledger)


def of_coco(categories: list[Row], each: Sequence[Annotation], ledger: Ledger) -> Keypoints | None:
    """Give every name that any category has a place, and move each object's points to theirs.
    A category that does not name its points has them numbered."""
    most: dict[str, int] = {}
    for box in (box for one in each for box in one.boxes if box.points):
        most[box.class_name] = max(most.get(box.class_name, 0), len(box.points) // _POINT_BYTES)
    index: dict[str, int] = {}
    places: dict[str, list[int]] = {}
    pairs: dict[int, int] = {}
    skeleton: dict[tuple[int, int], None] = {}
    for category in categories:
        given = category.get("keypoints")
        count = len(given) if given and isinstance(given, list) else most.get(category["name"], 0)
        _check_count(count)
        if not count:
            continue
        category["keypoints"] = names = _names(given, count)
        own = places[category["name"]] = [index.setdefault(name, len(index)) for name in names]
        _check_count(len(index))
        if order := _permutation(category.get("flip_idx"), count):
            pairs |= {own[one]: own[other] for one, other in enumerate(order)}
        skeleton |= {(own[a], own[b]): None for a, b in _lines(category.get("skeleton"), count)}
    if not index:
        return None
    _place(each, places, len(index), ledger)
    mirrored = [pairs.get(one, other) for one, other in enumerate(_by_name(list(index)))]
    is_given = pairs and sorted(mirrored) == list(range(len(index)))
    return _keypoints(list(index), mirrored if is_given else None, list(skeleton), ledger)


def _place(
    each: Sequence[Annotation], places: Mapping[str, list[int]], count: int, ledger: Ledger
) -> None:
    in_order, bad = {name for name, own in places.items() if own == list(range(count))}, []
    for one in each:
        for at, box in enumerate(one.boxes):
            own = places.get(box.class_name, [])
            if box.points and len(box.points) != _POINT_BYTES * len(own):
                bad.append(f"annotation {box.id}")
                one.boxes[at] = box._replace(points=b"")
            elif box.points and box.class_name not in in_order:
                points = np.zeros((count, 3))
                points[own] = np.frombuffer(box.points).reshape(-1, 3)
                one.boxes[at] = box._replace(points=points.tobytes())
    if bad:
        text = "objects whose keypoints were left out, as they are not those of their category"
        ledger.add("bad_keypoints", text, bad)


def _keypoints(
    names: list[str], mirrored: list[int] | None, skeleton: list[tuple[int, int]], ledger: Ledger
) -> Keypoints:
    if mirrored is None and (mirrored := _by_name(names)) == list(range(len(names))):
        text = "no keypoints are named left and right, so a flip swaps none"
        remedy = "flip_idx, in the YAML or the category, gives each one's mirror image"
        ledger.add("keypoints_unpaired", text, remedy=remedy)
    return Keypoints.named(names, mirrored or (), skeleton)


def _check_count(count: int) -> None:
    if count > MAX_KEYPOINTS:
        raise UsageError(f"{count:,} keypoints are past the limit of {MAX_KEYPOINTS:,}.")


def _names(given: Any, count: int) -> list[str]:
    """Names that are missing or repeat are replaced by numbers."""
    names = list(map(str, given)) if isinstance(given, list) else []
    return names if len(names) == len(set(names)) == count else list(map(str, range(count)))


def _permutation(given: Any, count: int) -> list[int] | None:
    if not given:
        return None
    texts = list(map(str, given)) if isinstance(given, list) else []
    if sorted(texts) != sorted(map(str, range(count))):
        raise UsageError(f"flip_idx must have each number below {count} once, not {given!r:.80}.")
    return list(map(int, texts))


def _by_name(names: Sequence[str]) -> list[int]:
    """Pair names such as left_eye and right_eye, LHip and RHip, or wrist-l and wrist-r."""
    words = [tuple(word.lower() for word in _WORD.findall(name)) for name in names]
    places = {own: place for place, own in enumerate(words) if words.count(own) == 1}
    others = (places.get(tuple(map(_other_side, own))) if own in places else None for own in words)
    return [place if other is None else other for place, other in enumerate(others)]


def _other_side(word: str) -> str:
    """A side may be written into a longer word, as in leftear."""
    return _OTHER_SIDE.get(word) or re.sub("^(left|right)", lambda m: _OTHER_SIDE[m[0]], word)


def _lines(skeleton: Any, count: int) -> list[tuple[int, int]]:
    """COCO counts a skeleton's points from 1, and some tools from 0."""
    pairs = [p for p in skeleton if isinstance(p, list)] if isinstance(skeleton, list) else []
    pairs = [p for p in pairs if len(p) == 2 and all(type(end) is int for end in p)]
    first = 0 if any(0 in pair for pair in pairs) else 1
    lines = [(a - first, b - first) for a, b in pairs]
    return [line for line in lines if 0 <= min(line) <= max(line) < count]
