"""Time both readers of COCO's masks in turn: python instances.py FOLDER ROUNDS."""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torchvision import datasets
from torchvision.transforms import v2

import raydata

SIZE, SCALE, BATCH = 512, (0.5, 1.0), 8
folder, rounds = sys.argv[1], int(sys.argv[2])
cores = len(os.sched_getaffinity(0))
torch.set_num_threads(1)

steps = [v2.RandomResizedCrop(SIZE, SCALE), v2.RandomHorizontalFlip()]
steps += [v2.SanitizeBoundingBoxes(), v2.PILToTensor()]
theirs = datasets.wrap_dataset_for_transforms_v2(
    datasets.CocoDetection(
        f"{folder}/images", f"{folder}/instances.json", transforms=v2.Compose(steps)
    ),
    target_keys=["boxes", "labels", "masks"],
)
columns = ["image", "boxes", "box_labels", "instances"]
ours = raydata.open_dataset(
    f"{folder}/shards", columns=columns, size=SIZE, augment=True, scale=SCALE
)
loaders = {
    "raydata": raydata.Loader(ours, BATCH),
    "`CocoDetection`": torch.utils.data.DataLoader(
        theirs, BATCH, True, num_workers=cores, collate_fn=list, persistent_workers=True
    ),
}


def rate(clock: Callable[[], float], items: Iterable[object]) -> float:
    start = clock()
    for _ in items:
        pass
    return len(ours) / (clock() - start)


single, together = defaultdict(list), defaultdict(list)
for loader in loaders.values():  # starts the workers
    next(iter(loader))
for _ in range(rounds):
    for name, data in zip(loaders, (ours, theirs), strict=True):
        single[name].append(rate(time.thread_time, map(data.__getitem__, range(len(data)))))
    for name, loader in loaders.items():
        together[name].append(rate(time.perf_counter, loader))
titles = (
    "COCO with masks, by one thread's CPU time",
    f"COCO with masks, in batches on {cores} cores",
)
print(json.dumps(dict(zip(titles, (single, together), strict=True))))
