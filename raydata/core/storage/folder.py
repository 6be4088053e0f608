"""A `Folder` is a place to write to, on a disk or in a bucket."""

import contextlib
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs

from raydata.core.storage.files import bucket_of, info, objects, read_bytes
from raydata.core.storage.paths import is_remote, local_path
from raydata.core.storage.scratch import scratch_folder


@dataclass(frozen=True)
class Folder:
    """This is a local folder or a bucket's prefix. A file appears in it whole or not at all."""

    uri: str
    staging: str = ""  # the subfolder in which local files grow before they are published

    @property
    def remote(self) -> bool:
        return is_remote(self.uri)

    def path(self, name: str) -> str:
        return f"{self.uri}/{name}" if name else self.uri

    def exists(self, name: str) -> bool:
        return info(self.path(name)).type != pafs.FileType.NotFound

    def names(self, name: str = "") -> list[str]:
        """List the files and folders directly in the subfolder `name`. In a bucket, a folder
        exists only while there is a file somewhere in it."""
        if self.remote:
            bucket, key = bucket_of(self.path(name))
            return bucket.names(key)
        try:  # Arrow's own listing ends at a name that is not UTF-8
            return sorted(os.listdir(local_path(self.path(name))))
        except FileNotFoundError:
            return []

    def files(self, name: str = "") -> list[str]:
        """List every file at any depth in the subfolder `name`, by its path below that."""
        if self.remote:
            return sorted(below for below, _ in objects(self.path(name)))
        path = local_path(self.path(name))
        selector = pafs.FileSelector(path, allow_not_found=True, recursive=True)
        found = pafs.LocalFileSystem().get_file_info(selector)
        return sorted(entry.path[len(path) + 1 :] for entry in found if entry.is_file)

    def read_json(self, name: str) -> Any:
        """Return the file's content, or None if there is no such file."""
        try:
            return json.loads(read_bytes(self.path(name)))
        except FileNotFoundError:
            return None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1).encode())

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        if self.remote:
            bucket, key = bucket_of(self.path(name))
            bucket.write(key, pa.BufferReader(data))
        else:
            draft = self.draft(uuid.uuid4().hex)
            draft.write_bytes(data)
            self.publish(draft, name)

    def draft(self, name: str) -> Path:
        """Return a local path at which to write a file before `publish`."""
        if self.remote:
            return scratch_folder() / f"{uuid.uuid4().hex}-{name}"
        folder = Path(self.path(self.staging))
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name

    def publish(self, draft: Path, name: str) -> None:
        if self.remote:
            bucket, key = bucket_of(self.path(name))
            with pa.OSFile(os.fsencode(draft)) as source:
                bucket.write(key, source)
            draft.unlink()
        else:
            with open(draft, "rb") as file:
                os.fsync(file.fileno())  # after a power cut, a receipt must not outlive its shard
                if file.seek(0, os.SEEK_END) > 1 << 20 and hasattr(os, "posix_fadvise"):
                    # The next shard reuses these pages, rather than push inputs out of the cache.
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._rename(str(draft), name)

    def move(self, old: str, new: str) -> None:
        """Replace `new` with `old`. It is safe to repeat after a kill at any point: when only
        `new` is left, there is nothing to do. In a bucket both exist for a moment."""
        try:
            if self.remote:
                bucket, key = bucket_of(self.path(old))
                bucket.move(key, bucket_of(self.path(new))[1])
            else:
                self._rename(self.path(old), new)
        except FileNotFoundError:
            if self.exists(old) or not self.exists(new):
                raise

    def _rename(self, source: str, name: str) -> None:
        os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        os.replace(source, self.path(name))

    def delete(self, name: str) -> None:
        """Remove a file or a whole subfolder, if it is there."""
        if self.remote:
            bucket, key = bucket_of(self.path(name))
            bucket.delete(key)
            return
        disk, path = pafs.LocalFileSystem(), local_path(self.path(name))
        with contextlib.suppress(FileNotFoundError):
            kind = disk.get_file_info(path).type
            if kind == pafs.FileType.Directory:
                disk.delete_dir(path)
            elif kind != pafs.FileType.NotFound:
                disk.delete_file(path)
