"""Train a small 3D convolutional network on clip shards with Ray Train. The score is accuracy."""

from typing import Any

import loop
from torch import nn


def network(data: Any) -> nn.Module:
    layers: list[nn.Module] = []
    for inner, outer in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv3d(inner, outer, 3, 2, 1), nn.GroupNorm(4, outer), nn.ReLU()]
    head = nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, len(data.classes))
    return nn.Sequential(*layers, *head)


args = loop.parser(__doc__, size=112).parse_args()
reading = {"columns": ["clip", "label"], "clip_len": 8, "scale": (0.5, 1)}
loop.fit(loop.classification("clip", reading=reading, model=network), args)
