"""The commands that make a store of counts: ``scmist count`` from files, and ``scmist concat`` from other stores."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from .. import io
from .._core.log import logger
from ._options import Command, call
from ._outputs import Outputs, names_folder, output_prefix, paths_in, refuse_overwriting, store_suffix
from ._regions import region_options, regions_from
from ._shell import STORE, connect, overwrite_option, reporting

FORMATS = (
    "bismark, bismark_report, methyldackel, allc, scnmt, biscuit, bedmethyl, methylkit, cgmap, dss, encode, "
    "pb_cpg_tools, scalemethyl, scalemethyl_allc, amethyst, or a layout such as chrom,pos,_,methylated,total."
)
output_option = click.option("-o", "--output", required=True, help="An .h5ad, .h5mu or .zarr, or a folder.")


def reader_for(options: dict[str, Any]) -> Callable[..., Any]:
    """Return the function that reads files of the ``--format``."""
    if options["format"] != "amethyst":
        return io.read_methylation
    if options.get("modification") or options.get("merge_strands"):
        raise click.UsageError("Amethyst's files have no strands to merge, and no modifications to choose from.")
    return io.read_amethyst


@click.command(cls=Command, functions=["io.read_methylation"], without=["store"])
@click.argument("files", nargs=-1, required=True)
@output_option
@click.option("--format", required=True, help=FORMATS)
@region_options
@click.option(
    "--controls",
    multiple=True,
    metavar="NAME[=STATE]",
    help="A spike-in beside lambda and pUC19, with =methylated or =unmethylated if you wish. May be repeated.",
)
@click.option("--keep-controls", is_flag=True, help="Count spike-ins as part of the genome.")
@click.option("--stream", is_flag=True, help="Write a .zarr as files are read, for more calls than memory holds.")
@overwrite_option
def count(
    files: tuple[str, ...],
    output: str,
    controls: tuple[str, ...],
    keep_controls: bool,
    overwrite: bool,
    stream: bool,
    **options: Any,
) -> None:
    """Count methylation in per-cell or per-sample files, at every site or over regions.

    FILES are the files, a quoted pattern such as 'cells/*.cov.gz', or one sample sheet. Several contexts give an .h5mu.
    """
    from .._core.files import prepare_target
    from .._core.stores import is_output_of, sign, write_new
    from ..io._replacing import refuse_replacing_work
    from ..io._sample_sheet import list_samples

    suffixes = (".h5mu",) if isinstance(options["context"], list) else (".h5ad", ".zarr")
    target = Path(output, f"counts{suffixes[0]}") if names_folder(output) else Path(output)
    if target.suffix not in suffixes:
        raise click.UsageError(f"--output must end in {' or '.join(suffixes)}, not {target.name!r}.")
    if stream and target.suffix != ".zarr":
        raise click.UsageError("--stream needs one context, and an --output that ends in .zarr.")
    if controls and keep_controls:
        raise click.UsageError("Give --controls or --keep-controls, and not both.")
    read, named = reader_for(options), [entry.partition("=") for entries in controls for entry in entries.split(",")]
    options["feature_names"] = False
    options["controls"] = not keep_controls and {name.strip(): state or None for name, _, state in named}

    with reporting(), connect(options["client"]) as client:
        refuse_overwriting([*map(Path, files), *paths_in(options)], [target])
        # An output that cannot be written should fail now, and not after the files are read.
        prepare_target(target)
        options["client"] = client
        features, given = regions_from(options), files[0] if len(files) == 1 else files
        # Bare counts are of this command's kind, whoever wrote them.
        if target.exists() and not (overwrite or is_output_of(target, "count")):
            refuse_replacing_work(target, list_samples(given)[1].columns, [] if features is None else features.columns)
        adata = call(read, options, given, regions=features, store=target if stream else None, overwrite=True)
        if stream:
            sign(target, "count")
        else:
            write_new(adata, target, command="count")
        logger.info("Wrote %d observations by %d features to %s.", *adata.shape, target)


@click.command(cls=Command, functions=["concat"], without=["plates", "store"])
@click.argument("stores", nargs=-1, required=True, type=STORE)
@output_option
@click.option("--label", help="A new column of obs for each cell's plate, which is named after its store.")
@overwrite_option
def concat(stores: tuple[Path, ...], output: str, overwrite: bool, **options: Any) -> None:
    """Join the STORES of plates or batches, as if all their files had been counted at once.

    A .zarr is written as the plates are read, for more calls than memory holds. If names of cells repeat, each gets
    its plate's name before its own.
    """
    from .._concat.run import concat as joined
    from .._core.stores import sign

    names = [store.resolve().stem for store in stores]
    if len(set(names)) < len(names):  # As in plate1/counts.zarr.
        names = [str(store.with_suffix("")) for store in stores]
    suffix = store_suffix(output, ".zarr" if stores[0].is_dir() else stores[0].suffix)
    outputs = Outputs("concat", output_prefix(output, "joined"), {suffix: ()}, list(stores), overwrite)

    join = partial(call, joined, options, dict(zip(names, stores, strict=True)))

    def stream(draft: Path) -> None:
        join(store=draft)
        sign(draft, "concat")

    with reporting():
        outputs.check()
        outputs.write({suffix: stream if suffix == ".zarr" else join()})
