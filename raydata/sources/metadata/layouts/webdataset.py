"""In a WebDataset tar, a sample's key ends at the first dot of its members' names.

So `0.left.png`, `0.right.png` and `0.cls` are two views of one scene, and their label.
"""

import pyarrow as pa

from raydata.columns import Group
from raydata.sources.files import walk
from raydata.sources.metadata.inputs import Inputs, sample_key
from raydata.sources.metadata.layouts import MetadataLayout

_GROUP = "sample"


def read(inputs: Inputs) -> None:
    if inputs.table["inside"].null_count == len(inputs.table):
        return
    tars = zip(inputs.keys, inputs.table["source"].to_pylist(), strict=True)
    members = {key: source for key, source in tars if walk.suffix(source) == ".tar"}
    samples = {key: sample_key(key) for key in members}
    if not _are_views(samples, inputs) or not inputs.corrects(
        "ended the keys of WebDataset samples at their last dot"
    ):
        return
    inputs.samples = samples
    if len(set(samples.values())) < len(samples) and not inputs.options.group_col:
        # By the tar's name, which a second source does not change as it does the keys.
        groups = {k: f"{_base(members[k])}/{_base(sample)}" for k, sample in samples.items()}
        inputs.set(_GROUP, pa.array((groups.get(key, key) for key in inputs.keys), pa.string()))
        inputs.types[_GROUP] = Group()
        inputs.interpretation["groups"] = "the samples of the tars, whose keys end at the first dot"


LAYOUT = MetadataLayout(read, order=5)


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _are_views(samples: dict[str, str], inputs: Inputs) -> bool:
    """Tell `0.left.png` from `cat.0.jpg`: a sample has a file of its own, or few fields recur."""
    dotted = {key: sample for key, sample in samples.items() if sample != walk.stem(key)}
    described = {walk.stem(key) for key, file in inputs.others.items() if file.is_in_tar}
    if not described.isdisjoint(dotted.values()):
        return True
    fields, keys = {key.removeprefix(s) for key, s in dotted.items()}, set(samples.values())
    return bool(dotted) and len(fields) <= len(keys) < len(samples)
