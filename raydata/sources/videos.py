"""Folders of videos, and folders of numbered frames."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raydata.core import storage
from raydata.core.api import public
from raydata.core.errors import UsageError, opt
from raydata.sources.files import archives, frames, suffixes, walk
from raydata.sources.folders import (
    Classes,
    Entry,
    FolderSource,
    Lists,
    OtherFiles,
    entries,
    members_of,
    with_suffix,
)
from raydata.sources.listing import NAME, Listing
from raydata.sources.metadata import sidecars
from raydata.store.layout import Layout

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
    noun = "videos"

    @public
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
    ) -> None:
        super().__init__(
            *paths,
            classes=classes,
            list=list,
            class_depth=class_depth,
            path_col=path_col,
            label_col=label_col,
            caption_col=caption_col,
            group_col=group_col,
            split_col=split_col,
            label_type=label_type,
        )
        if per_class is not None and (not isinstance(per_class, int) or per_class < 1):
            raise UsageError(
                f"{opt('per_class')} must be a whole number of at least 1, not {per_class!r}."
            )
        if frame_pattern is not None and (
            not isinstance(frame_pattern, str) or not frame_pattern or "/" in frame_pattern
        ):
            raise UsageError(
                f"{opt('frame_pattern')} must be a pattern for file names, such as 'img_*.jpg', "
                f"not {frame_pattern!r}."
            )
        self._per_class, self._pattern, self._no_spans = per_class, frame_pattern, no_spans

    def scan(self, layout: Layout) -> Listing:
        self.check_reading({"frame_pattern": self._pattern, "no_spans": self._no_spans or None})
        others = OtherFiles()
        listed = list(entries(self.paths, self._members if self.listing_version > 1 else None))
        found, sequences = self._videos(listed, others)
        if self.listing_version > 1 and (shipped := _archives_alone(listed, found)):
            members = (m for archive in shipped for m in members_of(archive, self._members))
            others.counts.subtract(walk.suffix(archive.key) for archive in shipped)
            in_archives, more = self._videos(members, others)
            found, sequences = found + in_archives, sequences | more
        if self._pattern and not sequences:
            raise UsageError(f"No folder has numbered images that match {self._pattern!r}.")
        inputs = self._inputs(found, others)
        files = [[file[1:5] for file in sequences.get(key, ())] for key in inputs.keys]
        inputs.set(FRAMES, pa.array(files, pa.list_(sidecars.COMPANION)))
        inputs.set(NAME, inputs.table["key"])
        if self.listing_version > 1:
            sidecars.add_captions(inputs, beware_of_boxes=False, noun=self.noun)
        self._describe(inputs, spans=not self._no_spans)
        listing = self._listing(inputs)
        if self._per_class:
            kept = pa.array(_within(listing.table["class_name"], self._per_class), pa.bool_())
            beyond = {"beyond --per-class": pc.sum(pc.invert(kept)).as_py()}
            counts = listing.passed_over | {name: n for name, n in beyond.items() if n}
            listing = dataclasses.replace(
                listing, table=listing.table.filter(kept), passed_over=counts
            )
        return listing.arranged(layout, self.listing_version)

    def _videos(
        self, listed: Iterable[Entry], others: OtherFiles
    ) -> tuple[list[Entry], dict[str, list[walk.Found]]]:
        """The videos among these files, and by key the frames of those that are folders."""
        numbered: defaultdict[str, list[Entry]] = defaultdict(list)

        def other(entry: Entry) -> None:
            if frames.is_frame(entry) and frames.matches(entry, self._pattern):
                numbered[entry.key.rpartition("/")[0]].append(entry)
            else:
                others.add(entry)

        found = list(with_suffix(listed, suffixes.VIDEOS, other))
        # Beside videos, numbered images are thumbnails.
        with_videos = {entry.key.rpartition("/")[0] for entry in found}
        one_sequence = self._pattern == "*" or self.listing_version == 1
        sequences = {}
        for folder, group in numbered.items():
            if len(group) < 2 or folder in with_videos:
                others.counts.update(walk.suffix(entry.key) for entry in group)
            else:
                found.append(video := frames.as_video(folder, group, one_sequence))
                sequences[video.key] = [entry.file for entry in group]
        return found, sequences


def _archives_alone(listed: list[Entry], videos: list[Entry]) -> list[Entry]:
    """The archives in sources that hold no videos. Beside videos, one is usually their copy."""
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
