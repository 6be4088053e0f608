"""`EmbedText` embeds captions in a user's own Ray Data pipeline."""

import logging
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from raydata.columns import TEXT_EMBEDDING
from raydata.core.errors import UsageError
from raydata.core.ledger import NOTES
from raydata.ray_data.blocks import arrow_batch
from raydata.stages.text import TextStage


class EmbedText:
    """This `map_batches` class adds `text_embedding`, on the actor's GPU if it has one.

    `text_encoder` is a T5 model's name on Hugging Face, or its folder.
    """

    def __init__(self, text_encoder: str) -> None:
        stage = TextStage(text_encoder)
        self._embed, self._column = stage.start(), stage.columns[TEXT_EMBEDDING]
        self._told: set[str] = set()  # each kind of loss is logged once

    def __call__(self, batch: pa.Table | Mapping[str, Any]) -> pa.Table:
        table = arrow_batch(batch)
        if "caption" not in table.column_names:
            raise UsageError(f"EmbedText needs a caption among {', '.join(table.column_names)}.")
        result = self._embed({"caption": table["caption"].to_pylist()})
        for text in {entry.text for notes in result[NOTES] for entry in notes} - self._told:
            logging.getLogger("raydata").warning("EmbedText has met %s.", text)
            self._told.add(text)
        stored = [self._column.store(value) for value in result[TEXT_EMBEDDING]]
        return table.append_column(TEXT_EMBEDDING, self._column.to_arrow(stored))
