"""The registry has every column type, by the name that manifests give it."""

from typing import Any

import pyarrow as pa

from raydata.columns.array import Array
from raydata.columns.audio import Audio
from raydata.columns.base import Columns, ColumnType
from raydata.columns.boxes import BoxAreas, Boxes, BoxFlags, BoxIds, BoxLabels, ToOriginal
from raydata.columns.clip import Clip
from raydata.columns.h264 import H264Clip
from raydata.columns.image import Image
from raydata.columns.images import Images
from raydata.columns.instances import Instances
from raydata.columns.keypoints import Keypoints
from raydata.columns.mask import Mask
from raydata.columns.opaque import Bytes
from raydata.columns.raster import BandMoments, Raster, TargetRaster
from raydata.columns.roles import (
    DuplicateGroup,
    DuplicateIn,
    DuplicateOf,
    Group,
    LabelSet,
    Number,
    PerceptualHash,
    SplitName,
)
from raydata.columns.targets import Depth, TargetImage
from raydata.columns.tensor import Tensor
from raydata.columns.value import Caption, Integers, Json, Key, Label, Value
from raydata.columns.video import Video
from raydata.core.errors import RaydataError

TYPES: dict[str, type[ColumnType]] = {
    kind.name: kind
    for kind in (
        *(Image, Mask, Clip, H264Clip, TargetImage, Depth, Tensor, Bytes, Value, Key, Caption),
        *(Label, LabelSet, Number, SplitName, Group),
        *(Boxes, BoxLabels, BoxFlags, BoxIds, BoxAreas, ToOriginal, Instances, Keypoints),
        *(Raster, TargetRaster, BandMoments),
        *(Images, Json, Video, Audio, Array, Integers),
        *(PerceptualHash, DuplicateOf, DuplicateIn, DuplicateGroup),
    )
}


def columns_to_json(columns: Columns) -> dict[str, Any]:
    return {name: kind.to_json() for name, kind in columns.items()}


def columns_from_json(stored: dict[str, Any], schema: pa.Schema) -> Columns:
    columns = {}
    for field in schema:
        if (name := stored[field.name]["type"]) not in TYPES:
            raise RaydataError(
                f"The column {field.name} has the type {name}, which this raydata does not "
                "know: upgrade raydata."
            )
        columns[field.name] = TYPES[name].from_json(stored[field.name], field.type)
    return columns
