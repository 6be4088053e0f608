"""torchrun, SLURM and Ray Train say how a job's ranks lie on its machines."""

import functools
import math
import os
import re
import sys
from collections import Counter
from typing import Any

import torch

from raydata.core import cpus


def ranks_per_machine(world_size: int) -> int:
    """Count the consecutive ranks that share a machine. The count divides `world_size`.

    Ranks that disagreed would repeat samples, so it follows only from what all are told alike, and
    never from `LOCAL_WORLD_SIZE`. Where machines differ, it is a count that divides them all. It
    may always be 1, which costs mixing and no sample. A `world_size` below the job's is that of
    data parallelism, in which each rank stands for several neighbouring processes.
    """
    sizes = _from_ray_train() or _from_torchrun() or _from_slurm()
    if not sizes or sum(sizes) % world_size:
        return 1
    count, spare = divmod(math.gcd(*sizes), sum(sizes) // world_size)
    return 1 if spare else count


def cores() -> int:
    """Count the cores that this rank has to itself."""
    usable = cpus.cores()
    if not (tasks := _from_slurm()):
        return max(1, usable // (_number("LOCAL_WORLD_SIZE") or _local_ranks()))
    if granted := _number("SLURM_CPUS_PER_TASK"):
        return min(usable, granted)
    is_bound = usable < _number("SLURM_CPUS_ON_NODE")
    return usable if is_bound else max(1, usable // max(_slurm_tasks() or tasks))


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _processes() -> int:
    """Count the ranks of the whole job, or give 0 if nothing says."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size()
    return _number("WORLD_SIZE")


def _local_ranks() -> int:
    """Count this machine's ranks where no launcher says: there is at most one for each GPU."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return 1
    return min(_processes(), torch.cuda.device_count() or _processes())


def _from_torchrun() -> list[int]:
    """torchrun tells no rank of other machines' sizes, so they are taken to be equal."""
    ranks, machines = _number("WORLD_SIZE"), _number("GROUP_WORLD_SIZE")
    if not (ranks and machines):
        return []
    return [1] * ranks if ranks % machines else [ranks // machines] * machines


def _from_slurm() -> list[int]:
    """SLURM's tasks count only if each is one rank."""
    ranks, tasks = _processes() or _number("SLURM_STEP_NUM_TASKS"), _number("SLURM_NTASKS")
    if ranks != tasks or ranks < 2 or "GROUP_WORLD_SIZE" in os.environ:
        return []
    sizes = _slurm_tasks()
    in_blocks = os.environ.get("SLURM_DISTRIBUTION", "block").startswith(("block", "*"))
    return sizes if in_blocks and sum(sizes) == ranks else [1] * ranks


def _slurm_tasks() -> list[int]:
    """Read the tasks on each node, which SLURM writes as in `8(x3),4`."""
    text = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text or "")
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def _from_ray_train() -> list[int]:
    """Ray Train gives each worker a bundle of one placement group, and ranks them node by node."""
    if "ray.train" not in sys.modules or not (ray := sys.modules["ray"]).is_initialized():
        return []
    if (group := ray.util.get_current_placement_group()) is None:
        return []
    sizes = _bundles_per_node(group.id)
    return sizes if sum(sizes) == _processes() else []


@functools.cache
def _bundles_per_node(group_id: Any) -> list[int]:
    from ray.util.placement_group import PlacementGroup, placement_group_table

    nodes = placement_group_table(PlacementGroup(group_id))["bundles_to_node_id"]
    return list(Counter(nodes.values()).values())
