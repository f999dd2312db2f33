"""``scmist scan``: from files or a store to regions, and counts over them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from .. import get, io, pp, tl
from ._outputs import Outputs, output_prefix, refuse_overwriting, refuse_replacing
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

N_PRINTED = 10
_OUTPUTS = (".tsv", ".bed", ".h5ad")
_SITES = "scan --store"
_READING = ("format", "context", "merge_strands")
_COUNTING = ("modality", "methylated_layer", "total_layer", "n_jobs", "scratch", "progress")


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Path(), help="Prefix or folder of the outputs.  [default: scan]")
@click.option("--pseudotime", "pseudotime_key", help="Column to find change along.")
@click.option("--groupby", help="Column with the groups to compare.")
@click.option("--reference", help="The group that the others are compared with.  [default: rest]")
@click.option("--sample-key", help="Column with donors or embryos.")
@click.option("--covariate", "covariates", multiple=True, help="Column to adjust for. Repeat for more.")
@click.option("--adjust-global/--no-adjust-global", default=True, help="Find change beyond each cell's overall level.")
@click.option(
    "--inferred-from", type=click.Path(exists=True), help="The store whose embedding gave the time or groups."
)
@click.option("--format", help="The format of FILES, as for scmist count.")
@click.option("--context", help="CG, CH, CHG, CHH, or NOMe's HCG, WCG, GCH.  [default: CG]")
@click.option("--merge-strands/--no-merge-strands", default=None, help="Join a CpG's strands.  [default: if recorded]")
@click.option("--store", type=click.Path(path_type=Path), help="A .zarr to keep the sites of FILES in, for more scans.")
@click.option("--annotation", type=FILE, help="Features, such as a GTF file's genes, to name beside the regions.")
@one_based_option
@click.option("--max-qvalue", type=click.FloatRange(0, 1), help="The regions of the BED and .h5ad.  [default: 0.05]")
@click.option("--top", type=click.IntRange(1), help="Take this many of the best regions, in place of --max-qvalue.")
@click.option("--min-sites", type=int, help="Fewest covered sites in a region.")
@click.option("--max-gap", type=int, help="Most base pairs between neighbouring sites of a region.")
@click.option("--max-width", type=int, help="Most base pairs in a region.")
@click.option("--n-permutations", type=int, help="Shuffles behind the q-values.")
@click.option("--modality", help="Modality of an .h5mu to scan.")
@click.option("--methylated-layer", help="Layer of methylated reads.")
@click.option("--total-layer", help="Layer of all reads.")
@click.option("--mask-obs", help="Boolean column of obs: the cells to scan.")
@click.option("--mask-var", help="Boolean column of var: the sites to scan.")
@click.option("--seed", "rng", type=click.IntRange(0), help="Random seed.")
@overwrite_option
@column_options
@engine_options
def scan(
    files: tuple[str, ...],
    output: str | None,
    overwrite: bool,
    one_based: bool | None,
    store: Path | None,
    max_qvalue: float | None,
    top: int | None,
    columns: Columns,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Find regions in which single cells differ: along --pseudotime, by --groupby, or with neither in any way.

    FILES are per-cell files, a quoted pattern or a sample sheet, with --format; or one .zarr, .h5ad or .h5mu of cells
    by sites. Options that are left out take the defaults of scmist.tl.scan.

    \b
    OUTPUT.tsv   all candidate regions, best first
    OUTPUT.bed   the called regions
    OUTPUT.h5ad  each cell's counts over the called regions
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    from .._core.stores import SUFFIXES, open_lazily

    options = {name: value for name, value in options.items() if value is not None}
    reading = {name: options.pop(name) for name in _READING if name in options}
    is_store = len(files) == 1 and Path(files[0]).suffix in SUFFIXES
    if not is_store and "format" not in reading:
        raise click.UsageError(f"Give either files and --format, or one store ({', '.join(SUFFIXES)}).")
    if is_store and (reading or store):
        raise click.UsageError(
            f"{files[0]} is a store, and --format, --context, --merge-strands and --store are for files."
        )
    if reading.get("format") == "amethyst" and reading.get("merge_strands"):
        raise click.UsageError("Amethyst's files have no strands to merge.")
    if top and max_qvalue is not None:
        raise click.UsageError("Give --top or --max-qvalue, not both.")
    inputs = [*map(Path, files), columns.table, options.get("annotation")]
    inputs += [Path(options["inferred_from"])] if "inferred_from" in options else []
    outputs = Outputs("scan", output_prefix(output, "scan"), _OUTPUTS, [*inputs, store], overwrite)
    table, bed, counts = outputs.paths

    with reporting():
        # What can fail on its own should do so before thousands of files are read.
        outputs.check()
        if store:
            refuse_overwriting(inputs, [store])
            refuse_replacing(_SITES, [store], overwrite)
        if "annotation" in options:
            options["annotation"] = io.read_regions(options["annotation"], one_based=one_based)
        # The cells of Amethyst's files are not known until the files are opened.
        if not is_store and reading["format"] != "amethyst":
            _check_columns(files, counts, columns, options)
        with _open_sites(files, reading, store, counts, columns, options, overwrite) as data:
            embedded = options.pop("inferred_from", None)
            with connect(scheduler) as client, open_lazily(embedded) if embedded else nullcontext() as origin:
                tl.scan(data, client=client, inferred_from=origin, **options)
            found = get.dmr_table(data, key="scan", modality=options.get("modality"))
            called = found.head(top) if top else found[found["qvalue"] <= (0.05 if max_qvalue is None else max_qvalue)]
            with outputs.drafts() as draft:
                _write(data, found, called, draft, options)
    if len(found):
        click.echo(found.head(N_PRINTED).to_string(index=False, float_format="{:.3g}".format))
    click.echo(f"\nWrote {len(found):,} candidates to {table}, and {len(called):,} regions to {bed} and {counts}.")


def _check_columns(files: tuple[str, ...], target: Path, columns: Columns, options: dict[str, Any]) -> None:
    """Refuse a column that neither the sample sheet nor --obs has."""
    from anndata import AnnData

    from .._core.access import obs_column
    from ..io._sample_sheet import list_samples
    from ._input import open_input

    obs = list_samples(files[0] if len(files) == 1 else files)[1].assign(n_sites=0, global_level=0.0)
    named = [options[name] for name in ("pseudotime_key", "groupby", "sample_key", "mask_obs") if name in options]
    with open_input(Path(files[0]), target, None, columns, lambda: AnnData(obs=obs)) as given:
        for key in (*named, *options["covariates"]):
            obs_column(given.data, None, key)


@contextmanager
def _open_sites(
    files: tuple[str, ...],
    reading: dict[str, Any],
    store: Path | None,
    target: Path,
    columns: Columns,
    options: dict[str, Any],
    overwrite: bool,
) -> Iterator[Any]:
    """Yield the lazy sites. Files go through `store` or else a temporary one, in --scratch or beside the outputs."""
    from .._core.stores import open_lazily, sign
    from .._core.temporary import HIDDEN, temporary_folder
    from ._input import open_input

    with ExitStack() as stack:

        def read() -> Any:
            if not reading:
                return stack.enter_context(open_lazily(files[0]))
            parent = options.get("scratch", target.parent)
            parent.mkdir(parents=True, exist_ok=True)
            path = store or stack.enter_context(temporary_folder(parent, HIDDEN)) / "sites.zarr"
            engine = {name: options[name] for name in ("n_jobs", "progress") if name in options}
            sources = files[0] if len(files) == 1 else files
            if reading["format"] == "amethyst":
                sites = io.read_amethyst(
                    sources, context=reading.get("context", "CG"), store=path, overwrite=overwrite, **engine
                )
            else:
                sites = io.read_methylation(sources, store=path, overwrite=overwrite, **reading, **engine)
            sign(path, _SITES)
            return sites

        yield stack.enter_context(open_input(Path(files[0]), target, options.get("modality"), columns, read)).data


def _write(data: Any, found: Any, called: Any, prefix: Path, options: dict[str, Any]) -> None:
    from anndata import AnnData

    from .._core.access import modality_of
    from .._core.files import write_table
    from .._core.results import is_storable
    from .._core.stores import write_new

    table, bed, counts = (f"{prefix}{suffix}" for suffix in _OUTPUTS)
    write_table(found, table, index=False)
    io.write_bed(called, bed)
    if len(called):
        counted = pp.count_regions(data, called, **{name: options[name] for name in _COUNTING if name in options})
    else:
        counted = AnnData(obs=modality_of(data, options.get("modality")).obs.copy())
    counted.obs = counted.obs.filter(filter(is_storable, counted.obs.columns))
    write_new(counted, counts, command="scan")
