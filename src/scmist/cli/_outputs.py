"""Where a command writes, and what it may replace there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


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


def refuse_replacing(command: str, outputs: list[Path], overwrite: bool) -> None:
    """Refuse outputs that cannot be written and, unless told to `overwrite`, those that `command` did not write."""
    from .._core.files import prepare_target
    from ._own_files import is_replaceable

    for path in outputs:
        prepare_target(path)
        if not (overwrite or is_replaceable(path, command)):
            raise FileExistsError(
                f"{path} exists, and is not as scmist {command} left it, so it is not replaced. "
                "Choose another name for the output, or pass --overwrite."
            )


@dataclass(frozen=True)
class Outputs:
    """The files of one run of a command, which are named `prefix` and one of the `suffixes`."""

    command: str
    prefix: Path
    suffixes: tuple[str, ...]
    inputs: list[Path | None]
    overwrite: bool

    @property
    def paths(self) -> list[Path]:
        """The files that the run may write."""
        return [Path(f"{self.prefix}{suffix}") for suffix in self.suffixes]

    def check(self) -> None:
        """Refuse now, and not after a long fit, what must not or cannot be written."""
        refuse_overwriting(self.inputs, self.paths)
        refuse_replacing(self.command, self.paths, self.overwrite)

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """Yield the prefix to write to. If the block succeeds, those files take the place of the earlier run's."""
        from .._core.files import atomic_set

        with atomic_set(self.prefix.parent, self.prefix.name, self._earlier) as folder:
            yield folder / self.prefix.name

    def _earlier(self) -> list[Path]:
        from .._core.stores import SUFFIXES, is_output_of

        self.check()
        # The earlier run may have written its store in another format.
        inputs = [path.resolve() for path in self.inputs if path]
        stores = [Path(f"{self.prefix}{suffix}") for suffix in SUFFIXES]
        return self.paths + [
            path for path in stores if is_output_of(path, self.command) and path.resolve() not in inputs
        ]
