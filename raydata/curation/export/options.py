"""`export` shares its one option with `convert` and `report`."""

from dataclasses import dataclass

from raydata.core.options import Options, option


@dataclass(frozen=True)
class RowFilter(Options):
    """Rows to take."""

    where: str | None = option(
        None,
        "take only the rows that match, as in \"sharpness > 50 and label = 'cat'\"",
        object,
        metavar="EXPRESSION",
    )
