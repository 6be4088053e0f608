"""`EmbedText` embeds captions in a user's own Ray Data pipeline."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from raydata.columns import TEXT_EMBEDDING
from raydata.core.errors import UsageError
from raydata.ray_data.blocks import arrow_batch
from raydata.stages.text import TextStage


class EmbedText:
    """This `map_batches` class adds `text_embedding`, on the actor's GPU if it has one.

    `text_encoder` is a T5 model's name on Hugging Face, or its folder.
    """

    def __init__(self, text_encoder: str) -> None:
        stage = TextStage(text_encoder)
        self._embed, self._column = stage.start(), stage.columns[TEXT_EMBEDDING]

    def __call__(self, batch: pa.Table | Mapping[str, Any]) -> pa.Table:
        table = arrow_batch(batch)
        if "caption" not in table.column_names:
            raise UsageError(f"EmbedText needs a caption among {', '.join(table.column_names)}.")
        values = self._embed({"caption": table["caption"].to_pylist()})[TEXT_EMBEDDING]
        stored = [self._column.store(value) for value in values]
        return table.append_column(TEXT_EMBEDDING, self._column.to_arrow(stored))
