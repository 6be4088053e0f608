"""These readers give the frames of a video or a folder, and can load ahead in processes."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from raydata.core import storage
from raydata.loaders._plain import naming, read_pixels, warn_of_other_pictures
from raydata.loaders._pool import (
    AsyncProcessPoolBatchIterator,
    AsyncProcessPoolIterator,
    ProcessPoolBatchIterator,
    ProcessPoolIterator,
)
from raydata.media.footage import VideoFile
from raydata.media.video import Miscounted
from raydata.sources.files import walk

__all__ = [
    "AsyncProcessPoolBatchIterator",
    "AsyncProcessPoolIterator",
    "ImageDataset",
    "ProcessPoolBatchIterator",
    "ProcessPoolIterator",
    "get_default_video_reader",
    "get_image_folder_async_process_reader",
    "get_image_folder_process_reader",
    "read_image",
]


def get_default_video_reader(data_path: storage.PathLike) -> Iterator[np.ndarray]:
    """Yield a video's frames as they are stored: RGB for .mp4, else RGBA."""
    path = os.fspath(data_path)
    mode = "RGB" if walk.suffix(path) == ".mp4" else "RGBA"
    with (
        naming(path),
        contextlib.closing(VideoFile(path, mode)) as video,
        contextlib.suppress(Miscounted),
    ):
        for frame in video.frames(range(len(video.times))):
            yield np.ascontiguousarray(video.converted(frame, (frame.width, frame.height)))


def read_image(path: storage.PathLike, *, upright: bool = False) -> np.ndarray:
    """Return an RGBA array. `upright` applies the EXIF orientation."""
    return np.require(read_pixels(path, "RGBA", plain=not upright), requirements=["C", "W", "O"])


class ImageDataset:
    """The items are a folder's images by name, with the first `num_skip_frames` moved last."""

    def __init__(
        self, path: storage.PathLike, num_skip_frames: int = 0, *, upright: bool = False
    ) -> None:
        names = sorted(name for name in os.listdir(path) if not walk.is_hidden(name))
        wanted = (".webp", ".png", ".jpg", ".jpeg")
        files = [Path(path, name) for name in names if walk.suffix(name) in wanted]
        warn_of_other_pictures(path, names, wanted, "raydata.ImageFolder reads them")
        self.paths = files[num_skip_frames:] + files[:num_skip_frames]
        self._upright = upright

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return read_image(self.paths[index], upright=self._upright)


def get_image_folder_process_reader(
    data_path: storage.PathLike, num_skip_frames: int = 0, num_workers: int = 4, preload: int = 16
) -> ProcessPoolIterator:
    return ProcessPoolIterator(ImageDataset(data_path, num_skip_frames), preload, num_workers)


def get_image_folder_async_process_reader(
    data_path: storage.PathLike, num_skip_frames: int = 0, num_workers: int = 4, preload: int = 16
) -> AsyncProcessPoolIterator:
    return AsyncProcessPoolIterator(ImageDataset(data_path, num_skip_frames), preload, num_workers)
