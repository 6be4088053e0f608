"""These decorators make a function a public call."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from raydata.core.errors import names_must_be_utf8
from raydata.core.options import check_known

P = ParamSpec("P")
R = TypeVar("R")


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Give a misspelt keyword a suggestion, and a name that cannot be stored one sentence."""
    names = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        check_known(kwargs, names)
        with names_must_be_utf8():
            return function(*args, **kwargs)

    return call


def implemented_by(work: Callable[..., R]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a public call of a signature and a docstring, which is all that editors need.

    `work` gets every argument, with the signature's defaults. It takes the options as
    `**options`, and so need not list them again.
    """

    def decorate(declared: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(declared)

        @functools.wraps(declared)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            given = signature.bind(*args, **kwargs)
            given.apply_defaults()
            return work(*given.args, **given.kwargs)

        return public(call)

    return decorate
