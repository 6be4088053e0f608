"""A reader tells its user, once, what it leaves out or assumes."""

import dataclasses
from collections.abc import Sequence

from raydata.columns.conventions import TEXT_EMBEDDING
from raydata.core.log import warn_once
from raydata.store.job import Manifest


def first_names(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def warn_of_missing_values(uri: str, manifest: Manifest, columns: Sequence[str]) -> None:
    """Tell of annotated columns among these that lack values, or whose values are stale."""
    read = {name: each for name, each in manifest.annotations.items() if name in columns}
    # Corrected captions make an embedding stale even if they are not read themselves.
    relevant = manifest.annotations if TEXT_EMBEDDING in columns else read
    for gap in dataclasses.replace(manifest, annotations=relevant).gaps():
        warn_once(f"In {uri}, {gap}.")
