"""This type holds the keypoints of each of a picture's objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raydata.columns.objects import Shapes
from raydata.columns.tensor import Tensor
from raydata.media import overlay
from raydata.media.geometry import Size, Warp

KEYPOINTS = "keypoints"
_ROUNDING = 1e-3  # pixels


@dataclass(frozen=True)
class Keypoints(Shapes, Tensor):
    """Keypoints are float32 (N, K, 3): x, y and COCO's visibility, which is 0 for a point that is
    not labelled, 1 for a hidden one and 2 for a visible one. A point that leaves the picture
    becomes 0, 0, 0."""

    name = "keypoints"
    names: tuple[str, ...] = ()
    mirrored: tuple[int, ...] = ()  # for each point, the one that it becomes in a mirror
    skeleton: tuple[tuple[int, ...], ...] = ()  # pairs of points, counted from 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "mirrored", tuple(self.mirrored or range(self.shape[1] or 0)))
        object.__setattr__(self, "skeleton", tuple(map(tuple, self.skeleton)))

    @classmethod
    def named(
        cls, names: Sequence[str], mirrored: Sequence[int] = (), skeleton: Sequence[Any] = ()
    ) -> Self:
        arrow_type = Tensor.of("float32", (None, len(names), 3)).arrow_type
        return cls(arrow_type, tuple(names), tuple(mirrored), tuple(skeleton))

    def entries(self, value: Any, size: Size) -> np.ndarray:
        values = self.as_array(value, {}) if isinstance(value, bytes) else value
        return np.asarray(values, np.float64).reshape(-1, len(self.mirrored), 3)

    def moved(self, entries: np.ndarray, size: Size, warp: Warp) -> tuple[np.ndarray, bool]:
        """A point that was labelled beyond an edge stays for as long as that edge does."""
        nearest, shown = warp.points(entries[..., :2].clip(0, size)), np.array(warp.shown)
        inside = (nearest >= shown[:2] - _ROUNDING) & (nearest <= shown[2:] + _ROUNDING)
        points = np.concatenate([warp.points(entries[..., :2]), entries[..., 2:]], axis=2)
        points[~inside.all(axis=2) | (entries[..., 2] == 0)] = 0
        return points[:, self.mirrored] if warp.mirrors else points, True

    def to_array(self, entries: np.ndarray) -> np.ndarray:
        return entries.astype(np.float32)

    def problem(self, shape: tuple[int, ...], size: Size | None) -> str | None:
        return None if shape[1:] == self.shape[1:] else f"(N, {self.shape[1]}, 3)"

    def draw(self, picture: np.ndarray, entries: np.ndarray, colours: np.ndarray) -> None:
        for points, colour in zip(entries, colours, strict=True):
            overlay.draw_keypoints(picture, points, colour, self.skeleton)
