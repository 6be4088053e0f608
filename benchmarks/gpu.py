"""Batches decoded on a GPU beside the CPU path: `python -m benchmarks.gpu DATASET`."""

import sys
from collections.abc import Iterable

import torch

import raydata
from benchmarks.harness import report, table
from benchmarks.in_process import raced

BATCH, SAMPLES = 256, 30_000


def on_cpu(sampler: raydata.EpochSampler, workers: int) -> Iterable[torch.Tensor]:
    """Bytes cross to the GPU and are normalised there, which is the CPU path at its best."""
    loader = torch.utils.data.DataLoader(
        sampler.dataset, batch_sampler=sampler, num_workers=workers, pin_memory=True
    )
    return (batch["image"].cuda(non_blocking=True).float().div_(255) for batch in loader)


def on_gpu(sampler: raydata.EpochSampler, workers: int) -> Iterable[torch.Tensor]:
    return (
        batch["image"].float().div_(255) for batch in raydata.gpu_batches(sampler, "cuda", workers)
    )


def counted(batches: Iterable[torch.Tensor]) -> int:
    count = sum(map(len, batches))
    torch.cuda.synchronize()
    return count


def main(path: str) -> None:
    options = {"columns": ["image", "label"], "size": 224, "augment": True}
    once = raydata.EpochSampler(raydata.open_dataset(path, **options), BATCH)
    pairs = zip(on_gpu(once, 1), on_cpu(once, 1), strict=True)
    scores = torch.cat([-10 * (a - b).square().mean((1, 2, 3)).log10() for a, b in pairs])
    table(
        "GPU pixels against the CPU's",
        [{"least dB": f"{scores.min():.1f}", "median dB": f"{scores.median():.1f}"}],
    )
    copies = [path] * max(1, SAMPLES // len(once.dataset))
    sampler = raydata.EpochSampler(raydata.open_dataset(copies, **options), BATCH)
    contenders = {
        "`gpu_batches`, 2 workers": lambda: counted(on_gpu(sampler, 2)),
        "CPU path, 2 workers": lambda: counted(on_cpu(sampler, 2)),
        "CPU path, 12 workers": lambda: counted(on_cpu(sampler, 12)),
    }
    report(f"Batches on an {torch.cuda.get_device_name()}", "samples", raced(contenders, 3))


if __name__ == "__main__":
    main(sys.argv[1])
