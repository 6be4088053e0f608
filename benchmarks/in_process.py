"""Time functions in this process, in turn."""

import time
from collections.abc import Callable, Mapping

from benchmarks.harness import Figures, alternate


def raced(contenders: Mapping[str, Callable[[], int]], rounds: int) -> dict[str, Figures]:
    """Each contender returns how many items it made."""

    def run(name: str, own: Figures) -> None:
        start = time.perf_counter()
        own.rates.append(contenders[name]() / (time.perf_counter() - start))

    return alternate(contenders, rounds, run)
