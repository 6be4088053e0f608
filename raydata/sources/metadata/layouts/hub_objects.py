"""A table's column `objects` holds the boxes of a Hugging Face detection dataset."""

from raydata.sources.listing import BOX_NAMES, CLASS_NAMES, GIVEN_BY, NUMBER
from raydata.sources.metadata.boxes import annotation, hub
from raydata.sources.metadata.boxes.objects import FRAME, Survey, note_text
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.options import ImageOptions


def read(inputs: Inputs) -> None:
    options, table = inputs.options, inputs.table
    if not isinstance(options, ImageOptions) or options.box_format == "none":
        return
    names, box_format = table.column_names, options.box_format
    fields = hub.fields(table[hub.OBJECTS].type) if hub.OBJECTS in names else []
    if not fields or BOX_NAMES in names:
        hub.check_not_asked(box_format)
        if hub.OBJECTS in names:
            note_text(inputs.ledger, table[hub.OBJECTS])
        return
    labels = [name for name in (NUMBER, CLASS_NAMES) if name in names]
    has_labels = bool(labels) or table["class_name"].null_count < len(table)
    survey = Survey(inputs.source, inputs.ledger, box_format)
    survey.add(cells := table[hub.OBJECTS].to_pylist())
    if not survey.gives_boxes(names, has_labels):
        return
    found = [
        hub.parse(cell, file or "", inputs.class_numbers, box_format or "xywh")
        for cell, file in zip(cells, table[GIVEN_BY].to_pylist(), strict=True)
    ]
    inputs.table = table.drop_columns([hub.OBJECTS, *labels])
    inputs.drop_labels()
    for name, values in annotation.Table(found).of_boxes(False, options.box_frame or FRAME).items():
        inputs.set(name, values)
    inputs.fail("bad_annotation", annotation.problems(found))
    inputs.fail("too_large", annotation.excesses(found))
    annotation.note_flaws(inputs.ledger, found)
    inputs.classes, inputs.kind = survey.classes(inputs.class_numbers), "boxes"
    inputs.interpretation["boxes"] = survey.tell(fields)


LAYOUT = MetadataLayout(read, order=80)
