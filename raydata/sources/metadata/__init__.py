"""Each module here reads one way of giving labels, captions, splits or boxes to files."""
