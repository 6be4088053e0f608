"""`--boxes` names the annotations of a detection dataset."""

from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.options import ImageOptions


def read(inputs: Inputs) -> None:
    if not isinstance(options := inputs.options, ImageOptions):
        return
    if options.boxes:
        from raydata.sources.metadata.boxes import attach  # YAML and XML slow the start

        attach.apply_boxes(inputs, options)
    elif 2 * (count := inputs.passed_over[".xml"]) > len(inputs.table):
        remedy = "if they hold Pascal VOC's boxes, --boxes reads them"
        inputs.ledger.add("unread_boxes", ".xml files were passed over", count=count, remedy=remedy)


LAYOUT = MetadataLayout(read, order=20)
