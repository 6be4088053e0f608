"""A `.txt` file with an input's name holds its caption."""

import itertools
import re

import pyarrow as pa

from raydata.sources.files import contents, walk
from raydata.sources.listing import CAPTION_FILE
from raydata.sources.metadata.inputs import Inputs, companions
from raydata.sources.metadata.layouts import MetadataLayout

_YOLO = re.compile(r"(\s*[0-9]+([ \t]+[-+0-9.eE]*[0-9][-+0-9.eE]*){4,}+[ \t]*(\r?\n|$))+\s*")
_SAMPLES = 8


def read(inputs: Inputs) -> None:
    kind = inputs.source.kind
    if kind == "pairs" or not (keys := inputs.beside(".txt")):
        return
    texts = (inputs.others[key] for key in keys if key and inputs.others[key].size)
    if kind != "videos" and _are_boxes(list(itertools.islice(texts, _SAMPLES))):
        text, remedy = (
            "files of YOLO boxes were passed over",
            "--boxes with their folder reads them",
        )
        inputs.ledger.add("unread_boxes", text, [key for key in keys if key], remedy=remedy)
        return
    # Decoders read the files, so that listing a million opens none.
    inputs.set(CAPTION_FILE, companions(inputs.use_sidecars(".txt", keys)))
    inputs.set("caption", pa.nulls(len(keys), pa.string()))
    noun = "videos" if kind == "videos" else "images"
    inputs.interpretation["captions"] = f"the .txt files beside the {noun}"


LAYOUT = MetadataLayout(read, order=40, suffixes=(".txt",))


def _are_boxes(files: list[walk.ListedFile]) -> bool:
    texts = [c.decode("utf-8-sig", "replace") for c in contents.read_all(files) if type(c) is bytes]
    filled = [text for text in texts if text.strip()]
    return 2 * sum(bool(_YOLO.fullmatch(text)) for text in filled) > len(filled)
