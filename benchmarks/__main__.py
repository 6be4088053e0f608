"""One command for every benchmark. Results are Markdown tables on standard output."""

import argparse
import platform
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.harness import CORES

# name -> its function, and the kind of input that it needs
JOBS = {
    "photos": ("photos:main", "photos"),
    "start-up": ("start_up:main", "photos"),
    "training": ("training:main", "photos"),
    "recipes": ("recipes:main", "photos"),
    "clip-training": ("training:clips", "videos"),
    "machines": ("machines:main", "photos"),
    "instances": ("instances:main", "photos"),
    "s3": ("s3:main", "photos"),
    "urls": ("urls:main", "photos"),
    "text": ("text:main", None),
    "video-builds": ("video_builds:main", "videos"),
    "videos": ("videos:main", "videos"),
    "spread": ("videos:spread", "videos"),
    "clip-encodings": ("videos:encodings", "videos"),
    "scenes": ("scenes:main", "videos"),
    "h264-builds": ("h264:builds", "videos"),
    "h264-reading": ("h264:reading", "videos"),
    "stats": ("stats:main", "photos"),
    "image-encoder": ("image_encoder:main", "photos"),
    "loaders": ("loaders:main", "photos"),
}
PROOFS = {
    "mixing": ("mixing:main", None),
    "lost-node": ("lost_node:main", None),
    "remote-index": ("large_index:remote", None),
    "large-index": ("large_index:main", None),
    "many-shards": ("large_index:many_shards", None),
    "duplicates": ("duplicates:main", "photos"),
    "many-duplicates": ("duplicates:million", None),
    "large-report": ("large_report:main", None),
    "spans": ("spans:main", None),
    "accuracy": ("accuracy:main", None),
    "crashes": ("crashes:main", None),
    "scale": ("scale:main", None),
    "coco": ("coco:main", None),
    "dry-run": ("dry_run:main", "photos"),
    "limits": ("limits:main", None),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
add = parser.add_argument
add("jobs", nargs="*", help=f"default: {' '.join(JOBS)}; also: {' '.join(PROOFS)}")
add("--photos", nargs="+", type=Path, default=[], help="folders of JPEG photos")
add("--videos", nargs="+", type=Path, default=[], help="folders of videos")
add("--rounds", type=int, default=3, help="runs of each contender")
add("--seconds", type=float, default=20, help="of a build, after its start-up")
add("--contenders", nargs="+", metavar="NAME", help="run only these")
add("--sets", nargs="+", metavar="NAME", help="only these sets of inputs, or scenarios of crashes")
add("--counts", nargs="+", type=int, metavar="N", help="of photos or rows, in the jobs that say so")
add("--checkout", type=Path, help="the folder of another raydata, for `start-up` and clips")
add("--minutes", type=float, default=10, help="after which `crashes` begins no trial")
add("--trials", type=int, help="the most trials of `crashes`")
add("--victims", nargs="+", metavar="NAME", help="kill only these, in `crashes`")
add("--seed", type=int, default=0, help="of the first trial of `crashes`")
arguments = parser.parse_args()
if unknown := set(arguments.jobs) - {*JOBS, *PROOFS}:
    parser.error(f"there is no job {unknown.pop()}")
if len(arguments.jobs) != 1 and (arguments.contenders or arguments.sets):
    parser.error("--contenders and --sets go with a single job")

print(f"{CORES} cores, {platform.machine()}, {arguments.rounds} rounds")
for job in arguments.jobs or JOBS:
    function, needs = (JOBS | PROOFS)[job]
    if needs and not getattr(arguments, needs):
        print(f"\nSkipped {job}: it needs --{needs}.")
    else:
        resolve_name(f"benchmarks.{function}")(arguments)
