"""These stages embed pictures with a vision model, and score how well captions fit them."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from raydata.columns import Clip, ColumnType, Image, Tensor, Viewport, first_of
from raydata.core.ahead import map_ahead
from raydata.core.errors import UsageError, one_line, opt
from raydata.core.fingerprint import fingerprint
from raydata.core.records import Row
from raydata.media.pixels import packed
from raydata.stages.hub import loading
from raydata.stages.stage import Batch, Stage
from raydata.store.job import Job

IMAGE_EMBEDDING, CLIP_SCORE = "image_embedding", "clip_score"
_PICTURES_IN_A_PASS = {"cpu": 8, "cuda": 32}
_THREADS_FOR_A_GPU = 8  # that decode and preprocess while the model runs
Picture = Callable[[], np.ndarray]  # decodes when it is called


class VisionModel:
    """A model brings its own preprocessing, and by default runs on this process's GPU."""

    def __init__(self, name: str, device: str | None = None) -> None:
        import torch

        self.name = name
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        with loading(f"the image encoder {name}") as library:
            self.processor = library.AutoImageProcessor.from_pretrained(name)
            model, loaded = library.AutoModel.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True
            )
        # transformers fills these with random numbers. A classifier's checkpoint has no pooler.
        self._untrained = set(loaded["missing_keys"])
        if lacking := sorted(key for key in self._untrained if not key.startswith("pooler.")):
            raise UsageError(f"{name} lacks some of its model's weights, such as {lacking[0]}.")
        if hasattr(model.config, "mask_ratio"):  # an MAE hides random patches even in evaluation
            model.config.mask_ratio = 0.0
        self.model = model.to(self.device).eval()
        self.reads_text = all(hasattr(model, f"get_{of}_features") for of in ("image", "text"))

    def digest(self) -> str:
        """Return a digest of the weights and the preprocessing, wherever they came from."""
        weights = {n: w for n, w in self.model.state_dict().items() if n not in self._untrained}
        return fingerprint([sorted(weights.items()), self.processor.to_json_string()])

    def preprocess(self, pictures: list[np.ndarray]) -> Any:
        import torch

        # Grey is repeated and alpha is left out, as Pillow's conversion to RGB does.
        planes = [torch.tensor(picture).permute(2, 0, 1)[:3] for picture in pictures]
        rgb = [each.expand(3, -1, -1).contiguous() for each in planes]
        return self.processor(rgb, return_tensors="pt", input_data_format="channels_first")

    def embed(self, inputs: Any) -> np.ndarray:
        import torch

        forward = self.model.get_image_features if self.reads_text else self.model
        with torch.inference_mode():
            output = forward(**inputs.to(self.device))
            pooled = None if self._untrained else getattr(output, "pooler_output", None)
            if pooled is None:
                states = output.last_hidden_state
                pooled = states[:, 0] if states.ndim == 3 else states.mean((2, 3))
            return pooled.flatten(1).float().cpu().numpy()

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        import torch

        config = self.model.config
        # SigLIP pools its last position, and was trained with every text padded that far.
        padding = "max_length" if config.model_type.startswith("siglip") else True
        most = min(self.tokenizer.model_max_length, config.text_config.max_position_embeddings)
        tokens = self.tokenizer(
            texts, padding=padding, truncation=True, max_length=most, return_tensors="pt"
        )
        with torch.inference_mode():
            output = self.model.get_text_features(**tokens.to(self.device))
            return output.pooler_output.float().cpu().numpy()

    @functools.cached_property
    def tokenizer(self) -> Any:
        with loading(f"the tokenizer of {self.name}") as library:
            return library.AutoTokenizer.from_pretrained(self.name)


class EmbedImages:
    def __init__(self, name: str, picture: str, column: str) -> None:
        self._model, self._picture, self._column = VisionModel(name), picture, column

    def __call__(self, batch: Batch) -> dict[str, list[np.ndarray | None]]:
        model, pictures = self._model, batch[self._picture]
        present, step = list(filter(None, pictures)), _PICTURES_IN_A_PASS[model.device]
        passes = [present[start : start + step] for start in range(0, len(present), step)]

        def prepare(some: list[Picture]) -> Any:
            return model.preprocess([decode() for decode in some])

        prepared: Any = map(prepare, passes)
        if model.device != "cpu":
            threads = ThreadPoolExecutor(_THREADS_FOR_A_GPU)
            prepared = map_ahead(threads, prepare, passes, _THREADS_FOR_A_GPU)
        vectors = (vector for inputs in prepared for vector in model.embed(inputs))
        return {self._column: [picture and next(vectors) for picture in pictures]}


class ScoreCaptions:
    def __init__(self, name: str, embedding: str, column: str) -> None:
        self._model, self._embedding, self._column = VisionModel(name), embedding, column

    def __call__(self, batch: Batch) -> dict[str, list[float | None]]:
        vectors, captions = batch[self._embedding], batch["caption"]
        both = [at for at, text in enumerate(captions) if text and vectors[at] is not None]
        texts: Any = self._model.embed_texts([captions[at] for at in both]) if both else []
        scores = {at: _cosine(vectors[at], text) for at, text in zip(both, texts, strict=True)}
        return {self._column: list(map(scores.get, range(len(captions))))}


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
            pixels = kind.decode(row[name], row, Viewport(frames=lambda count: [count // 2]))
            return pixels[0] if isinstance(kind, Clip) else packed(pixels)

        return [functools.partial(decode, row) if row[name] else None for row in rows]


def image_stages(name: str, job: Job, column: str | None = None) -> list[Stage]:
    """Return the stage of the embedding, and with a CLIP-like model and captions that of the score.

    They are two so that a corrected caption costs no second pass over its picture.
    """
    if not (picture := first_of(job.columns, Image, Clip)):
        raise UsageError(
            f"{opt('image_encoder')} needs a column of images or clips, and there is none."
        )
    model, embedding = VisionModel(name, "cpu"), column or IMAGE_EMBEDDING
    try:
        (blank,) = model.embed(model.preprocess([np.zeros((224, 224, 3), np.uint8)]))
    except (ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise UsageError(f"{name} gives no embedding of a picture ({one_line(error)}).") from error
    version = model.digest()
    stages: list[Stage] = [
        ModelStage(
            functools.partial(EmbedImages, name, picture, embedding),
            columns={embedding: Tensor.of("float32", blank.shape).arrow_type},
            inputs=[picture],
            batch_size=512 // job.columns[picture].cost,
            version=version,
        )
    ]
    if model.reads_text and "caption" in job.spec.small:
        model.embed_texts(["a"])
        score = f"{column}_score" if column else CLIP_SCORE
        function = functools.partial(ScoreCaptions, name, embedding, score)
        columns, inputs = {score: pa.float32()}, [embedding, "caption"]
        stages.append(ModelStage(function, columns=columns, inputs=inputs, version=version))
    return stages
