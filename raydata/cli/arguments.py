"""This module declares the commands. Their flags follow from their groups of options."""

import argparse
from typing import Any

from raydata.cli import annotate, dedup, export
from raydata.cli.parsing import Parser, add_options
from raydata.core.options import Clips, Download, Options, Pixels, Run, Screening, Text
from raydata.core.raster_options import Rasters
from raydata.core.version import VERSION
from raydata.sources.mask_map import Masks
from raydata.sources.options import ImageOptions, PairOptions, UrlOptions, VideoOptions
from raydata.store.layout import Layout

_SOURCES = "folder, glob, s3://, gs:// or hf:// prefix, tar or zip"


def _builder(commands: Any, name: str, text: str, *groups: type[Options]) -> Parser:
    parser = commands.add_parser(name, help=text, description=text)
    parser.add_argument("--out", required=True, metavar="DIR", help="the dataset's folder")
    hidden = ["h264"] * (Clips not in groups) + ["tiff"] * (Rasters not in groups)
    for group in (*groups, Layout, Run):
        add_options(parser, group, hidden=hidden)
    _add_json(parser)
    return parser


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", default=False, help="print JSON")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from raydata.media import kernel

        print(f"raydata {VERSION}, {kernel.described()}")
        parser.exit()


def parser() -> Parser:
    root = Parser(prog="raydata", description="Build training shards on Ray, and check them.")
    root.add_argument(
        "--version", action=_Version, nargs=0, help="print the version and the kernel"
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    text = "folders of images to shards"
    images = _builder(commands, "images", text, ImageOptions, Pixels, Rasters, Text)
    images.add_argument("paths", nargs="+", metavar="SRC", help=_SOURCES)

    text = "images and their masks or targets to shards"
    pairs = _builder(commands, "pairs", text, PairOptions, Pixels, Rasters, Masks)
    pairs.add_argument("paths", metavar="IMAGES", action="append", help="the images' folder")
    pairs.add_argument("paths", metavar="MASKS", action="append", help="the targets' folder")

    text = "videos to shards of clips or frames"
    videos = _builder(commands, "videos", text, VideoOptions, Clips, Pixels, Text)
    videos.add_argument("paths", nargs="+", metavar="SRC", help=_SOURCES)

    groups = UrlOptions, Download, Screening, Text, Pixels, Clips
    urls = _builder(commands, "urls", "tables of URLs to shards", *groups)
    urls.add_argument(
        "paths",
        nargs="+",
        metavar="TABLE",
        help="file, folder, glob, or s3://, gs:// or hf:// path",
    )

    convert = _builder(
        commands, "convert", "change a dataset's format or shard size, or import one"
    )
    convert.add_argument(
        "paths", nargs=1, metavar="DIR", help="raydata, img2dataset or LMDB folder"
    )
    export.add_where(convert)

    for command in (annotate, dedup, export):
        command.add_parser(commands)

    report = commands.add_parser("report", help="one HTML page that shows a dataset")
    report.add_argument("dataset", metavar="DIR")
    report.add_argument("--out", dest="page", required=True, metavar="FILE.html")
    export.add_where(report)

    inspect = commands.add_parser("inspect", help="counts, columns, classes and failures")
    inspect.add_argument("dataset", metavar="DIR")
    _add_json(inspect)

    status = commands.add_parser("status", help="whether a job is running, and how far it has come")
    status.add_argument("dataset", metavar="DIR")
    _add_json(status)

    verify = commands.add_parser("verify", help="check every checksum and count")
    verify.add_argument("dataset", metavar="DIR")
    verify.add_argument("--repair", action="store_true", default=False, help="rebuild bad shards")
    add_options(verify, Run, only=("drop_lost", "workers", "decode_timeout", "address", "verbose"))
    return root
