"""A fingerprint changes with a user's code and its values, and with nothing else."""

import argparse
import subprocess
import sys

import pytest

from raydata.core.fingerprint import fingerprint


def script(text):
    """The `transform` that a script with this text defines."""
    names = {"__name__": "__main__"}
    exec(
        f"import functools, numpy as np, torch\nfrom torchvision.transforms import v2\n{text}",
        names,
    )
    return names["transform"]


@pytest.mark.parametrize(
    "text",
    [
        "def transform(s): return s + {}",
        "SETTINGS = {{'gain': [{}]}}\ndef transform(s): return s * SETTINGS['gain']",
        "steps = v2.Compose([v2.Resize({})])\ndef transform(s): return steps(s)",
        "transform = v2.Compose([v2.Lambda(lambda x: x * {})])",
        "def helper(): return {}\ndef transform(s): return [helper() for _ in s]",
        "@functools.cache\ndef helper(): return {}\ndef transform(s): return helper()",
        "@torch.no_grad()\ndef transform(s): return {}",
        "def transform(s, *, gain={{{}}}): return gain",
        "def make(table): return lambda s: table[s]\ntransform = make(np.full(2000, {}))",
        "transform = functools.partial(max, default=[{}])",
        "class Base:\n def gain(self): return {}\nclass transform(Base): pass",
        "class T:\n def go(self, s): return self.k\nt = T(); t.k = {{'a': {}}}; transform = t.go",
        "torch.manual_seed({})\nmodel = torch.nn.Linear(4, 4)\ndef transform(s): return model(s)",
    ],
)
def test_a_change_to_code_or_to_any_value_that_it_uses_is_noticed(text):
    one, same, other = (fingerprint(script(text.format(n))) for n in (1, 1, 2))
    assert one == same != other


def test_comments_unused_arguments_and_the_process_make_no_difference():
    def made(workers, size):
        args = argparse.Namespace(workers=workers, size=size)
        return lambda sample: args.size

    assert fingerprint(made(1, 8)) == fingerprint(made(2, 8)) != fingerprint(made(1, 9))
    program = """
import logging, re, threading, numpy as np
from raydata.core.fingerprint import fingerprint
{}
NAMES, PATTERN, LOCK = {{"a", "b", "c"}}, re.compile("x"), threading.Lock()
log, random = logging.getLogger(), np.random.default_rng()
class Transform:
    def __call__(self, s):
        return NAMES, PATTERN, LOCK, log, random, Transform, s in {{"d", "e", "f"}}
print(fingerprint(Transform()))
"""
    printed = {
        subprocess.check_output([sys.executable, "-c", program.format(line)])
        for line in ("", "#\n#")
    }
    assert len(printed) == 1
