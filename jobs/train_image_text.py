"""Train an image encoder to match stored T5 embeddings, with Ray Train.

The score is the share of images that are closest to their own caption within a batch.
"""

from typing import Any

import loop
import torch
from torch import nn


class Towers(nn.Module):
    def __init__(self, data: Any) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inner, outer in ((3, 16), (16, 32), (32, 64)):
            layers += [nn.Conv2d(inner, outer, 3, 2, 1), nn.GroupNorm(4, outer), nn.ReLU()]
        self.image = nn.Sequential(
            *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 64)
        )
        self.text = nn.Linear(data[0]["text_embedding"].shape[1], 64)

    def forward(self, batch: loop.Batch) -> torch.Tensor:
        """How well each image fits each caption."""
        words = batch["text_embedding"].sum(1) / batch["text_mask"].sum(1, keepdim=True)
        images, texts = map(nn.functional.normalize, (self.image(batch["image"]), self.text(words)))
        return 10 * images @ texts.T


def loss(model: nn.Module, batch: loop.Batch) -> torch.Tensor:
    fits = model(batch)
    own = torch.arange(len(fits), device=fits.device)
    return nn.functional.cross_entropy(fits, own) + nn.functional.cross_entropy(fits.T, own)


def matches(model: nn.Module, batch: loop.Batch) -> tuple[Any, Any]:
    captions, best = batch["caption"], model(batch).argmax(1).tolist()
    return sum(captions[found] == own for found, own in zip(best, captions, strict=True)), len(best)


reading = {"columns": ["image", "caption", "text_embedding"], "scale": (0.5, 1)}
loop.fit(loop.Task(reading, Towers, loss, matches), loop.parser(__doc__, size=64).parse_args())
