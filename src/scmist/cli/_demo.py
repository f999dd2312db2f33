"""`scmist demo`: the whole workflow on simulated data."""

import click

from .. import datasets, tl
from ._mist import report
from ._outputs import Outputs, output_prefix
from ._shell import n_jobs_option, overwrite_option, reporting


@click.command()
@click.option("-o", "--output", type=click.Path(), help="Prefix or folder of the outputs.  [default: scmist_demo]")
@overwrite_option
@n_jobs_option
def demo(output: str | None, overwrite: bool, n_jobs: int | None) -> None:
    """Simulate cells, fit them, and write an .h5ad, a .tsv and a .png. It needs no network."""
    from .._core.stores import write_new

    outputs = Outputs("demo", output_prefix(output, "scmist_demo"), (".h5ad", ".tsv", ".png"), [], overwrite)
    with reporting():
        outputs.check()
        click.echo("Simulating 1,000 cells and 500 features, of which 50 change. The first run compiles for a while.")
        adata = datasets.simulate_trajectory(1000, 500, effect=(0.2, 1.0))
        tl.mist(adata, "pseudotime", n_jobs=n_jobs)
        report(adata, outputs, lambda draft, command: write_new(adata, draft, command=command))
