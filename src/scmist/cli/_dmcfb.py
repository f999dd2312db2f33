"""``scmist dmcfb``."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from .. import get, io, tl
from .._core.log import logger
from ._outputs import Outputs, output_prefix
from ._shell import (
    FILE,
    Columns,
    column_options,
    connect,
    engine_options,
    one_based_option,
    overwrite_option,
    reporting,
)

_ESTIMATED = "  [default: estimated]"
_TABLES = (".dmcs.tsv", ".dmrs.tsv", ".any.tsv", ".summary.tsv", ".dmrs.bed")


@click.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(), help="The prefix or folder of the files written.")
@click.option("--groupby", help="The column that holds the groups.")
@click.option("--design", help="A formula such as '~ age + sex', in place of --groupby and --covariate.")
@click.option("--term", help="The term of the design to test, such as age or group:visit, or 'a + b' jointly.")
@click.option("--sample-key", help="The column that names each sample's subject, for pairs and repeated measures.")
@click.option("--adjust-global", is_flag=True, help="Find change beyond each sample's genome-wide level.")
@click.option(
    "--adjust-conversion/--no-adjust-conversion", default=True, help="Correct for failed conversion.  [default: on]"
)
@click.option("--reference", help="The group that the others are compared with, or rest.  [default: the first]")
@click.option(
    "--covariate", "covariates", multiple=True, help="A column, or key of obsm, to adjust for. May be repeated."
)
@click.option("--format", help="The format of the files in a sample sheet, as for scmist count.")
@click.option("--modality", help="The modality of a MuData that holds the counts.")
@click.option("--methylated-layer", default="methylated", show_default=True, help="The layer of methylated reads.")
@click.option("--total-layer", default="total", show_default=True, help="The layer of all reads.")
@click.option("--regions", type=FILE, help="Regions to test, in place of a search.")
@click.option("--annotation", type=FILE, help="Features, such as a GTF file's genes, to name beside the regions.")
@one_based_option
@click.option(
    "--max-qvalue",
    type=click.FloatRange(0, 1),
    default=0.05,
    show_default=True,
    help="What the table of sites, the summary and the BED file take for a call. 1 lists every tested site.",
)
@click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    show_default=True,
    help="Intervals hold 1 - alpha of the posterior.",
)
@click.option("--method", type=click.Choice(["fast", "exact"]), default="fast", help="Closed form, or Gibbs sampler.")
@click.option("--resolution", type=int, help="Sites per basis function." + _ESTIMATED)
@click.option("--sample-resolution", type=int, help="Sites over which a sample keeps its course." + _ESTIMATED)
@click.option("--block-size", type=int, help="Sites solved together." + _ESTIMATED)
@click.option("--max-gap", type=int, default=5000, show_default=True, help="The widest gap to smooth across, in bp.")
@click.option("--group-scale", type=float, help="Prior scale of the groups' curves." + _ESTIMATED)
@click.option("--sample-scale", type=float, help="Prior scale of the samples' curves." + _ESTIMATED)
@click.option("--impute", is_flag=True, help="Store a smoothed level for every sample and site.")
@click.option("--seed", "rng", type=click.IntRange(0), default=0, show_default=True, help="The random seed.")
@overwrite_option
@column_options
@engine_options
def dmcfb(
    source: Path,
    output: str,
    overwrite: bool,
    one_based: bool | None,
    columns: Columns,
    format: str | None,
    regions: Path | None,
    annotation: Path | None,
    max_qvalue: float,
    alpha: float,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Find cytosines and regions that differ between groups of samples, or with any term of a design.

    SOURCE is a sample sheet, which needs --format, or an .h5ad, .h5mu or .zarr store, whose counts stay on disk.

    \b
    OUTPUT.h5ad         the data with all results (or .h5mu or .zarr, as SOURCE is)
    OUTPUT.dmcs.tsv     the called sites of each contrast
    OUTPUT.dmrs.tsv     all candidate regions
    OUTPUT.any.tsv      with several contrasts, the regions of the overall test
    OUTPUT.summary.tsv  the shares of hyper- and hypomethylated sites
    OUTPUT.dmrs.bed     the called regions
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    from .._core.files import write_table
    from .._core.stores import SUFFIXES
    from ._input import open_input

    is_store = source.suffix in SUFFIXES
    if is_store == (format is not None):
        raise click.UsageError(f"Give either a sample sheet and --format, or a store ({', '.join(SUFFIXES)}) without.")
    if (options["groupby"] is None) == (options["design"] is None):
        raise click.UsageError("Give either --groupby, or --design and --term.")
    prefix = output_prefix(output, f"{source.resolve().stem}_dmcfb")
    suffix = source.suffix if is_store else ".h5ad"
    outputs = Outputs("dmcfb", prefix, (suffix, *_TABLES), [source, regions, annotation, columns.table], overwrite)
    store = outputs.paths[0]
    modality = options["modality"]

    with reporting(), ExitStack() as stack:
        outputs.check()
        # What can fail on its own should do so before the fit.
        given, features = (
            None if path is None else io.read_regions(path, one_based=one_based) for path in (regions, annotation)
        )
        engine = {name: options[name] for name in ("n_jobs", "progress")}
        read = None if format is None else partial(io.read_methylation, source, format=format, **engine)
        opened = stack.enter_context(open_input(source, store, modality, columns, read))
        data = opened.data
        with connect(scheduler) as client:
            tl.dmcfb(data, client=client, **options)
        tl.dmrs(data, given, annotation=features, modality=modality)

        sites = get.dmc_table(data, alpha=alpha, max_qvalue=max_qvalue, modality=modality)
        called = get.dmr_table(data, max_qvalue=max_qvalue, modality=modality)
        with outputs.drafts() as draft:
            opened.save(Path(f"{draft}{suffix}"), outputs.command)
            write_table(sites, f"{draft}.dmcs.tsv", index=False)
            write_table(get.dmr_table(data, modality=modality), f"{draft}.dmrs.tsv", index=False)
            if len(sites["contrast"].cat.categories) > 1:
                write_table(get.dmr_table(data, contrast="any", modality=modality), f"{draft}.any.tsv", index=False)
            summary = get.dmc_summary(data, max_qvalue=max_qvalue, modality=modality)
            write_table(summary, f"{draft}.summary.tsv", index=False)
            io.write_bed(called, f"{draft}.dmrs.bed")
        logger.info("Wrote %s, and tables with %d calls of sites and %d of regions.", store, len(sites), len(called))
