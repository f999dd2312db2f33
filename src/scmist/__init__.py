"""Differential DNA methylation along pseudotime and between groups."""

from importlib.metadata import version
from typing import TYPE_CHECKING

import lazy_loader

from . import datasets, get, io, pl, pp, report, tl

if TYPE_CHECKING:
    from ._concat.run import concat

__getattr__ = lazy_loader.attach(__name__, submod_attrs={"_concat.run": ["concat"]})[0]
__version__ = version("scmist")
__all__ = ["concat", "datasets", "get", "io", "pl", "pp", "report", "tl"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
