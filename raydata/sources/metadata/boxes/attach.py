"""This module finds each image's annotation, and puts its objects into its reference.

The plan then holds every box. So a decoder reads no annotation file, and an edit of one costs
only the shards whose boxes differ.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from raydata.columns.boxes import BOX_IDS, BoxIds
from raydata.columns.keypoints import KEYPOINTS, Keypoints
from raydata.core.errors import UsageError, opt
from raydata.core.records import Row
from raydata.sources import splits
from raydata.sources.files import archives, contents, walk
from raydata.sources.metadata import lookup
from raydata.sources.metadata.boxes import (
    annotation,
    coco,
    panoptic,
    skeletons,
    ultralytics,
    voc,
    yolo,
)
from raydata.sources.metadata.boxes.annotation import Annotation
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.options import ImageOptions

Parsed = TypeVar("Parsed")
# Folders whose names differ between an image's path and its annotation's.
_KINDS = {"images", "imgs", "jpegimages", "labels", "annotations"}


@dataclass(frozen=True)
class AnnotationFiles:
    """These are the files that `--boxes` names."""

    uri: str
    folder: str
    files: list[walk.ListedFile]
    names: Mapping[str, str]  # from --classes, by number
    options: ImageOptions
    yaml: walk.ListedFile | None


@dataclass(frozen=True)
class AnnotatedInputs:
    origin: str
    annotations: Sequence[Annotation | None]  # one for each input
    classes: list[str]
    relative: bool = False  # whether places are shares of the image's size
    categories: list[Row] | None = None  # if the files have ids
    keypoints: Keypoints | None = None


def apply_boxes(inputs: Inputs, options: ImageOptions) -> None:
    names, uri = inputs.class_numbers, options.boxes
    if walk.suffix(uri) in yolo.YAML:
        described = walk.ListedFile(uri, uri, None, None)
        names, uri = names or yolo.read_names(described), _apply_yaml(inputs, described)
        file: walk.ListedFile | None = described
    elif file := yolo.yaml_in(uri):
        _apply_yaml(inputs, file)
    root = walk.root(uri, archives.members)
    files = sorted(root.files, key=lambda file: file.name)
    given = AnnotationFiles(uri, root.folder, files, names, options, file)
    inputs.drop_labels()
    found = next(filter(None, (read(inputs, given) for read in _READERS)), None)
    if found is None:
        raise UsageError(
            f"{uri} has no COCO JSON, and no Pascal VOC .xml or YOLO .txt file that is named like "
            f"an image, such as {inputs.table['key'][0]}."
        )
    frame = options.box_frame or ("upright" if found.relative else None)
    _store(inputs, found, frame, options)
    inputs.classes = found.classes
    how = f"{frame} photos" if frame else "photos as stored, unless their size shows otherwise"
    inputs.interpretation["boxes"] = f"{found.origin}; drawn on {how} (--box-frame)"


def _apply_yaml(inputs: Inputs, file: walk.ListedFile) -> str:
    """Apply the splits of Ultralytics' file, and return the folder that holds its labels."""
    folder, _, name = file.source.rpartition("/")
    document = yolo.read_yaml(file)
    if not document.get("train"):
        return folder
    dataset = ultralytics.locate(file.source, document)
    ultralytics.apply_splits(inputs, dataset, name)
    is_below = f"{dataset.root}/".startswith(f"{folder}/")
    return (
        folder if is_below or not inputs.corrects(f"ignored the path in {name}") else dataset.root
    )


def _store(
    inputs: Inputs, found: AnnotatedInputs, frame: str | None, options: ImageOptions
) -> None:
    each = [one or Annotation("") for one in found.annotations]
    flawed = [one for one in each if one.flaws and one.boxes]
    if flawed and not inputs.corrects("failed each image that has one bad box"):
        for one in flawed:
            one.problem = one.problem or one.flaws[0]
    flat = [a for a in each if any(c[0] == c[2] or c[1] == c[3] for c, *_ in a.boxes)]
    if flat and not inputs.corrects("failed each image that has a box with no area"):
        for one in flat:
            one.problem = one.problem or "a box has no area"
    table, is_current = annotation.Table(each), inputs.source.listing_version > 2
    columns = table.of_boxes(found.relative, frame, warp=is_current)
    if found.categories is not None and inputs.corrects("kept no ids of images and objects"):
        columns |= table.of_ids()
        inputs.types[BOX_IDS] = BoxIds(categories=found.categories)
    if (options.instances or options.keypoints) and not is_current:
        name = "instances" if options.instances else "keypoints"
        raise UsageError(
            f"An earlier raydata began this dataset: {opt(name)} needs {opt('overwrite')}."
        )
    for name, field, noun in (
        ("instances", "outline", "outlines"),
        ("keypoints", "points", "keypoints"),
    ):
        _account(inputs, found, each, name, field, noun)
    if options.instances:
        columns |= table.of_outlines()
    if options.keypoints and found.keypoints:
        columns |= table.of_points(found.keypoints)
        inputs.types[KEYPOINTS] = found.keypoints
    for name, values in columns.items():
        inputs.set(name, values)
    inputs.fail("bad_annotation", annotation.problems(each))
    inputs.fail("too_large", annotation.excesses(each))
    annotation.note_flaws(inputs.ledger, each)
    inputs.table = lookup.numbered(inputs.table)


