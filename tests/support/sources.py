"""Small inputs of every kind."""

from PIL import Image

import raydata
from support.films import film
from support.pictures import photo_folder, put

TYPES = {
    "images": raydata.ImageFolder,
    "pairs": raydata.PairFolders,
    "videos": raydata.VideoFolder,
    "urls": raydata.UrlTable,
}
OPTIONS = {"images": {}, "pairs": {}, "videos": {"clip_len": 2}, "urls": {"allow_private": True}}


def made(kind, home, site, count):
    """The paths of a source of `count` inputs, and after them one that fails."""
    if kind == "urls":
        links = [*(f"ok/{n}" for n in range(count)), "html/0"]
        return [put(home / "urls.txt", "".join(f"{site.url}/{link}\n" for link in links))]
    if kind == "videos":
        for n in range(count):
            film(home / f"videos/{n % 2}/{n}.mp4", 12)
        return [put(home / "videos/1/bad.mp4", "junk").parents[1]]
    photos = photo_folder(home / kind, each=count // 2)
    put(photos / "dog/bad.jpg", "junk")
    if kind == "images":
        return [photos]
    for path in photos.glob("*/0*"):
        put(home / "masks" / path.parent.name / f"{path.stem}.png", Image.new("L", (80, 60), 1))
    return [photos, home / "masks"]
