"""One command for every benchmark. Results are Markdown tables on standard output."""

import argparse
import platform
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.harness import CORES

# name -> its function, and the kind of input that it needs
JOBS = {
    "photos": ("photos:main", "photos"),
    "start-up": ("photos:start_up", "photos"),
    "ideas": ("ideas:main", "photos"),
    "training": ("training:main", "photos"),
    "s3": ("s3:main", "photos"),
    "urls": ("urls:main", "photos"),
    "text": ("text:main", None),
    "videos": ("videos:main", "videos"),
    "clip-encodings": ("videos:encodings", "videos"),
    "loaders": ("loaders:main", "photos"),
}
PROOFS = {
    "mixing": ("mixing:main", None),
    "accuracy": ("accuracy:main", None),
    "crashes": ("crashes:main", None),
    "scale": ("scale:main", None),
    "limits": ("limits:main", None),
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("jobs", nargs="*", help=f"default: {' '.join(JOBS)}; also: {' '.join(PROOFS)}")
parser.add_argument("--photos", nargs="+", type=Path, default=[], help="folders of JPEG photos")
parser.add_argument("--videos", nargs="+", type=Path, default=[], help="folders of videos")
parser.add_argument("--rounds", type=int, default=3, help="runs of each contender")
parser.add_argument("--seconds", type=float, default=60, help="of a `photos` run, after start-up")
parser.add_argument("--once", nargs="+", default=[], help="slow peers that `photos` runs once")
parser.add_argument("--turbojpeg", type=Path, help="libturbojpeg 3, for two of the `ideas`")
parser.add_argument("--trials", type=int, default=100, help="of `crashes`")
arguments = parser.parse_args()
if unknown := set(arguments.jobs) - {*JOBS, *PROOFS}:
    parser.error(f"there is no job {unknown.pop()}")

print(f"{CORES} cores, {platform.machine()}, {arguments.rounds} rounds")
for job in arguments.jobs or JOBS:
    function, needs = (JOBS | PROOFS)[job]
    if needs and not getattr(arguments, needs):
        print(f"\nSkipped {job}: it needs --{needs}.")
    else:
        resolve_name(f"benchmarks.{function}")(arguments)
