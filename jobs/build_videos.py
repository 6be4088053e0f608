"""Videos to shards of clips, longer and larger than training takes, for new crops each epoch."""

import argparse
import json

import raydata

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("videos", help="class folders, on shared storage")
parser.add_argument("out")
parser.add_argument("--size", type=int, default=128)
args = parser.parse_args()

clips = {"clip_len": 16, "frame_step": 2, "clips_per_video": 4, "short": "loop"}
source = raydata.VideoFolder(args.videos)
print(json.dumps(raydata.build(source, args.out, size=args.size, fit="shortest", **clips)))
