"""How kernels are compiled."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core.compiler import Compiler

from .sources import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning, which full fastmath would lose.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}


class _Compiler(Compiler):
    """Checks whether arrays overlap in each inner loop, as LLVM did before version 18.

    Checked once for a whole nest of loops, two rows of one array seem to overlap, and the loop runs without vectors.
    """

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        llvm.set_option("", "--hoist-runtime-checks=false")
        try:
            return super().compile_extra(func)
        finally:
            llvm.set_option("", "--hoist-runtime-checks=true")


def kernel(function: Function) -> Function:
    """Compile a serial entry point that releases the GIL, and cache it on disk for later processes."""
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)  # Compiled code overflows in silence too.
    compiler = _Compiler if llvm.llvm_version_info[0] >= 18 else Compiler
    compiled = numba.njit(no_cfunc_wrapper=True, pipeline_class=compiler, **_OPTIONS)(function)
    # numba watches only a kernel's own file, and names the cache after the kernel. So the name, while numba reads it,
    # holds a digest of every file that a helper, a constant or an option can come from.
    name, file = function.__qualname__, Path(function.__code__.co_filename)
    function.__qualname__ = f"{name}-{source_digest(file)}"
    try:
        compiled.enable_caching()
    except RuntimeError:  # As in a container where both the package and the home folder are read-only.
        warnings.warn("Compiled code cannot be cached. Set NUMBA_CACHE_DIR to a writable folder.", stacklevel=1)
    else:
        _remove_outdated(Path(compiled.stats.cache_path), file.parent)
        _remove_orphans()
    finally:
        function.__qualname__ = name
    return cast("Function", compiled)


@cache
def _remove_outdated(folder: Path, sources: Path) -> None:
    """Remove from a cache `folder` what was compiled from other files than those now in `sources`."""
    for path in folder.glob("*.nb[ic]"):
        module = sources / f"{path.name.partition('.')[0]}.py"
        with suppress(OSError):
            if not module.exists() or f"-{source_digest(module)}-" not in path.name:
                path.unlink()


@cache
def _remove_orphans() -> None:
    """Remove the kernels of folders that an upgrade has emptied. pip leaves them, since it did not put them there."""
    for folder in Path(__file__).parents[1].rglob("__pycache__"):
        if not any(folder.parent.glob("*.py")):
            _remove_outdated(folder, folder.parent)


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it. Called from Python, it runs as plain Python.

    Were it called and not inlined, the process that compiles it would run another copy than those that load the cache,
    with sums in another order.
    """
    options = {"no_cfunc_wrapper": True, "forceinline": True, **_OPTIONS}
    return cast("Function", numba.extending.register_jitable(**options)(function))


def inlined(function: Function) -> Function:
    """Compile a `helper` that counts no references. It must not allocate or return an array."""
    options = {"no_cfunc_wrapper": True, "forceinline": True, "_nrt": False, **_OPTIONS}
    return cast("Function", numba.extending.register_jitable(**options)(function))
