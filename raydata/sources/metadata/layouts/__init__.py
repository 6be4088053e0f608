"""Each module here reads one layout of metadata, and declares it as its `LAYOUT`.

Every source of files applies them all, in order. A layout that finds nothing of its own does
nothing.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from raydata.sources.metadata.inputs import Inputs


class MetadataLayout(NamedTuple):
    read: Callable[[Inputs], None]
    order: int  # a later layout overrules an earlier one
    suffixes: tuple[str, ...] = ()  # of the files that it wants in `Inputs.others`


@functools.cache
def all_layouts() -> list[MetadataLayout]:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    layouts = (pkgutil.resolve_name(f"{module.name}:LAYOUT") for module in modules)
    return sorted(layouts, key=lambda layout: layout.order)
