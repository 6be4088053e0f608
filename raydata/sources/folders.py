"""A source of files finds its inputs, and then lets the metadata layouts describe them."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self

from raydata.core import storage
from raydata.core.errors import UsageError, opt
from raydata.sources.files import suffixes, walk
from raydata.sources.files.entries import Entry
from raydata.sources.listing import FileListing, Source, given_paths
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.metadata.layouts import all_layouts
from raydata.sources.options import Classes as Classes
from raydata.sources.options import FolderOptions
from raydata.sources.options import Lists as Lists
from raydata.store.layout import Layout

_ABOUT_A_TABLE = ("path_col", "label_col", "caption_col", "group_col", "split_col", "label_type")


class FolderSource(Source):
    option_group: type[FolderOptions]
    image_suffixes: Collection[str] = suffixes.IMAGES

    def __init__(self, *paths: Any, **options: Any) -> None:
        self.paths = [storage.locate(path) for path in given_paths(paths, "folder")]
        self.options = self.option_group(**options)
        self.fixes_classes = self.options.classes is not None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "options" not in state:  # 76313e1 pickled each option as an attribute
            old = {name.lstrip("_"): value for name, value in state.items()} | vars(state["_roles"])
            old |= {"list": old["lists"], "frame_pattern": old.get("pattern")}
            state = {name: value for name, value in state.items() if not name.startswith("_")}
            state["options"] = self.option_group.pick(old)
        vars(self).update(state)

    def with_arrays(self) -> Self:
        """Return this source, with `.npy` files among its images."""
        source = copy.copy(self)
        source.image_suffixes = {*self.image_suffixes, ".npy"}
        return source

    @abstractmethod
    def find(self, inputs: Inputs) -> None:
        """Have `inputs` take the source's inputs, and pass over its other files."""

    def scan(self, layout: Layout) -> FileListing:
        return self.described().listing().arranged(layout)

    def described(self) -> Inputs:
        describing = {suffix for each in all_layouts() for suffix in each.suffixes}
        inputs = Inputs(self, self.options, describing)
        self.find(inputs)
        self.describe(inputs)
        given = [n for n in _ABOUT_A_TABLE if getattr(self.options, n) not in (None, "none")]
        if given and not inputs.has_table:
            raise UsageError(
                f"{opt(given[0])} is about a table's columns: name the table with {opt('list')}."
            )
        return inputs

    def describe(self, inputs: Inputs) -> None:
        for each in all_layouts():
            each.read(inputs)

    def take(self, inputs: Inputs, entries: Iterable[Entry]) -> None:
        """Make `entries` the inputs, or say why there are none."""
        inputs.take(entries)
        if len(inputs.table):
            return
        counts, advice = inputs.passed_over, ""
        if archive := next((kind for kind in (".tar", ".zip") if counts[kind]), None):
            advice = f" To read archives, name them: '{self.paths[0]}/*{archive}'."
        elif counts[".npy"]:
            advice = f" Give {opt('dtype')} keep or {opt('range')} to read .npy files as pictures."
        elif counts[".parquet"]:
            advice = " Images in Parquet are read by `raydata urls --image-col NAME`."
        noun, advice = ("videos", "") if self.kind == "videos" else ("images", advice)
        others = f", only {counts.total()} other files" if counts.total() else ""
        where = storage.printable(", ".join(self.paths[:3]))
        raise UsageError(f"Found no {noun} in {where}{others}.{advice}")


def with_suffix(
    entries: Iterable[Entry], suffixes: Collection[str], other: Callable[[Entry], None]
) -> Iterator[Entry]:
    """Yield the entries with one of `suffixes`, and the folders that could not be listed."""
    for entry in entries:
        if walk.suffix(entry.key) in suffixes or entry.key.endswith("/"):
            yield entry
        else:
            other(entry)
