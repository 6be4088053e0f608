"""The `read_*` functions give a source's references as a Ray Dataset."""

import functools
import logging
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from raydata.columns.targets import TARGET, Depth
from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError
from raydata.core.ledger import escaped
from raydata.decoders.decoder import decoder_for
from raydata.pipeline import shard_sizes
from raydata.pipeline.ray import cluster
from raydata.ray_data.blocks import USUAL_VALUES, Origin
from raydata.sources.folders import Classes, Lists
from raydata.sources.images import ImageFolder
from raydata.sources.listing import Source, carried_columns, labelled, object_columns
from raydata.sources.pairs import MASK_FILE, PairFolders
from raydata.sources.urls import Names, UrlTable
from raydata.sources.videos import VideoFolder
from raydata.store.layout import Layout
from raydata.store.plan import regrouped


def read_task(read: Callable[[], Iterable[pa.Table]], rows: int | None) -> ray.data.ReadTask:
    unknown = {"size_bytes": None, "input_files": None, "exec_stats": None}
    return ray.data.ReadTask(read, BlockMetadata(num_rows=rows, **unknown))


def _block(held: ray.ObjectRef) -> Iterable[pa.Table]:
    yield ray.get(held)


class References(ray.data.Datasource):
    """The listing waits in the object store, which spills to disk, and not in the driver."""

    def __init__(self, blocks: Iterable[pa.Table]) -> None:
        super().__init__()
        self.blocks = [(ray.put(block), len(block)) for block in blocks]

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, **_: Any) -> list[ray.data.ReadTask]:
        return [read_task(functools.partial(_block, held), rows) for held, rows in self.blocks]


def _read(
    source_type: Callable[..., Source],
    *paths: Any,
    limit: int | None,
    shuffle: int | None,
    **options: Any,
) -> ray.data.Dataset:
    source: Any = source_type(*paths, **options)
    listing = source.scan(Layout(limit=limit, shuffle=shuffle))
    cluster.connect()
    kind = decoder_for(source.kind)
    if kind.uneven:
        blocks = shard_sizes.cut(listing.references(), kind({}))
    else:
        blocks = regrouped(listing.references(), 4 * kind.shard_sizes[0])
    references = References(labelled(block, listing.classes) for block in blocks)
    if not references.blocks:
        raise UsageError(f"Found no inputs in {', '.join(source.paths[:3])}.")
    # With no CPU of their own, these tasks run even when an actor pool holds every one.
    dataset = ray.data.read_datasource(
        references, num_cpus=0, override_num_blocks=len(references.blocks), concurrency=1
    )
    schema = labelled(listing.no_references(), []).schema
    carried = listing.typed(carried_columns(schema) | object_columns(schema))
    if MASK_FILE in schema.names:  # the decoder may make a target, whose columns show its kind
        carried.setdefault(TARGET, Depth())
    if getattr(source.options, "multi", False):
        carried = listing.typed(kind({}).columns(schema))
    for entry in listing.ledger:
        logging.getLogger("raydata").warning("%s.", escaped(f"{source.paths[0]}: {entry}"))
    columns = USUAL_VALUES | carried
    Origin(listing.classes, columns, blank_labels=True, ledger=listing.ledger).attach(dataset)
    return dataset


@implemented_by(functools.partial(_read, ImageFolder))
def read_images(
    *paths: storage.PathLike,
    classes: Classes = None,
    list: Lists = None,
    class_depth: int | None = None,
    path_col: str | None = None,
    label_col: str | None = None,
    caption_col: str | None = None,
    group_col: str | None = None,
    split_col: str | None = None,
    label_type: str | None = None,
    boxes: storage.PathLike | None = None,
    box_frame: str | None = None,
    box_format: str | None = None,
    instances: bool = False,
    keypoints: bool = False,
    multi: bool = False,
    limit: int | None = None,
    shuffle: int | None = None,
) -> ray.data.Dataset:
    """Return references to the images of `ImageFolder`, with its arguments, for `DecodeImages`.

    `shuffle` is a seed that permutes them, and `limit` takes the first so many.
    """


@implemented_by(functools.partial(_read, PairFolders))
def read_pairs(
    images: storage.PathLike,
    masks: storage.PathLike,
    *,
    mask_suffix: str | None = None,
    image_suffix: str | None = None,
    classes: Classes = None,
    list: Lists = None,
    class_depth: int | None = None,
    path_col: str | None = None,
    label_col: str | None = None,
    caption_col: str | None = None,
    group_col: str | None = None,
    split_col: str | None = None,
    label_type: str | None = None,
    limit: int | None = None,
    shuffle: int | None = None,
) -> ray.data.Dataset:
    """Return references to the pairs of `PairFolders`, with its arguments, for `DecodeImages`.

    `shuffle` is a seed that permutes them, and `limit` takes the first so many.
    """


@implemented_by(functools.partial(_read, VideoFolder))
def read_videos(
    *paths: storage.PathLike,
    classes: Classes = None,
    list: Lists = None,
    class_depth: int | None = None,
    path_col: str | None = None,
    label_col: str | None = None,
    caption_col: str | None = None,
    group_col: str | None = None,
    split_col: str | None = None,
    label_type: str | None = None,
    per_class: int | None = None,
    frame_pattern: str | None = None,
    no_spans: bool = False,
    limit: int | None = None,
    shuffle: int | None = None,
) -> ray.data.Dataset:
    """Return references to the videos of `VideoFolder`, with its arguments, for `DecodeClips`.

    `shuffle` is a seed that permutes them, and `limit` takes the first so many.
    """


@implemented_by(functools.partial(_read, UrlTable))
def read_urls(
    *paths: storage.PathLike,
    url_col: str | None = None,
    caption_col: str | None = None,
    image_col: str | None = None,
    label_col: str | None = None,
    hash_col: str | None = None,
    bbox_col: str | None = None,
    keep_cols: Names = None,
    column_names: Names = None,
    label_type: str | None = None,
    group_col: str | None = None,
    split_col: str | None = None,
    videos: bool = False,
    no_spans: bool = False,
    box_format: str | None = None,
    limit: int | None = None,
    shuffle: int | None = None,
    multi: bool = False,
) -> ray.data.Dataset:
    """Return references to the rows of `UrlTable`, with its arguments, for `DecodeImages`, or
    with `videos` for `DecodeClips`.

    `shuffle` is a seed that permutes them, and `limit` takes the first so many.
    """
