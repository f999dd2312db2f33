"""What the commands share: options, a cluster connection, and errors as one line."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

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
    logger = logging.getLogger("scmist")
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
