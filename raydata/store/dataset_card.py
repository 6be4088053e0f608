"""A hidden file tells Hugging Face `datasets` which columns are pictures, and the classes.

A shard cannot say that itself: its pictures are plain bytes, and an append adds classes.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from raydata.columns import Caption, ClassList, Clip, ColumnType, Label, Tensor, first_of
from raydata.columns.clip import FileClip
from raydata.columns.images import Images
from raydata.columns.picture import Picture
from raydata.columns.raster import Raster
from raydata.columns.targets import Depth
from raydata.core import storage
from raydata.store.formats.base import ShardSpec
from raydata.store.formats.webdataset import blob_ending, is_array
from raydata.store.job import Job

CARD = ".huggingface.yaml"
_HEADER = "# Written by raydata. Remove this line to keep changes of your own.\n"
_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}
_NAMES |= {"date32[day]": "date32", "date64[ms]": "date64"}
Feature = dict[str, Any]


class _NoFeature(Exception):
    """Hugging Face is left to infer the columns."""


def write_card(folder: storage.Folder, job: Job) -> None:
    """Describe the job's shards, unless the user has a file of that name."""
    with contextlib.suppress(FileNotFoundError):
        if not storage.read_bytes(folder.path(CARD)).startswith(_HEADER.encode()):
            return
    try:
        features = _FEATURES.get(job.spec.format, _none)(job.spec, job.classes)
    except _NoFeature:
        folder.delete(CARD)
        return
    card = {"dataset_info": {"features": _named(features)}}
    folder.write(CARD, (_HEADER + _as_yaml(card)).encode())


def _as_yaml(card: dict[str, Any]) -> str:
    import yaml  # which slows every command's start

    return yaml.dump(card, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)


def _none(spec: ShardSpec, classes: list[str]) -> dict[str, Feature]:
    raise _NoFeature


def _of_parquet(spec: ShardSpec, classes: list[str]) -> dict[str, Feature]:
    return {name: _column(kind, classes) for name, kind in spec.columns.items()}


def _of_tars(spec: ShardSpec, classes: list[str]) -> dict[str, Feature]:
    if spec.encode is None:  # the members' names vary
        raise _NoFeature
    features = {}
    for name in spec.blobs:
        kind = spec.columns[name]
        features[blob_ending(spec, name)] = _member(kind)
    if (label := first_of(spec.columns, Label)) and _has_names(spec.columns[label], classes):
        features["cls"] = _classes(classes)
    text = {"dtype": "string"}
    if first_of(spec.columns, Caption):
        features["txt"] = text
    small = {name: _plain(spec.columns[name].arrow_type, in_json=True) for name in spec.small}
    return features | {"json": {"struct": _named(small)}, "__key__": text, "__url__": text}


_FEATURES: dict[str, Callable[[ShardSpec, list[str]], dict[str, Feature]]] = {
    "parquet": _of_parquet,
    "webdataset": _of_tars,
}


def _named(features: dict[str, Feature]) -> list[Feature]:
    return [{"name": name, **feature} for name, feature in features.items()]


def _has_names(kind: ColumnType, classes: list[str]) -> bool:
    is_label = isinstance(kind, Label) and pa.types.is_integer(kind.arrow_type)
    return bool(classes) and (is_label or isinstance(kind, ClassList))


def _classes(classes: list[str]) -> Feature:
    return {"dtype": {"class_label": {"names": list(classes)}}}


def _column(kind: ColumnType, classes: list[str]) -> Feature:
    if isinstance(kind, Images):
        return {"list": {"dtype": "image"}}
    if isinstance(kind, Clip):
        return {"dtype": "video" if isinstance(kind, FileClip) else "binary"}
    if isinstance(kind, Picture) and not (kind.raw or isinstance(kind, Raster)):
        return {"dtype": "image"}
    if _has_names(kind, classes):
        return {"list": _classes(classes)} if isinstance(kind, ClassList) else _classes(classes)
    return _plain(kind.arrow_type)


def _member(kind: ColumnType) -> Feature:
    if isinstance(kind, Images):  # the files, end to end
        return {"dtype": "binary"}
    return _array(kind) if is_array(kind) else _column(kind, [])


def _array(kind: ColumnType) -> Feature:
    if isinstance(kind, Tensor):
        dtype, axes = kind.dtype.name, len(kind.shape)
    elif isinstance(kind, Raster):  # each row has a type of its own
        raise _NoFeature
    else:
        dtype = "float32" if isinstance(kind, Depth) else "uint16" if kind.is_overlay else "uint8"
        axes = 4 if isinstance(kind, Clip) else 3
    feature: Feature = {"dtype": dtype}
    for _ in range(axes):
        feature = {"list": feature}
    return feature


def _plain(kind: pa.DataType, in_json: bool = False) -> Feature:
    types = pa.types
    if isinstance(kind, pa.FixedShapeTensorType | pa.JsonType):
        return _plain(kind.storage_type, in_json)
    if types.is_dictionary(kind):
        return _plain(kind.value_type, in_json)
    if types.is_struct(kind):
        return {"struct": _named({field.name: _plain(field.type, in_json) for field in kind})}
    if types.is_map(kind) or isinstance(kind, pa.BaseExtensionType):
        raise _NoFeature
    if types.is_nested(kind):
        length = {"length": kind.list_size} if types.is_fixed_size_list(kind) else {}
        return {"list": _plain(kind.value_type, in_json), **length}
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    if in_json and not is_number:
        return {"dtype": "string"}
    if types.is_fixed_size_binary(kind):
        return {"dtype": "binary"}
    return {"dtype": _NAMES.get(str(kind), str(kind))}
