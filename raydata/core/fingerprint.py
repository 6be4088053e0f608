"""A fingerprint is a digest of a user's code and of the values that it uses.

It follows defaults, closures, globals, attributes and containers, through all of the user's own
code. Installed packages count by name only. It is the same in every process, and does not depend
on comments or line numbers. It cannot see what the code reads from files or the environment.
"""

import argparse
import functools
import inspect
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_BAGS = (types.ModuleType, argparse.Namespace, types.SimpleNamespace)
# Their state differs from run to run, and does not say what the code does.
_VOLATILE = (
    *("random.Random", "random.SystemRandom", "numpy.random.", "torch._C.Generator"),
    *(
        "logging.",
        "threading.",
        "_thread.",
        "_io.",
        "_abc.",
        "weakref.",
        "os._Environ",
        "ray.actor",
    ),
)
_CLASS_BOOKKEEPING = ("__doc__", "__module__", "__firstlineno__", "__slotnames__", "__dict__")


def fingerprint(value: Any) -> str:
    return _Walk().digest(value).hex()


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__qualname__", type(function).__qualname__)


@functools.cache
def _is_installed(module: str | None) -> bool:
    if module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    homes = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return file is None or file.startswith(homes) or module.partition(".")[0] == "raydata"


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, bytes]] = {}  # holds each object, so no id is reused

    def digest(self, value: Any) -> bytes:
        if type(value) in _PLAIN:
            return xxhash.xxh3_64_digest(
                value if isinstance(value, bytes) else ascii(value).encode()
            )
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"
            parts = b"".join(map(self.digest, self._parts(value)))
            self._seen[id(value)] = value, xxhash.xxh3_64_digest(parts)
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield kind.__qualname__
        if f"{kind.__module__}.{kind.__qualname__}".startswith(_VOLATILE):
            return
        if kind in (list, tuple):
            yield from value
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.digest, value))
        elif kind in (dict, types.MappingProxyType):
            yield from value.items()
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif isinstance(value, types.FunctionType):
            yield from self._function(value)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, type):
            yield value.__qualname__
            if not _is_installed(value.__module__):
                yield value.__bases__
                yield {n: v for n, v in vars(value).items() if n not in _CLASS_BOOKKEEPING}
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            yield from (str(value.dtype), value.shape, xxhash.xxh3_64_digest(data.data))
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            dense = value.detach().cpu().to_dense().contiguous()
            yield from (str(dense.dtype), tuple(dense.shape))
            yield dense.reshape(-1).view(torch.uint8).numpy()
        elif (ray := sys.modules.get("ray")) and isinstance(value, ray.ObjectRef):
            yield ray.get(value)
        else:
            yield from self._object(value)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        yield function.__qualname__
        used = []
        for cell in function.__closure__ or ():
            try:
                used.append(cell.cell_contents)
            except ValueError:  # not assigned yet
                continue
        # A decorator of an installed package holds the user's function in its closure.
        if _is_installed(function.__globals__.get("__name__")):
            yield used
            return
        names = sorted(_names_in(function.__code__))
        used += [function.__globals__[name] for name in names if name in function.__globals__]
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        for value in used:
            yield from self._used(value, names, set())

    def _used(self, value: Any, names: list[str], seen: set[int]) -> Iterator[Any]:
        """Yield the value, or of a module or a script's arguments, the attributes that are used."""
        if not isinstance(value, _BAGS) or (
            inspect.ismodule(value) and _is_installed(value.__name__)
        ):
            yield value
        elif id(value) not in seen:
            named = [vars(value)[name] for name in names if name in vars(value)]
            for attribute in named:
                yield from self._used(attribute, names, seen | {id(value)})
            if not named:  # it is handed on whole
                yield value

    def _object(self, value: Any) -> Iterator[Any]:
        """Yield what pickle would send to a worker."""
        yield type(value)
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # it cannot be sent, or only by cloudpickle's own rules
            yield getattr(value, "pattern", None) or getattr(value, "__dict__", None)
            return
        if isinstance(reduced, str):  # sent by name, like a function under `functools.cache`
            yield from (reduced, getattr(value, "__wrapped__", None))
        else:
            yield from (list(each) if isinstance(each, Iterator) else each for each in reduced)
