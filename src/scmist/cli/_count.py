"""``scmist count``."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .. import io
from .._core.log import logger
from ._outputs import names_folder, refuse_overwriting
from ._shell import FILE, n_jobs_option, one_based_option, overwrite_option, progress_option, reporting


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=click.Path(), help="An .h5ad, .h5mu or .zarr, or a folder.")
@click.option(
    "--format",
    required=True,
    help="bismark, bismark_report, methyldackel, allc, scnmt, biscuit, bedmethyl, methylkit, cgmap, dss, encode, "
    "pb_cpg_tools, scalemethyl, scalemethyl_allc, amethyst, or a layout such as chrom,pos,_,methylated,total.",
)
@click.option("--regions", type=FILE, help="A BED or GTF file to count over.  [default: every site]")
@click.option("--feature", type=click.Choice(["gene", "promoter"]), help="What to take of --regions.  [default: gene]")
@click.option("--upstream", type=click.IntRange(0), help="A promoter's bases before the start site.  [default: 2000]")
@click.option("--downstream", type=click.IntRange(0), help="A promoter's bases from the start site.  [default: 2000]")
@one_based_option
@click.option("--windows", type=click.IntRange(1), help="Count over windows of this many bases.")
@click.option("--chrom-sizes", type=FILE, help="The chromosomes that --windows tiles: a .chrom.sizes or .fai file.")
@click.option(
    "--context",
    "contexts",
    multiple=True,
    default=["CG"],
    show_default=True,
    help="CG, CH, CHG, CHH, or NOMe's HCG, WCG, GCH. Several give an .h5mu.",
)
@click.option("--modification", type=click.Choice(["5mC", "5hmC"]), help="Which of modkit's calls.  [default: 5mC]")
@click.option("--count", type=click.Choice(["reads", "sites"]), default="reads", show_default=True, help="The unit.")
@click.option("--merge-strands/--no-merge-strands", default=None, help="Join a CpG's strands.  [default: for sites]")
@click.option(
    "--controls",
    multiple=True,
    metavar="NAME[=STATE]",
    help="A spike-in beside lambda and pUC19, with =methylated or =unmethylated if you wish. May be repeated.",
)
@click.option("--keep-controls", is_flag=True, help="Count spike-ins as part of the genome.")
@click.option("--stream", is_flag=True, help="Write a .zarr as files are read, for more calls than memory holds.")
@overwrite_option
@n_jobs_option
@progress_option
def count(
    files: tuple[str, ...],
    output: str,
    regions: Path | None,
    windows: int | None,
    chrom_sizes: Path | None,
    contexts: tuple[str, ...],
    controls: tuple[str, ...],
    keep_controls: bool,
    overwrite: bool,
    stream: bool,
    **options: Any,
) -> None:
    """Count methylation in per-cell or per-sample files.

    FILES are the files, a quoted pattern such as 'cells/*.cov.gz', or one sample sheet.
    """
    from .._core.files import prepare_target
    from .._core.stores import is_output_of, sign, write_new
    from ..io._replacing import refuse_replacing_work
    from ..io._sample_sheet import list_samples

    shape = {
        name: value
        for name in ("feature", "upstream", "downstream", "one_based")
        if (value := options.pop(name)) is not None
    }
    suffixes = (".h5mu",) if len(contexts) > 1 else (".h5ad", ".zarr")
    target = Path(output, f"counts{suffixes[0]}") if names_folder(output) else Path(output)
    if target.suffix not in suffixes:
        raise click.UsageError(f"--output must end in {' or '.join(suffixes)}, not {target.name!r}.")
    if stream and target.suffix != ".zarr":
        raise click.UsageError("--stream needs one context, and an --output that ends in .zarr.")
    if (windows is None) != (chrom_sizes is None) or (regions and windows):
        raise click.UsageError("Give either --regions, or both --windows and --chrom-sizes, or none of them.")
    if shape and regions is None:
        raise click.UsageError(f"--{next(iter(shape)).replace('_', '-')} needs --regions.")
    if shape.keys() & {"upstream", "downstream"} and shape.get("feature") != "promoter":
        raise click.UsageError("--upstream and --downstream need --feature promoter.")
    if controls and keep_controls:
        raise click.UsageError("Give --controls or --keep-controls, and not both.")
    options = {name: value for name, value in options.items() if value is not None}
    read: Callable[..., Any] = io.read_methylation
    if options["format"] == "amethyst":
        if options.keys() & {"modification", "merge_strands"}:
            raise click.UsageError("Amethyst's files have no strands to merge, and no modifications to choose from.")
        read = io.read_amethyst
        del options["format"]
    named = [entry.partition("=") for entries in controls for entry in entries.split(",")]
    options["controls"] = not keep_controls and {name.strip(): state or None for name, _, state in named}
    options |= {"store": target if stream else None, "overwrite": True}  # The output is checked below.
    options["context"] = list(contexts) if len(contexts) > 1 else contexts[0]

    with reporting():
        refuse_overwriting([*map(Path, files), regions, chrom_sizes], [target])
        # An output that cannot be written should fail now, and not after the files are read.
        prepare_target(target)
        features = None
        if regions:
            features = io.read_regions(regions, **shape)
        elif windows and chrom_sizes:
            features = io.make_windows(chrom_sizes, windows)
        given = files[0] if len(files) == 1 else files
        # Bare counts are of this command's kind, whoever wrote them.
        if target.exists() and not (overwrite or is_output_of(target, "count")):
            refuse_replacing_work(target, list_samples(given)[1].columns, [] if features is None else features.columns)
        adata = read(given, regions=features, **options)
        if stream:
            sign(target, "count")
        else:
            write_new(adata, target, command="count")
        logger.info("Wrote %d observations by %d features to %s.", *adata.shape, target)
