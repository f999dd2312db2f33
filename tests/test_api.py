import inspect
import subprocess
import sys

import pytest

import scmist

PUBLIC = {
    f"{name}.{function}": getattr(getattr(scmist, name), function)
    for name in scmist.__all__
    if name != "concat"
    for function in getattr(scmist, name).__all__
} | {"concat": scmist.concat}


@pytest.mark.parametrize("name", PUBLIC)
def test_signatures_follow_scverse_and_are_documented(name):
    parameters, manual = inspect.signature(PUBLIC[name]).parameters, inspect.getdoc(PUBLIC[name])
    assert sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()) <= 3
    documented = {word for line in manual.splitlines() if not line.startswith(" ") for word in line.split(", ")}
    assert set(parameters) <= documented
    namespace = name.partition(".")[0]
    if namespace in ("pp", "tl", "get", "pl") and name != "get.annotate":
        assert next(iter(parameters)) == "adata"
        assert "modality" in parameters
    assert ("ax" in parameters) == (namespace == "pl")


def test_importing_loads_no_heavy_library():
    code = "import sys, scmist, scmist.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scanpy", "mudata", "numba", "matplotlib", "polars", "dask"} & set(loaded)


def test_a_scan_loads_no_library_that_only_other_tools_need():
    """Each takes a good part of a second, in every job of a pipeline."""
    code = "import sys, scmist; scmist.tl.scan, scmist.io.read_methylation; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "scmist._scan.run" in loaded
    assert not {"sklearn", "scipy.stats", "formulaic", "matplotlib"} & set(loaded)
