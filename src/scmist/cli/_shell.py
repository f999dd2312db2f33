"""What the commands share: options that no function has, a cluster connection, and errors as one line."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
STORE = click.Path(exists=True, path_type=Path)
one_based_option = click.option(
    "--one-based/--zero-based", default=None, help="How a table of regions counts, if it doesn't show that."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that this command did not write.")


@dataclass(frozen=True)
class Columns:
    """What the options say about the columns of `obs`."""

    table: Path | None = None
    categorical: tuple[str, ...] = ()
    continuous: tuple[str, ...] = ()


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that supply and describe columns. The command gets them as one argument, `columns`."""

    @click.option("--obs", type=STORE, help="A table that names the cells in its first column, or a store, to join.")
    @click.option("--categorical", multiple=True, metavar="COLUMN", help="Take numbers as labels. May be repeated.")
    @click.option("--continuous", multiple=True, metavar="COLUMN", help="Take numbers as amounts. May be repeated.")
    @functools.wraps(command)
    def run(obs: Path | None, categorical: tuple[str, ...], continuous: tuple[str, ...], **options: Any) -> None:
        if both := sorted(set(categorical) & set(continuous)):
            raise click.UsageError(f"{both[0]!r} cannot be both --categorical and --continuous.")
        command(columns=Columns(obs, categorical, continuous), **options)

    return run


def inferred_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say whether what is tested came from the methylation itself."""
    store = click.option(
        "--inferred-from", type=STORE, help="The store whose embedding gave the tested time or labels."
    )
    own = click.option(
        "--inferred/--not-inferred",
        default=None,
        help="Whether they came from this methylation.  [default: as this store, or that of --obs, records]",
    )
    return store(own(command))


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
    logger, handler = logging.getLogger("scmist"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    except (ValueError, KeyError, OSError, ImportError) as error:
        raise click.ClickException(str(error.args[0] if isinstance(error, KeyError) else error)) from error
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
