"""`VideoDataset` gives clips for 3D convolutions, straight from `directory/class/file`."""

import contextlib
import os
import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from raydata.core import seeds, storage
from raydata.core.errors import BadInput, UsageError, one_line
from raydata.core.options import Clips
from raydata.loaders._plain import logger, naming
from raydata.media import clips
from raydata.media.footage import VideoFile
from raydata.media.geometry import Window
from raydata.sources.files import walk
from raydata.sources.files.suffixes import VIDEOS
from raydata.training.augment.view import View
from raydata.training.dataset.video_fallback import VideoFallback

__all__ = ["VideoDataset"]
_VALIDATION_VIDEOS = 10
_SIGNED = View(normalize=(0.5, 0.5))


class VideoDataset(torch.utils.data.Dataset[tuple[np.ndarray, int]]):
    """Items are (clip, label), a clip being float32 (3, clip_len, crop, crop) in [-1, 1]."""

    def __init__(
        self,
        directory_list: Sequence[storage.PathLike] | storage.PathLike,
        local_rank: int = 0,
        enable_GPUs_num: int = 0,
        distributed_load: bool = False,
        resize_shape: Sequence[int] = (224, 224),
        mode: str = "train",
        clip_len: int = 32,
        crop_size: int = 168,
    ) -> None:
        if not 0 < crop_size <= min(resize_shape):
            raise UsageError(f"crop_size {crop_size} does not fit resize_shape {resize_shape}.")
        self.resize_shape, self.mode = resize_shape, mode
        self.clip_len, self.crop_size = clip_len, crop_size
        self._train = mode == "train"
        steps, sample = ((1, 2), "random") if self._train else (1, "center")
        self._clips = Clips(clip_len=clip_len, frame_step=steps, sample=sample)
        classes = _by_class(directory_list)
        self.label2index = {name: index for index, name in enumerate(sorted(classes))}
        most = None if self._train else _VALIDATION_VIDEOS
        items = [(file, name) for name in self.label2index for file in classes[name][:most]]
        if left_out := sum(map(len, classes.values())) - len(items):
            message = "mode=%r takes %d videos of each class, and leaves out %d."
            logger.warning(message, mode, most, left_out)
        items = [items[at] for at in seeds.permutation(len(items), "VideoDataset")]
        if self._train and distributed_load:
            if not 0 <= local_rank < enable_GPUs_num:
                raise UsageError(f"local_rank {local_rank} is not one of {enable_GPUs_num} ranks.")
            share = len(items) // enable_GPUs_num
            items = items[local_rank * share : (local_rank + 1) * share]
        self.fnames = [file for file, _ in items]
        self.labels = [name for _, name in items]
        self.label_array = np.array([self.label2index[name] for name in self.labels], np.int64)
        self._fallback = VideoFallback(len(items))

    def __len__(self) -> int:
        return len(self.fnames)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        first = range(len(self))[index]
        return self._fallback.first_usable(first, self._item, self.fnames.__getitem__)

    def _item(self, index: int) -> tuple[np.ndarray, int]:
        try:
            return self._cropped(self._frames(self.fnames[index])), self.label_array[index]
        except OSError as error:
            raise BadInput("unreadable", one_line(error)) from error

    def loadvideo(self, fname: storage.PathLike) -> np.ndarray:
        """Return a clip before its crop: float32 (3, clip_len, height, width)."""
        with naming(fname):
            return _signed(self._frames(os.fspath(fname)))

    def _frames(self, path: str) -> list[np.ndarray]:
        draws = seeds.Draws(random.getrandbits(64) if self._train else 0)
        flip, size = self._train and draws.coin(), (self.resize_shape[1], self.resize_shape[0])
        with contextlib.closing(VideoFile(path, "RGB")) as video:
            (clip,) = clips.decode(
                video,
                lambda times: clips.choose(times, self._clips, draws),
                lambda _, source: Window((0, 0, *source), size, flip=flip),
            )
        return clip.pixels()

    def _cropped(self, frames: list[np.ndarray]) -> np.ndarray:
        size = self.crop_size
        spare = (side - size for side in self.resize_shape)
        top, left = (random.randint(0, room) if self._train else room // 2 for room in spare)
        return _signed([frame[top : top + size, left : left + size] for frame in frames])


def _signed(frames: list[np.ndarray]) -> np.ndarray:
    clip = _SIGNED.planar(frames)
    return clip.clip(-1, 1, out=clip)  # rounding can pass 1 by a hair


def _by_class(directories: Sequence[storage.PathLike] | storage.PathLike) -> dict[str, list[str]]:
    classes, unlabelled = defaultdict[str, list[str]](list), list[str]()
    for directory in [directories] if isinstance(directories, str | os.PathLike) else directories:
        for file in sorted(walk.root(storage.locate(directory)).files):
            if walk.suffix(file.name) in VIDEOS:
                files = classes[file.name.partition("/")[0]] if "/" in file.name else unlabelled
                files.append(os.path.join(directory, file.name))
    if not classes:
        raise UsageError(f"Found no videos in the class folders of {directories}.")
    if unlabelled:
        message = "Videos that are left out for lying in no class folder: %d, such as %r."
        logger.warning(message, len(unlabelled), unlabelled[0])
    return classes
