"""``scmist dmcfb``."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from .. import get, io, tl
from .._core.log import logger
from ._options import Command, call
from ._outputs import Outputs, output_prefix, store_suffix
from ._shell import FILE, STORE, Columns, column_options, connect, one_based_option, overwrite_option, reporting

_SITES = ("chrom", "start", "end", "contrast", "qvalue")
REGIONS = (*_SITES, "n_sites", "difference", "score", "pvalue")
_FILES = {
    ".dmcs.tsv": (*_SITES, "reference_level", "credible"),
    ".dmrs.tsv": (*REGIONS, "reference_level"),
    ".any.tsv": (*REGIONS, "strongest"),
    ".summary.tsv": ("set", "contrast", "n_tested", "n_dmcs"),
    ".dmrs.bed": (),
}


def _contrasts(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Read ``colon,ileum vs brain`` as the mean of two groups against a third."""
    contrasts = {}
    for text in texts:
        if len(sides := [side.split(",") for side in text.split(" vs ")]) != 2:
            raise click.BadParameter("name the groups on either side of ' vs ', as in 'colon,ileum vs brain'")
        signed = zip(sides, (1, -1), strict=True)
        contrasts[text] = {group.strip(): sign / len(side) for side, sign in signed for group in side}
    return contrasts or None


@click.command(cls=Command, functions=["tl.dmcfb"])
@click.argument("source", type=STORE)
@click.option("-o", "--output", required=True, help="The outputs' prefix, store or folder.")
@click.option("--format", help="The format of the files in a sample sheet, as for scmist count.")
@click.option(
    "--contrast",
    "contrasts",
    multiple=True,
    callback=_contrasts,
    help="In place of all pairs, means of groups to compare, as in 'colon,ileum vs brain'. May be repeated.",
)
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
@overwrite_option
@column_options
def dmcfb(
    source: Path, output: str, overwrite: bool, columns: Columns, max_qvalue: float, alpha: float, **options: Any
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
    from .._core.stores import SUFFIXES
    from ._input import open_input

    is_store, files = source.suffix in SUFFIXES, [options["regions"], options["annotation"]]
    if is_store == (options["format"] is not None):
        raise click.UsageError(f"Give either a sample sheet and --format, or a store ({', '.join(SUFFIXES)}) without.")
    if (options["groupby"] is None) == (options["design"] is None):
        raise click.UsageError("Give either --groupby, or --design and --term.")
    prefix, suffix = output_prefix(output, f"{source.resolve().stem}_dmcfb"), source.suffix if is_store else ".h5ad"
    suffix, key = store_suffix(output, suffix), options["key_added"] or "dmcfb"
    outputs = Outputs("dmcfb", prefix, {suffix: (), **_FILES}, [source, *files, columns.table], overwrite)
    of_sites: dict[str, Any] = {"key": key, "modality": options["modality"]}
    of_regions: dict[str, Any] = of_sites | {"key": "dmrs" if key == "dmcfb" else f"{key}_dmrs"}

    with reporting():
        outputs.check()
        # What can fail on its own should do so before the fit.
        regions, features = (path and io.read_regions(path, one_based=options["one_based"]) for path in files)
        reading = {name: options[name] for name in ("format", "n_jobs", "progress")}
        read = None if is_store else partial(call, io.read_methylation, reading, source)
        with open_input(source, outputs.paths[0], options["modality"], columns, read) as given:
            data = given.data
            with connect(options["client"]) as client:
                call(tl.dmcfb, options, data, client=client)
            tl.dmrs(data, regions, annotation=features, key_added=of_regions["key"], **of_sites)
            sites = get.dmc_table(data, alpha=alpha, max_qvalue=max_qvalue, **of_sites)
            called = get.dmr_table(data, max_qvalue=max_qvalue, **of_regions)
            tables = {".dmcs.tsv": sites.reset_index(drop=True), ".dmrs.tsv": get.dmr_table(data, **of_regions)}
            if len(get.info(data, **of_sites).contrasts) > 1:
                tables[".any.tsv"] = get.dmr_table(data, contrast="any", **of_regions)
            tables |= {".summary.tsv": get.dmc_summary(data, max_qvalue=max_qvalue, **of_sites), ".dmrs.bed": called}
            logger.info("%d calls of sites and %d of regions have q ≤ %g.", len(sites), len(called), max_qvalue)
            outputs.write(tables | {suffix: partial(given.save, command="dmcfb")})
