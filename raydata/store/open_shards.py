"""A process holds a bounded number of shards open, for all its datasets together."""

import logging
import os
import resource
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from raydata.store.formats.base import Reader

_MOST = 4096
_FEW_FILES = (
    "The limit on open files lets only %d shards stay open, which slows a shuffled epoch: "
    "run `ulimit -n %d` before Python starts."
)


@dataclass
class OpenShard:
    reader: Reader
    copy: Path | None = None  # in the cache
    # Its checksum was checked, or the manifest listed it after the local file was opened.
    trusted: bool = False


class OpenShards:
    """The least recently used are closed once half of the process's file descriptors are taken.
    A shard closes when the last thread that is reading it lets go."""

    def __init__(self) -> None:
        self._shards: OrderedDict[tuple[int, Hashable], OpenShard] = OrderedDict()
        self._inherited: list[object] = []
        self._lock = threading.RLock()  # a reader may be collected while it is held
        self._copies_since_check = 0
        self._has_warned = False
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        """A child opens its own readers, and then closes its parent's to free the descriptors."""
        self._inherited.append(self._shards)
        self._shards, self._lock = OrderedDict(), threading.RLock()

    def get(self, owner: int, shard: Hashable) -> OpenShard | None:
        with self._lock:
            if found := self._shards.get((owner, shard)):
                self._shards.move_to_end((owner, shard))
            return found

    def add(self, owner: int, shard: Hashable, opened: OpenShard) -> None:
        with self._lock:
            self._inherited.clear()
            self._shards[owner, shard] = opened
            if opened.copy:
                self._close_evicted()
            most = _budget()
            while len(self._shards) > most:
                closed = self._shards.popitem(last=False)[1]
                # Opening an HDF5 or LMDB shard costs as much as decoding several samples.
                if closed.reader.needs_local_file and most < _MOST and not self._has_warned:
                    self._has_warned = True
                    logging.getLogger("raydata").warning(_FEW_FILES, most, 2 * _MOST)

    def _close_evicted(self) -> None:
        """A copy that has left the cache frees its disk space only once it is closed."""
        self._copies_since_check += 1
        if self._copies_since_check > len(self._shards) // 16:
            self._copies_since_check = 0
            for key, other in list(self._shards.items()):
                if other.copy and not other.copy.exists():
                    self._shards.pop(key, None)

    def close(self, owner: int, shard: Hashable) -> None:
        with self._lock:
            self._shards.pop((owner, shard), None)

    def close_all(self, owner: int) -> None:
        with self._lock:
            for key in [key for key in list(self._shards) if key[0] == owner]:
                self._shards.pop(key, None)


def _budget() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST if soft == resource.RLIM_INFINITY else min(_MOST, soft // 2)


OPEN_SHARDS = OpenShards()
