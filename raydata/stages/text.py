"""The text stage stores a T5 encoder's output for each caption."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from raydata.columns import TEXT_EMBEDDING, Tensor
from raydata.core.errors import UsageError
from raydata.core.ledger import NOTES, Entry
from raydata.core.limits import MAX_TOKENS
from raydata.stages.hub import cut_notes, loading
from raydata.stages.stage import Batch, Stage

_SORTED_TOGETHER = 1024  # captions, so that those of like length share a pass
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}
_MISSING = (Entry("captions_missing", "rows with no caption, embedded as the empty text"),)


@functools.cache
def embedding_width(name: str) -> int:
    """Check the model's name and return its width, without loading the weights."""
    with loading(f"the text encoder {name}") as library:
        config = library.AutoConfig.from_pretrained(name)
    if config.model_type not in ("t5", "mt5", "umt5"):
        raise UsageError(f"{name} is a {config.model_type} model, not a T5.")
    return config.d_model


class TextStage(Stage):
    """`text_encoder` adds this stage. A missing caption is embedded as the empty text."""

    takes_any_gpu = True

    def __init__(self, name: str) -> None:
        embedding = Tensor.of("float32", (None, embedding_width(name)))
        super().__init__(
            functools.partial(EmbedCaptions, name),
            columns={TEXT_EMBEDDING: embedding.arrow_type},
            inputs=["caption"],
            batch_size=_SORTED_TOGETHER,
        )


class EmbedCaptions:
    def __init__(self, name: str) -> None:
        self.encoder = TextEncoder(name)

    def __call__(self, batch: Batch) -> Batch:
        captions = batch["caption"]
        cut = cut_notes(self.encoder.tokenizer, captions, MAX_TOKENS)
        return {
            TEXT_EMBEDDING: self.encoder([caption or "" for caption in captions]),
            NOTES: [notes if text else _MISSING for text, notes in zip(captions, cut, strict=True)],
        }


class TextEncoder:
    def __init__(self, name: str, device: str | None = None) -> None:
        import torch

        self.width = embedding_width(name)
        self._device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        # T5 overflows in float16.
        dtype = torch.bfloat16 if self._device.type == "cuda" else torch.float32
        with loading(f"the text encoder {name}") as library:
            self.tokenizer = library.AutoTokenizer.from_pretrained(name)
            model = library.AutoModelForTextEncoding.from_pretrained(name, dtype=dtype)
        self._model = model.to(self._device).eval()

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return a float32 (tokens, width) array for each text."""
        import torch

        if not texts:
            return []
        tokens = self.tokenizer(list(texts), truncation=True, max_length=MAX_TOKENS)["input_ids"]
        out: dict[int, np.ndarray] = {}
        for batch in self._batches(tokens):
            lengths = np.array([len(tokens[at]) for at in batch])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([tokens[at] for at in batch])
            inputs = [torch.from_numpy(array).to(self._device) for array in (ids, mask)]
            with torch.inference_mode():
                states = self._model(input_ids=inputs[0], attention_mask=inputs[1])[0]
                flat = states[inputs[1]].float().cpu().numpy()
            out.update(zip(batch, np.split(flat, lengths.cumsum()[:-1]), strict=True))
        return [out[at] for at in range(len(texts))]

    def _batches(self, tokens: list[list[int]]) -> Iterator[list[int]]:
        """Group texts of like length, so that little of a batch is padding."""
        budget = _BATCH_TOKENS.get(self._device.type, _BATCH_TOKENS["cpu"])
        batch: list[int] = []
        for at in sorted(range(len(tokens)), key=lambda at: len(tokens[at])):
            if batch and (len(batch) + 1) * len(tokens[at]) > budget:
                yield batch
                batch = []
            batch.append(at)
        yield batch
