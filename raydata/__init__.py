"""Turn images, masks, videos and URL lists into training shards on Ray, and read them back.

The names here and in `raydata.loaders` are the public API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raydata.core.version import VERSION
from raydata.training.compat.pickles import register_former_modules

if TYPE_CHECKING:  # for editors and type checkers
    from raydata.core.errors import RaydataError as RaydataError
    from raydata.curation.annotate.annotate import annotate as annotate
    from raydata.curation.dedup.dedup import dedup as dedup
    from raydata.curation.export.export import export as export
    from raydata.pipeline.build import build as build
    from raydata.ray_data.decode import DecodeClips as DecodeClips
    from raydata.ray_data.decode import DecodeImages as DecodeImages
    from raydata.ray_data.embed import EmbedText as EmbedText
    from raydata.ray_data.read import read_images as read_images
    from raydata.ray_data.read import read_pairs as read_pairs
    from raydata.ray_data.read import read_urls as read_urls
    from raydata.ray_data.read import read_videos as read_videos
    from raydata.ray_data.write import write as write
    from raydata.sources.images import ImageFolder as ImageFolder
    from raydata.sources.pairs import PairFolders as PairFolders
    from raydata.sources.urls import UrlTable as UrlTable
    from raydata.sources.videos import VideoFolder as VideoFolder
    from raydata.stages.stage import Stage as Stage
    from raydata.training.augment.views import Views as Views
    from raydata.training.dataset.collate import collate as collate
    from raydata.training.dataset.on_ray import read_dataset as read_dataset
    from raydata.training.dataset.open import open_dataset as open_dataset
    from raydata.training.loader.epoch_sampler import EpochSampler as EpochSampler
    from raydata.training.loader.epoch_sampler import gpu_batches as gpu_batches
    from raydata.training.loader.epoch_sampler import ray_batches as ray_batches
    from raydata.training.loader.loader import Loader as Loader
    from raydata.training.loader.show import show as show

# Imported on first use: torch takes seconds, and neither actors nor `--help` need it.
_HOMES = {
    "RaydataError": "core.errors",
    "ImageFolder": "sources.images",
    "PairFolders": "sources.pairs",
    "VideoFolder": "sources.videos",
    "UrlTable": "sources.urls",
    "Stage": "stages.stage",
    "build": "pipeline.build",
    "write": "ray_data.write",
    "annotate": "curation.annotate.annotate",
    "dedup": "curation.dedup.dedup",
    "export": "curation.export.export",
    "read_images": "ray_data.read",
    "read_pairs": "ray_data.read",
    "read_videos": "ray_data.read",
    "read_urls": "ray_data.read",
    "DecodeImages": "ray_data.decode",
    "DecodeClips": "ray_data.decode",
    "EmbedText": "ray_data.embed",
    "open_dataset": "training.dataset.open",
    "Views": "training.augment.views",
    "collate": "training.dataset.collate",
    "Loader": "training.loader.loader",
    "show": "training.loader.show",
    "EpochSampler": "training.loader.epoch_sampler",
    "read_dataset": "training.dataset.on_ray",
    "ray_batches": "training.loader.epoch_sampler",
    "gpu_batches": "training.loader.epoch_sampler",
}
__version__ = VERSION
__all__ = sorted(_HOMES)
register_former_modules()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raydata' has no attribute {name!r}")
    return getattr(import_module(f"raydata.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
