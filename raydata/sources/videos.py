"""`VideoFolder` lists folders of videos, and folders of numbered frames."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.api import implemented_by
from raydata.core.errors import UsageError
from raydata.sources.files import archives, frames, suffixes, walk
from raydata.sources.files.entries import Entry, entries, members_of
from raydata.sources.folders import FolderSource, with_suffix
from raydata.sources.listing import COMPANION, NAME, FileListing
from raydata.sources.metadata.inputs import Inputs
from raydata.sources.options import Classes, Lists, VideoOptions
from raydata.store.layout import Layout

Videos = dict[Entry, list[walk.ListedFile]]  # each with its frames, if it is a folder of them
FRAMES = "__frames"  # the files of a folder of frames, in order


class VideoFolder(FolderSource):
    """Videos in folders, globs, bucket prefixes, and tar or zip files. A folder of numbered images
    is a video too. A `.txt` file with a video's name holds its caption.

    Args:
        per_class: Keep only the first so many videos of each class.
        frame_pattern: Which images of a folder are its frames, such as "img_*.jpg".
        no_spans: Take whole videos, though a list has `start` and `end` seconds.

    The other arguments are as for ImageFolder.
    """

    kind = "videos"
    options: VideoOptions
    option_group = VideoOptions

    @implemented_by(FolderSource.__init__)
    def __init__(
        self,
        *paths: storage.PathLike,
        classes: Classes = None,
        list: Lists = None,
        class_depth: int | None = None,
        path_col: str | None = None,
        label_col: str | None = None,
        caption_col: str | None = None,
        group_col: str | None = None,
        split_col: str | None = None,
        label_type: str | None = None,
        per_class: int | None = None,
        frame_pattern: str | None = None,
        no_spans: bool = False,
    ) -> None: ...

    def find(self, inputs: Inputs) -> None:
        pattern, listed = self.options.frame_pattern, list(entries(self.paths, inputs.members_of))
        videos = videos_among(listed, pattern, inputs)
        if shipped := _archives_alone(listed, videos):
            members = (m for archive in shipped for m in members_of(archive, inputs.members_of))
            inputs.passed_over.subtract(walk.suffix(archive.key) for archive in shipped)
            videos |= videos_among(members, pattern, inputs)
        if pattern and not any(videos.values()):
            raise UsageError(f"No folder has numbered images that match {pattern!r}.")
        self.take_videos(inputs, videos)

    def take_videos(self, inputs: Inputs, videos: Videos) -> None:
        self.take(inputs, videos)
        places = {video.key: [file.place for file in files] for video, files in videos.items()}
        inputs.set(FRAMES, pa.array(map(places.get, inputs.keys), pa.list_(COMPANION)))
        inputs.set(NAME, inputs.table["key"])

    def scan(self, layout: Layout) -> FileListing:
        return self.first_of_each_class(self.described().listing()).arranged(layout)

    def first_of_each_class(self, listing: FileListing) -> FileListing:
        """Apply `--per-class`."""
        if not (most := self.options.per_class):
            return listing
        kept = pa.array(_within(listing.table["class_name"], most), pa.bool_())
        beyond = {"beyond --per-class": pc.sum(pc.invert(kept)).as_py()}
        counts = listing.passed_over | {name: n for name, n in beyond.items() if n}
        return dataclasses.replace(listing, table=listing.table.filter(kept), passed_over=counts)


def videos_among(listed: Iterable[Entry], pattern: str | None, inputs: Inputs) -> Videos:
    """Return the videos and the folders of frames. `inputs` passes over the other files."""
    numbered: defaultdict[str, list[Entry]] = defaultdict(list)

    def other(entry: Entry) -> None:
        if frames.is_frame(entry) and frames.matches(entry, pattern):
            numbered[entry.key.rpartition("/")[0]].append(entry)
        else:
            inputs.pass_over(entry)

    videos: Videos = {entry: [] for entry in with_suffix(listed, suffixes.VIDEOS, other)}
    # Beside videos, numbered images are thumbnails.
    with_videos = {entry.key.rpartition("/")[0] for entry in videos}
    for folder, group in numbered.items():
        if len(group) < 2 or folder in with_videos:
            inputs.passed_over.update(walk.suffix(entry.key) for entry in group)
        else:
            video = frames.as_video(folder, group, one_sequence=pattern == "*")
            videos[video] = [entry.file for entry in group]
    return videos


def _archives_alone(listed: list[Entry], videos: Videos) -> list[Entry]:
    """Return the archives in sources with no videos. Beside videos, one is usually their copy."""
    with_videos = {entry.folder.source for entry in videos}
    return [
        entry
        for entry in listed
        if entry.folder.source not in with_videos
        and archives.is_archive(entry.key)
        and not (entry.file.inside or entry.file.problem)
    ]


def _within(classes: pa.ChunkedArray, most: int) -> Iterator[bool]:
    seen: Counter[str | None] = Counter()
    for name in classes.to_pylist():
        seen[name] += 1
        yield seen[name] <= most
