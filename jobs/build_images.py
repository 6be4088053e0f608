"""Photos to shards, with room left for random crops."""

import argparse
import json

import raydata

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photos", help="class folders, on shared storage")
parser.add_argument("out")
parser.add_argument("--size", type=int, default=256)
args = parser.parse_args()

source = raydata.ImageFolder(args.photos)
summary = raydata.build(source, args.out, size=args.size, fit="shortest", max_failures=0.01)
print(json.dumps(summary))
