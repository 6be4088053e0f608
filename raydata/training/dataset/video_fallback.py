"""A batch must be full, so the next video stands in for a bad one, with its own label."""

import logging
from collections.abc import Callable
from typing import TypeVar

from raydata.core.errors import BadInput, RaydataError

logger = logging.getLogger("raydata")
T = TypeVar("T")


class VideoFallback:
    def __init__(self, count: int) -> None:
        self._count = count
        self._bad: set[int] = set()

    def first_usable(self, place: int, load: Callable[[int], T], name: Callable[[int], str]) -> T:
        for at in ((place + ahead) % self._count for ahead in range(self._count)):
            if at not in self._bad:
                try:
                    return load(at)
                except BadInput as failure:
                    logger.warning("Another video stands in for %r (%s)", name(at), failure)
                    if failure.reason != "corrupt":  # another clip may miss the damage
                        self._bad.add(at)
        raise RaydataError(f"None of the {self._count} videos gives a clip.")
