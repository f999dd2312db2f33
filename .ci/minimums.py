"""Print each runtime dependency pinned to the minimum that pyproject.toml declares, as constraints for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["dask"] + extras["motifs"]:
    minimum = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
    if minimum is None:
        raise SystemExit(f"{requirement} declares no minimum version.")
    print(f"{minimum[1]}=={minimum[2]}")
