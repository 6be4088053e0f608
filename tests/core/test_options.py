"""An option is declared once. These tests hold the public signatures and the flags to that."""

import dataclasses
import inspect

import pytest

import raydata
from raydata.cli.arguments import parser
from raydata.core.errors import flag
from raydata.core.options import Clips, Download, Options, Pixels, Run, Screening, Text, option
from raydata.core.raster_options import Rasters
from raydata.curation.annotate.options import AnnotateOptions
from raydata.curation.dedup.options import DedupOptions
from raydata.curation.export.options import RowFilter
from raydata.sources.mask_map import Masks
from raydata.sources.options import ImageOptions, PairOptions, UrlOptions, VideoOptions
from raydata.store.layout import Layout
from raydata.training.augment.view import View
from raydata.training.dataset.options import Query
from raydata.training.dataset.split import Split


def defaults(*groups, only=None, without=""):
    found = {field.name: field.default for group in groups for field in dataclasses.fields(group)}
    names = only.split() if only else found.keys() - without.split()
    return {name: found[name] for name in names}


BUILDING = Pixels, Rasters, Layout, Run, Text, Masks, Clips, Download, Screening
ORDER, ON_RAY = (
    defaults(Layout, only="limit shuffle"),
    defaults(Run, only="workers address verbose"),
)
TIMEOUT = defaults(Run, only="decode_timeout")
# Each call's options with their defaults, and its other arguments.
CALLS = {
    "ImageFolder": (defaults(ImageOptions), "paths"),
    "PairFolders": (defaults(PairOptions), "images masks"),
    "VideoFolder": (defaults(VideoOptions), "paths"),
    "UrlTable": (defaults(UrlOptions), "paths"),
    "read_images": (defaults(ImageOptions) | ORDER, "paths"),
    "read_pairs": (defaults(PairOptions) | ORDER, "images masks"),
    "read_videos": (defaults(VideoOptions) | ORDER, "paths"),
    "read_urls": (defaults(UrlOptions) | ORDER, "paths"),
    # None stands for an option that is not given, as which ones apply depends on the source.
    "build": (dict.fromkeys(defaults(*BUILDING)), "source out transform columns stages version"),
    "DecodeImages": (defaults(Pixels, Masks, Download, Screening) | TIMEOUT, ""),
    "DecodeClips": (
        defaults(Pixels, Clips, Download, without="retry_failed")
        | TIMEOUT
        | {"max_bytes": None, "connections": None},
        "",
    ),
    "annotate": (defaults(AnnotateOptions) | ON_RAY | {"drop": ()}, "path stage"),
    "dedup": (defaults(DedupOptions) | ON_RAY, "path"),
    "export": (defaults(RowFilter), "path out"),
    "open_dataset": (defaults(Query, Split, View), "path"),
    "read_dataset": (
        defaults(Query, Split, View, without="buckets bucket_step folder_fps"),
        "path shuffle epoch",
    ),
}
COMMANDS = {
    "images": (ImageOptions, Pixels, Rasters, Text, Layout, Run),
    "pairs": (PairOptions, Pixels, Rasters, Masks, Layout, Run),
    "videos": (VideoOptions, Clips, Pixels, Text, Layout, Run),
    "urls": (UrlOptions, Download, Screening, Text, Pixels, Clips, Layout, Run),
    "annotate": (AnnotateOptions,),
    "dedup": (DedupOptions,),
    "export": (RowFilter,),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_takes_each_declared_option_with_its_default(name):
    declared, others = CALLS[name]
    parameters = inspect.signature(getattr(raydata, name)).parameters.values()
    taken = {p.name: p.default for p in parameters if p.name not in others.split()}
    assert taken == declared


@pytest.mark.parametrize("command", COMMANDS)
def test_each_declared_option_is_a_flag(command, capsys):
    with pytest.raises(SystemExit):
        parser().parse_args([command, "--help"])
    assert {flag(name) for name in defaults(*COMMANDS[command])} <= {
        *capsys.readouterr().out.split()
    }


def test_a_new_option_changes_no_manifest_until_it_is_set():
    @dataclasses.dataclass(frozen=True)
    class Group(Options):
        old: int = option(1, "")
        new: int = option(2, "", recorded="if set")
        listed: int = option(3, "", recorded=False)

    assert Group().recorded() == {"old": 1}
    assert Group(new=5, listed=6).recorded() == {"old": 1, "new": 5}


def test_the_defaults_record_what_the_release_recorded():
    """If this fails, a new option lacks its rule `recorded`."""
    groups = Pixels, Layout, Text, Masks, Clips, Download, Screening, ImageOptions, UrlOptions
    assert [len(group().recorded()) for group in groups] == [7, 5, 1, 3, 12, 3, 4, 2, 11]
