"""Pascal VOC XML: a file for each image, with corners in pixels."""

from xml.etree import ElementTree

from raydata.sources.files.contents import Content
from raydata.sources.metadata.boxes.annotation import Annotation, Box, corners, is_set, size_of


def parse(content: Content, file: str) -> Annotation:
    try:
        if isinstance(content, str):
            raise ValueError(content)
        root = ElementTree.fromstring(content.lstrip())
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        size = size_of([root.findtext(f"{{*}}size/{{*}}{side}") for side in ("width", "height")])
        return Annotation(file, [_box(each) for each in root.iterfind("{*}object")], size)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return Annotation(file, problem=str(error))


def _box(element: ElementTree.Element) -> Box:
    """The boxes of an object's parts, such as a person's hands, are not objects."""
    if not (name := (element.findtext("{*}name") or "").strip()):
        raise ValueError("an object has no name")
    texts = [element.findtext(f"{{*}}bndbox/{{*}}{n}") for n in ("xmin", "ymin", "xmax", "ymax")]
    try:
        sides = [float(text or "") for text in texts]
    except ValueError:
        raise ValueError(f"the bndbox of a {name} has {texts}, not four numbers") from None
    crowd, difficult = (is_set(element.findtext(f"{{*}}{n}")) for n in ("iscrowd", "difficult"))
    return Box(corners(*sides), name, crowd, difficult)
