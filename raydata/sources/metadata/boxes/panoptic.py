"""COCO's panoptic JSON lists segments, whose pixels are in a PNG file for each image."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.fs as pafs

from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.sources.files import archives, walk
from raydata.sources.listing import SEGMENTS_FILE
from raydata.sources.metadata import lookup
from raydata.sources.metadata.boxes.annotation import Annotation
from raydata.sources.metadata.inputs import companions


def with_files(references: pa.Table, uri: str, each: Sequence[Annotation]) -> pa.Table:
    """Give each reference its PNG, from the folder or zip file that is named as the JSON is."""
    stem = uri.rpartition(".json")[0]
    places = (p for p in (stem, f"{stem}.zip") if storage.info(p).type != pafs.FileType.NotFound)
    if (place := next(places, None)) is None:
        raise UsageError(f"{opt('instances')} needs the PNG files of {uri}, in {stem}/.")
    by_name: dict[str, walk.ListedFile] = {}
    for file in sorted(walk.root(place, archives.members).files, key=lambda file: file.name):
        parts = lookup.normal(file.name).split("/")
        for start in range(len(parts)):
            by_name.setdefault("/".join(parts[start:]), file)
    files = [by_name.get(lookup.normal(one.segments or "")) for one in each]
    for one, found in zip(each, files, strict=True):
        if one.segments and not found:
            one.problem = one.problem or f"there is no {one.segments} in {place}"
    return references.append_column(SEGMENTS_FILE, companions(files))
