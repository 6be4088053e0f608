"""These functions read files as the scripts did, on the pipelines' decoder."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from raydata.core import storage
from raydata.core.errors import BadInput, RaydataError
from raydata.media import geometry, image
from raydata.sources.files import walk
from raydata.sources.files.suffixes import IMAGES

logger = logging.getLogger("raydata")


@contextlib.contextmanager
def naming(path: storage.PathLike) -> Iterator[None]:
    """There is no failure row here, so the error must say which file it was."""
    try:
        yield
    except BadInput as failure:
        raise RaydataError(f"Cannot read {path} ({failure}).") from None


def warn_of_other_pictures(
    folder: storage.PathLike, names: Iterable[str], wanted: Iterable[str], remedy: str
) -> None:
    """Tell of the pictures among `names` that a loader passes over for their suffix."""
    unwanted = IMAGES - set(wanted)
    if others := [name for name in names if walk.suffix(name) in unwanted]:
        message = "Pictures in %s that are left out for their suffix: %d, such as %r; %s."
        logger.warning(message, folder, len(others), others[0], remedy)


def read_pixels(
    path: storage.PathLike,
    mode: str,
    choose: Callable[[geometry.Size], geometry.Window] = geometry.whole,
    plain: bool = True,
) -> np.ndarray:
    with naming(path), open(path, "rb") as file:
        return image.decode(file.read(), choose, mode, plain=plain).pixels
