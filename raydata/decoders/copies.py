"""In `raydata convert` rows pass through, and nothing is encoded again."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from raydata.columns import Columns
from raydata.core.errors import BadInput
from raydata.core.records import Reference, Row
from raydata.decoders.decoder import Decoder
from raydata.decoders.images import ImageDecoder, Payload
from raydata.sources.datasets import STORED
from raydata.store.folder import DatasetFolder
from raydata.store.reader import SHARD, BlobReader, check_shard


def _open(uri: str) -> BlobReader:
    folder = DatasetFolder(uri)
    manifest = folder.finished()
    return BlobReader(folder, manifest.job.spec, manifest.shards)


def _check_shard(folder: DatasetFolder, number: int) -> None:
    check_shard(folder, folder.finished().shards[number])


class RowCopier(Decoder):
    option_groups = ()
    seconds_per_input = 0.0003

    def configure(self, options: Mapping[str, Any]) -> None:
        self._dataset = functools.cache(_open)
        self._check_shard = functools.cache(_check_shard)

    def own_columns(self) -> Columns:
        return self._dataset(self.roots[0]).spec.columns

    def columns(self, references: pa.Schema) -> Columns:
        return self.own_columns()

    def load(self, reference: Reference) -> Row:
        stored, uri = reference.details[STORED], reference.file.source.rpartition("/part-")[0]
        reader = self._dataset(uri)
        if not reader.has_digests(stored):
            self._check_shard(reader.folder, stored[SHARD])
        blobs = reader.read_all([stored], reader.spec.blobs)[0]
        return {name: stored[name] for name in reader.spec.small} | blobs

    def samples(self, reference: Reference, payload: Row) -> Iterator[Row]:
        yield payload

    def encode(self, sample: Row) -> None:
        pass


class ImportDecoder(ImageDecoder):
    """Another program's images stay as they are, once they prove to decode."""

    option_groups = ()

    def configure(self, options: Mapping[str, Any]) -> None:
        super().configure({"encode": "keep"})

    def samples(self, reference: Reference, payload: Payload) -> Iterator[Row]:
        data = payload.data
        if data[:1] == b"\x80" and data[-1:] == b".":
            raise BadInput("not_image", "the value is a pickle, which raydata never loads")
        sample = self.sample(data, self.decoded(data))
        for name in ("original_width", "original_height"):
            sample[name] = reference.details.get(f"__{name}") or sample[name]
        yield sample
