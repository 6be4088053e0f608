"""Index rows to training samples, as NumPy arrays. Runs in DataLoader workers and in Ray tasks."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raydata import storage
from raydata.errors import BadInput, RaydataError
from raydata.formats.base import EMBEDDING, Row, ShardSpec
from raydata.media import image, mask, pixels
from raydata.media.geometry import Size, Window
from raydata.store.reader import BlobReader
from raydata.training.selection import PART
from raydata.training.view import View


@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(storage.REMOTE_REQUESTS)


@dataclass(frozen=True)
class Samples:
    readers: list[BlobReader]
    modes: list[str]
    columns: list[str]
    view: View

    def __call__(self, references: pa.Table, epoch: int) -> list[Row]:
        rows = references.to_pylist()
        remote = any(reader.folder.remote for reader in self.readers)
        fetched = (_threads(os.getpid()).map if remote else map)(self._fetched, rows)
        # Torch cannot batch None. -1 is also what a loss is usually told to ignore.
        blanks = {f.name: "" for f in references.schema if f.type == pa.string()} | {"label": -1}
        return [self._sample(row, epoch, blanks) for row in fetched]

    def _fetched(self, row: Row) -> Row:
        reader = self.readers[row[PART]]
        for name in reader.spec.blobs:
            if name in self.columns:
                row[name] = reader.read(row, name)
        return row

    def _sample(self, row: Row, epoch: int, blanks: Row) -> Row:
        reader = self.readers[row[PART]]
        sample = {n: blanks.get(n) if row[n] is None else row[n] for n in self.columns}
        present = [name for name in reader.spec.blobs if sample.get(name) is not None]
        if EMBEDDING in present and (tokens := reader.spec.array(EMBEDDING, row)) is not None:
            sample[EMBEDDING] = tokens.copy()
        if self.view.decode:
            try:
                sample |= self._pictures(row, present, reader.spec, epoch)
            except BadInput as error:
                raise RaydataError(
                    f"Cannot decode {row['key']} ({error}): "
                    f"run `raydata verify {reader.folder.uri}`."
                ) from error
        return sample

    def _pictures(self, row: Row, present: list[str], spec: ShardSpec, epoch: int) -> Row:
        view, mode, made = self.view, self.modes[row[PART]], {}

        def window(size: Size) -> Window:
            return view.window(size, epoch, row["key"])

        def shown(stored: bytes | np.ndarray) -> np.ndarray:
            if isinstance(stored, bytes):
                return image.decode(stored, window, mode).pixels
            size = stored.shape[1], stored.shape[0]
            return pixels.render(stored, size, window(size), mode)

        if "image" in present:
            raw = spec.array("image", row)
            made["image"] = view.planar([shown(row["image"] if raw is None else raw)])[:, 0]
        if "mask" in present:
            raw = spec.array("mask", row)
            values = mask.stored(row["mask"]) if raw is None else raw[..., 0]
            size = values.shape[1], values.shape[0]
            made["mask"] = mask.render(values, window(size)).astype(np.int64)
        if "clip" in present:
            chosen = view.frames(len(row["timestamps"]), epoch, row["key"])
            raw, ends = spec.array("clip", row), np.cumsum([0, *row["frame_bytes"]])
            frames = (
                row["clip"][ends[at] : ends[at + 1]] if raw is None else raw[at] for at in chosen
            )
            made["clip"] = view.planar([shown(frame) for frame in frames])
            if "timestamps" in self.columns:
                made["timestamps"] = np.array(row["timestamps"][chosen.start : chosen.stop])
        return made
