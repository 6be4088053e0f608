"""`dedup` compares a vector for each row, which is its picture's hash or an embedding."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from raydata.columns import Clip, Columns, Image, Tensor, first_of
from raydata.columns.roles import PerceptualHash
from raydata.core import storage
from raydata.core.errors import BadInput, UsageError, opt
from raydata.core.options import Pixels
from raydata.core.records import Row
from raydata.media.phash import BITS
from raydata.stages.stats import Pictures
from raydata.store.folder import DatasetFolder
from raydata.store.job import Manifest
from raydata.store.reader import BlobReader
from raydata.store.scan import read_columns, scan
from raydata.store.shard import blob_columns


@dataclass(frozen=True)
class Dataset:
    folder: DatasetFolder
    manifest: Manifest

    @classmethod
    def at(cls, path: storage.PathLike) -> "Dataset":
        folder = DatasetFolder.at(path)
        if folder.remote:
            storage.check_bucket(folder.uri)
        return cls(folder, folder.finished())

    @property
    def columns(self) -> Columns:
        return self.manifest.job.columns

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.manifest.shards)

    def read(self, names: Iterable[str]) -> pa.Table:
        return read_columns(self.folder, self.manifest, names)

    def reader(self) -> BlobReader:
        return BlobReader(self.folder, self.manifest.job.spec, self.manifest.shards, True)

    def picture_digests(self) -> pa.ChunkedArray | None:
        """Return numbers that are equal where the stored pictures are the same bytes."""
        if not (name := first_of(self.columns, Image, Clip)):
            return None
        return self.read([name])[blob_columns(self.manifest.job.spec, name).digest]


@dataclass(frozen=True)
class Vectors:
    values: np.ndarray  # a row for each of the dataset's
    present: np.ndarray  # False where a row has nothing to compare
    identity: np.ndarray  # rows with the same number are duplicates, with no need for a search


def hashes(
    dataset: Dataset, also_seen_as: Pixels | None = None, only_stored: bool = False
) -> Vectors:
    """Read the stored hashes, and compute the others without storing them.

    With `also_seen_as`, all are computed, of the part that a build with these options keeps.
    """
    pictures = dataclasses.replace(Pictures.of(dataset.manifest.job), also_seen_as=also_seen_as)
    column = None if also_seen_as else first_of(dataset.columns, PerceptualHash)
    folder, manifest, reader = dataset.folder, dataset.manifest, dataset.reader()

    def computed(row: Row) -> bytes | None:
        try:
            stored = reader.read(row, pictures.name)
            return pictures.hash({**row, pictures.name: stored}) if stored else None
        except BadInput:
            return None

    def of_shard(index: pa.Table) -> list[bytes | None]:
        texts = index[column].to_pylist() if column else [None] * len(index)
        found: list[bytes | None] = [bytes.fromhex(text) if text else None for text in texts]
        if only_stored or None not in found:
            return found
        return [known or computed(row) for known, row in zip(found, index.to_pylist(), strict=True)]

    inputs = set() if only_stored else {*pictures.inputs, *pictures.kind.index_columns}
    needed = [name for name in dataset.columns if name == column or name in inputs]
    shards = scan(folder, manifest, needed, of_shard, os.cpu_count())
    found = [each for shard in shards for each in shard]
    values = np.frombuffer(b"".join(each or bytes(BITS // 8) for each in found), np.uint8)
    values = values.reshape(-1, BITS // 8)
    return Vectors(values, np.array([each is not None for each in found], bool), _digests(values))


def embedding_column(dataset: Dataset, asked: bool | str) -> str:
    """Return the column that was named, or else the only one that holds a vector for each row."""
    uri, columns = dataset.folder.uri, dataset.columns.items()
    have = [name for name, kind in columns if isinstance(kind, Tensor) and None not in kind.shape]
    if not have:
        raise UsageError(
            f"{uri} has no embeddings: add them with "
            f"`raydata annotate {uri} --image-encoder facebook/dinov2-small`."
        )
    name = have[0] if asked is True and len(have) == 1 else asked
    if not isinstance(name, str) or name not in have:
        raise UsageError(
            f"{opt('embeddings')} must name one of these columns of {uri}: {', '.join(have)}."
        )
    added = dataset.manifest.annotations.get(name)
    if added and not added.partial and (count := dataset.manifest.missing(name)):
        how = f"`{added.command}`" if added.command else "its stage with raydata.annotate"
        raise UsageError(f"{uri} lacks {name} for {count:,} of its rows: run {how} first.")
    return name


def check_comparable(first: Dataset, second: Dataset, name: str) -> Iterator[str]:
    """Refuse embeddings from different models, and warn if their models are not known."""
    made = [each.manifest.annotations.get(name) for each in (first, second)]
    makers = {each.made_by for each in made if each and not each.partial}
    if first.columns[name] != second.columns[name] or len(makers) > 1:
        raise UsageError(
            f"{first.folder.uri} and {second.folder.uri} have their {name} from different models: "
            "annotate both with the same one."
        )
    if not all(each and not each.partial for each in made):
        yield f"both datasets' {name} are taken to be from one model, which they do not record"


def embeddings(dataset: Dataset, name: str) -> Vectors:
    """Read the embeddings, scaled to length 1 and as float16, which halves their memory. A row
    with a null, or with no direction, is compared with nothing."""
    kind, reader, manifest = dataset.columns[name], dataset.reader(), dataset.manifest
    assert isinstance(kind, Tensor)
    width = int(np.prod(np.array(kind.shape)))
    values, present = np.zeros((dataset.rows, width), np.float16), np.zeros(dataset.rows, bool)
    start, null = 0, bytes(width * kind.dtype.itemsize)
    for rows in scan(dataset.folder, manifest, [name], pa.Table.to_pylist):
        data = b"".join(cells[name] or null for cells in reader.read_all(rows, [name]))
        block = np.frombuffer(data, kind.dtype).reshape(-1, width).astype(np.float64)
        lengths = np.linalg.norm(block, axis=1)
        usable = np.flatnonzero(np.isfinite(lengths) & (lengths > 0))
        values[start + usable], present[start + usable] = (
            block[usable] / lengths[usable, None],
            True,
        )
        start += len(rows)
    # A model's last bits depend on its batch, so the same picture may have two embeddings.
    same = dataset.picture_digests()
    identity = _digests(values) if same is None or same.null_count else same.to_numpy()
    return Vectors(values, present, identity)


def _digests(values: np.ndarray) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, values.view(np.uint8)), np.uint64, len(values))


def crop_to_match(own: Dataset, other: Dataset) -> Pixels | None:
    """Return the options of `other`, if they crop away parts of an original that `own` has kept."""
    ours, theirs = (Pictures.of(each.manifest.job).pixels for each in (own, other))
    if not theirs or theirs.fit != "crop":
        return None
    if ours and ours.fit == "crop" and _ratio(ours) == _ratio(theirs):
        return None
    return dataclasses.replace(theirs, no_upscale=False)


def _ratio(pixels: Pixels) -> float:
    return pixels.size[0] / pixels.size[1]
