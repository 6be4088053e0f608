"""Small captioned datasets to annotate, and their columns by key."""

import raydata
from raydata import ImageFolder
from support.pictures import photo_folder, put


def captioned(root):
    photo_folder(root, each=4)
    for path in list(root.glob("*/*.jpg")):
        put(path.with_suffix(".txt"), f"a {path.parent.name}")
    return root


def build(root, out, **options):
    options = {"size": 32, "shard_size": 3, "workers": 0, **options}
    raydata.build(ImageFolder(root), out, **options)
    return out


def annotate(out, stage=None, **options):
    return raydata.annotate(out, stage, **{"workers": 0, **options})


def rows(out, **options):
    data = raydata.open_dataset(out, **options)
    return {sample["key"]: sample for sample in map(data.__getitem__, range(len(data)))}


def column(out, name):
    return {key: row[name] for key, row in rows(out, columns=["key", name]).items()}