def _account(
    inputs: Inputs, found: AnnotatedInputs, each: list[Annotation], flag: str, part: str, noun: str
) -> None:
    """Count the outlines or keypoints that their flag would keep, or refuse it if there are
    none."""
    counts = [sum(bool(getattr(box, part)) for box in one.boxes) for one in each]
    if getattr(inputs.options, flag):
        if not any(counts):
            raise UsageError(f"{opt(flag)} needs {noun}, and there are none in {found.origin}.")
    elif any(counts):
        keys = list(itertools.compress(inputs.keys, counts))
        text = "outlines of objects" if flag == "instances" else "objects' keypoints"
        remedy = f"--{flag} keeps them"
        inputs.ledger.add(
            f"{noun}_dropped", f"{text}, left out", keys, count=sum(counts), remedy=remedy
        )


def _voc(inputs: Inputs, given: AnnotationFiles) -> AnnotatedInputs | None:
    if not any(_matches(inputs, given, ".xml")):
        return None
    first = int(inputs.corrects("counted Pascal VOC's pixels from 0, and not from 1"))
    annotations = _per_image(inputs, given, ".xml", lambda text, at: voc.parse(text, at, first))
    missing = f"{given.uri} has no .xml file for it"
    inputs.fail("missing_annotation", [None if found else missing for found in annotations])
    return AnnotatedInputs(
        f"Pascal VOC's .xml files, whose pixels count from {first}", annotations, []
    )


def _yolo(inputs: Inputs, given: AnnotationFiles) -> AnnotatedInputs | None:
    if not any(_matches(inputs, given, ".txt")):
        return None
    names, origin = given.names, None
    if not names:
        names, origin = yolo.find_names(given.folder, given.files)
    names = _distinct(inputs, names)
    described = given.yaml or origin
    is_yaml = described and walk.suffix(described.name) in yolo.YAML
    document = yolo.read_yaml(described) if described and is_yaml else {}
    texts = _per_image(inputs, given, ".txt", lambda content, at: (content, at))
    form = yolo.line_form((t[0] for t in texts if t), document, given.options.keypoints)
    if form != yolo.LineForm() and not inputs.corrects("failed YOLO's outlines and poses"):
        form = yolo.LineForm()
    annotations = [text and yolo.parse(*text, names, form) for text in texts]
    points = None
    if form.points and given.options.keypoints:
        points = skeletons.of_yolo(form.points, document, inputs.ledger)
    numbers = (int(box.class_name) for each in annotations if each for box in each.boxes)
    classes = list(names.values()) if names else list(map(str, range(max(numbers, default=-1) + 1)))
    text = "YOLO's .txt files" + (
        f", with the classes of {contents.path_of(origin)}" if origin else ""
    )
    if form != yolo.LineForm():
        text += f"; longer lines are {'outlines' if form.outlines else 'poses'}"
    if lacking := annotations.count(None):
        text += f"; {lacking:,} images have none, and so no objects"
    return AnnotatedInputs(text, annotations, list(dict.fromkeys(classes)), True, keypoints=points)


def _distinct(inputs: Inputs, names: Mapping[str, str]) -> Mapping[str, str]:
    """Give a name that stands for several numbers a class for each, so that none shifts."""
    firsts = {name: number for number, name in reversed(list(names.items()))}
    again = {
        number: f"{name} ({number})" for number, name in names.items() if firsts[name] != number
    }
    if not again or not inputs.corrects("merged the classes of one name, which shifted the others"):
        return names
    text = "classes that repeat a name, and got their number after it"
    inputs.ledger.add("class_names", text, again.values(), remedy="--classes gives other names")
    return {**names, **again}


