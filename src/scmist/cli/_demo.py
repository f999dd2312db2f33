"""`scmist demo`: the whole workflow on simulated data."""

from functools import partial

import click

from .. import datasets, get, pl, report, tl
from ._mist import FILES, N_DRAWN, print_top
from ._outputs import Outputs, output_prefix
from ._shell import overwrite_option, reporting


@click.command()
@click.option("-o", "--output", type=click.Path(), help="The outputs' prefix or folder.  [default: scmist_demo]")
@click.option("--n-jobs", type=click.IntRange(1), help="The number of threads.  [default: all cores]")
@overwrite_option
def demo(output: str | None, overwrite: bool, n_jobs: int | None) -> None:
    """Simulate cells, fit them, and write an .h5ad, a .tsv, a .png and a report. It needs no network."""
    outputs = Outputs("demo", output_prefix(output, "scmist_demo"), {".h5ad": (), **FILES, ".html": ()}, [], overwrite)
    with reporting():
        outputs.check()
        click.echo("Simulating 1,000 cells and 500 features, of which 50 change. The first run compiles for a while.")
        adata = datasets.simulate_trajectory(1000, 500, effect=(0.2, 1.0))
        tl.mist(adata, "pseudotime", n_jobs=n_jobs)
        print_top(table := get.dm_table(adata))
        figure, page = pl.trajectory(adata, list(table.index[:N_DRAWN])), partial(report.write, adata, title="Demo")
        outputs.write({".tsv": table, ".png": figure, ".html": page, ".h5ad": adata})
