"""The options of `dedup` stand apart from its work, so that `--help` need not load faiss."""

from dataclasses import dataclass
from typing import Any

from raydata.core.errors import UsageError, opt
from raydata.core.options import Options, option

DISTANCE, SIMILARITY = 24, 0.95


@dataclass(frozen=True)
class DedupOptions(Options):
    """What counts as a copy."""

    against: Any = option(
        None, "also mark the pictures that this dataset has", object, metavar="DIR"
    )
    embeddings: Any = option(
        False,
        "compare embeddings in place of hashes, which also finds crops",
        object,
        metavar="COLUMN",
        bare=True,
    )
    distance: int | None = option(
        None, f"most differing bits of 256, in hashes (default: {DISTANCE})", int, low=0, high=64
    )
    similarity: float | None = option(
        None, f"least cosine between embeddings (default: {SIMILARITY})", float, low=0.5, high=1
    )

    def _validate(self) -> None:
        if self.embeddings and self.distance is not None:
            raise UsageError(
                f"{opt('distance')} is for hashes: with {opt('embeddings')}, use "
                f"{opt('similarity')}."
            )
        if not self.embeddings and self.similarity is not None:
            raise UsageError(
                f"{opt('similarity')} needs {opt('embeddings')}; for hashes, use {opt('distance')}."
            )
