"""This decoder turns images and their masks, target images or depth maps into rows."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, Mask, Value
from raydata.columns.targets import TARGET, TARGET_HEIGHT, TARGET_WIDTH, Depth, TargetImage
from raydata.core.errors import BadInput, RaydataError, UsageError, opt
from raydata.core.ledger import Entry, note
from raydata.core.options import Pixels
from raydata.core.records import File, Reference, Row
from raydata.decoders.images import ImageDecoder, Payload
from raydata.media import geometry, image, mask, targets
from raydata.media.geometry import Size, Window
from raydata.sources.mask_map import Masks
from raydata.sources.pairs import MASK_FILE

Picture = image.Decoded | image.Transcoded
# A mask fails for these reasons when it is really another kind of target.
_ADVICE = {
    "colour_mask": ", or --target image if it is a picture",
    "bad_mask": "; --target depth keeps other values",
}
_LEAST_SHADE = 64  # a mask with no smaller value but 0 is drawn in shades, not in class numbers
_LIKE_PADDING = Entry(
    "mask_like_padding",
    "masks whose objects have the value 255, which their padding has too",
    remedy="--mask-map 0=0,255=1 or another --mask-ignore keeps them apart",
)
_TURN_GUESSED = Entry(
    "mask_turn_assumed", "masks and depth maps that were given their image's EXIF orientation"
)


def _mask_file(reference: Reference) -> File:
    file = reference.companion(MASK_FILE)
    assert file  # an image without one has failed in the listing
    return file


@contextlib.contextmanager
def _naming_the_target(reference: Reference) -> Iterator[None]:
    try:
        yield
    except BadInput as failure:
        name, advice = _mask_file(reference).source.rpartition("/")[2], _ADVICE.get(failure.reason)
        raise BadInput(failure.reason, f"{name}: {failure.message}{advice or ''}") from None


class PairDecoder(ImageDecoder):
    option_groups = (Pixels, Masks)

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        self._masks = Masks.pick(options)
        self._raw = self.pixels.encode == "raw"

    def _target_columns(self) -> Columns:
        if self._masks.target == "image":
            sides = dict.fromkeys((TARGET_WIDTH, TARGET_HEIGHT), Value(pa.int32()))
            return {TARGET: TargetImage(self.pixels.mode, raw=self._raw), **sides}
        if self._masks.target == "depth":
            return {TARGET: Depth(raw=self._raw)}
        return {"mask": Mask(raw=self._raw)}

    def own_columns(self) -> Columns:
        return super().own_columns() | self._target_columns()

    def columns(self, references: pa.Schema) -> Columns:
        if taken := set(self._target_columns()).intersection(references.names):
            raise UsageError(
                f"{opt('target')} makes a column {min(taken)}: rename the table's own."
            )
        return super().columns(references)

    def load(self, reference: Reference) -> Payload:
        return Payload(self.files.read(reference.file), self.files.read(_mask_file(reference)))

    def samples(self, reference: Reference, payload: Payload) -> Iterator[Row]:
        picture, data = self.picture(payload), payload.companion or b""
        window, sample = self.stored_window(picture), self.sample(payload.data, picture)
        with _naming_the_target(reference):
            if self._masks.target == "image":
                self._add_target_image(sample, data, picture.original, window)
            elif self._masks.target == "depth":
                values = _upright(targets.decode_depth(data), picture, sample)
                sample[TARGET] = targets.render_depth(values, window)
            else:
                values = _upright(mask.decode(data, self._masks.mask_map), picture, sample)
                sample["mask"] = mask.render(values, window, self._masks.mask_ignore)
                if window.output_size != window.size and self._looks_like_padding(values):
                    note(sample, _LIKE_PADDING)
        yield sample

    def _looks_like_padding(self, values: np.ndarray) -> bool:
        """Say whether a mask draws an object in white, which is the default value of padding.

        Beside small class numbers, as in Pascal VOC, 255 already means that a pixel is ignored.
        """
        if self._masks.mask_map is not None or self._masks.mask_ignore != 255:
            return False
        return values.max() == 255 and not ((values > 0) & (values < _LEAST_SHADE)).any()

    def _add_target_image(self, sample: Row, data: bytes, size: Size, window: Window) -> None:
        how = self.pixels

        def choose(own: Size) -> Window:
            targets.check_same_shape(size, own)
            return self.window(own) if how.encode == "keep" else targets.scaled(window, size, own)

        decoded = image.decode(data, choose, how.mode, how.srgb, native=self.native)
        if how.encode == "keep":
            sample[TARGET], (width, height) = data, decoded.original
        else:
            sample[TARGET] = targets.padded(decoded.pixels, window, size, decoded.original)
            height, width = sample[TARGET].shape[:2]
            note(sample, *decoded.losses)
        sample[TARGET_WIDTH], sample[TARGET_HEIGHT] = width, height

    def encode(self, sample: Row) -> None:
        super().encode(sample)
        if self._masks.target == "image" and self.pixels.encode == "keep":
            return
        name, shape = "mask" if self._masks.target == "mask" else TARGET, _shape(sample)
        self.encode_picture(sample, name, self.encoding)
        if _shape(sample) != shape:  # only a target image has a size of its own
            raise RaydataError(
                f"The transform must give a {name} of its image's shape {shape}, "
                f"not {_shape(sample)}."
            )


def _shape(sample: Row) -> tuple[int, int]:
    return sample["height"], sample["width"]


def _upright(found: mask.Values, picture: Picture, sample: Row) -> np.ndarray:
    """Turn a mask or a depth map upright, and note in `sample` what was lost or assumed.

    One with no orientation of its own lies like the stored image, unless its size shows that it
    was drawn on the upright one.
    """
    values, turn, losses = found
    note(sample, *losses)
    size = values.shape[1], values.shape[0]
    if turn == geometry.UPRIGHT and picture.turn.size(size) == picture.original:
        turn = picture.turn
        if turn != geometry.UPRIGHT and size == picture.original:
            note(sample, _TURN_GUESSED)
    if turn.size(size) != picture.original:
        sizes = ("x".join(map(str, each)) for each in (size, picture.original))
        raise BadInput("size_mismatch", "it is {}, and its image {}".format(*sizes))
    return mask.upright(values, turn)
