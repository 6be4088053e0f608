"""Look at a dataset from outside, and run a decoder with no Ray."""

import json
from collections import defaultdict

import pyarrow.parquet as pq

from raydata.core.errors import BadInput
from raydata.pipeline.request import Request
from raydata.pipeline.workers.outcomes import outcomes
from raydata.sources.listing import as_records, labelled


def manifest(out):
    return json.loads((out / "__raydata/manifest.json").read_text())


def failures(out):
    return {row["key"]: row for row in pq.read_table(out / "__raydata/failures").to_pylist()}


def checksums(out):
    return [
        (shard["file"], shard["sha256"], shard["failures"]) for shard in manifest(out)["shards"]
    ]


def file_names(out):
    return sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file())


def _tables(source, options):
    listing = Request(source, options, None, {}).listing
    return [labelled(table, listing.classes) for table in listing.references()]


def listed(source, **options):
    return [row for table in _tables(source, options) for row in table.to_pylist()]


def references(source, **options):
    return [reference for table in _tables(source, options) for reference in as_records(table)]


def decoded(source, **options):
    """Each input's rows, or its failure, as an actor would make them."""
    decoder = Request(source, options, None, {}).decoder
    results = outcomes(decoder, references(source, **options), decoder.rows, defaultdict(float))
    return {ref.key: out if isinstance(out, BadInput) else list(out) for ref, out in results}


def reasons(results):
    return {key: out.reason for key, out in results.items() if isinstance(out, BadInput)}
