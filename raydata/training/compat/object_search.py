"""A search through a user's objects finds those that have to be told the epoch or a seed."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import torch


def wrapped_datasets(wrapper: object, kind: type) -> list[Any]:
    """Return the datasets of this class inside a Subset, a ConcatDataset or a user's Dataset."""
    return _search(wrapper, kind, _held_by_wrapper, depth=6)


def albumentations_pipelines(function: object) -> list[Any]:
    """Return the Albumentations pipelines that a function refers to. Each has generators of its
    own, which no global seed reaches, and which every worker would start in the same state."""
    if (library := sys.modules.get("albumentations")) is None:
        return []
    return _search(function, library.BaseCompose | library.BasicTransform, _used_by_call, depth=7)


def _search(root: object, kind: Any, inside: Callable[[Any], list[Any]], depth: int) -> list[Any]:
    """Return each instance of `kind` within `depth` references of `root` once, left to right."""
    reached, visited = [root], {id(root): root}
    for _ in range(depth):
        level, reached = reached, []
        for value in level:
            if isinstance(value, kind):
                reached.append(value)
                continue
            for item in inside(value):
                if isinstance(item, kind) or id(item) not in visited:
                    visited[id(item)] = item  # which also keeps its id from being used again
                    reached.append(item)
    return list({id(value): value for value in reached if isinstance(value, kind)}.values())


def _held_by_wrapper(value: Any) -> list[Any]:
    """Follow no function, since a dataset that one merely mentions is not part of the wrapper."""
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        are_datasets = isinstance(next(iter(items), None), torch.utils.data.Dataset)
        return list(items) if are_datasets else []  # they may be a million indices
    return list(getattr(value, "__dict__", {}).values()) if hasattr(value, "__getitem__") else []


def _used_by_call(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return list(items) if len(items) <= 100 else []  # a longer one is data
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, types.FunctionType):
        names, near = _names(value.__code__), [value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # an empty cell
                near.append(cell.cell_contents)
        near += [value.__globals__.get(name) for name in names]
        holders = [held for held in near if isinstance(held, types.ModuleType | type)]
        return near + [vars(holder).get(name) for holder in holders for name in names]
    if isinstance(value, types.ModuleType | type) or not hasattr(value, "__dict__"):
        return []
    methods = [getattr(type(value), name, None) for name in ("__call__", "forward")]
    return [*vars(value).values(), *methods]


def _names(code: types.CodeType) -> list[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, type(code)))
    return [*code.co_names, *(name for names in inner for name in names)]
