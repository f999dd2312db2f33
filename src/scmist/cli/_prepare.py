"""The commands that prepare a store: its QC, filters, and sums over regions or cells."""

from inspect import signature

import click

from .. import pl, pp
from ._options import call
from ._regions import region_options, regions_from
from ._step import Step, step_command

_BOUNDS = ("min_", "max_", "exclude", "keep")


@step_command(
    "pp.calculate_qc_metrics", "pl.qc", files={".tsv": ["name", "missing_fraction"], ".png": ()}, without=["key_added"]
)
def qc(step: Step) -> None:
    """Measure the coverage and the level of each cell or sample in STORE, to choose the bounds of scmist filter.

    The outputs are the store with these columns, a .tsv of the cells and a .png.
    """
    step.run(pp.calculate_qc_metrics)
    step.write({".tsv": step.input.adata.obs.rename_axis("name"), ".png": step.run(pl.qc)}, whole=True)


@step_command("pp.filter_cells", "pp.filter_features")
@click.option("--keep", multiple=True, metavar="COLUMN=VALUE", help="Keep cells with this value. May be repeated.")
def filter_(step: Step) -> None:
    """Keep the cells or samples of STORE, and then its features, that meet every bound given.

    For instance, --keep predicted_doublet=False drops doublets, and --keep check_status=ok drops doubtful samples.
    """
    keep: dict[str, list[str]] = {}
    for column, equals, value in (text.partition("=") for text in step.options["keep"]):
        if not equals:
            raise click.UsageError(f"--keep takes COLUMN=VALUE, not {column!r}.")
        keep.setdefault(column, []).append(value)
    options = step.options | {"keep": keep or None}
    bounds = {name for name, value in options.items() if value is not None and name.startswith(_BOUNDS)}
    filters = [each for each in (pp.filter_cells, pp.filter_features) if bounds & set(signature(each).parameters)]
    if not filters:
        raise click.UsageError("Give at least one bound, such as --min-sites or --min-cells.")
    for function in filters:
        call(function, options, step.input.data)
    step.write(whole=True)


@step_command("pp.count_regions", new=True)
@region_options
def count_regions(step: Step) -> None:
    """Add up the sites of STORE over regions, windows or sets of regions."""
    if (regions := regions_from(step.options)) is None:
        raise click.UsageError("Give --regions, or --windows and --chrom-sizes.")
    step.write(store=step.run(pp.count_regions, regions))


@step_command("pp.pseudobulk", new=True)
def pseudobulk(step: Step) -> None:
    """Add up the cells of STORE that share their labels, such as a donor and a type, into samples for scmist dmcfb."""
    step.write(store=step.run(pp.pseudobulk))
