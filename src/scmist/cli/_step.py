"""The frame of a command that takes one store, runs a step of the study on it, and writes a new one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._options import Command, call
from ._outputs import Outputs, output_prefix, paths_in, store_suffix
from ._shell import STORE, Columns, column_options, connect, overwrite_option, reporting

if TYPE_CHECKING:
    from ._input import Input


@dataclass(frozen=True)
class Step:
    """One run: its open input, its options and its outputs."""

    input: Input
    options: dict[str, Any]
    outputs: Outputs

    def run(self, function: Callable[..., Any], *args: Any, **more: Any) -> Any:
        """Call a function on the data, with the options that it takes."""
        return call(function, self.options, self.input.data, *args, **more)

    def read(self, function: Callable[..., Any], *args: Any, **more: Any) -> Any:
        """Call a function of `get` or `pl` on the result that was added."""
        where = {"key": self.options.get("key_added"), "modality": self.options.get("modality")}
        return call(function, where, self.input.data, *args, **more)

    def write(self, files: Mapping[str, Any] | None = None, *, store: Any = None, whole: bool = False) -> None:
        """Write `files` by their suffixes, and a new `store` or else the input, with its results or `whole`."""
        save = functools.partial(self.input.save, command=self.outputs.command, whole=whole)
        self.outputs.write({**(files or {}), next(iter(self.outputs.suffixes)): save if store is None else store})


def step_command(
    *functions: str,
    files: Mapping[str, Collection[str]] | None = None,
    without: Collection[str] = (),
    new: bool = False,
) -> Callable[[Callable[[Step], None]], click.Command]:
    """Make a command with the options of `functions`, which writes a store and the `files` of `Outputs.suffixes`.

    The store is a copy of the input, or else a `new` AnnData.
    """

    def decorate(body: Callable[[Step], None]) -> click.Command:
        name = body.__name__.rstrip("_").replace("_", "-")

        @click.command(name, cls=Command, functions=functions, without=without)
        @click.argument("store", type=STORE)
        @click.option("-o", "--output", help=f"The outputs' prefix, store or folder.  [default: STORE_{name}]")
        @overwrite_option
        @column_options
        @functools.wraps(body)
        def command(store: Path, output: str | None, overwrite: bool, columns: Columns, **options: Any) -> None:
            from ._input import open_input

            prefix = output_prefix(output, f"{store.resolve().stem}_{name}")
            suffix = store_suffix(output, ".h5ad" if new else ".zarr" if store.is_dir() else store.suffix)
            inputs = [store, columns.table, *paths_in(options)]
            outputs = Outputs(name, prefix, {suffix: (), **(files or {})}, inputs, overwrite)
            with reporting():
                outputs.check()
                with (
                    open_input(store, None if new else outputs.paths[0], options.get("modality"), columns) as given,
                    connect(options.get("client")) as client,
                ):
                    body(Step(given, options | {"client": client}, outputs))

        return command

    return decorate
