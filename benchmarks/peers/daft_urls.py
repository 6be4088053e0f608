"""`daft_urls.py TABLE OUT`. It stretches and takes no JPEG quality, which is less work."""

import sys

import daft
from daft import functions

frame = daft.read_parquet(sys.argv[1]).into_batches(256)
data = functions.download(frame["url"], max_connections=128, on_error="null")
image = functions.decode_image(data, mode="RGB", on_error="null")
image = functions.encode_image(functions.resize(image, 256, 256), "JPEG")
frame.select("url", "caption", image.alias("jpg")).write_parquet(sys.argv[2])
