"""The commands that lead from regions to genes: nearest genes, enrichment, links and lags."""

from pathlib import Path
from typing import Any

import click

from .. import get, io, pl, tl
from ._options import Command, call
from ._outputs import Outputs, output_prefix, store_suffix
from ._shell import FILE, STORE, Columns, one_based_option, overwrite_option, reporting
from ._step import Step, step_command

modality_option = click.option("--modality", default="met", show_default=True, help="The modality of methylation.")


@click.command(cls=Command, functions=["get.annotate"], without=["regions"])
@click.argument("source", type=STORE)
@click.option("-o", "--output", help="The output's prefix, store or folder.  [default: SOURCE_annotate]")
@click.option("--modality", help="The modality of a MuData that holds methylation.")
@one_based_option
@overwrite_option
def annotate(source: Path, output: str | None, one_based: bool | None, overwrite: bool, **options: Any) -> None:
    """Give each region its nearest gene, and say whether it lies in a promoter, an exon, an intron or between genes.

    SOURCE is a table of regions, such as scmist scan writes, which gives a .tsv. Or it is a store, whose copy has the
    new columns in var, for the tables and figures of later commands.
    """
    suffix = ".zarr" if source.is_dir() else store_suffix(source.name, ".tsv")
    suffix = suffix if suffix == ".tsv" else store_suffix(output, suffix)
    prefix, columns = output_prefix(output, f"{source.resolve().stem}_annotate"), ["nearest_gene", "tss_distance"]
    outputs = Outputs("annotate", prefix, {suffix: columns}, [source, options["annotation"]], overwrite)
    with reporting():
        outputs.check()
        if suffix == ".tsv":
            table = call(get.annotate, options, io.read_regions(source, one_based=one_based))
            return outputs.write({suffix: table.reset_index(drop=True)})
        from ._input import open_input

        with open_input(source, outputs.paths[0], options["modality"], Columns()) as given:
            given.adata.var = call(get.annotate, options, given.adata.var)
            return outputs.write({suffix: lambda draft: given.save(draft, "annotate", whole=True)})


@step_command("tl.enrich", files={".tsv": ["set", "observed", "expected", "fold"], ".png": ()})
@click.option("--regions", multiple=True, type=FILE, help="A BED file or table of named regions. May be repeated.")
@click.option("--gene-sets", multiple=True, type=FILE, help="A GMT file. May be repeated.")
@click.option("--motifs", help="JASPAR, or a file in MEME's or JASPAR's format. It needs --genome.")
def enrich(step: Step) -> None:
    """Test which sets of regions, genes or motif hits are enriched among the calls of a result in STORE.

    The outputs are a copy of it with the results, a .tsv and a .png. For a scan, STORE is its --store.
    """
    sets = {name: list(step.options[name]) or None for name in ("regions", "gene_sets")}
    step.run(tl.enrich, **{name: files[0] if files and len(files) == 1 else files for name, files in sets.items()})
    step.write({".tsv": step.read(get.enrichment_table), ".png": step.read(pl.enrichment)})


@step_command("tl.link", files={".tsv": ["feature", "gene", "distance", "correlation"]})
@modality_option
def link(step: Step) -> None:
    """Find which gene each region acts on, from the same cells' RNA or accessibility in STORE, a MuData.

    The outputs are a copy of it with the results, and a .tsv.
    """
    step.run(tl.link)
    step.write({".tsv": step.read(get.link_table)})


@step_command("tl.lead_lag", files={".tsv": ["feature", "partner", "lag"], ".png": ()})
@modality_option
@click.option("--pairs", help="A column of var that names each feature's genes.  [default: the gene of its name]")
@click.option("--links", metavar="KEY", help="In place of --pairs, a result of scmist link: its pairs with q < 0.05.")
def lead_lag(step: Step) -> None:
    """Find whether methylation changes before or after expression or accessibility, after scmist mist on a MuData.

    The outputs are a copy of STORE with the results, a .tsv and a .png.
    """
    pairs, links = step.options["pairs"], step.options["links"]
    if pairs and links:
        raise click.UsageError("Give --pairs or --links, and not both.")
    step.run(tl.lead_lag, pairs=step.read(get.link_table, key=links, max_qvalue=0.05) if links else pairs)
    step.write({".tsv": step.read(get.lead_lag_table), ".png": step.read(pl.lead_lag)})
