"""These functions draw masks and objects on an RGB picture, for people to look at."""

import colorsys
from collections.abc import Iterable

import numpy as np

_PALETTE = np.array([colorsys.hsv_to_rgb(n * 0.381966 % 1, 0.9, 255) for n in range(256)])
_LINE = 2


def colours_of(classes: np.ndarray) -> np.ndarray:
    return _PALETTE[classes.astype(np.uint8)].astype(np.uint8)


def with_mask(panels: list[np.ndarray], classes: np.ndarray) -> list[np.ndarray]:
    """Tint the first picture with the mask, which stands alone if it does not fit that."""
    colours, marked = colours_of(classes), (classes > 0)[..., None]
    if not panels or panels[0].shape != colours.shape:
        return [*panels, colours * marked]
    tinted = (0.5 * panels[0] + 0.5 * colours).astype(np.uint8)
    return [np.where(marked, tinted, panels[0]), *panels[1:]]


def draw_box(picture: np.ndarray, box: np.ndarray, colour: np.ndarray) -> None:
    left, top = np.floor(box[:2]).astype(int).clip(0)
    right, bottom = np.ceil(box[2:]).astype(int).clip(0)
    area = picture[top:bottom, left:right]
    area[:_LINE] = area[-_LINE:] = area[:, :_LINE] = area[:, -_LINE:] = colour


def draw_instance(area: np.ndarray, patch: np.ndarray, colour: np.ndarray) -> None:
    """Tint a mask of the area's size, and draw its outline."""
    inside, framed = patch > 0, np.pad(patch > 0, 1)
    inner = framed[:-2, 1:-1] & framed[2:, 1:-1] & framed[1:-1, :-2] & framed[1:-1, 2:]
    area[inside] = 0.65 * area[inside] + 0.35 * colour
    area[inside & ~inner] = colour


def draw_keypoints(
    picture: np.ndarray, points: np.ndarray, colour: np.ndarray, skeleton: Iterable[Iterable[int]]
) -> None:
    """Draw the skeleton in white, and a dot on each labelled point."""
    last = np.array(picture.shape[1::-1]) - 1
    places, labelled = points[:, :2].clip(0, last).astype(int), points[:, 2] > 0
    for one, other in skeleton:
        if labelled[one] and labelled[other]:
            steps = np.abs(places[one] - places[other]).max() + 1
            x, y = np.linspace(places[one], places[other], steps).round().astype(int).T
            picture[y, x] = 255
    for x, y in places[labelled]:
        picture[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = 255
        picture[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = colour


def side_by_side(panels: list[np.ndarray]) -> np.ndarray:
    height = max(map(len, panels))
    return np.hstack([np.pad(each, ((0, height - len(each)), (0, 0), (0, 0))) for each in panels])
