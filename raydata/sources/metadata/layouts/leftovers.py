"""Files that no layout has read may hold what the user wanted, so the summary points to them."""

from collections import defaultdict

from raydata.sources.files import walk
from raydata.sources.metadata.inputs import Inputs, kind_of, sample_key
from raydata.sources.metadata.layouts import MetadataLayout
from raydata.sources.tables.read import format_of

_TABLES = (".csv", ".tsv")


def read(inputs: Inputs) -> None:
    tables = [key for key in inputs.others if format_of(key) in _TABLES]
    if tables and not inputs.has_table:
        advice = f"none; if {min(tables)} holds them, give it as --list"
        inputs.interpretation.setdefault("labels", advice)
    unread = {key for key in inputs.beside(".json") if key and not inputs.others[key].is_in_tar}
    if unread and not inputs.options.list:
        text, remedy = ".json files beside the inputs, not read", "--list reads a table of them"
        inputs.ledger.add("unread_sidecars", text, unread, remedy=remedy)
    samples = set(map(sample_key, inputs.keys)) if inputs.members else set()
    by_kind = defaultdict(list)
    for key in inputs.members:
        is_read = key not in inputs.others and walk.suffix(key) in inputs.describing
        if not is_read and sample_key(key) in samples:
            by_kind[kind_of(key)].append(key)
    for kind, keys in by_kind.items():
        are_texts = kind == ".txt" and inputs.source.kind == "images"
        text = f"{kind} members of the tars' samples, left out"
        inputs.ledger.add("members_dropped", text, keys, remedy="--multi keeps them" * are_texts)


LAYOUT = MetadataLayout(read, order=90, suffixes=_TABLES)
