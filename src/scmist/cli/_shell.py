"""What the commands share: options, a cluster connection, and errors as one line."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from .._core.log import logger

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
n_jobs_option = click.option("--n-jobs", type=click.IntRange(1), help="Threads to use.  [default: all cores]")
progress_option = click.option("--progress/--no-progress", default=True, help="Show progress bars in a terminal.")
one_based_option = click.option(
    "--one-based/--zero-based", default=None, help="How a table of regions counts, if it doesn't show that."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that this command did not write.")


def engine_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where a fit runs."""
    scheduler = click.option("--scheduler", help="Address of a Dask scheduler to run on, in place of threads.")
    scratch = click.option(
        "--scratch", type=click.Path(file_okay=False, path_type=Path), help="Folder for the transposed counts."
    )
    return n_jobs_option(scheduler(scratch(progress_option(command))))


@dataclass(frozen=True)
class Columns:
    """What the options say about the columns of `obs`."""

    table: Path | None
    categorical: tuple[str, ...]
    continuous: tuple[str, ...]


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that supply and describe columns. The command gets them as one argument, `columns`."""

    @click.option("--obs", type=FILE, help="A table of further columns. Its first column names the cells or samples.")
    @click.option("--categorical", multiple=True, metavar="COLUMN", help="Take numbers as labels. May be repeated.")
    @click.option("--continuous", multiple=True, metavar="COLUMN", help="Take numbers as amounts. May be repeated.")
    @functools.wraps(command)
    def run(obs: Path | None, categorical: tuple[str, ...], continuous: tuple[str, ...], **options: Any) -> None:
        if both := sorted(set(categorical) & set(continuous)):
            raise click.UsageError(f"{both[0]!r} cannot be both --categorical and --continuous.")
        command(columns=Columns(obs, categorical, continuous), **options)

    return run


def names_folder(output: str) -> bool:
    """Whether ``--output`` is a folder to write into. A zarr store is not."""
    return Path(output).suffix != ".zarr" and (output.endswith(("/", os.sep, f"{os.sep}.")) or Path(output).is_dir())


def output_prefix(output: str | None, name: str) -> Path:
    """Return what the names of the outputs start with: ``--output``, or `name` in the folder that it names."""
    from .._core.stores import SUFFIXES

    if not output or names_folder(output):
        return Path(output or ".", name)
    return Path(output).with_suffix("") if Path(output).suffix in SUFFIXES else Path(output)


@contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """Yield a Dask client for an address, or None for none."""
    if scheduler is None:
        yield None
        return
    from distributed import Client

    with Client(scheduler) as client:
        yield client


@contextmanager
def reporting() -> Iterator[None]:
    """Show the log, and turn a refusal of the input into a message and exit status 1."""
    handler, level = logging.StreamHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    except (ValueError, KeyError, OSError) as error:
        raise click.ClickException(str(error.args[0] if isinstance(error, KeyError) else error)) from error
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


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
