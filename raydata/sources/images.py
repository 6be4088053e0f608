"""Folders of images."""

from raydata.columns.boxes import BOX_TYPES
from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import UsageError, opt
from raydata.sources.files import suffixes
from raydata.sources.folders import Classes, FolderSource, Lists, OtherFiles, entries, with_suffix
from raydata.sources.listing import Listing
from raydata.sources.metadata import sidecars
from raydata.sources.metadata.classes import class_numbers
from raydata.sources.metadata.voc_lists import apply_voc_lists
from raydata.store.layout import Layout

BOX_FRAMES = ("stored", "upright")


class ImageFolder(FolderSource):
    """Images in folders, globs, bucket prefixes, and tar or zip files.

    Folders give classes and splits. A `.txt` file with an image's name holds its caption, and a
    `.cls` file its label. Hugging Face's metadata files are read where they lie.

    Args:
        classes: Fixes the label map, from names, a file or another dataset.
        list: A table, or several, that names the files to take.
        class_depth: Which folder below a source is the class: 1 is the first, -1 the one that
            holds the image, and 0 none. By default, the first that is no split and no wrapper.
        path_col: The table's column of files.
        label_col: Its column of labels.
        caption_col: Its column of captions.
        group_col: Its column of patients, scenes or the like, which a hashed split keeps whole.
        split_col: Its column of splits.
        label_type: Whether labels are a "class", a "number" or "multi". By default, as they look.
        boxes: A COCO JSON file, or a folder of COCO, Pascal VOC or YOLO annotations.
        box_frame: Whether boxes were drawn on a photo as it is "stored", or turned "upright".
    """

    kind = "images"
    noun = "images"

    @public
    def __init__(
        self,
        *paths: storage.PathLike | list[storage.PathLike],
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
    ) -> None:
        super().__init__(
            *paths,
            classes=classes,
            list=list,
            class_depth=class_depth,
            path_col=path_col,
            label_col=label_col,
            caption_col=caption_col,
            group_col=group_col,
            split_col=split_col,
            label_type=label_type,
        )
        if box_frame is not None and (boxes is None or box_frame not in BOX_FRAMES):
            raise UsageError(
                f"{opt('box_frame')} goes with {opt('boxes')}, and is {' or '.join(BOX_FRAMES)}."
            )
        if boxes is not None and (label_col or label_type or class_depth):
            raise UsageError(
                f"With {opt('boxes')}, the classes are those of the boxes, and of nothing else."
            )
        self._boxes = None if boxes is None else storage.locate(boxes)
        self._box_frame = box_frame
        if self._boxes:
            self.kind = "boxes"

    def scan(self, layout: Layout) -> Listing:
        self.check_reading({"boxes": self._boxes})
        others = OtherFiles()
        found = with_suffix(entries(self.paths, self._members), suffixes.IMAGES, others.add)
        inputs = self._inputs(found, others)
        if self._boxes:
            from raydata.sources.metadata.boxes.attach import (
                apply_boxes,  # YAML and XML slow the start
            )

            apply_boxes(inputs, self._boxes, class_numbers(self._classes), self._box_frame)
        elif 2 * inputs.passed_over[".xml"] > len(inputs.table):
            inputs.warnings.append("if the .xml files hold Pascal VOC's boxes, --boxes reads them")
        if self.listing_version > 1 and len(self.paths) == 1:
            apply_voc_lists(inputs, self.paths[0], "Main")
        sidecars.add_captions(inputs, beware_of_boxes=self.listing_version > 1)
        self._describe(inputs, reserved=BOX_TYPES if self._boxes else ())
        return self._listing(inputs).arranged(layout)
