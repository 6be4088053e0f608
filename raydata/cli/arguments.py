"""The commands and their flags."""

from typing import Any

from raydata.cli import annotate, dedup, export
from raydata.cli.parsing import Parser, add_options
from raydata.core.errors import flag
from raydata.core.options import Clips, Download, Options, Pixels, Run, Screening, Text
from raydata.sources.mask_map import Masks
from raydata.store.layout import Layout

_TABLE_COLUMNS = {
    "url_col": "the column of URLs (default: url, image_url, img_url or link)",
    "caption_col": "the column of captions (default: caption, text or alt_text)",
    "image_col": "a Parquet column that holds the images' bytes, in place of URLs",
    "label_col": "a column of labels (default with --image-col: label)",
    "hash_col": "check each download against this column's MD5, SHA-1, SHA-256 or SHA-512",
    "bbox_col": "blur this column's boxes: left, top, right, bottom, from 0 to 1",
    "keep_cols": "the further columns to store (default: all)",
    "column_names": "the columns of a table that has no header",
}
_LIST_COLUMNS = {
    "path_col": "the column that names the files (default: path, file, image, id and the like)",
    "label_col": "the column of labels (default: label, class or category), or several of 0 and 1",
    "caption_col": "the column of captions (default: caption or text)",
}
_NO_SPANS = "take whole videos, though a table has start and end columns"


def _builder(commands: Any, name: str, text: str, *groups: type[Options]) -> Parser:
    parser = commands.add_parser(name, help=text, description=text)
    parser.add_argument("--out", required=True, metavar="DIR", help="the dataset's folder")
    for group in (*groups, Layout, Run):
        add_options(parser, group)
    return parser


def _add_labelling(parser: Parser) -> None:
    parser.add_argument("--classes", metavar="FILE|DATASET", help="fix the label map")
    parser.add_argument(
        "--class-depth",
        type=int,
        metavar="N",
        help="which folder below a source is the class: -1 is the last, and 0 none "
        "(default: the first that is no split and no wrapper)",
    )
    parser.add_argument(
        "--list",
        action="append",
        metavar="TABLE",
        help="take the inputs that a table names; repeat it for several tables",
    )
    for name, text in _LIST_COLUMNS.items():
        parser.add_argument(flag(name), metavar="NAME", help=text)
    _add_roles(parser)


def _add_roles(parser: Parser) -> None:
    parser.add_argument(
        "--label-type",
        metavar="class|number|multi",
        help="whether labels are classes, targets, or several a row (default: as they look)",
    )
    parser.add_argument("--split-col", metavar="NAME", help="the column of splits (default: split)")
    parser.add_argument(
        "--group-col", metavar="NAME", help="a column, such as a patient, that no hashed split cuts"
    )


def parser() -> Parser:
    root = Parser(prog="raydata", description="Build training shards on Ray, and check them.")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    images = _builder(commands, "images", "folders of images to shards", Pixels, Text)
    images.add_argument(
        "paths", nargs="+", metavar="SRC", help="folder, glob, s3:// prefix, tar or zip"
    )
    _add_labelling(images)
    images.add_argument("--boxes", metavar="FILE|DIR", help="COCO JSON, YOLO text or VOC XML")
    images.add_argument(
        "--box-frame",
        metavar="stored|upright",
        help="whether boxes were drawn before a photo's EXIF turn or after it "
        "(default: stored, unless their size shows otherwise; upright for YOLO)",
    )

    pairs = _builder(
        commands, "pairs", "images and their masks or targets to shards", Pixels, Masks
    )
    pairs.add_argument("paths", metavar="IMAGES", action="append", help="the images' folder")
    pairs.add_argument("paths", metavar="MASKS", action="append", help="the targets' folder")
    pairs.add_argument(
        "--mask-suffix", metavar="TEXT", help="ends a mask's name (default: none or _mask)"
    )
    pairs.add_argument(
        "--image-suffix", metavar="TEXT", help="ends an image's name, and not its mask's"
    )
    _add_labelling(pairs)

    videos = _builder(
        commands, "videos", "videos to shards of clips or frames", Clips, Pixels, Text
    )
    videos.add_argument(
        "paths", nargs="+", metavar="SRC", help="folder, glob, s3:// prefix, tar or zip"
    )
    videos.add_argument(
        "--frame-pattern", metavar="GLOB", help="which images of a folder are its frames"
    )
    videos.add_argument("--no-spans", action="store_true", help=_NO_SPANS)
    videos.add_argument(
        "--per-class", type=int, metavar="N", help="the first N videos of each class"
    )
    _add_labelling(videos)

    urls = _builder(
        commands, "urls", "tables of URLs to shards", Download, Screening, Text, Pixels, Clips
    )
    urls.add_argument(
        "--videos",
        action="store_true",
        help="the URLs are of videos; then --max-bytes is 1 GiB, --connections is 8, "
        "and --timeout starts again after each 256 KiB",
    )
    urls.add_argument("--no-spans", action="store_true", help=_NO_SPANS)
    urls.add_argument("paths", nargs="+", metavar="TABLE", help="file, folder, glob or s3:// path")
    for name, text in _TABLE_COLUMNS.items():
        urls.add_argument(flag(name), metavar="A,B" if name.endswith("s") else "NAME", help=text)
    _add_roles(urls)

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
    inspect.add_argument("--json", action="store_true", default=False, help="print JSON")

    verify = commands.add_parser("verify", help="check every checksum and count")
    verify.add_argument("dataset", metavar="DIR")
    verify.add_argument("--repair", action="store_true", default=False, help="rebuild bad shards")
    add_options(verify, Run, only=("drop_lost", "workers", "decode_timeout", "address", "verbose"))
    return root
