"""`ImageFolder` lists folders of images."""

from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.sources.files.entries import entries
from raydata.sources.folders import FolderSource, with_suffix
from raydata.sources.metadata import multi
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.options import Classes, ImageOptions, Lists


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
        label_type: Whether labels are a "class", a "number" or "multi"; by default, as they look.
            With "none", the rows have no `label`.
        boxes: A COCO JSON file, or a folder of COCO, Pascal VOC or YOLO annotations.
        box_frame: Whether boxes were drawn on a photo as it is "stored", or turned "upright".
        box_format: Whether a table's `objects.bbox` is "xywh" or "xyxy". "none" stores it as it is.
        instances: Also store a mask for each box, from its outline or its panoptic segment.
        keypoints: Also store each box's keypoints.
        multi: A row has 0 or more pictures, in `images`. It is a row of `list`, such as a
            conversation, or else the files whose names are the same up to their first dot.
    """

    options: ImageOptions
    option_group = ImageOptions

    @implemented_by(FolderSource.__init__)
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
        box_format: str | None = None,
        instances: bool = False,
        keypoints: bool = False,
        multi: bool = False,
    ) -> None: ...

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "boxes" if self.options.boxes else "multi" if self.options.multi else "images"

    def find(self, inputs: Inputs) -> None:
        files = entries(self.paths, inputs.members_of)
        self.take(inputs, with_suffix(files, self.image_suffixes, inputs.pass_over))

    def describe(self, inputs: Inputs) -> None:
        (multi.describe if self.options.multi else super().describe)(inputs)
