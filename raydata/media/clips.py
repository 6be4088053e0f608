"""These functions choose a video's clips, and decode them in one pass."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from raydata.core.errors import BadInput
from raydata.core.limits import MAX_ROW_BYTES
from raydata.core.options import Clips
from raydata.core.seeds import Draws
from raydata.media.footage import Footage
from raydata.media.geometry import Size, Window, resize_then_crop
from raydata.media.video import Miscounted

Span = tuple[float | None, float | None]  # seconds
_SLACK = 1e-4  # timestamps are rounded


class Choice(NamedTuple):
    frames: list[int]
    step: int
    stretch: tuple[float, float] | None = None  # the seconds that spread frames stand for

    def seconds(self, times: np.ndarray) -> tuple[float, float]:
        """Return when the clip begins and ends. Its last frame lasts as long as its others."""
        own = times[np.unique(self.frames)]
        alone = own[0] + (end_time(times) - times[0]) / len(times)
        return self.stretch or (own[0], end_time(own) if len(own) > 1 else alone)


def frames_in(times: np.ndarray, span: Span) -> range:
    first = int(np.searchsorted(times, (span[0] or 0) - _SLACK))
    end = len(times) if span[1] is None else int(np.searchsorted(times, span[1] - _SLACK))
    if end <= first:
        raise BadInput("too_short", f"no frame lies in the span, in {times[-1]:.1f} s of video")
    return range(first, end)


def choose(
    times: np.ndarray, clips: Clips, draws: Draws, span: Span = (None, None), jitter: bool = False
) -> list[Choice]:
    """Return clips in the order of their starts. A video with few possible starts gives fewer
    clips. With `jitter`, each spread frame is from anywhere in its part of the video."""
    pool = _pool(times, frames_in(times, span), clips)
    if clips.short == "fail" and len(pool) < (needed := _needed(clips)):
        raise BadInput("too_short", f"{len(pool)} frames, where a clip needs {needed}")
    if clips.sample == "spread":
        return _spread(times, pool, clips, clips.clips_per_video, draws if jitter else None)
    return _from_pool(pool, clips, draws, clips.clips_per_video)


def _spread(
    times: np.ndarray, pool: np.ndarray, clips: Clips, most: int | None, draws: Draws | None = None
) -> list[Choice]:
    """Cut a stretch of time into a part for each frame, and take what is on show in its middle."""
    length, own = clips.clip_len, times[pool]
    count = max(1, min(most or 1, len(pool) // length))
    end = times[pool[-1] + 1] if pool[-1] + 1 < len(times) else end_time(times)
    edges = np.linspace(own[0], end, count * length + 1)
    places = np.array([draws.uniform() for _ in edges[1:]]) if draws else 0.5
    moments = edges[:-1] + places * np.diff(edges)
    frames = pool[np.searchsorted(own, moments + _SLACK) - 1].reshape(count, length)
    step, ends = round(len(pool) / frames.size), edges[::length].tolist()
    return [Choice(row, step, (ends[at], ends[at + 1])) for at, row in enumerate(frames.tolist())]


def choose_in_scenes(
    times: np.ndarray, clips: Clips, draws: Draws, scenes: Sequence[range]
) -> list[Choice]:
    """Each scene is taken as a video of its own, but `clips_per_video` counts them together."""
    pools = [_pool(times, scene, clips) for scene in scenes]
    longest, needed = max(map(len, pools)), _needed(clips)
    if clips.short == "fail":
        pools = [pool for pool in pools if len(pool) >= needed]
    if not pools:
        message = f"its longest scene has {longest} frames, where a clip needs {needed}"
        raise BadInput("too_short", message)
    most = clips.clips_per_video

    def of_scene(pool: np.ndarray, count: int | None) -> list[Choice]:
        if clips.sample == "spread":
            return _spread(times, pool, clips, count)
        return _from_pool(pool, clips, draws, count)

    if most is None or clips.sample == "all":
        every = (clip for pool in pools for clip in of_scene(pool, None))
        return list(itertools.islice(every, most))
    counts = _shared_out(most, [max(1, len(pool) - needed + 1) for pool in pools], clips, draws)
    taken = ((pool, count) for pool, count in zip(pools, counts, strict=True) if count)
    return [clip for pool, count in taken for clip in of_scene(pool, count)]


def short_scenes(times: np.ndarray, clips: Clips, scenes: Sequence[range]) -> int:
    """Count the scenes that `choose_in_scenes` passes over for being shorter than a clip."""
    if clips.short != "fail":
        return 0
    return sum(len(_pool(times, scene, clips)) < _needed(clips) for scene in scenes)


def _shared_out(count: int, starts: list[int], clips: Clips, draws: Draws) -> list[int]:
    """Return how many clips each scene gives: one before any gives two, and then by possible
    starts."""
    scenes = len(starts)
    if count >= scenes:
        room = np.cumsum([0, *starts]) - np.arange(scenes + 1)
        return (1 + np.diff(room * (count - scenes) // max(1, room[-1]))).tolist()
    if clips.sample == "random":
        chosen = np.argsort([draws.uniform() for _ in starts], kind="stable")[:count]
    elif clips.sample in ("uniform", "spread") and count > 1:
        chosen = np.linspace(0, scenes - 1, count).round().astype(int)
    else:
        chosen = np.arange(count) + (scenes - count) // 2
    return np.bincount(chosen, minlength=scenes).tolist()


def _needed(clips: Clips) -> int:
    return (clips.clip_len - 1) * clips.frame_step[0] + 1


def _pool(times: np.ndarray, frames: range, clips: Clips) -> np.ndarray:
    """Return the frames that clips are cut from."""
    if clips.fps:
        return frames.start + _at_rate(times[frames.start : frames.stop], clips.fps)
    return np.arange(frames.start, frames.stop)


def _from_pool(pool: np.ndarray, clips: Clips, draws: Draws, most: int | None) -> list[Choice]:
    length, (low, high) = clips.clip_len, clips.frame_step
    longest = min(high, (len(pool) - 1) // (length - 1)) if length > 1 else high
    if longest < low:
        there, places = pool[::low], np.arange(length)
        places = places % len(there) if clips.short == "loop" else places.clip(max=len(there) - 1)
        return [Choice(there[places].tolist(), low)]

    def clip(start: int, step: int) -> Choice:
        frames = pool[start : start + (length - 1) * step + 1 : step].tolist()
        stride = np.ptp(pool) / max(1, len(pool) - 1) if clips.fps else step
        return Choice(frames, round(stride))

    chosen: dict[tuple[int, int], Choice] = {}
    count = most or (len(pool) if clips.sample == "all" else 1)
    start = 0
    for number in range(count * (8 if clips.sample == "random" else 1)):
        step = draws.integer(low, longest)
        spare = len(pool) - (length - 1) * step - 1
        if clips.sample == "random":
            start = draws.integer(0, spare)
        elif clips.sample == "uniform" and count > 1:
            start = round(spare * number / (count - 1))
        elif clips.sample != "all":  # side by side, around the middle
            start = min(spare, max(0, (spare + (2 * number + 1 - count) * length * step) // 2))
        if start > spare or len(chosen) == count:
            break
        chosen[start, step] = clip(start, step)
        start += length * step
    return [chosen[key] for key in sorted(chosen)]


def end_time(times: np.ndarray) -> float:
    """Return when the last frame ends, if it lasts as long as the others do on average."""
    return times[-1] + (times[-1] - times[0]) / max(1, len(times) - 1)


def _at_rate(times: np.ndarray, fps: float) -> np.ndarray:
    """Return the frame on show at each tick of a clock, which may be the same one twice."""
    count = max(1, int(np.ceil((end_time(times) - times[0]) * fps - 0.01)))
    if count > 100 * len(times) + 10_000:
        raise BadInput("too_large", f"--fps would repeat {len(times)} frames as {count}")
    ticks = times[0] + np.arange(count) / fps
    return np.searchsorted(times, ticks + 1e-3) - 1  # Matroska rounds to milliseconds


@dataclass
class Clip:
    number: int
    choice: Choice
    original: Size = (0, 0)
    decoded: dict[int, np.ndarray] = field(default_factory=dict)

    def pixels(self) -> list[np.ndarray]:
        return [self.decoded[index] for index in self.choice.frames]


def decode(
    footage: Footage,
    plan: Callable[[np.ndarray], list[Choice]],
    window: Callable[[int, Size], Window],
) -> Iterator[Clip]:
    """Yield the clips that `plan` chooses from the frames' times. `window` takes a clip's
    number."""
    given = 0
    while True:
        try:
            for clip in _one_pass(footage, plan(footage.times), given, window):
                given += 1
                yield clip
            return
        except Miscounted:
            continue


def _like_the_first(window: Window, source: Size, earlier: dict[Size, Window]) -> Window:
    """If a video changes size within a clip, the later frames cover the size of the first."""
    size = next(iter(earlier.values()), window).output_size
    if window.output_size == size:
        return window
    box = resize_then_crop(source, size, size, None).box
    return window._replace(box=box, size=size, canvas=None)


def _one_pass(
    footage: Footage, choices: list[Choice], first: int, window: Callable[[int, Size], Window]
) -> Iterator[Clip]:
    """A frame is decoded once, however many clips hold it, and only open clips are in memory."""
    wanted = sorted({index for choice in choices[first:] for index in choice.frames})
    waiting = deque(enumerate(choices[first:], first))
    active: deque[tuple[Clip, set[int], dict[Size, Window]]] = deque()
    for index, frame in zip(wanted, footage.frames(wanted) if wanted else (), strict=True):
        while waiting and waiting[0][1].frames[0] == index:
            clip = Clip(*waiting.popleft())
            active.append((clip, set(clip.choice.frames), {}))
        size = footage.size(frame)
        rendered: dict[Window, np.ndarray] = {}
        for clip, lacking, windows in active:
            if index not in lacking:
                continue
            if size not in windows:
                clip.original = clip.original if windows else size
                windows[size] = _like_the_first(window(clip.number, size), size, windows)
                width, height = windows[size].canvas or windows[size].size
                if 3 * width * height * len(clip.choice.frames) > MAX_ROW_BYTES:
                    raise BadInput("too_large", f"a clip is past {MAX_ROW_BYTES:,} bytes of pixels")
            if windows[size] not in rendered:
                rendered[windows[size]] = footage.render(frame, windows[size])
            clip.decoded[index] = rendered[windows[size]]
            lacking.remove(index)
        while active and not active[0][1]:
            yield active.popleft()[0]
