"""A table of URLs and captions to shards with T5 embeddings. Run it again to retry dead links."""

import argparse
import json

import raydata

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a file, folder or glob, on shared storage")
parser.add_argument("out")
parser.add_argument("--size", type=int, default=256)
parser.add_argument("--text-encoder", default="google/t5-v1_1-base")
parser.add_argument("--allow-private", action="store_true", help="for servers of your own")
options = vars(parser.parse_args())

source = raydata.UrlTable(options.pop("table"))
print(json.dumps(raydata.build(source, fit="shortest", retry_failed=True, **options)))
