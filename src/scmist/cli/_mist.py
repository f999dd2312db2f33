"""`scmist mist`: fit a store, and write a copy with the results, a table and a figure."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .. import get, pl, tl
from .._core.files import write_table
from .._core.text import listing
from ._outputs import Outputs, output_prefix
from ._shell import Columns, column_options, connect, engine_options, overwrite_option, reporting

LIKELIHOODS = ["quasi-binomial", "binomial", "logit-normal"]
N_PRINTED, N_DRAWN = 10, 6
PRINTED = [
    "gene_symbol",
    "nearest_gene",
    "score",
    "qvalue",
    "lineage",
    "contrast",
    "change",
    "direction",
    "fastest_time",
    "status",
]


def _stages(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | list[float] | None:
    try:
        return None if text is None else int(text) if text.isdigit() else [float(x) for x in text.split(",") if x]
    except ValueError:
        raise click.BadParameter("give a number of stages, or boundaries such as 0.3,0.7") from None


@click.command()
@click.argument("store", type=click.Path(exists=True, path_type=Path))
@click.option("--pseudotime", "pseudotime_key", required=True, help="Column of obs, or rna:COLUMN in an .h5mu.")
@click.option("-o", "--output", type=click.Path(), help="Prefix or folder of the outputs.  [default: NAME_mist]")
@click.option("--modality", help="Modality that holds methylation.")
@click.option("--groupby", help="Column with the groups to compare.")
@click.option("--lineage-key", help="Entry of obsm with fate probabilities, or column with lineages.")
@click.option("--sample-key", help="Column with donors or embryos.")
@click.option("--covariate", "covariates", multiple=True, help="Column to adjust for. Repeat for more.")
@click.option("--adjust-global", is_flag=True, help="Find change beyond each cell's genome-wide level.")
@click.option(
    "--inferred/--not-inferred",
    "inferred_from",
    default=None,
    help="Whether the time or labels came from this methylation.  [default: as scanpy's records show]",
)
@click.option("--likelihood", type=click.Choice(LIKELIHOODS), help="Model the mean level, or the median cell.")
@click.option(
    "--method",
    type=click.Choice(["fast", "exact"]),
    help="Sample from a summary of the likelihood, or from the likelihood itself.",
)
@click.option("--degree", type=int, help="Fit a polynomial of this degree, in place of the spline.")
@click.option("--stages", callback=_stages, help="Number of stages, or their boundaries with commas.")
@click.option("--rank", is_flag=True, help="Fit against the rank of the pseudotime.")
@click.option("--min-cells", type=int, help="Fewest observed cells for a feature in each group.")
@click.option("--min-effect", type=float, help="Smallest change of interest, in methylation units.")
@click.option("--n-chains", type=int, help="Chains for each feature.")
@click.option("--n-draws", type=int, help="Draws that each chain keeps.")
@click.option("--keep-draws", is_flag=True, help="Store the draws.")
@click.option("--methylated-layer", help="Layer of methylated reads.")
@click.option("--total-layer", help="Layer of all reads.")
@click.option("--mask-obs", help="Boolean column of obs: the cells to fit.")
@click.option("--mask-var", help="Boolean column of var: the features to fit.")
@click.option("--key-added", default="mist", show_default=True, help="Prefix of the stored results.")
@click.option("--seed", "rng", type=click.IntRange(0), help="Random seed.")
@overwrite_option
@column_options
@engine_options
def mist(
    store: Path, output: str | None, overwrite: bool, columns: Columns, scheduler: str | None, **options: Any
) -> None:
    """Find features that change along pseudotime in STORE, an .h5ad, .h5mu or .zarr.

    The counts stay on disk and STORE is not changed. The outputs are a copy of it with the results, a .tsv and a
    .png. Options that are left out take the defaults of scmist.tl.mist.
    """
    from .._core.access import modality_of
    from ._input import open_input

    prefix = output_prefix(output, f"{store.resolve().stem}_mist")
    suffix, modality = ".zarr" if store.is_dir() else store.suffix, options["modality"]
    outputs = Outputs("mist", prefix, (suffix, ".tsv", ".png"), [store, columns.table], overwrite)
    with reporting():
        outputs.check()
        with open_input(store, Path(f"{prefix}{suffix}"), modality, columns) as given, connect(scheduler) as client:
            names = modality_of(given.data, modality).var_names
            if not names.is_unique:
                raise ValueError(
                    f"The features {listing(names[names.duplicated()].unique())} repeat in {store}, so the table "
                    "could not tell them apart. Call var_names_make_unique() and save the store again."
                )
            tl.mist(given.data, client=client, **{name: value for name, value in options.items() if value is not None})
            report(given.data, outputs, given.save, key=options["key_added"], modality=modality)


def report(data: Any, outputs: Outputs, save: Callable[[Path, str], None], **where: Any) -> None:
    """Write the store with `save`, then the table and a figure, and print the top features."""
    from matplotlib import pyplot

    from ._own_files import software

    table = get.dm_table(data, **where)
    pyplot.switch_backend("agg")
    figure = pl.trajectory(data, list(table.index[:N_DRAWN]), **where)[0].figure
    with outputs.drafts() as draft:
        save(Path(f"{draft}{outputs.suffixes[0]}"), outputs.command)
        write_table(table, f"{draft}.tsv")
        figure.savefig(f"{draft}.png", dpi=120, metadata={"Software": software(outputs.command)})
    pyplot.close(figure)
    click.echo(table.head(N_PRINTED).filter(PRINTED).to_string(float_format="{:.3g}".format))
    click.echo(f"\n{(table['qvalue'] < 0.05).sum():,} of {table['qvalue'].count():,} tested features have q < 0.05.")
    click.echo("Wrote {}, {} and {}".format(*outputs.paths))
