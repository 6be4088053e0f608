"""Pascal VOC gives splits in `ImageSets/TASK/train.txt` and its kin, beside `JPEGImages`."""

import pyarrow as pa

from raydata.core import storage
from raydata.sources.files import walk
from raydata.sources.files.text import read_text
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout

_SPLITS = ("test", "val", "train", "trainval")  # an image is in the first that lists it


def read(inputs: Inputs) -> None:
    (source, *more), kind = inputs.source.paths, inputs.source.kind
    if kind == "videos" or (more and kind != "pairs"):
        return
    task = "Segmentation" if kind == "pairs" else "Main"
    above, _, name = source.rpartition("/")
    folder = f"{above if name == 'JPEGImages' else source}/ImageSets/{task}"
    first = inputs.table["key"][0].as_py()
    if name != "JPEGImages" and not first.startswith("JPEGImages/"):
        return
    lists = [split for split in _SPLITS if storage.info(f"{folder}/{split}.txt").is_file]
    split_of: dict[str, str] = {}
    for split in lists:
        for words in filter(None, map(str.split, read_text(f"{folder}/{split}.txt").splitlines())):
            split_of.setdefault(words[0], "train" if split == "trainval" else split)
    names = [split_of.get(walk.stem(key.rpartition("/")[2])) for key in inputs.keys]
    if any(names):
        inputs.set_splits(pa.array(names, pa.string()), f"the lists in ImageSets/{task}")


LAYOUT = MetadataLayout(read, order=30)
