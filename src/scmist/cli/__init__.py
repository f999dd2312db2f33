"""The command line: argument parsing over the public functions."""

import atexit
import gc
import os

import click

from ._biology import annotate, enrich, lead_lag, link
from ._cells import doublets, embed, markers
from ._count import concat, count
from ._demo import demo
from ._dmcfb import dmcfb
from ._export import report, tracks
from ._mist import mist
from ._prepare import count_regions, filter_, pseudobulk, qc
from ._samples import check_samples, hidden_factors
from ._scan import scan

STEPS = {
    "Try it": [demo],
    "Counts": [count, concat, qc, filter_, count_regions, pseudobulk],
    "Single cells": [doublets, embed, markers, scan, mist, link, lead_lag],
    "Cohorts": [check_samples, hidden_factors, dmcfb],
    "After the test": [annotate, enrich, tracks, report],
}


class _Study(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in the order of a study."""
        for title, commands in STEPS.items():
            with formatter.section(title):
                formatter.write_dl([(str(each.name), each.get_short_help_str(200)) for each in commands])


@click.group(
    cls=_Study,
    commands=[command for commands in STEPS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="scmist")
def main() -> None:
    """Find where and when DNA methylation changes, in single cells and in cohorts."""
    os.environ["MPLBACKEND"] = "agg"  # Figures go to files, also where a notebook has started the command.
    # The libraries make a million objects that live to the end. Searching those for garbage would take a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
