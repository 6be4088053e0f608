"""These are the options of the sources. Each field is also a flag of the source's command."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.core.options import Options, option

Classes = storage.PathLike | Iterable[str] | None
Lists = storage.PathLike | Sequence[storage.PathLike] | None
Names = str | Sequence[str] | None
_NO_SPANS = "take whole videos, though a table has start and end columns"


def _column(help: str, **rules: Any) -> Any:
    return option(None, help, str, metavar="NAME", **rules)


def _listed(help: str, kind: type = str, default: Any = None, **rules: Any) -> Any:
    """Declare an option that shows in the listing. A later run compares that with the dataset
    input by input, so the manifest need not record the option."""
    return option(default, help, kind, recorded=False, **rules)


def _label_type(**rules: Any) -> Any:
    text = (
        "whether labels are classes, targets or several a row; none gives no column of labels "
        "(default: as they look)"
    )
    return option(None, text, str, choices=("class", "number", "multi", "none"), **rules)


def _multi() -> Any:
    return option(False, "each row has 0 or more pictures, in `images`", recorded="if set")


def _refuse_together(options: Options, name: str, others: Iterable[str]) -> None:
    for other in others:
        if getattr(options, name) and getattr(options, other):
            raise UsageError(f"{opt(other)} does not go with {opt(name)}.")


def _check_no_labels(options: Options, others: Iterable[str]) -> None:
    given = [name for name in others if getattr(options, name)]
    if given and vars(options)["label_type"] == "none":
        raise UsageError(f"{opt(given[0])} gives labels, and {opt('label_type')} is none.")


def _box_format(**rules: Any) -> Any:
    text = (
        "how a column objects writes its boxes: a corner and a size, or two corners; none stores "
        "the column as it is (default: xywh)"
    )
    return option(None, text, str, choices=("xywh", "xyxy", "none"), **rules)


def _group_col() -> Any:
    return _column("a column, such as a patient, that no hashed split cuts")


def _split_col() -> Any:
    return _column("the column of splits (default: split)")


@dataclass(frozen=True)
class FolderOptions(Options):
    """How files get their labels, captions and splits."""

    classes: Any = _listed("fix the label map", object, metavar="FILE|DATASET")
    class_depth: int | None = _listed(
        "which folder below a source is the class: -1 is the last, and 0 none "
        "(default: the first that is no split and no wrapper)",
        int,
    )
    list: Any = _listed(
        "take the inputs that a table names; repeat it for several tables",
        object,
        metavar="TABLE",
        repeated=True,
    )
    path_col: str | None = _listed(
        "the column that names the files (default: path, file, image, id and the like)",
        metavar="NAME",
    )
    label_col: str | None = _listed(
        "the column of labels (default: label, class or category), or several of 0 and 1",
        metavar="NAME",
    )
    caption_col: str | None = _listed(
        "the column of captions (default: caption or text)", metavar="NAME"
    )
    label_type: str | None = _label_type(recorded=False)
    group_col: str | None = _group_col()
    split_col: str | None = _split_col()

    def _validate(self) -> None:
        _check_no_labels(self, ("classes", "class_depth", "label_col"))
        if self.classes is not None and not isinstance(self.classes, str | os.PathLike):
            self._set("classes", [*self.classes])
        tables = [self.list] if isinstance(self.list, str | os.PathLike) else self.list or ()
        self._set("list", [storage.locate(path) for path in tables] or None)


@dataclass(frozen=True)
class ImageOptions(FolderOptions):
    """How images get their labels, captions, splits and boxes."""

    boxes: Any = _listed("COCO JSON, YOLO text or VOC XML", object, metavar="FILE|DIR")
    box_frame: str | None = _listed(
        "whether boxes were drawn before a photo's EXIF turn or after it "
        "(default: stored, unless their size shows otherwise; upright for YOLO)",
        choices=("stored", "upright"),
    )
    box_format: str | None = _box_format(recorded=False)
    instances: bool = option(
        False, "also store a mask for each of the objects in --boxes", recorded="if set"
    )
    keypoints: bool = option(False, "also store their keypoints", recorded="if set")
    multi: bool = _multi()

    def _validate(self) -> None:
        super()._validate()
        _refuse_together(self, "multi", ("boxes", "box_format"))
        if self.boxes is None:
            if self.instances or self.keypoints:
                name = "instances" if self.instances else "keypoints"
                raise UsageError(f"{opt(name)} goes with {opt('boxes')}, which names their file.")
            if self.box_frame and not self.box_format:
                raise UsageError(
                    f"{opt('box_frame')} goes with {opt('boxes')} or {opt('box_format')}."
                )
        elif self.label_col or self.label_type or self.class_depth:
            raise UsageError(
                f"With {opt('boxes')}, the classes are those of the boxes, and of nothing else."
            )
        else:
            self._set("boxes", storage.locate(self.boxes))


@dataclass(frozen=True)
class PairOptions(FolderOptions):
    """How images are paired, and get their labels, captions and splits."""

    mask_suffix: str | None = _listed("ends a mask's name (default: none or _mask)")
    image_suffix: str | None = _listed("ends an image's name, and not its mask's")


@dataclass(frozen=True)
class VideoOptions(FolderOptions):
    """Which videos are taken, and how they get their labels, captions and splits."""

    per_class: int | None = _listed("the first N videos of each class", int, low=1)
    frame_pattern: str | None = _listed("which images of a folder are its frames", metavar="GLOB")
    no_spans: bool = _listed(_NO_SPANS, bool, False)

    def _validate(self) -> None:
        super()._validate()
        if self.frame_pattern == "" or "/" in (self.frame_pattern or ""):
            raise UsageError(
                f"{opt('frame_pattern')} must be a pattern for file names, such as 'img_*.jpg', "
                f"not {self.frame_pattern!r}."
            )


@dataclass(frozen=True)
class UrlOptions(Options):
    """What the tables' columns hold."""

    url_col: str | None = _column("the column of URLs (default: url, image_url, img_url or link)")
    caption_col: str | None = _column("the column of captions (default: caption, text or alt_text)")
    image_col: str | None = _column(
        "a Parquet column that holds the images' bytes, in place of URLs"
    )
    label_col: str | None = _column("a column of labels (default with --image-col: label)")
    hash_col: str | None = _column(
        "check each download against this column's MD5, SHA-1, SHA-256 or SHA-512"
    )
    bbox_col: str | None = _column(
        "blur this column's boxes: left, top, right, bottom, from 0 to 1"
    )
    keep_cols: Any = option(
        None, "the further columns to store (default: all)", object, metavar="A,B"
    )
    column_names: Any = option(
        None, "the columns of a table that has no header", object, metavar="A,B"
    )
    label_type: str | None = _label_type()
    group_col: str | None = _group_col()
    split_col: str | None = _split_col()
    box_format: str | None = _box_format(recorded="if set")
    videos: bool = _listed(
        "the URLs are of videos; then --max-bytes is 1 GiB, --connections is 8, "
        "and --timeout starts again after each 256 KiB",
        bool,
        False,
    )
    no_spans: bool = _listed(_NO_SPANS, bool, False)
    multi: bool = _multi()

    def _validate(self) -> None:
        _check_no_labels(self, ["label_col"])
        _refuse_together(self, "multi", ("videos", "hash_col", "bbox_col", "box_format"))
        if self.videos and (self.image_col or self.bbox_col):
            name = "image_col" if self.image_col else "bbox_col"
            raise UsageError(f"{opt(name)} is for images, so it does not go with {opt('videos')}.")
        if self.no_spans and not self.videos:
            raise UsageError(f"{opt('no_spans')} goes with {opt('videos')}.")
        for name in ("keep_cols", "column_names"):
            if isinstance(given := getattr(self, name), str):
                given = filter(None, map(str.strip, given.split(",")))
            self._set(name, None if given is None else list(given))
