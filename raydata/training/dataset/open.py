"""`open_dataset` opens shards, or plain video files, as a torch Dataset."""

from collections.abc import Sequence
from typing import Any

from raydata.core.api import implemented_by
from raydata.core.errors import UsageError
from raydata.sources.listing import Source
from raydata.training.augment.view import Normalize, Transform, View
from raydata.training.dataset.base import EpochDataset
from raydata.training.dataset.options import Classes, Filter, Query
from raydata.training.dataset.samples import check_view
from raydata.training.dataset.selection import Paths, Selection
from raydata.training.dataset.shards import ShardDataset
from raydata.training.dataset.split import Split


def _open_dataset(path: Paths | Source, **options: Any) -> EpochDataset:
    view, split, query = View.pick(options), Split.pick(options), Query.pick(options)
    if not isinstance(path, Source):
        has_pictures = view.has_window or view.transform is not None
        selection = Selection(path, query, split, buckets=view.buckets, pictures=has_pictures)
        check_view(selection, view)
        return ShardDataset(selection, view)
    needs_shards = query.filter is not None or query.weights is not None or query.one_caption
    if path.kind != "videos" or needs_shards or not view.decode:
        raise UsageError("Build shards first: only plain video files are read without them.")
    if view.buckets:
        raise UsageError("buckets needs the sizes that shards record: build them first.")
    from raydata.training.dataset.videos import VideoFiles  # reading shards does not need PyAV

    return VideoFiles(path, query, split, view)


@implemented_by(_open_dataset)
def open_dataset(
    path: Paths | Source,
    *,
    columns: Sequence[str] | None = None,
    filter: Filter = None,
    weights: Sequence[float] | None = None,
    split: str | None = None,
    val_fraction: float | None = None,
    split_seed: int = Split.split_seed,
    stratify: bool = False,
    size: int | tuple[int, int] | None = None,
    augment: bool = False,
    scale: tuple[float, float] | None = None,
    ratio: tuple[float, float] | None = None,
    flip: bool = True,
    normalize: Normalize = False,
    clip_len: int | None = None,
    seed: int = View.seed,
    decode: bool = True,
    resize: int | tuple[int, int] | None = None,
    interpolation: str = View.interpolation,
    buckets: bool | str = False,
    bucket_step: int = View.bucket_step,
    transform: Transform | None = None,
    frame_step: int | tuple[int, int] | str | None = None,
    fps: float | None = None,
    short: str | None = None,
    folder_fps: float | None = None,
    classes: Classes = None,
    sample: str | None = None,
    one_caption: bool = False,
) -> EpochDataset:
    """Open one finished dataset, a list of them, or a `VideoFolder` as a torch Dataset of dicts.

    Args:
        path: A dataset's folder, local or in a bucket, or several.
        columns: Read only these.
        filter: Keeps rows by their small columns: a condition such as
            `"label = 'cat' and width > 200"`, or a pyarrow expression.
        weights: Each dataset's share of an epoch.
        split: A stored split. Without any, "train" or "val", by a hash of each row's group.
        val_fraction: The share of the groups in a hashed "val", by default 0.1. If splits are
            stored and "val" is not among them, giving it takes that share out of "train".
        split_seed: Decides the side of each group.
        stratify: A hashed "val" gets that share of each class.
        size: N or (width, height). Each picture is scaled to cover it, and cropped in the centre,
            or with `augment` at random.
        augment: A random resized crop, a flip, and a random start in a clip.
        scale: The least and the most of the area that a random crop takes. By default
            (0.08, 1), and with `buckets` (1, 1). A most above 1 is large-scale jitter: the picture
            is scaled to fit `size` times a factor in this range, then cropped or padded to it.
        ratio: The least and the most width over height of a random crop. By default 3/4 and 4/3
            of that of `size`.
        flip: Whether `augment` mirrors half of the samples.
        normalize: Gives float32: True for ImageNet's statistics, or `(mean, std)`.
        clip_len: The frames to take from a clip; by default all, or 32 of a whole video.
        seed: Of the order, the mixture and the augmentation.
        decode: False gives pictures as their stored bytes.
        resize: Scale the shorter side to this, then crop `size`: from the centre, or with
            `augment` from anywhere.
        interpolation: "bilinear" or "bicubic".
        buckets: True keeps each picture's ratio, at about the area of `size`, and `Loader` makes
            batches of one shape. With a column's name, a batch has one value of that small
            column, or one shape of that tensor, such as "latent".
        bucket_step: The sides of a bucket are multiples of this.
        transform: A pipeline of torchvision's or timm's, a `Views`, or a function of a picture or
            of a sample's dict. It runs after `size` and `augment`, and before `normalize`. Its
            random numbers depend on the sample and the epoch. `explain()` says what runs natively.
        classes: Renumbers `label` and `box_labels` by name, to their places in this list, such as
            `train.classes`. It may also be the path of a dataset, or of a file of names.
        sample: "spread" takes a clip's frames evenly over all of it. With `augment`, each is from
            anywhere in its part.
        one_caption: Of the rows that have the same picture, an epoch takes one, and the next epoch
            another.
        frame_step: Take every Nth frame of a whole video, or draw N from (least, most).
        fps: Take a whole video's frames at this rate.
        short: For a whole video that is shorter than a clip: "pad", "loop" or "fail".
        folder_fps: The frame rate of a `VideoFolder`'s folders of frames.
    """
