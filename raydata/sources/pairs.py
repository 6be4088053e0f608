"""`PairFolders` lists a folder of images, and a folder of their masks or other targets."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError, opt
from raydata.sources.files import walk
from raydata.sources.files.entries import Entry, entries
from raydata.sources.folders import FolderSource, with_suffix
from raydata.sources.metadata.inputs import Inputs, companions, kind_of
from raydata.sources.options import Classes, Lists, PairOptions

MASK_FILE = "__mask"  # or any other target
_ARRAYS = {".npy", ".pfm"}  # masks and depth maps, where a folder has no pictures


class Naming(NamedTuple):
    """A naming is what ends an image's name, and what may end that of its mask instead."""

    image: str
    masks: tuple[str, ...]

    def stem(self, image: Entry) -> str:
        stem = walk.stem(image.key)
        return stem[: len(stem) - len(self.image)]


USUAL = Naming("", ("", "_mask"))  # Pascal VOC's and Carvana's
_CITYSCAPES = Naming("_leftImg8bit", ("_gtFine_labelIds", "_gtCoarse_labelIds"))


class PairFolders(FolderSource):
    """Images and their masks, or other targets, paired by relative names without extensions.

    `image_suffix` and `mask_suffix` are what ends the two names after the part that they share.
    Those of Pascal VOC, Carvana and Cityscapes need not be given. The other arguments are as for
    ImageFolder.
    """

    kind = "pairs"
    options: PairOptions
    option_group = PairOptions

    @implemented_by(FolderSource.__init__)
    def __init__(
        self,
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
    ) -> None: ...

    def find(
        self, inputs: Inputs, members: walk.Members | None = None, usual: Naming | None = None
    ) -> None:
        """Pair the files. The `usual` naming holds where the user gives no suffix."""
        images, masks, naming = self._files(inputs, members or inputs.members_of, usual)
        by_name: defaultdict[str, list[Entry]] = defaultdict(list)
        for mask in masks:
            by_name[_name(mask)].append(mask)
        paired: dict[str, walk.ListedFile] = {}
        wanted: set[str] = set()

        def with_masks() -> Iterator[Entry]:
            for image in images:
                names = [naming.stem(image) + suffix for suffix in naming.masks]
                found = [mask for name in names for mask in by_name.get(name.casefold(), ())]
                exact = [mask for mask in found if mask.key.startswith(naming.stem(image))]
                wanted.update(mask.key for mask in found)
                problem = image.file.problem or _problem(names, exact or found)
                if not problem:
                    paired[image.key] = (exact or found)[0].file
                yield image._replace(file=image.file._replace(problem=problem))

        self.take(inputs, with_masks())
        if naming.image == _CITYSCAPES.image:  # its folders are cities
            inputs.class_depth = 0
        if not wanted:
            raise UsageError(
                f"No mask is named like an image ({min(images).key}, {min(masks).key}); give "
                f"{opt('mask_suffix')} or {opt('image_suffix')}."
            )
        if naming.masks == _CITYSCAPES.masks:
            inputs.interpretation["masks"] = "Cityscapes' labelIds (--mask-suffix chooses others)"
        inputs.passed_over["masks without an image"] = len(masks) - len(wanted)
        inputs.set(MASK_FILE, companions([paired.get(key) for key in inputs.keys]))

    def _files(
        self, inputs: Inputs, members: walk.Members, usual: Naming | None
    ) -> tuple[list[Entry], list[Entry], Naming]:
        image_path, mask_path = self.paths
        rest: list[Entry] = []
        wanted = self.image_suffixes
        images = [*with_suffix(entries([image_path], members), wanted, inputs.pass_over)]
        masks = [*with_suffix(entries([mask_path], members), wanted, rest.append)]
        usual, given = usual or _usual_naming(images, masks), self.options
        naming = Naming(
            usual.image if given.image_suffix is None else given.image_suffix,
            usual.masks if given.mask_suffix is None else (given.mask_suffix,),
        )
        if image_path == mask_path:  # then only the suffixes tell them apart
            endings = tuple(suffix.casefold() for suffix in naming.masks if suffix)
            is_bare = bool(naming.image) and "" in naming.masks
            masks = [
                mask
                for mask in masks
                if _name(mask).endswith(endings)
                or (is_bare and not _name(mask).endswith(naming.image.casefold()))
            ]
        # One folder may also lie inside the other.
        is_inside = image_path.startswith(mask_path + "/")
        inner, outer = (images, masks) if is_inside else (masks, images)
        taken = {entry.file.place for entry in inner}
        outer[:] = [entry for entry in outer if entry.file.place not in taken]
        if not masks:
            masks = [entry for entry in rest if walk.suffix(entry.key) in _ARRAYS]
            rest = [entry for entry in rest if walk.suffix(entry.key) not in _ARRAYS]
        if image_path != mask_path:
            inputs.passed_over.update(kind_of(entry.key) for entry in rest)
        if images and not masks:
            raise UsageError(f"Found no masks in {mask_path}.")
        named = [image for image in images if _ends_with(image, naming.image)]
        if images and not named:
            raise UsageError(
                f"No image's name ends with {opt('image_suffix')} {naming.image}, as in "
                f"{min(images).key}."
            )
        inputs.passed_over["images without the suffix"] = len(images) - len(named)
        return named, masks, naming


def _usual_naming(images: list[Entry], masks: list[Entry]) -> Naming:
    is_city = any(f"{_CITYSCAPES.image}." in image.key for image in images)
    has_labels = is_city and any("_gtFine_" in m.key or "_gtCoarse_" in m.key for m in masks)
    return _CITYSCAPES if has_labels else USUAL


def _problem(names: list[str], masks: list[Entry]) -> tuple[str, str] | None:
    if len(masks) == 1:
        return masks[0].file.problem
    if masks:
        return "ambiguous", f"several masks fit: {', '.join(sorted(m.key for m in masks))}"
    return "missing_mask", f"there is no {' or '.join(f'{name}.*' for name in names)}"


def _ends_with(entry: Entry, ending: str) -> bool:
    return _name(entry).endswith(ending.casefold()) or entry.key.endswith("/")


def _name(entry: Entry) -> str:
    return walk.stem(entry.key).casefold()
