"""The usual training recipes, in raydata and in each peer that can express them."""

import argparse
import json
import sys

from benchmarks import environments
from benchmarks.harness import PEER_SCRIPTS, Figures, chosen, measure, report
from benchmarks.training import stored_photos

RECIPES = {
    "crop": "Crop and flip",
    "randaugment": "RandAugment and erasing",
    "trivial": "TrivialAugment and erasing",
    "jitter": "Jitter, grey and blur",
    "dino": "DINO, 2 + 8 views",
    "deit": "timm's DeiT recipe",
}
_TORCHVISION = set(RECIPES) - {"deit"}
CONTENDERS = {
    "raydata": set(RECIPES),
    "torchvision": _TORCHVISION,
    "pillow": _TORCHVISION,
    "timm": {"deit"},
    "albumentations": _TORCHVISION,
    "dali": _TORCHVISION,
    "ffcv": {"crop"},
}


def main(arguments: argparse.Namespace) -> None:
    _, shards = stored_photos(arguments)
    recipes = chosen(RECIPES, arguments.sets)
    figures: dict[str, dict[str, Figures]] = {recipe: {} for recipe in recipes}
    for _ in range(arguments.rounds):
        for name in chosen(CONTENDERS, arguments.contenders):
            own = [recipe for recipe in recipes if recipe in CONTENDERS[name]]
            if not own or (name == "ffcv" and not environments.installed(name)):
                continue
            python = environments.python(name) if name in environments.PEERS else sys.executable
            script = [python, PEER_SCRIPTS / "recipes.py", name, shards, arguments.seconds / 5]
            done = measure([*script, *own])
            rates = json.loads(done.output.splitlines()[-1])
            print(f"  {name}: {rates}", file=sys.stderr, flush=True)
            for recipe, rate in rates.items():
                figures[recipe].setdefault(name, Figures()).rates.append(rate)
    for recipe in filter(figures.get, recipes):
        report(RECIPES[recipe], "samples", figures[recipe])
