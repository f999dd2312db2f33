"""The options that say what to count over."""

from collections.abc import Callable
from typing import Any

import click

from .. import io
from ._shell import FILE, one_based_option

_SHAPE = ("feature", "upstream", "downstream", "one_based")
_OPTIONS = [
    click.option("--regions", type=FILE, help="A BED or GTF file, or a table of regions, to count over."),
    click.option("--feature", type=click.Choice(["gene", "promoter"]), help="What to take of them.  [default: gene]"),
    click.option("--upstream", type=click.IntRange(0), help="A promoter's bases before the start.  [default: 2000]"),
    click.option("--downstream", type=click.IntRange(0), help="A promoter's bases from the start.  [default: 2000]"),
    one_based_option,
    click.option("--windows", type=click.IntRange(1), help="Count over windows of this many bases."),
    click.option("--chrom-sizes", type=FILE, help="The chromosomes that --windows tiles: a .chrom.sizes or .fai file."),
]


def region_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that `regions_from` reads."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def regions_from(options: dict[str, Any]) -> Any:
    """Take those options out, and return their table of regions, or None for every site."""
    regions, windows, sizes = (options.pop(name) for name in ("regions", "windows", "chrom_sizes"))
    shape = {name: value for name in _SHAPE if (value := options.pop(name)) is not None}
    if (windows is None) != (sizes is None) or (regions and windows):
        raise click.UsageError("Give either --regions, or both --windows and --chrom-sizes, or none of them.")
    if shape and regions is None:
        raise click.UsageError(f"--{next(iter(shape)).replace('_', '-')} needs --regions.")
    if shape.keys() & {"upstream", "downstream"} and shape.get("feature") != "promoter":
        raise click.UsageError("--upstream and --downstream need --feature promoter.")
    return io.make_windows(sizes, windows) if windows else regions and io.read_regions(regions, **shape)
