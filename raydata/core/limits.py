"""Limits on one input. Past them it fails as `too_large`, before memory is spent on it."""

MAX_PIXELS = 16384 * 16384  # a 200-megapixel phone photo has three quarters of this
MAX_BANDS = 4096  # airborne spectrometers have a few hundred
MAX_TILES = 1_000_000  # of one scene; a pathology slide has 300,000 of 256 pixels
MAX_FILE_BYTES = 1 << 30
MAX_ROW_BYTES = 1 << 30  # one stored image or clip; Arrow and Parquet end at 2 GiB
MAX_VIDEO_BYTES = 64 << 30  # of one that is copied to disk, from a URL, an archive or a bucket
MAX_VIDEO_FRAMES = 3_000_000  # 27 hours at 30 frames a second
MAX_CAPTION_CHARS = 100_000
MAX_TOKENS = 256
MAX_OBJECTS = 100_000  # in one image; crowds and aerial scenes have about 20,000
MAX_PICTURES = 10_000  # in one row; a long document has a few hundred
MAX_KEYPOINTS = 1024  # of one object; a face mesh has 478
MAX_INSTANCE_BYTES = 4 << 30  # of one picture's masks as an array, at a byte for each pixel
