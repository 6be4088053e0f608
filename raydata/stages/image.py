"""These stages embed pictures with a vision model, and score how well captions fit them."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Clip, ColumnType, Image, Tensor, Viewport, first_of
from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError, one_line, opt
from raydata.core.ledger import NOTES
from raydata.core.records import Row
from raydata.media.pixels import packed
from raydata.stages.hub import cut_notes
from raydata.stages.stage import Batch, Stage
from raydata.stages.stats import stretch_notes
from raydata.stages.vision_model import VisionModel
from raydata.store.job import Annotation, Job

IMAGE_EMBEDDING, CLIP_SCORE = "image_embedding", "clip_score"
_PICTURES_IN_A_PASS = {"cpu": 8, "cuda": 32}
_THREADS_FOR_A_GPU = 8  # that decode and preprocess while the model runs
Picture = Callable[[], np.ndarray]  # decodes when it is called


class EmbedImages:
    def __init__(
        self, name: str, picture: str, kind: ColumnType, column: str, first_token: bool
    ) -> None:
        self._model, self._picture, self._column = VisionModel(name), picture, column
        self._kind, self._first_token = kind, first_token

    def __call__(self, batch: Batch) -> Batch:
        model, pictures = self._model, batch[self._picture]
        present, step = list(filter(None, pictures)), _PICTURES_IN_A_PASS[model.device]
        passes = [present[start : start + step] for start in range(0, len(present), step)]

        def prepare(some: list[Picture]) -> Any:
            return model.preprocess([decode() for decode in some])

        prepared: Any = map(prepare, passes)
        if model.device != "cpu":
            threads = ThreadPoolExecutor(_THREADS_FOR_A_GPU)
            prepared = map_ahead(threads, prepare, passes, _THREADS_FOR_A_GPU)
        vectors = (
            vector for inputs in prepared for vector in model.embed(inputs, self._first_token)
        )
        embeddings = [picture and next(vectors) for picture in pictures]
        return {self._column: embeddings, **stretch_notes(self._kind, len(pictures))}


class ScoreCaptions:
    def __init__(self, name: str, embedding: str, column: str, lower_case: bool) -> None:
        self._model, self._embedding, self._column = VisionModel(name), embedding, column
        self._lower_case = lower_case

    def __call__(self, batch: Batch) -> Batch:
        model, vectors = self._model, batch[self._embedding]
        captions = [
            text.lower() if text and self._lower_case else text for text in batch["caption"]
        ]
        both = [at for at, text in enumerate(captions) if text and vectors[at] is not None]
        texts: Any = model.embed_texts([captions[at] for at in both]) if both else []
        scores = {at: _cosine(vectors[at], text) for at, text in zip(both, texts, strict=True)}
        return {
            self._column: list(map(scores.get, range(len(captions)))),
            NOTES: cut_notes(model.tokenizer, captions, model.most_tokens),
        }


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second)))


class ModelStage(Stage):
    takes_any_gpu = True
    seconds_per_row = 0.05

    def identity(self) -> str:
        """Its version is the model's digest, so a model's folder may move."""
        return f"{self.name} version {self.version}"

    def load(self, name: str, kind: ColumnType, rows: list[Row]) -> list[Any]:
        """Pictures are decoded later, a few at a time. A clip's picture is its middle frame."""
        if not isinstance(kind, Image | Clip):
            return super().load(name, kind, rows)

        def decode(row: Row) -> np.ndarray:
            if isinstance(kind, Clip):
                return kind.decode(row[name], row, Viewport(frames=lambda count: [count // 2]))[0]
            return packed(kind.photo(row[name], row, Viewport()))

        return [functools.partial(decode, row) if row[name] else None for row in rows]


def image_stages(
    name: str, job: Job, column: str | None, existing: Mapping[str, Annotation]
) -> list[Stage]:
    """Return the stage of the embedding, and with a CLIP-like model and captions that of the score.

    They are two so that a corrected caption costs no second pass over its picture. A column among
    `existing` that was begun without a correction goes on without it, so that none is mixed.
    """
    if not (picture := first_of(job.columns, Image, Clip)):
        raise UsageError(
            f"{opt('image_encoder')} needs a column of images or clips, and there is none."
        )
    model, embedding = VisionModel(name, "cpu"), column or IMAGE_EMBEDDING
    try:
        blank = model.preprocess([np.zeros((224, 224, 3), np.uint8)])
        shape, averages = model.embed(blank).shape[1:], model.averages_tokens(blank)
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise UsageError(f"{name} gives no embedding of a picture ({one_line(error)}).") from error
    digest = model.digest()

    def is_uncorrected(column: str) -> bool:
        return column in existing and existing[column].made_by.endswith(f" version {digest}")

    first_token = averages and is_uncorrected(embedding)
    embed = ModelStage(
        functools.partial(EmbedImages, name, picture, job.columns[picture], embedding, first_token),
        columns={embedding: Tensor.of("float32", shape).arrow_type},
        inputs=[picture],
        batch_size=512 // job.columns[picture].cost,
        version=f"{digest}-mean" if averages and not first_token else digest,
    )
    if first_token:
        embed.flaw = f"{embedding} is each picture's first patch, as {name} has no class token"
    if not (model.reads_text and "caption" in job.spec.small):
        return [embed]
    model.embed_texts(["a"])
    score = f"{column}_score" if column else CLIP_SCORE
    lower_case = model.needs_lower_case and not is_uncorrected(score)
    scoring = ModelStage(
        functools.partial(ScoreCaptions, name, embedding, score, lower_case),
        columns={score: pa.float32()},
        inputs=[embedding, "caption"],
        version=f"{digest}-lower-case" if lower_case else digest,
    )
    if model.needs_lower_case and not lower_case:
        scoring.flaw = f"{score} is of captions with capitals, on which {name} was not trained"
    return [embed, scoring]
