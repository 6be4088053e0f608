"""Runs the recipes of docs/frameworks.md. As a script under torchrun: `recipes.py SHARDS HOME`."""

import collections
import contextlib
import datetime
import json
import re
import sys
import traceback
import zlib
from pathlib import Path

import pyarrow.compute
import torch

import raydata

PAGE = Path(__file__).parents[2] / "docs/frameworks.md"
SECTION = re.compile(r"^## ([^\n]+)\n(?:(?!^## ).)*?^```py\n(.*?)^```", re.S | re.M)
RECIPES = dict(SECTION.findall(PAGE.read_text()))
del RECIPES["Evaluation and split models"]
EVALUATIONS = dict(
    re.findall(r"^### ([^\n]+)\n.*?^```py\n(.*?)^```", PAGE.read_text(), re.S | re.M)
)
EPOCHS, EVERY = 3, 2
STOPS = 2, 4, 6, 8  # an epoch has four steps

PLAIN = """DataLoader(data, batch_sampler=raydata.EpochSampler(data, 16), num_workers={})"""
LOADER = "raydata.Loader(data, batch_size=16)"
AT_EPOCH_END = "every_n_train_steps=EVERY", "save_on_train_epoch_end=True"
PREPARED = """
from accelerate import Accelerator, DataLoaderConfiguration

settings = DataLoaderConfiguration(use_stateful_dataloader=True)
accelerator = Accelerator(cpu=True, dataloader_config=settings)
loader, first = accelerator.prepare({}), 0
if (folder / "state").exists():
    accelerator.load_state(folder / "state")
    first = int((folder / "epoch").read_text())
accelerator.wait_for_everyone()
for epoch in range(first, EPOCHS):
    loader.set_epoch(epoch)
    for step, batch in enumerate(loader, 1):
        model(**batch)
        if step % EVERY == 0:
            accelerator.wait_for_everyone()
            accelerator.save_state(folder / "state")
            (folder / "epoch").write_text(str(epoch + accelerator.gradient_state.end_of_dataloader))
"""
FABRIC = """
import lightning

fabric = lightning.Fabric(devices=2, strategy="ddp")
fabric.launch()
loader = fabric.setup_dataloaders({})
for epoch in range(EPOCHS):
    for batch in loader:
        model(**batch)
"""


def programs():
    """Each with the steps after which it is stopped."""
    lightning = RECIPES["Lightning"]
    assert LOADER in lightning and AT_EPOCH_END[0] in lightning
    by_epoch, stateful = lightning.replace(*AT_EPOCH_END), "Stateful" + PLAIN.format(0)
    return {
        **{name: (code, STOPS) for name, code in RECIPES.items() if name != "Ray Train"},
        "Lightning, saving by epoch": (by_epoch, (4,)),
        "Lightning, sampler": (lightning.replace(LOADER, PLAIN.format(0)), STOPS),
        "Lightning, sampler with workers": (lightning.replace(LOADER, PLAIN.format(1)), (4, 6)),
        "Lightning, sampler by epoch": (by_epoch.replace(LOADER, PLAIN.format(1)), (4,)),
        "Lightning, stateful sampler": (lightning.replace(LOADER, stateful), STOPS),
        "Fabric, sampler": (FABRIC.format(PLAIN.format(0)), ()),
        "Accelerate, sampler": (PREPARED.format(PLAIN.format(0)), STOPS),
    }


def refused():
    """Programs that cannot resume rightly."""
    larger = "batch_size=32 if any(folder.iterdir()) else 16"
    no_epoch = PREPARED.format(PLAIN.format(0)).replace("loader.set_epoch(epoch)", "pass")
    return {
        "larger batch": (RECIPES["Lightning"].replace("batch_size=16", larger), (2,)),
        "no set_epoch": (no_epoch, (6,)),
    }


def dataset(shards):
    return raydata.open_dataset(shards, columns=["key", "image"], size=8, augment=True)


def outline(key, image):
    return [list(key), zlib.crc32(image.cpu().numpy().tobytes())]


class Stop(Exception):
    pass


class Recorder(torch.nn.Module):
    """Writes down each batch, and fails once after each of `stops` steps."""

    def __init__(self, home, stops):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.home, self.stops = home, stops

    def forward(self, key, image):
        log = self.home / f"seen-{torch.distributed.get_rank()}"
        steps = len(log.read_text().splitlines()) if log.exists() else 0
        if steps in self.stops and not (stopped := Path(f"{log}-stopped-{steps}")).exists():
            stopped.touch()
            self.before_stop()
            raise Stop
        with open(log, "a") as file:
            print(json.dumps(outline(key, image)), file=file)
        return {"loss": (self.weight * image.float().mean()).sum()}

    def before_stop(self):
        torch.distributed.barrier()


def run(code, shards, home, model):
    (home / "checkpoints").mkdir(parents=True, exist_ok=True)
    names = {"torch": torch, "raydata": raydata, "EPOCHS": EPOCHS, "EVERY": EVERY}
    names |= {"data": dataset(shards), "model": model, "folder": home / "checkpoints"}
    imports = "from torch.utils.data import DataLoader\n"
    imports += "from torchdata.stateful_dataloader import StatefulDataLoader\n"
    exec(imports + code, {"__name__": "recipe", **names})


def nine_samples(shards):
    keys = [sample["key"] for sample in raydata.open_dataset(shards, columns=["key"])][::14]
    chosen = pyarrow.compute.field("key").isin(keys)
    return raydata.open_dataset(shards, filter=chosen, size=4, normalize=True)


def classifier():
    torch.manual_seed(0)
    layers = {"flat": torch.nn.Flatten(), "head": torch.nn.Linear(48, 4)}
    return torch.nn.Sequential(collections.OrderedDict(layers))


def evaluate(shards, home):
    for name, code in EVALUATIONS.items():
        names = {"torch": torch, "raydata": raydata, "device": "cpu"}
        exec(code, names := names | {"data": nine_samples(shards), "model": classifier()})
        Path(home, f"{name}-{torch.distributed.get_rank()}").write_text(
            str(names["result"].tolist())
        )


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
    evaluate(*sys.argv[1:])
    for name, (code, stops) in (programs() | refused()).items():
        home = Path(sys.argv[2], name)
        try:
            for _ in range(len(stops) + 1):
                with contextlib.suppress(Stop):
                    run(code, sys.argv[1], home, Recorder(home, stops))
                torch.distributed.barrier()
        except Exception:
            (home / "error").write_text(traceback.format_exc())
