"""This decoder turns images, and the objects of their references, into rows."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, objects
from raydata.columns.boxes import (
    BOX_AREAS,
    BOX_IDS,
    BOX_TYPES,
    BOXES,
    IMAGE_ID,
    TO_ORIGINAL,
    BoxAreas,
    BoxIds,
    ToOriginal,
)
from raydata.columns.instances import INSTANCES, Instances
from raydata.columns.keypoints import KEYPOINTS, Keypoints
from raydata.core.errors import BadInput, RaydataError, UsageError
from raydata.core.ledger import Entry, note
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import Transform
from raydata.decoders.images import ImageDecoder, Payload
from raydata.media import boxes, geometry, outlines
from raydata.media.geometry import Size, Turn, Warp
from raydata.media.image import Decoded, Transcoded
from raydata.sources import listing
from raydata.sources.listing import BOX_CORNERS, BOX_FRAME, GIVEN_BY

_TYPES = "__object_types"  # the cell that tells `_transformed` a sample's per-object columns
_CROPPED = Entry(
    "boxes_cropped_away",
    "boxes that the crop left out",
    remedy="--fit pad, shortest or longest keeps them",
)
_BAD = Entry("bad_boxes", "boxes left out because they have no area, or lie outside their image")
_EMPTY = Entry("empty_instances", "objects whose mask is empty, as their outline is missing or bad")
_POINTS_CROPPED = Entry(
    "keypoints_cropped_away",
    "keypoints that the crop left out, of objects that it kept",
    remedy=_CROPPED.remedy,
)
_FRAME_GUESSED = Entry(
    "box_frame_assumed",
    "photos with an EXIF orientation, whose boxes were taken as drawn before that turn",
    remedy="--box-frame upright takes them as drawn after it, and stored confirms this",
)


@dataclass
class _Objects:
    """These are the good objects of one input, in its upright picture."""

    types: Columns
    entries: Row
    turn: Warp  # from the picture that they were drawn on
    drawn_on: Size
    notes: list[Entry]
    shown: np.ndarray  # which of them a row has had


@dataclass(slots=True)
class _Annotated(Payload):
    panoptic: bytes | None = None
    objects: _Objects | None = None  # from one tile to the next


class BoxDecoder(ImageDecoder):
    def columns(self, references: pa.Schema) -> Columns:
        return super().columns(references) | listing.object_columns(references)

    def load(self, reference: Reference) -> Payload:
        own, segments = super().load(reference), reference.companion(listing.SEGMENTS_FILE)
        panoptic = self.files.read(segments) if segments else None
        return _Annotated(own.data, own.companion, large=own.large, panoptic=panoptic)

    def input_sample(
        self, reference: Reference, payload: Payload, picture: Decoded | Transcoded
    ) -> Row:
        sample, tile = super().input_sample(reference, payload, picture), picture.tile
        own = payload if isinstance(payload, _Annotated) else _Annotated(b"")
        if not (tile and tile.number and own.objects):
            own.objects = _read(reference, picture.original, picture.turn, own.panoptic)
            note(sample, *own.objects.notes)
        found, warp = own.objects, Warp.of(self.stored_window(picture))
        cells = _through(found, warp, sample, counts_points=not tile)
        if (not tile or tile.is_last) and not found.shown.all():
            note(sample, replace(_CROPPED, count=int((~found.shown).sum())))
        if listing.KEEPS_WARP in reference.details:
            back = found.turn.then(warp).inverse(found.drawn_on)
            sample[TO_ORIGINAL] = ToOriginal.cell(back, warp.size)
        if not self.transform:
            return sample | {name: found.types[name].store(cells[name]) for name in cells}
        for name, array in objects.to_arrays(cells, found.types).items():
            sample[name] = array if found.types[name].is_blob else array.tolist()
        return sample | {_TYPES: found.types}

    def _transformed(self, transform: Transform, sample: Row) -> Row | None:
        types, back = sample.pop(_TYPES), sample.pop(TO_ORIGINAL, None)
        given, size = copy.deepcopy({n: sample[n] for n in types}), objects.size_of(sample)
        # A transform that builds a new dict need not know of the ids.
        ids = {n: sample[n] for n in (IMAGE_ID, BOX_IDS, BOX_AREAS) if BOX_IDS in types}

        def with_ids(sample: Row) -> Any:
            return ids | made if isinstance(made := transform(sample), dict) else made

        if (result := super()._transformed(with_ids, sample)) is None:
            return None
        shape = np.shape(result["image"])
        new_size = (shape[1], shape[0]) if len(shape) > 1 else size
        try:
            result = objects.checked(result, given, types, new_size)
            for name, kind in objects.per_object(types).items():
                value = result[name] if kind.is_blob else kind.entries(result[name], new_size)
                result[name] = kind.store(value)
        except UsageError as error:
            raise RaydataError(error.template) from None
        if back:  # it still holds if no box has moved
            before = set(map(tuple, given[BOXES].tolist()))
            after = map(tuple, types[BOXES].load(result[BOXES] or b"", result).tolist())
            result[TO_ORIGINAL] = back if new_size == size and before.issuperset(after) else None
        return result


def _through(found: _Objects, warp: Warp, sample: Row, counts_points: bool) -> Row:
    """Return the objects that a window shows. The boxes choose first, since a scene may have
    thousands of objects and tiles."""
    near = boxes.moved(found.entries[BOXES], warp)[1]
    chosen = {name: entries[near] for name, entries in found.entries.items()}
    places = {"": np.flatnonzero(near)}
    cells = objects.moved(chosen | places, found.types | {"": BoxIds()}, found.turn.size, [warp])
    found.shown[kept := cells.pop("")] = True
    if counts_points and KEYPOINTS in cells:
        before, after = found.entries[KEYPOINTS][kept, :, 2], cells[KEYPOINTS][..., 2]
        if lost := int(np.count_nonzero(before) - np.count_nonzero(after)):
            note(sample, replace(_POINTS_CROPPED, count=lost))
    return cells


def _read(reference: Reference, size: Size, turn: Turn, panoptic: bytes | None) -> _Objects:
    """Read the objects of a picture whose upright size is `size`."""
    details, notes = reference.details, list[Entry]()
    turn, is_guess = _turn(details, size, turn)
    drawn_on, relative = turn.size(size), details[BOX_FRAME]["relative"]
    scale = drawn_on if relative else (1, 1)
    types = dict(BOX_TYPES)
    if listing.BOX_CATEGORIES in details:
        types |= {BOX_IDS: BoxIds(), BOX_AREAS: BoxAreas()}
    cells: Row = {name: np.array(reference.values[name]) for name in types if name != BOXES}
    cells[BOXES] = np.array(details[BOX_CORNERS], np.float64).reshape(-1, 4) * np.tile(scale, 2)
    good = _good(cells[BOXES], drawn_on, details[GIVEN_BY])
    cells = {name: values[good] for name, values in cells.items()}
    if not good.all():
        notes.append(replace(_BAD, count=int((~good).sum())))
    if listing.OUTLINES in details:
        types[INSTANCES] = Instances()
        packed = [details[listing.OUTLINES][place] for place in np.flatnonzero(good)]
        cells[INSTANCES], empty = outlines.rasterised(packed, drawn_on, relative, panoptic)
        notes += [replace(_EMPTY, count=empty)] if empty else []
    if listing.POINTS in details:
        mirrored = np.frombuffer(details[listing.POINTS_MIRRORED], "<u2").tolist()
        types[KEYPOINTS] = Keypoints.named([""] * len(mirrored), mirrored)
        cells[KEYPOINTS] = _points(details[listing.POINTS], len(mirrored))[good] * (*scale, 1)
    notes += [_FRAME_GUESSED] if is_guess and len(good) else []
    warp = turn.warp(size)
    entries = objects.moved(cells, types, drawn_on, [] if turn == geometry.UPRIGHT else [warp])
    return _Objects(types, entries, warp, drawn_on, notes, np.zeros(len(entries[BOXES]), np.bool_))


def _turn(details: Mapping[str, Any], size: Size, turn: Turn) -> tuple[Turn, bool]:
    """Return the turn that makes the annotation upright, and whether that is a guess."""
    drawn, file = details[BOX_FRAME], details[GIVEN_BY]
    stated = drawn["width"], drawn["height"]
    if all(stated) and stated not in (size, turn.size(size)):
        sizes = ("x".join(map(str, each)) for each in (stated, size))
        raise BadInput("size_mismatch", "{} is for a picture of {}, not {}".format(file, *sizes))
    # As with a mask, the size may show that they were drawn on the upright photo.
    size_tells = all(stated) and size != turn.size(size)
    if drawn["frame"] == "upright" or (not drawn["frame"] and size_tells and stated == size):
        turn = geometry.UPRIGHT
    return turn, not drawn["frame"] and turn != geometry.UPRIGHT and not size_tells


def _good(corners: np.ndarray, size: Size, file: str) -> np.ndarray:
    """Tell which boxes have an area inside the picture. An image with only bad boxes fails, since
    its row would say that it shows no object."""
    good = boxes.moved(corners, Warp.of(geometry.whole(size)))[1]
    if len(good) and not good.any():
        where = f"lies outside the {size[0]}x{size[1]} image"
        problem = where if (corners[0, 2:] > corners[0, :2]).all() else "has no area"
        raise BadInput("bad_annotation", f"{file}: a box {problem}")
    return good


def _points(packed: list[bytes], count: int) -> np.ndarray:
    """An object without keypoints has none labelled, nor is a point that is not a number."""
    whole = b"".join(points or bytes(24 * count) for points in packed)
    points = np.frombuffer(whole).reshape(-1, count, 3)
    is_labelled = (np.abs(points) < 2**31).all(axis=2) & (points[..., 2] > 0)
    return np.where(is_labelled[..., None], points, 0)
