"""The Ray Train loop that the train_*.py jobs share. Copy it along with any of them.

It checkpoints in the middle of epochs, and after a lost worker goes on with the samples that
were not yet seen, on as many workers as are left. Validation sees every sample exactly once. Of
shards in a bucket, each node downloads only its share.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch

import raydata

Batch = dict[str, Any]


@dataclass
class Task:
    reading: dict[str, Any]  # arguments of open_dataset
    model: Callable[[Any], torch.nn.Module]  # from the training set
    loss: Callable[[torch.nn.Module, Batch], torch.Tensor]
    # A batch's numerator and denominator, or else the score of the whole validation loader.
    score: Callable[[torch.nn.Module, Batch], tuple[Any, Any]] | None = None
    evaluate: Callable[[torch.nn.Module, Any], float] | None = None
    pad: int | None = None  # validates on whole pictures, padded to a multiple of this
    recipe: Any = None  # a transform for training, in place of the usual crop and flip


def parser(description: str | None, size: int) -> argparse.ArgumentParser:
    given = argparse.ArgumentParser(description=description)
    given.add_argument("shards")
    given.add_argument("--val", help="a validation dataset (default: a share of the shards)")
    given.add_argument("--val-fraction", type=float, default=0.1)
    given.add_argument("--storage", required=True, help="for checkpoints; every node must see it")
    given.add_argument("--name", default="run", help="the same name resumes a run")
    given.add_argument("--workers", type=int, default=2, help="0 trains in this process")
    given.add_argument("--min-workers", type=int, help="go on with so few if nodes are lost")
    given.add_argument("--shuffle-gb", type=float, help="the smallest cache of any node")
    given.add_argument("--gpu", action="store_true", help="a GPU for each worker")
    given.add_argument("--decode", choices=("loader", "ray", "gpu"), default="loader")
    given.add_argument("--loader-workers", type=int, help="default: a share of the cores")
    given.add_argument("--size", type=int, default=size)
    given.add_argument("--epochs", type=int, default=10)
    given.add_argument("--batch-size", type=int, default=64, help="for each worker")
    given.add_argument("--lr", type=float, default=1e-3)
    given.add_argument("--seed", type=int, default=0)
    given.add_argument("--checkpoint-steps", type=int, default=1000)
    return given


def fit(task: Task, args: argparse.Namespace) -> None:
    if not args.workers:  # without Ray Train, as a debugger needs it
        if "://" in args.storage:
            raise SystemExit("--workers 0 needs a local folder as --storage.")
        print(json.dumps(_train(task, args)))
        return
    if not ray.is_initialized():
        ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    ray.cloudpickle.register_pickle_by_value(__import__(__name__))  # workers need no copy
    storage = args.storage if "://" in args.storage else os.path.abspath(args.storage)
    workers = (args.min_workers, args.workers) if args.min_workers else args.workers
    result = ray.train.torch.TorchTrainer(
        lambda: _train(task, args),
        scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=args.gpu),
        run_config=ray.train.RunConfig(
            name=args.name,
            storage_path=storage,
            failure_config=ray.train.FailureConfig(max_failures=3),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    ).fit()
    print(json.dumps(result.metrics))


def _train(task: Task, args: argparse.Namespace) -> dict[str, Any]:
    here = torch.device("cuda" if args.gpu else "cpu")
    device = ray.train.torch.get_device() if args.workers else here

    def opened(side: str, like: Any = None) -> Any:
        # A validation set that was built apart may number its classes in another way. (Ray cannot
        # pickle a function that names both `torch` and `.classes`, so this stands in here.)
        has_labels = {"label", "box_labels"} & set(task.reading.get("columns") or ["label"])
        classes = like.classes if like is not None and has_labels else None
        split = {} if args.val else {"split": side, "val_fraction": args.val_fraction}
        path = args.val if args.val and side == "val" else args.shards
        common = {"size": args.size, "seed": args.seed, "normalize": True}
        reading = {**common, "augment": side == "train", **task.reading}
        if task.recipe and side == "train":
            reading = {"seed": args.seed, "columns": reading["columns"], "transform": task.recipe}
        if pad := task.pad if side == "val" else None:
            reading |= {"size": None, "scale": None}
        data = raydata.open_dataset(path, classes=classes, **split, **reading)
        return raydata.Loader(
            data,
            args.batch_size,
            evaluate=side == "val",
            device=device,
            pad=pad,
            decode="cpu" if args.decode == "loader" or pad else args.decode,
            workers=args.loader_workers,
            shuffle_gb=args.shuffle_gb,
        )

    loader = opened("train")
    validation = opened("val", loader.dataset)
    torch.manual_seed(args.seed)
    bare = task.model(loader.dataset)
    model = ray.train.torch.prepare_model(bare) if args.workers else bare.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), args.lr)
    progress: dict[str, Any] = {"steps": 0, "scores": []}
    if state := _load(args):
        bare.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        loader.load_state_dict(state["sampler"])
        progress = state["progress"] | {"resumed_at": state["sampler"]}

    def report() -> None:
        state = {"model": bare.state_dict(), "optimizer": optimizer.state_dict()}
        state |= {"sampler": loader.state_dict(), "progress": progress}
        _save(args, state, {**progress, "left_out": loader.left_out})

    for epoch in range(loader.epoch, args.epochs):
        for group in optimizer.param_groups:
            group["lr"] = args.lr * (1 - epoch / args.epochs)
        model.train()
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            task.loss(model, batch).backward()
            optimizer.step()
            progress["steps"] += 1
            # An epoch's last checkpoint waits for its score.
            if step % args.checkpoint_steps == 0 and loader.state_dict()["epoch"] == epoch:
                report()
        progress["scores"].append(_validate(task, bare, validation, device))
        report()
    return {**progress, "left_out": loader.left_out}


def _load(args: argparse.Namespace) -> dict[str, Any] | None:
    if not args.workers:
        file = Path(args.storage, args.name, "state.pt")
        return torch.load(file, map_location="cpu") if file.exists() else None
    if not (checkpoint := ray.train.get_checkpoint()):
        return None
    with checkpoint.as_directory() as folder:
        return torch.load(f"{folder}/state.pt", map_location="cpu")


def _save(args: argparse.Namespace, state: dict[str, Any], metrics: dict[str, Any]) -> None:
    if not args.workers:
        (home := Path(args.storage, args.name)).mkdir(parents=True, exist_ok=True)
        torch.save(state, home / "draft.pt")
        os.replace(home / "draft.pt", home / "state.pt")
        return
    with tempfile.TemporaryDirectory() as folder:
        saved = None
        if ray.train.get_context().get_world_rank() == 0:
            torch.save(state, f"{folder}/state.pt")
            saved = ray.train.Checkpoint.from_directory(folder)
        ray.train.report(metrics, saved)


@torch.no_grad()
def _validate(task: Task, model: torch.nn.Module, batches: Iterable[Batch], device: Any) -> float:
    """On the unwrapped model: workers may differ by a step, and must not wait for each other."""
    model.eval()
    if task.evaluate:
        return task.evaluate(model, batches)
    totals = torch.zeros(2, device=device)
    for batch in batches:
        totals += torch.tensor([float(part) for part in task.score(model, batch)]).to(totals)
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(totals)
    return round(float(totals[0] / totals[1]), 4)


def classification(picture: str, **task: Any) -> Task:
    """Cross-entropy and accuracy, on the column `picture`."""

    def loss(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(
            model(batch[picture]), batch["label"], ignore_index=-1
        )

    def accuracy(model: torch.nn.Module, batch: Batch) -> tuple[Any, Any]:
        return (model(batch[picture]).argmax(1) == batch["label"]).sum(), (
            batch["label"] >= 0
        ).sum()

    return Task(loss=loss, score=accuracy, **task)
