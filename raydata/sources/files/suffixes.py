"""The extensions that make a file an input."""

IMAGES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".jp2"),
}
VIDEOS = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".3gp", ".ogv"),
}


def is_media(name: str) -> bool:
    suffix = name[name.rfind(".") :].lower()
    return suffix in IMAGES or suffix in VIDEOS
