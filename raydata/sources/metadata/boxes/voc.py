"""Pascal VOC has an XML file for each image, with the first and the last pixel of each box."""

from xml.etree import ElementTree

from raydata.sources.files.contents import Content
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners, is_set, size_of


def parse(content: Content, file: str, first: int) -> Annotation:
    """Read one file. `first` is the number of the first pixel, which the format has as 1."""
    try:
        if isinstance(content, str):
            raise ValueError(content)
        root = ElementTree.fromstring(content.lstrip())
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = size_of([root.findtext(f"{{*}}size/{{*}}{side}") for side in ("width", "height")])
        annotation = Annotation(file, size=size)
        for each in root.iterfind("{*}object"):
            annotation.add("", _box, each, first)
        return annotation
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return Annotation(file, problem=str(error))


def _box(element: ElementTree.Element, first: int) -> Box:
    """The boxes of an object's parts, such as a person's hands, are not objects."""
    if not (name := (element.findtext("{*}name") or "").strip()):
        raise ValueError("an object has no name")
    texts = [element.findtext(f"{{*}}bndbox/{{*}}{n}") for n in ("xmin", "ymin", "xmax", "ymax")]
    try:
        sides = [float(text or "") for text in texts]
    except ValueError:
        raise ValueError(f"the bndbox of a {name} has {texts}, not four numbers") from None
    crowd, difficult = (is_set(element.findtext(f"{{*}}{n}")) for n in ("iscrowd", "difficult"))
    # Tools that count from 0 write a 0 at the edge.
    left, top = (side - first if side >= first else side for side in sides[:2])
    return Box(corners(left, top, *sides[2:]), name, crowd, difficult)
