"""This decoder turns images and their masks, target images or depth maps into rows."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, Mask, Value
from raydata.columns.raster import TargetRaster
from raydata.columns.targets import TARGET, TARGET_HEIGHT, TARGET_WIDTH, Depth, TargetImage
from raydata.core.errors import BadInput, RaydataError, UsageError, opt
from raydata.core.ledger import Entry, note
from raydata.core.options import Pixels
from raydata.core.raster_options import Rasters
from raydata.core.records import File, Reference, Row
from raydata.decoders import scenes
from raydata.decoders.decoder import SIZE_COLUMNS
from raydata.decoders.images import ImageDecoder, Payload
from raydata.decoders.scenes import OnDisk, Scene
from raydata.media import geometry, image, mask, targets
from raydata.media.geometry import Size, Window
from raydata.media.raster.file import Content, Region
from raydata.media.raster.tiles import within
from raydata.media.raster.values import marker
from raydata.media.raster_files import open_in_parts, whole_file
from raydata.sources.mask_map import Masks
from raydata.sources.pairs import MASK_FILE

Picture = image.Decoded | image.Transcoded
AddTarget = Callable[[Row, Region, Window], None]  # to a sample, from a region of its image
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
    option_groups = (Pixels, Rasters, Masks)

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure(options)
        self._masks = Masks.pick(options)
        self._raw = self.pixels.encode == "raw"

    def _target_columns(self) -> Columns:
        if self._masks.target == "image":
            kind: TargetImage = TargetImage(self.pixels.mode, raw=self._raw)
            kind = kind if self.stores_photos else TargetRaster(raw=self._raw)
            small = {n: Value(t) for n, t in kind.companions.items() if n not in SIZE_COLUMNS}
            return {TARGET: kind, **small}
        if self._masks.target == "depth":
            return {TARGET: Depth(raw=self._raw)}
        return {"mask": Mask(raw=self._raw)}

    def own_columns(self) -> Columns:
        return super().own_columns() | self._target_columns()

    def columns(self, references: pa.Schema) -> Columns:
        taken = set(self._target_columns()).intersection(references.names)
        if taken and not self.reads_scenes:
            raise UsageError(
                f"{opt('target')} makes a column {min(taken)}: rename the table's own."
            )
        return super().columns(references)

    def load(self, reference: Reference) -> Payload:
        payload = self.payload(reference.file, None)
        payload.companion = self.fetched(_mask_file(reference))
        return payload

    def samples(self, reference: Reference, payload: Payload) -> Iterator[Row]:
        add: AddTarget | None = None
        with contextlib.ExitStack() as files:
            for picture in self.pictures(payload):
                sample = self.picture_sample(reference, payload, picture)
                region = picture.tile.box if picture.tile else (0, 0, *picture.original)
                with _naming_the_target(reference), scenes.reading(self.files, payload.companion):
                    add = add or self._open_target(payload.companion, picture, sample, files)
                    add(sample, region, self.stored_window(picture))
                yield sample

    def _open_target(
        self, file: bytes | OnDisk, picture: Picture, first: Row, files: contextlib.ExitStack
    ) -> AddTarget:
        """Open the target of an input whose `first` sample this is. `files` closes it."""
        content, size = scenes.content_of(file), picture.original
        if self._masks.target == "image":
            if not self.reads_scenes:
                return functools.partial(self._add_target_image, whole_file(content), size)
            scene = files.enter_context(contextlib.closing(self.scene(file)))
            targets.check_same_shape(size, scene.file.size)
            return functools.partial(self._add_target_scene, scene, content, size)
        read = self._open_values(content, picture, first, files)
        if self._masks.target == "depth":
            return lambda sample, region, window: sample.update(
                {TARGET: targets.render_depth(read(region), within(window, region))}
            )
        told: set[Entry] = set()  # each counts once for a scene

        def add_mask(sample: Row, region: Region, window: Window) -> None:
            values = read(region)
            sample["mask"] = mask.render(values, within(window, region), self._masks.mask_ignore)
            if window.output_size != window.size and not told and self._looks_like_padding(values):
                told.add(_LIKE_PADDING)
                note(sample, _LIKE_PADDING)

        return add_mask

    def _open_values(
        self, content: Content, picture: Picture, first: Row, files: contextlib.ExitStack
    ) -> Callable[[Region], np.ndarray]:
        """Return a function that reads a region of a mask or a depth map. For tiles, a TIFF or an
        array is not read whole."""
        is_depth, mapping = self._masks.target == "depth", self._masks.mask_map
        indices = not (is_depth or mask.maps_colours(mapping))
        in_parts = picture.tile and picture.turn == geometry.UPRIGHT
        if in_parts and (file := open_in_parts(content, indices=indices)):
            files.callback(file.close)
            _check_size(file.size, picture.original)
            note(first, *mask.losses_of(file, mapping))
            if is_depth:
                return functools.partial(targets.depth_of_region, file)
            return functools.partial(mask.of_region, file, mapping=mapping)
        data = whole_file(content)
        found = targets.decode_depth(data) if is_depth else mask.decode(data, mapping)
        values = _upright(found, picture, first)
        return lambda region: values[region[1] : region[3], region[0] : region[2]]

    def _looks_like_padding(self, values: np.ndarray) -> bool:
        """Say whether a mask draws an object in white, which is the default value of padding.

        Beside small class numbers, as in Pascal VOC, 255 already means that a pixel is ignored.
        """
        if self._masks.mask_map is not None or self._masks.mask_ignore != 255:
            return False
        return values.max() == 255 and not ((values > 0) & (values < _LEAST_SHADE)).any()

    def _add_target_scene(
        self,
        scene: Scene,
        content: Content,
        size: Size,
        sample: Row,
        region: Region,
        window: Window,
    ) -> None:
        own = scene.file.size
        if self.pixels.encode == "keep":
            sample[TARGET], found = content, scene.render((0, 0, *own), geometry.whole(own))
        else:
            region = targets.scaled_region(region, size, own)
            found = scene.render(region, targets.scaled(window, size, own))
            fill = marker(scene.nodata, found.dtype) or 0
            sample[TARGET] = found = targets.padded(found, window, size, own, fill)
            note(sample, *scene.new_losses())
        sample[TARGET_HEIGHT], sample[TARGET_WIDTH] = found.shape[:2]
        self.add_raster_cells(sample, TARGET, found, scene.nodata)

    def _add_target_image(
        self, data: bytes, size: Size, sample: Row, region: Region, window: Window
    ) -> None:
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
        self.encode_picture(sample, name, self.encoding_of(sample, name))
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
    _check_size(size, picture.original, turn)
    return mask.upright(values, turn)


def _check_size(size: Size, wanted: Size, turn: geometry.Turn = geometry.UPRIGHT) -> None:
    if turn.size(size) != wanted:
        sizes = ("x".join(map(str, each)) for each in (size, wanted))
        raise BadInput("size_mismatch", "it is {}, and its image {}".format(*sizes))
