"""The text of the arguments that many functions share."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

SHARED = {
    "modality": "The modality of a MuData that holds methylation.",
    "methylated_layer": "The layer of methylated calls.",
    "total_layer": "The layer of all calls. A total of 0 means not observed.",
    "copy": "Whether to return a changed copy, and leave `adata` as it is.",
    "n_jobs": "The number of threads. By default, one for each core that the process may use.",
    "client": "A Dask client to run on, in place of threads.",
    "scratch": "Where lazy counts are transposed, which all workers must see. By default ``$SCMIST_SCRATCH``, or the "
    "system's temporary folder.",
    "progress": "Whether to show progress bars.",
}


def shared_arguments(function: Function) -> Function:
    """Add to a docstring's parameters those of `SHARED` that the function takes, and does not describe itself."""
    text = inspect.getdoc(function) or ""
    if section := re.search(r"^Parameters\n-+\n(.+\n?)+", text, re.MULTILINE):
        own = {name for line in section[0].splitlines() if not line.startswith(" ") for name in line.split(", ")}
        names = [name for name in inspect.signature(function).parameters if name in SHARED and name not in own]
        added = "".join(f"\n{name}\n    {SHARED[name]}" for name in names)
        function.__doc__ = text.replace(section[0].rstrip(), section[0].rstrip() + added)
    return function
