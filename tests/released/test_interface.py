"""The calls and the flags of commit 76313e1 keep their names, places and defaults.

These tests pass on that commit. A failure here is a broken promise, to be mended in raydata.
"""

import json
from pkgutil import resolve_name

import pytest
from fixtures.interface_2 import RECORD, parameters

import raydata
from raydata.cli.arguments import parser

INTERFACE = json.loads(RECORD.read_text())
NO_OUT = ("annotate", "dedup", "inspect", "verify")


@pytest.mark.parametrize("name", INTERFACE["calls"])
def test_a_released_call_takes_its_arguments_as_before(name):
    released, found = INTERFACE["calls"][name], resolve_name(name)
    if released is None:  # an attribute, which need only be there
        assert not callable(found)
        return
    now = parameters(found)
    in_order = [each for each in released if "KEYWORD_ONLY" not in each and "VAR_KEY" not in each]
    assert now[: len(in_order)] == in_order
    assert set(released) <= set(now)
    assert all("=" in each or ":VAR_" in each for each in set(now) - set(released))


def test_an_opened_dataset_has_its_released_attributes(shards):
    data = raydata.open_dataset(shards)
    data.set_epoch(2)
    data.load_state_dict(data.state_dict())
    assert (data.classes, data.epoch) == (["ant", "bee", "cat"], 2)
    assert data[0]["key"] in data and "<img" in data._repr_html_()


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_a_released_flag_takes_its_values_as_before(command):
    parse = parser().parse_args
    words = [command, *["path"] * (2 if command == "pairs" else 1)]
    words += [] if command in NO_OUT else ["--out", "elsewhere"]
    bare = vars(parse(words))
    for flag, values in INTERFACE["flags"][command].items():
        for value in values:
            parsed = vars(parse([*words, flag, *([] if value is None else [str(value)])]))
            (given,) = [found for name, found in parsed.items() if bare.get(name) != found]
            assert given == (True if value is None else [value] if flag == "--list" else value)
