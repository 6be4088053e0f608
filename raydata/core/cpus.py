"""This module counts the cores that this process can keep busy."""

import contextlib
import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")  # in a container, its own
# The files that give the CPU time allowed and its period, in each version of control groups.
_QUOTAS = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def cores() -> int:
    """Return the cores that this process may run on, or its container's share if that is less."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):  # no limit is written as "max", or as -1
            quota, period = (int(word) for n in names for word in (_CGROUP / n).read_text().split())
            if quota > 0:
                return min(count or 1, math.ceil(quota / period))
    return count or 1
