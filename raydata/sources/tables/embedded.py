"""A Parquet table may hold the pictures themselves, as Hugging Face's do."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from raydata.core.errors import BadInput
from raydata.core.records import Member
from raydata.media import image
from raydata.sources.files.walk import ListedFile
from raydata.sources.listing import COMPANION, FURTHER_IMAGE, FURTHER_MASK, carried_name
from raydata.sources.tables.cells import is_list
from raydata.sources.tables.read import Table

_MASK_MODES = "1", "L", "P", "I", "I;16"


def holds_bytes(kind: pa.DataType, or_lists: bool = False) -> bool:
    if or_lists and is_list(kind):
        kind = kind.value_type
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        kind = kind.field("bytes").type
    return kind in (pa.binary(), pa.large_binary())


def further_pictures(tables: Iterable[Table]) -> dict[str, str]:
    """Find the columns of pictures beside the main one, and name the companion of each.

    A column's first file decides. A PNG with one channel may hold classes, so it is kept exact.
    """
    found: dict[str, str | None] = {}
    for table in tables:
        for field in table.schema:
            if field.name in (table.main, *found) or not holds_bytes(field.type):
                continue
            if data := table.first_bytes(field.name):
                found[field.name] = _companion(field.name, data)
    return {name: companion for name, companion in found.items() if companion}


def _companion(name: str, data: bytes) -> str | None:
    try:
        header = image.open_image(data)
    except BadInput:
        return None
    if header.format == "PNG" and header.mode in _MASK_MODES:
        return FURTHER_MASK + (name if name == "mask" else carried_name(name))
    return FURTHER_IMAGE + carried_name(name)


def interpretation(further: Mapping[str, str]) -> dict[str, str]:
    kinds = (
        f"{name} as {'masks' if companion.startswith(FURTHER_MASK) else 'photos'}"
        for name, companion in further.items()
    )
    return {"pictures": f"also {', '.join(kinds)}"} if further else {}


def place_types(further: Mapping[str, str]) -> dict[str, pa.DataType]:
    own = {"source": pa.string(), "mtime": pa.int64(), "inside": pa.string()}
    return own | dict.fromkeys(further.values(), COMPANION)


def with_places(
    rows: pa.Table, file: ListedFile, table: Table, further: Mapping[str, str], start: int
) -> pa.Table:
    """Say where the pictures are in their table. The first of `rows` is its row `start`."""

    def places(column: str) -> list[str]:
        return [str(Member("parquet", str(start + at), column)) for at in range(len(rows))]

    rows = rows.append_column("inside", pa.array(places(table.main), pa.string()))
    rows = rows.append_column("source", pa.repeat(file.source, len(rows)))
    for name in further.keys() & table.schema.names:
        cells = [(file.source, None, file.mtime, inside) for inside in places(name)]
        rows = rows.append_column(further[name], pa.array(cells, COMPANION))
    return rows.append_column("mtime", pa.repeat(file.mtime, len(rows)))
