"""jobs/train_classifier.py, whose recipe runs in the kernel, beside the same model and recipe
under a plain DataLoader, on Fashion-MNIST.

It needs Debian's `dataset-fashion-mnist` (Zalando Research, MIT licence).
"""

import argparse
import gzip
import json
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from torchvision.transforms import v2

from benchmarks import inputs
from benchmarks.harness import measure, table

DATA = Path("/usr/share/datasets/fashion-mnist")
JOBS = Path(__file__).parents[1] / "jobs"
COUNTS, EPOCHS, BATCH, MODEL = {"train": 12_000, "t10k": 4000}, 2, 64, "shufflenet_v2_x0_5"


def exported(side: str) -> Path:
    images, labels = (
        np.frombuffer(gzip.decompress((DATA / f"{side}-{name}-ubyte.gz").read_bytes())[skip:], "u1")
        for name, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    folder = inputs.fresh(side)
    for n, pixels in enumerate(images.reshape(-1, 28, 28)[: COUNTS[side]]):
        (folder / str(labels[n])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{labels[n]}/{n}.png")
    return folder


def plain(train: Path, test: Path, seed: int) -> float:
    def loader(folder: Path, *steps: v2.Transform) -> torch.utils.data.DataLoader:
        data = torchvision.datasets.ImageFolder(folder, v2.Compose([v2.ToImage(), *steps]))
        return torch.utils.data.DataLoader(data, 2 * BATCH, True)

    normal = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    floats = v2.ToDtype(torch.float32, scale=True), normal
    crop = v2.Resize(32), v2.RandomResizedCrop(32, (0.8, 1)), v2.RandomHorizontalFlip()
    policy = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
    torch.manual_seed(seed)
    model = torchvision.models.get_model(MODEL, num_classes=10)
    optimizer = torch.optim.AdamW(model.parameters())
    for epoch in range(EPOCHS):
        optimizer.param_groups[0]["lr"] = 0.004 * (1 - epoch / EPOCHS)
        for images, labels in loader(train, *crop, policy, *floats, v2.RandomErasing(0.1)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        batches = loader(test, v2.Resize(32), *floats)
        right = sum((model(x).argmax(1) == y).sum().item() for x, y in batches)
    return right / COUNTS["t10k"]


def main(arguments: argparse.Namespace) -> None:
    folders = [exported(side) for side in COUNTS]
    shards = [inputs.fresh(f"{side}-shards") for side in COUNTS]
    for folder, out in zip(folders, shards, strict=True):
        measure([sys.executable, JOBS / "build_images.py", folder, out, "--size", 32])
    rows: list[dict[str, object]] = []
    for seed in range(arguments.rounds):
        flags = f"--model {MODEL} --size 32 --least-crop 0.8 --epochs {EPOCHS} --lr 0.004 "
        flags += f"--batch-size {BATCH} --workers 2 --loader-workers 0 --seed {seed}"
        job = [sys.executable, JOBS / "train_classifier.py", shards[0], "--val", shards[1]]
        output = measure([*job, "--storage", inputs.fresh("runs"), *flags.split()]).output
        ours = json.loads([line for line in output.splitlines() if line.startswith('{"')][-1])
        scores = {"raydata": ours["scores"][-1], "DataLoader": plain(*folders, seed)}
        rows.append({"seed": seed, **{name: f"{score:.1%}" for name, score in scores.items()}})
    table("Held-out accuracy", rows)
