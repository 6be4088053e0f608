"""This decoder turns images, and the boxes of their references, into rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raydata.columns import Columns
from raydata.columns.boxes import BOX_CROWD, BOX_DIFFICULT, BOX_LABELS, BOX_TYPES, BOXES
from raydata.core.errors import BadInput, RaydataError
from raydata.core.ledger import Entry, note
from raydata.core.records import Reference, Row
from raydata.decoders.images import ImageDecoder, Payload
from raydata.media import boxes, geometry
from raydata.media.geometry import Size, Turn, Warp
from raydata.media.image import Decoded, Transcoded
from raydata.sources.listing import BOX_CORNERS, BOX_FRAME, GIVEN_BY

PER_BOX = {BOX_LABELS: np.int64, BOX_CROWD: np.bool_, BOX_DIFFICULT: np.bool_}
_CROPPED = Entry(
    "boxes_cropped_away",
    "boxes that the crop left out",
    remedy="--fit pad, shortest or longest keeps them",
)
_BAD = Entry("bad_boxes", "boxes left out because they have no area, or lie outside their image")
_FRAME_GUESSED = Entry(
    "box_frame_assumed",
    "photos with an EXIF orientation, whose boxes were taken as drawn before that turn",
    remedy="--box-frame upright takes them as drawn after it, and stored confirms this",
)


class BoxDecoder(ImageDecoder):
    def columns(self, references: pa.Schema) -> Columns:
        return super().columns(references) | BOX_TYPES

    def input_sample(
        self, reference: Reference, payload: Payload, picture: Decoded | Transcoded
    ) -> Row:
        corners, guessed = _upright(reference, picture.original, picture.turn)
        moved, kept = boxes.moved(corners, Warp.of(self.stored_window(picture)))
        moved = moved[kept].astype(np.float32)
        lists = {name: np.array(reference.values[name])[kept].tolist() for name in PER_BOX}
        sample = {**super().input_sample(reference, payload, picture), BOXES: moved, **lists}
        if not kept.all():
            note(sample, *_dropped(reference, corners, kept, picture.original))
        return note(sample, _FRAME_GUESSED) if guessed and len(corners) else sample

    def encode(self, sample: Row) -> None:
        super().encode(sample)
        count = len(sample[BOXES])
        sample[BOXES] = BOX_TYPES[BOXES].store(sample[BOXES])
        for name, kind in PER_BOX.items():
            sample[name] = np.asarray(sample[name], kind).tolist()
            if len(sample[name]) != count:
                raise RaydataError(
                    f"The transform must give as many {name} as boxes, not {len(sample[name])} "
                    f"for {count}."
                )


def _upright(reference: Reference, size: Size, turn: Turn) -> tuple[np.ndarray, bool]:
    """Return the boxes in pixels of the upright original, and whether their turn is a guess."""
    corners = np.array(reference.details[BOX_CORNERS], np.float64).reshape(-1, 4)
    drawn, file = reference.details[BOX_FRAME], reference.details[GIVEN_BY]
    stated = drawn["width"], drawn["height"]
    if all(stated) and stated not in (size, turn.size(size)):
        sizes = ("x".join(map(str, each)) for each in (stated, size))
        raise BadInput("size_mismatch", "{} is for a picture of {}, not {}".format(file, *sizes))
    # As with a mask, the size may show that they were drawn on the upright photo.
    size_tells = all(stated) and size != turn.size(size)
    if drawn["frame"] == "upright" or (not drawn["frame"] and size_tells and stated == size):
        turn = geometry.UPRIGHT
    if drawn["relative"]:
        corners *= np.tile(turn.size(size), 2)
    corners = boxes.around(corners, turn.warp(size))
    return corners, not drawn["frame"] and turn != geometry.UPRIGHT and not size_tells


def _dropped(
    reference: Reference, corners: np.ndarray, kept: np.ndarray, size: Size
) -> Iterator[Entry]:
    """Count the boxes that are not kept. An image with only bad boxes fails, since its row would
    say that it shows no object."""
    good = boxes.moved(corners, Warp.of(geometry.whole(size)))[1] | kept
    if not good.any():
        where = f"lies outside the {size[0]}x{size[1]} image"
        problem = where if (corners[0, 2:] > corners[0, :2]).all() else "has no area"
        raise BadInput("bad_annotation", f"{reference.details[GIVEN_BY]}: a box {problem}")
    for entry, which in ((_BAD, ~good), (_CROPPED, good & ~kept)):
        if which.any():
            yield replace(entry, count=int(which.sum()))
