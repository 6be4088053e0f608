"""A stage is a user's function or model that maps a batch of rows to new columns."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Columns, ColumnType, for_field
from raydata.columns.array import Array
from raydata.core.api import public
from raydata.core.errors import UsageError
from raydata.core.fingerprint import fingerprint, name_of
from raydata.core.options import Options, option
from raydata.core.records import Row
from raydata.store.formats.base import check_column_name

Batch = dict[str, list[Any]]
StageFunction = Callable[[Batch], Mapping[str, Any]]
KEEP = "keep"  # in a stage's result: which rows stay


@dataclass(frozen=True)
class StageSettings(Options):
    """The settings say how a stage runs. They may differ when a build resumes."""

    batch_size: int = option(64, "rows in one call", low=1)
    num_cpus: float | None = option(None, "of each actor", float, low=0)
    num_gpus: float = option(0.0, "of each actor", low=0)
    max_actors: int | None = option(None, "in the stage's pool", int, low=1)

    def _validate(self) -> None:
        if self.num_cpus is None:
            self._set("num_cpus", 0.0 if self.num_gpus else 1.0)
        if not (self.num_cpus or self.num_gpus or self.max_actors):
            raise UsageError("A stage with no CPU and no GPU needs max_actors to bound its pool.")


class Stage:
    """A stage adds columns to batches of rows, in an actor pool of its own.

    `fn` is a function, or a class that each actor makes once and then calls. It takes a dict from
    each of `inputs` to a list of values, with pictures as uint8 (H, W, C) arrays. It returns a dict
    from each of `columns` to as many values, and may add `keep`: a row whose `keep` is False
    becomes a failure with the reason `filtered`. It never sees an input that failed.

    Args:
        fn: The function or class. `functools.partial` gives either its arguments.
        columns: The Arrow type of each new column. Fixed-size lists are read back as tensors.
            A NumPy type, such as `np.float16`, declares tensors of any shape, with `NAME_shape`.
        inputs: The columns that `fn` gets, among them those of earlier stages.
        batch_size: The most rows in one call.
        num_cpus: For each actor. By default 1, or 0 for a stage that has a GPU.
        num_gpus: For each actor.
        max_actors: The most actors at once. By default, as many as the cluster has room for.
        version: Change it when something changes that raydata cannot see, such as a model's file.
    """

    takes_any_gpu = False  # whether it runs on GPUs if the cluster has some, and else on CPUs
    seconds_per_row = 0.02  # a guess, by which a job is too small for Ray or not
    flaw = ""  # what is wrong with an existing column that a built-in stage continues

    @public
    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        columns: Mapping[str, pa.DataType | type[np.number]] | None = None,
        inputs: Sequence[str] = ("image",),
        batch_size: int = 64,
        num_cpus: float | None = None,
        num_gpus: float = 0,
        max_actors: int | None = None,
        version: str = "1",
    ) -> None:
        if not callable(fn):
            raise UsageError(f"A stage takes a function or a class, not {fn!r}.")
        self.fn, self.name, self.version = fn, name_of(fn), str(version)
        self.columns = _with_arrays(columns or {})
        self.inputs = [inputs] if isinstance(inputs, str) else list(inputs)
        if KEEP in self.columns:
            raise UsageError(f"{KEEP} tells which rows stay, and cannot be declared as a column.")
        if not self.inputs:
            raise UsageError("A stage needs at least one column in inputs.")
        self.settings = StageSettings(batch_size, num_cpus, num_gpus, max_actors)

    @property
    def returned(self) -> list[str]:
        """These are the columns that `fn` gives. An array's shape follows from it."""
        shapes = {kind.shape for kind in self.columns.values() if isinstance(kind, Array)}
        return [name for name in self.columns if name not in shapes]

    def __repr__(self) -> str:
        return f"Stage({self.name}, inputs={self.inputs}, columns={list(self.columns)})"

    def identity(self) -> str:
        """Return what a dataset records, so that another stage is never taken for this one."""
        types = [(name, str(column.arrow_type)) for name, column in self.columns.items()]
        return f"{self.name} version {self.version} ({fingerprint([self.fn, self.inputs, types])})"

    def load(self, name: str, kind: ColumnType, rows: list[Row]) -> list[Any]:
        """Return what `fn` gets for one of its inputs. A built-in stage may decode less."""
        return [kind.load(row[name], row) for row in rows]

    def start(self) -> StageFunction:
        """Return the function, or a new instance of the class."""
        target = self.fn
        while isinstance(target, functools.partial):
            target = target.func
        return self.fn() if inspect.isclass(target) else self.fn


def _with_arrays(given: Mapping[str, Any]) -> Columns:
    columns: Columns = {}
    for name, kind in given.items():
        is_dtype = isinstance(kind, np.dtype) or (
            inspect.isclass(kind) and issubclass(kind, np.number)
        )
        if not (is_dtype and np.dtype(kind).kind in "iuf"):
            columns |= declared_columns({name: kind})
            continue
        check_column_name(name)
        columns[name] = array = Array(np.dtype(kind).name, f"{name}_shape")
        if array.shape in given:
            raise UsageError(f"{array.shape} is made from {name}, so do not declare it.")
        columns |= declared_columns(array.companions)
    return columns


def declared_columns(given: Mapping[str, pa.DataType], raw: bool = False) -> Columns:
    """Check the columns that a stage or a transform adds. `raw` is the dataset's encoding."""
    for name, kind in given.items():
        if not isinstance(kind, pa.DataType):
            raise UsageError(
                f"The column {name} needs an Arrow type, such as pa.float32(), not {kind!r}."
            )
        check_column_name(name)
    return {name: for_field(pa.field(name, kind), raw=raw) for name, kind in given.items()}
