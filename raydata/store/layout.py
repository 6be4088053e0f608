"""These options say how rows are cut into shards, and in which format."""

import re
from dataclasses import dataclass

from raydata.core.errors import UsageError, opt
from raydata.core.options import Options, option
from raydata.store.formats import FORMATS
from raydata.store.formats.base import LMDB_KEY


@dataclass(frozen=True)
class Layout(Options):
    """Which inputs go into which shards."""

    format: str = option("parquet", "shard format", choices=FORMATS)
    shard_size: int | None = option(None, "inputs per shard (default: from the inputs)", int, low=1)
    shuffle: int | None = option(None, "permute the listing", int, metavar="SEED")
    limit: int | None = option(None, "take the first N inputs, for a trial", int, low=1)
    lmdb_key: str = option(LMDB_KEY, "an LMDB image key, from its index", metavar="PATTERN")

    def _validate(self) -> None:
        if not re.fullmatch(r"[^{}]{0,200}\{0?(:(0?\d{1,2})?d?)?\}[^{}]{0,200}", self.lmdb_key):
            raise UsageError(
                f"{opt('lmdb_key')} needs one place for the index, as in '256-{{:05d}}', not "
                f"{self.lmdb_key!r}."
            )
        if self.lmdb_key != Layout.lmdb_key and self.format != "lmdb":
            raise UsageError(f"{opt('lmdb_key')} goes with {opt('format')} lmdb.")
