"""Objects that earlier releases pickled still load, though their modules and names have changed.

`import raydata` runs this module, so it imports only the standard library. Loading reads no data.
"""

import importlib
import importlib.machinery
import sys
import types
from collections.abc import Callable
from typing import Any

# Below `raydata`, each former module has these names. Each leads to its module and name today.
_MOVED = {
    "pipeline.batches": {
        "DecodeImages": "raydata:DecodeImages",
        "DecodeClips": "raydata:DecodeClips",
    },
    "pipeline.embed": {"EmbedText": "raydata:EmbedText"},
    "pipeline.read": {
        name: f"raydata:{name}"
        for name in ("read_images", "read_pairs", "read_urls", "read_videos")
    },
    "pipeline.write": {"write": "raydata:write"},
    "sources.roles": {"Roles": f"{__name__}:Attributes"},
    "sources.union": {"Named": f"{__name__}:Attributes"},
    "training.buckets": {"Buckets": "raydata.media.buckets:Buckets"},
    "training.cells": {"SmallCells": ".dataset.small_values:SmallValues"},
    "training.collate": {"collate": "raydata:collate"},
    "training.dataset": {
        "EpochDataset": ".dataset.base:EpochDataset",
        "ShardDataset": ".dataset.shards:ShardDataset",
    },
    "training.device": {"Device": ".loader.device:Device"},
    "training.fallback": {"VideoFallback": ".dataset.video_fallback:VideoFallback"},
    "training.feed": {"Feed": ".loader.producer:BatchProducer"},
    "training.frameworks": {"LightningProgress": ".compat.lightning:TrainerCounters"},
    "training.gpu": {
        "DeviceDecoder": ".loader.gpu:DeviceDecoder",
        "_DeviceReader": ".loader.gpu:_DeviceReader",
    },
    "training.loader": {"Loader": "raydata:Loader", "_WholeEpoch": ".loader.loader:_WholeEpoch"},
    "training.on_ray": {"read_dataset": "raydata:read_dataset"},
    "training.open": {"open_dataset": "raydata:open_dataset"},
    "training.order": {"Position": ".epoch.plan:Position", "Schedule": ".epoch.schedule:Schedule"},
    "training.passes": {"PassCounter": ".compat.inferred_epoch:InferredEpoch"},
    "training.progress": {"Progress": ".compat.lightning:LightningAwareCursor"},
    "training.request": {"EpochIndex": ".epoch.batch_request:EpochIndex"},
    "training.sampler": {
        name: f"raydata:{name}" for name in ("EpochSampler", "gpu_batches", "ray_batches")
    },
    "training.samples": {
        "SampleReader": ".dataset.samples:SampleReader",
        "TypedSample": ".dataset.samples:TypedSample",
    },
    "training.selection": {
        "Selection": ".dataset.selection:Selection",
        "_index_tables": ".dataset.index:selected_rows",
    },
    "training.split": {"Split": ".dataset.split:Split"},
    "training.videos": {"VideoFiles": ".dataset.videos:VideoFiles"},
    "training.view": {"View": ".augment.view:View"},
    "training.wrapped": {"Wrapped": ".dataset.wrapped:WrappedDataset"},
}
# These former modules are packages now, and serve the old names themselves.
_PACKAGES = "training.dataset", "training.loader"
# Each of these classes, and its subclasses, had attributes under other names.
_RENAMED = {
    "BatchProducer": {"_on_device": "_device_decoder"},
    "EpochCursor": {
        "held": "program_sets_epochs",
        "loaded": "loaded_state",
        "_resumed": "_checkpoint_counters",
    },
    "EpochDataset": {"_passes": "_inferred_epoch", "_unusual": "_types_for_collate"},
    "FrameworkSampler": {
        "_progress": "_cursor",
        "_opened": "_pass_requested",
        "_feeding": "_decoding",
        "_hinted": "_accelerate_set_epoch",
    },
    "Loader": {
        "_progress": "_cursor",
        "_feed": "_producer",
        "_running": "_current_pass",
        "_lent": "_indices_handed_out",
        "_told": "_first_len",
    },
    "Selection": {"_parts": "_indexes", "cells": "small_values"},
}


class Attributes(types.SimpleNamespace):
    """This stands in for a class that is gone, until its owner's `__setstate__` converts it."""


class LoadsOldPickles:
    """A subclass gets the attributes of an old pickle under today's names."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        for kind in type(self).__mro__:
            for old, new in _RENAMED.get(kind.__name__, {}).items():
                # A user's subclass may have an attribute of its own under a former name.
                if old in state and new not in state:
                    state[new] = state.pop(old)
        vars(self).update(state)


def released_names(module: str) -> Callable[[str], Any]:
    """Return the `__getattr__` of a former module. It imports only for that module's own names,
    so a tool that asks every module for `__file__` or `__path__` sets nothing off."""
    moved = _MOVED[module.removeprefix("raydata.")]

    def find(name: str) -> Any:
        if name not in moved:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, attribute = moved[name].split(":")
        return getattr(importlib.import_module(home, "raydata.training"), attribute)

    return find


def register_former_modules() -> None:
    for name in (f"raydata.{name}" for name in _MOVED if name not in _PACKAGES):
        module = types.ModuleType(name)
        vars(module).update(
            __getattr__=released_names(name), __spec__=importlib.machinery.ModuleSpec(name, None)
        )
        sys.modules.setdefault(name, module)
