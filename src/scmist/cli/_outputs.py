"""Where a command writes, and what it may replace there."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click


def names_folder(output: str) -> bool:
    """Whether ``--output`` is a folder to write into. A zarr store is not."""
    return Path(output).suffix != ".zarr" and (output.endswith(("/", os.sep, f"{os.sep}.")) or Path(output).is_dir())


def output_prefix(output: str | None, name: str) -> Path:
    """Return what the names of the outputs start with: ``--output``, or `name` in the folder that it names."""
    from .._core.stores import SUFFIXES

    if not output or names_folder(output):
        return Path(output or ".", name)
    return Path(output).with_suffix("") if Path(output).suffix in SUFFIXES else Path(output)


def refuse_overwriting(inputs: list[Path | None], outputs: list[Path]) -> None:
    """Refuse outputs that are an input, lie inside one, or hold one. An input that was not given is None."""
    for output in map(Path.resolve, outputs):
        for source in map(Path.resolve, filter(None, inputs)):
            if output.is_relative_to(source) or source.is_relative_to(output):
                raise ValueError(f"Writing {output} would change the input {source}. Choose another --output.")


def store_suffix(output: str | None, default: str) -> str:
    """Return the format that ``--output`` ends in, if it ends in one."""
    from .._core.stores import SUFFIXES

    return suffix if (suffix := Path(output or "").suffix) in SUFFIXES else default


def paths_in(options: dict[str, Any]) -> list[Path | None]:
    """Return the files that some options name as inputs."""
    values = [
        value if isinstance(value, list | tuple) else [value] for name, value in options.items() if name != "scratch"
    ]
    return [each for own in values for each in own if isinstance(each, Path)]


@dataclass(frozen=True)
class Outputs:
    """The files of one run of a command, which are named `prefix` and one of the `suffixes`."""

    command: str
    prefix: Path
    suffixes: Mapping[str, Collection[str]]
    """With the columns by which a table of that suffix is known as the command's."""
    inputs: list[Path | None]
    overwrite: bool

    @property
    def paths(self) -> list[Path]:
        """The files that the run may write."""
        return [Path(f"{self.prefix}{suffix}") for suffix in self.suffixes]

    def check(self) -> None:
        """Refuse now, and not after a long fit, what must not or cannot be written."""
        from .._core.files import prepare_target
        from ._own_files import is_replaceable

        refuse_overwriting(self.inputs, self.paths)
        for path in self.paths:
            prepare_target(path)
            if not (self.overwrite or is_replaceable(path, self.command, self.suffixes)):
                raise FileExistsError(
                    f"{path} exists, and is not as scmist {self.command} left it, so it is not replaced. "
                    "Choose another name for the output, or pass --overwrite."
                )

    def write(self, contents: Mapping[str, Any]) -> None:
        """Write tables, axes, objects, or what a function of the path writes, in place of the earlier run's files."""
        from .._core.files import atomic_set
        from ._own_files import write_signed

        with atomic_set(self.prefix.parent, self.prefix.name, self._earlier) as folder:
            for suffix, content in contents.items():
                write_signed(content, folder / f"{self.prefix.name}{suffix}", self.command)
        click.echo(f"Wrote {', '.join(f'{self.prefix}{suffix}' for suffix in contents)}")

    def _earlier(self) -> list[Path]:
        from .._core.stores import SUFFIXES, is_output_of

        self.check()
        # The earlier run may have written its store in another format.
        inputs = [path.resolve() for path in self.inputs if path]
        stores = [Path(f"{self.prefix}{suffix}") for suffix in SUFFIXES]
        return self.paths + [
            path for path in stores if is_output_of(path, self.command) and path.resolve() not in inputs
        ]
