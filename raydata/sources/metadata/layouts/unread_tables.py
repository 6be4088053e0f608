"""A table beside unlabelled files may hold their labels, so the summary points to it."""

from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.tables.read import format_of

_SUFFIXES = (".csv", ".tsv")


def read(inputs: Inputs) -> None:
    tables = [key for key in inputs.others if format_of(key) in _SUFFIXES]
    if tables and not inputs.has_table:
        advice = f"none; if {min(tables)} holds them, give it as --list"
        inputs.interpretation.setdefault("labels", advice)


LAYOUT = MetadataLayout(read, order=90, suffixes=_SUFFIXES)
