"""The encoders load their models through libraries that are imported only when needed."""

import contextlib
import importlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from raydata.core.errors import UsageError, one_line
from raydata.core.ledger import Entry

_EXTRAS = {"transformers": "text", "diffusers": "diffusion"}


@contextlib.contextmanager
def loading(what: str, library: str = "transformers") -> Iterator[Any]:
    """Yield a library, without its reports and progress bars, and then put its settings back.

    A failure becomes one sentence about `what`.
    """
    try:
        import torch

        module = importlib.import_module(library)
    except ImportError:
        message = f"An encoder needs {library}: install raydata's `{_EXTRAS[library]}` extra."
        raise UsageError(message) from None
    with contextlib.ExitStack() as undo:
        logger = logging.getLogger(library)
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        # Older versions can only switch off the bars for good, together with huggingface_hub's.
        if set_hook := getattr(module.utils.logging, "set_tqdm_hook", None):
            undo.callback(set_hook, set_hook(_hidden_bar))
        undo.enter_context(torch.random.fork_rng(devices=[]))  # missing weights are drawn at random
        try:
            yield module
        except (OSError, ValueError, TypeError, ImportError) as error:
            raise UsageError(f"Cannot load {what} ({one_line(error)}).") from error


def cut_notes(tokenizer: Any, texts: Sequence[str | None], most: int) -> list[tuple[Entry, ...]]:
    """Give a note to each text that has more than `most` tokens."""
    cut = (Entry("captions_cut", f"captions of which the encoder saw only {most} tokens"),)
    # Hardly a token is shorter than a byte, so short texts need not be tokenized again.
    long = {at: text for at, text in enumerate(texts) if text and len(text.encode()) + 8 > most}
    notes: list[tuple[Entry, ...]] = [()] * len(texts)
    if long:
        tokens = tokenizer(list(long.values()), truncation=True, max_length=most + 1)["input_ids"]
        for at, each in zip(long, tokens, strict=True):
            notes[at] = cut if len(each) > most else ()
    return notes


def _hidden_bar(make_bar: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return make_bar(*args, **kwargs | {"disable": True})
