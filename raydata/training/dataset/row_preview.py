"""A preview shows a row to people: its columns' pictures side by side, and its text."""

import base64
import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from raydata.columns import Caption, Clip, Columns, Image, SplitName, Viewport, first_of
from raydata.columns.conventions import KEY
from raydata.columns.images import Images
from raydata.columns.names import label_text
from raydata.columns.targets import Depth
from raydata.columns.value import Json
from raydata.core.errors import BadInput
from raydata.core.options import Pixels
from raydata.core.records import Row
from raydata.media import geometry, overlay
from raydata.media.encode import encode
from raydata.store.reader import SHARD, BlobReader
from raydata.store.shard import blob_columns

_FIT = Pixels(size=160, fit="longest")
_STRIP = 4
_VIEWPORT = Viewport(
    window=lambda size: geometry.fit(size, _FIT),
    frames=lambda count: np.unique(np.linspace(0, count - 1, _STRIP).astype(int)).tolist(),
)
CACHED_SHARDS = 4  # that may be downloaded whole, for a look at a few of their rows


@dataclass(frozen=True)
class RowPreview:
    key: str
    picture: str | None  # a data: URL
    label: str | None
    caption: str | None
    split: str | None


class RowPreviewer:
    """This makes previews of rows of the index, from the columns that each row brings."""

    def __init__(self, reader: BlobReader, classes: Sequence[str]) -> None:
        self._reader, self._classes = reader, classes
        self._shards: set[int] = set()

    def of(self, row: Row) -> RowPreview:
        columns = self._reader.spec.columns
        caption, split = (row.get(first_of(columns, kind) or "") for kind in (Caption, SplitName))
        label = label_text(columns, self._classes, row)
        if caption is None and first_of(columns, Images):
            caption = _conversation(columns, row)
        text = None if caption is None else str(caption)[:1000]
        return RowPreview(str(row[KEY])[:300], self._thumbnail(row), label, text, split)

    def _thumbnail(self, row: Row) -> str | None:
        """Return a data: URL, or None if the row has no picture that decodes."""
        reader, panels = self._reader, list[np.ndarray]()
        if reader.cached and len(self._shards | {row[SHARD]}) > CACHED_SHARDS:
            return None
        self._shards.add(row[SHARD])
        columns = sorted(reader.spec.columns.items(), key=lambda column: column[1].is_overlay)
        try:
            for name, kind in columns:
                is_shown = kind.is_encoded or kind.is_overlay
                if is_shown and row.get(blob_columns(reader.spec, name).length):
                    panels = kind.shown(reader.read(row, name) or b"", row, _VIEWPORT, panels)
        except BadInput:
            return None
        if not panels:
            return None
        picture = overlay.side_by_side(panels)
        return "data:image/jpeg;base64," + base64.b64encode(encode(picture, "jpeg", 85)).decode()


def _conversation(columns: Columns, row: Row) -> str | None:
    """Return the longest of a row's nested values, as it was written."""
    nested = (
        row.get(name)
        for name, kind in columns.items()
        if isinstance(kind, Json) or (name != "image_names" and "string>" in str(kind.arrow_type))
    )
    return max(map(str, filter(None, nested)), key=len, default=None)


def are_strips(columns: Columns) -> bool:
    """Tell whether a row shows several pictures."""
    pictures = sum(isinstance(kind, Image | Depth) for kind in columns.values())
    return pictures > 1 or bool(first_of(columns, Clip, Images))


def spread(rows: int, count: int) -> np.ndarray:
    """Return up to `count` places, evenly from the first of so many rows to the last."""
    return np.unique(np.linspace(0, rows - 1, min(rows, count)).astype(int))


def contact_sheet(heading: str, previews: Iterable[RowPreview], strips: bool) -> str:
    """Return HTML for a notebook, with no style sheet that could reach the rest of its page."""
    width, figures = 320 if strips else 128, []
    fit = "" if strips else f"height:{width}px;object-fit:contain;"
    for preview in previews:
        style = f"width:{width}px;{fit}margin:0"
        picture = f'<img src="{preview.picture}" alt="" style="{style}">' if preview.picture else ""
        lines = (
            (preview.label, "font-weight:bold"),
            (preview.caption, "max-height:4.2em;overflow:auto"),
            (preview.key, "opacity:.6"),
        )
        text = "".join(f'<div style="{s}">{html.escape(t)}</div>' for t, s in lines if t)
        figures.append(f'<div style="width:{width}px">{picture}{text}</div>')
    layout = "display:flex;flex-wrap:wrap;gap:10px;font:12px/1.4 sans-serif;overflow-wrap:anywhere"
    # The classes keep Jupyter from taking what lies between two dollar signs for a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f'<pre style="white-space:pre-wrap">{html.escape(heading)}</pre>'
        f'<div style="{layout}">{"".join(figures)}</div></div>'
    )
