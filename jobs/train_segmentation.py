"""Train a small segmentation network with Ray Train. The score is the foreground's IoU."""

from typing import Any

import loop
import torch
from torch import nn

parser = loop.parser(__doc__, size=128)
parser.add_argument("--classes", type=int, default=2, help="the background included")
args = parser.parse_args()
IGNORE = 255


def network(data: Any) -> nn.Module:
    layers: list[nn.Module] = []
    for inner, outer, stride, dilation in (
        (3, 16, 2, 1),
        (16, 32, 2, 1),
        (32, 32, 1, 2),
        (32, 32, 1, 4),
    ):
        convolution = nn.Conv2d(inner, outer, 3, stride, dilation, dilation)
        layers += [convolution, nn.GroupNorm(4, outer), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.Conv2d(32, args.classes, 1), nn.Upsample(args.size, mode="bilinear")
    )


def loss(model: nn.Module, batch: loop.Batch) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch["image"]), batch["mask"], ignore_index=IGNORE)


def overlap(model: nn.Module, batch: loop.Batch) -> tuple[Any, Any]:
    known = batch["mask"] != IGNORE
    guess, truth = model(batch["image"]).argmax(1)[known], batch["mask"][known]
    return ((guess == truth) & (truth > 0)).sum(), ((guess > 0) | (truth > 0)).sum()


loop.fit(loop.Task({"columns": ["image", "mask"], "scale": (0.5, 1)}, network, loss, overlap), args)