def _coco(inputs: Inputs, given: AnnotationFiles) -> AnnotatedInputs | None:
    """Of COCO's own folder this reads the instances or the keypoints, and of those the ones for
    these images."""
    uris = [
        f.source
        for f in given.files
        if f.name.lower().endswith((".json", ".json.gz")) and not f.inside
    ]
    for word in ["keypoints"] * given.options.keypoints + ["instances"]:
        uris = [uri for uri in uris if word in uri.rpartition("/")[2]] or uris
    files, first = inputs.table, None
    chosen: dict[str, pa.Table] = {}
    annotations: list[Annotation] = []
    classes: list[str] = []
    categories: list[Row] = []
    for uri in uris:
        if not (document := coco.read(uri, given.options, inputs.corrects)):
            continue
        # Its images may lie beside it, or in a folder such as train2017 that its name ends with.
        folders = uri.rpartition("/")[0], re.split("[/_]", uri.partition(".json")[0])[-1]
        paths = [[*(f"{folder}/{name}" for folder in folders), name] for name, _ in document.images]
        named = lookup.find(files, paths)[0]
        first = first or next((f"{name!r} of {uri}" for name, _ in document.images), None)
        if named["size"].null_count < len(named):
            _check_apart(chosen, uri, named)
            if given.options.instances and any(one.segments for _, one in document.images):
                named = panoptic.with_files(named, uri, [one for _, one in document.images])
            chosen[uri] = named
            categories += document.categories
            annotations += [one for _, one in document.images]
            classes += document.classes
            inputs.ledger.extend(document.ledger)
    if not chosen:
        if first:
            raise UsageError(f"No annotated image was found in the sources, such as {first}.")
        return None
    inputs.table = pa.concat_tables(chosen.values(), promote_options="default")
    inputs.passed_over["not in the annotations"] += len(
        set(files["key"].to_pylist()) - set(inputs.keys)
    )
    if of_files := splits.of_files(chosen):
        names = pa.array([of_files[one.file] for one in annotations])
        inputs.set_splits(names, "the names of the annotation files")
    shown = ", ".join(dict.fromkeys(uri.rpartition("/")[2] for uri in chosen))
    categories = coco.distinct(categories, inputs.ledger)
    points = None
    if given.options.keypoints:
        points = skeletons.of_coco(categories, annotations, inputs.ledger)
    classes = list(dict.fromkeys(classes))
    return AnnotatedInputs(
        f"COCO's JSON in {shown}", annotations, classes, False, categories, points
    )


def _check_apart(chosen: Mapping[str, pa.Table], uri: str, named: pa.Table) -> None:
    keys = named["key"].filter(named["size"].is_valid())
    for other, earlier in chosen.items():
        if len(shared := keys.filter(pc.is_in(keys, earlier["key"]))):
            raise UsageError(
                f"Both {other} and {uri} describe {shared[0]}: give one as {opt('boxes')}."
            )


_READERS = (_voc, _yolo, _coco)


def _path(name: str) -> tuple[str, ...]:
    *folders, base = lookup.normal(name).split("/")
    return *(folder for folder in folders if folder.lower() not in _KINDS), walk.stem(base)


def _matches(inputs: Inputs, given: AnnotationFiles, suffix: str) -> list[walk.ListedFile | None]:
    """Return for each image the file whose path below --boxes is the longest end of its own."""
    files = [file for file in given.files if walk.suffix(file.name) == suffix]
    by_path = {_path(f.name): f for f in files if not yolo.is_names_file(f.name)}
    if not by_path:
        return []
    found = []
    places = (inputs.table[name].to_pylist() for name in ("key", "source", "inside"))
    for key, source, inside in zip(*places, strict=True):
        path = _path(key if inside else source)
        ends = (path[start:] for start in range(len(path)))
        found.append(next(filter(None, map(by_path.get, ends)), None))
    return found


def _per_image(
    inputs: Inputs,
    given: AnnotationFiles,
    suffix: str,
    parse: Callable[[contents.Content, str], Parsed],
) -> list[Parsed | None]:
    matches = _matches(inputs, given, suffix)
    uses = Counter(filter(None, matches))
    if not uses:
        return []
    read = zip(uses, contents.read_all(list(uses)), strict=True)
    parsed = {file: parse(content, contents.path_of(file)) for file, content in read}
    shared = [f and uses[f] > 1 and f"several images fit {contents.path_of(f)}" for f in matches]
    inputs.fail("ambiguous", [message or None for message in shared])
    places, folders = {file.place for file in uses}, {f.name.rpartition("/")[0] for f in uses}
    beside = (f for f in given.files if f.name.rpartition("/")[0] in folders and f not in uses)
    strays = [
        f.name for f in beside if walk.suffix(f.name) == suffix and not yolo.is_names_file(f.name)
    ]
    if strays:
        inputs.ledger.add("sidecars_unmatched", f"{suffix} files named like no input", strays)
    inputs.use([key for key, file in inputs.others.items() if file.place in places])
    if suffix == ".xml":
        inputs.passed_over[suffix] = max(0, inputs.passed_over[suffix] - len(uses))
    return [parsed[file] if file else None for file in matches]
