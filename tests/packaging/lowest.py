"""Print a pip constraint for the lowest version that pyproject.toml allows of each dependency."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, lowest = re.match(r"([\w.-]+).*?>=([\d.]+)", requirement).groups()
    print(f"{name}=={lowest}")
