"""`scmist mist`: fit a store, and write a copy with the results, a table and a figure."""

from typing import Any

import click

from .. import get, pl, tl
from .._core.text import listing
from ._shell import inferred_options
from ._step import Step, step_command

N_PRINTED, N_DRAWN = 10, 6
FILES = {".tsv": ["feature", "score", "score_lower", "fastest_time", "pvalue", "qvalue", "status"], ".png": []}
PRINTED = "gene_symbol nearest_gene score qvalue lineage contrast change direction fastest_time status"


@step_command("tl.mist", files=FILES)
@inferred_options
def mist(step: Step) -> None:
    """Find the features of STORE that change along pseudotime, or differently between groups or lineages.

    The outputs are a copy of it with the results, a .tsv and a .png.
    """
    if not (names := step.input.adata.var_names).is_unique:
        raise ValueError(
            f"The features {listing(names[names.duplicated()].unique())} repeat in {step.input.store}, so the table "
            "could not tell them apart. Call var_names_make_unique() and save the store again."
        )
    step.run(tl.mist, inferred_from=step.input.inferred_from(step.options))
    print_top(table := step.read(get.dm_table))
    step.write({".tsv": table, ".png": step.read(pl.trajectory, list(table.index[:N_DRAWN]))})


def print_top(table: Any) -> None:
    """Print the first features of `get.dm_table`, and how many are called."""
    click.echo(table.head(N_PRINTED).filter(PRINTED.split()).to_string(float_format="{:.3g}".format))
    click.echo(f"\n{(table['qvalue'] < 0.05).sum():,} of {table['qvalue'].count():,} tested features have q < 0.05.")
