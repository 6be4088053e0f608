"""Progress is a bar on a terminal, and a line now and then in a log."""

import sys
import threading

from tqdm import tqdm


class ProgressBar(tqdm):
    monitor_interval = 0  # its thread would keep small jobs from forking their workers

    def __init__(self, total: int, done: int, unit: str = "inputs") -> None:
        interval = 0.2 if sys.stderr.isatty() else 10
        super().__init__(
            total=total,
            initial=done,
            unit=f" {unit}",
            smoothing=0.05,
            mininterval=interval,
            miniters=1,
        )

    def advance(self, inputs: int, failed: int) -> None:
        self.set_postfix_str(f"{failed} failed", refresh=False)
        self.update(inputs)


# tqdm's own lock is one of multiprocessing's, and making that fixes the process's start method.
ProgressBar.set_lock(threading.RLock())
