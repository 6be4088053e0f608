"""These classes write and read an LMDB of encoded images, keyed by their zero-filled index."""

import json
import operator
import os
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import torch
from PIL import Image

from raydata.core import storage
from raydata.core.errors import BadInput, RaydataError, UsageError
from raydata.loaders._plain import logger
from raydata.media import image
from raydata.media.encode import encode
from raydata.media.pixels import MODES, to_pillow
from raydata.store.formats.lmdb import LENGTH, Database, GrowingDatabase

__all__ = ["LMDBImageReader", "LMDBImageWriter"]
_PENDING_BYTES = 128 << 20
_OVERSHOOT = 0.5  # further outside [0, 1], values were meant for another range


def _key(index: int, zfill: int) -> bytes:
    return str(index).zfill(zfill).encode()


class LMDBImageWriter:
    """Use it in `with`. An earlier image database at `path` stays until the new one is whole."""

    def __init__(
        self, path: storage.PathLike, format: str = "webp", quality: int = 100, zfill: int = 7
    ) -> None:
        self.path, self.format, self.quality, self.zfill = path, format, quality, zfill
        self._encoding = Image.registered_extensions().get(f".{format.lower()}", "").lower()
        if self._encoding.upper() not in Image.SAVE:
            raise UsageError(f"format must be one that Pillow writes, not {format!r}.")
        self._folder = Path(os.path.realpath(path))
        self._database: GrowingDatabase | None = None
        _check_replaceable(self._folder)

    def __enter__(self) -> "LMDBImageWriter":
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        self._draft = self._folder.with_name(f".{self._folder.name}.{uuid.uuid4().hex}")
        self._database = GrowingDatabase(self._draft)
        self._pool = ThreadPoolExecutor(os.cpu_count())  # the encoders release the GIL
        self._pending: deque[tuple[Future[bytes], int]] = deque()
        self._count = self._bytes = 0
        self._warned_of_range = False
        return self

    def put_images(self, tensor: torch.Tensor) -> None:
        """Queue floats in [0, 1], shaped (n, c, h, w). The tensor may change once this returns."""
        if self._database is None:
            raise UsageError("Call put_images inside `with LMDBImageWriter(...) as writer`.")
        if tensor.ndim != 4 or tensor.shape[1] not in MODES:
            raise UsageError(f"Images must be (n, 1, 3 or 4, h, w), not {tuple(tensor.shape)}.")
        if tensor.shape[1] == 4 and self._encoding == "jpeg":
            raise UsageError("JPEG has no alpha: use png or webp for four channels.")
        exact = tensor.detach().to(torch.promote_types(tensor.dtype, torch.float32))
        if exact.numel() and not self._warned_of_range:
            low, high = map(float, exact.aminmax())
            if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
                self._warned_of_range = True
                logger.warning("put_images cuts values from %g to %g down to [0, 1].", low, high)
        scaled = exact.mul(255).add_(0.5).clamp_(0, 255).to(torch.uint8)
        for pixels in scaled.permute(0, 2, 3, 1).contiguous().cpu().numpy():
            future = self._pool.submit(encode, pixels, self._encoding, self.quality)
            self._pending.append((future, pixels.nbytes + 2048))
            self._bytes += self._pending[-1][1]
            self._store(_PENDING_BYTES)

    def _store(self, may_wait: int) -> None:
        assert self._database
        while self._pending and (self._bytes > may_wait or self._pending[0][0].done()):
            future, size = self._pending[0]  # it stays if it failed, so that closing fails too
            self._database.put([(_key(self._count, self.zfill), future.result())])
            self._pending.popleft()
            self._count, self._bytes = self._count + 1, self._bytes - size

    def __exit__(self, error_type: type | None, *_: Any) -> None:
        assert self._database
        try:
            if error_type is None:
                self._store(0)
                self._database.close(self._count)
                _check_replaceable(self._folder)
                storage.Folder(str(self._folder)).publish(self._draft, "data.mdb")
        finally:
            self._pool.shutdown(cancel_futures=True)
            self._database = None
            self._draft.unlink(missing_ok=True)


def _check_replaceable(folder: Path) -> None:
    if not folder.exists() or (folder.is_dir() and not os.listdir(folder)):
        return
    if folder.is_dir() and set(os.listdir(folder)) <= {"data.mdb", "lock.mdb"}:
        try:
            database = Database.at(str(folder))
            keys = (key for key in database.keys() if key != LENGTH)  # noqa: SIM118
            if database.get(LENGTH) is not None and all(key.isdigit() for key in keys):
                return
        except (lmdb.Error, FileNotFoundError):
            pass
    raise UsageError(f"{folder} exists and is not an image database, so it is not replaced.")


class LMDBImageReader(torch.utils.data.Dataset[Image.Image]):
    """The items are PIL images, from a database in this layout or an LMDB shard of raydata."""

    def __init__(self, path: storage.PathLike, zfill: int = 7) -> None:
        self.path, self.zfill = path, zfill
        self._database = Database.at(os.fspath(path))
        length = self._database.get(LENGTH)
        if length is None or not length.isdigit():
            raise UsageError(f"{path} has no `length`; `raydata convert` reads other layouts.")
        self.length = int(length)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_database": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _database=Database.at(os.fspath(state["path"])))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Image.Image:
        index = range(self.length)[operator.index(index)]
        data = self._database.get(key := _key(index, self.zfill))
        if data is None:
            raise RaydataError(f"{self.path} has no key {key!r}; is zfill={self.zfill} right?")
        if about := self._database.get(b"__json/" + key):  # a shard, which may hold raw pixels
            row = json.loads(about)
            area = row.get("width", 0) * row.get("height", 0)
            if len(data) in (area, 3 * area, 4 * area) and not _is_file(data, row):
                return to_pillow(
                    np.frombuffer(data, np.uint8).reshape(row["height"], row["width"], -1)
                )
        return image.load(data)[0]


def _is_file(data: bytes, row: dict[str, Any]) -> bool:
    try:
        return image.upright_size(data) == (row["width"], row["height"])
    except BadInput:
        return False
