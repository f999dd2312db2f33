"""``scmist scan``: from files or a store to regions, and counts over them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import get, io, pp, tl
from ._count import reader_for
from ._dmcfb import REGIONS
from ._options import Command, call
from ._outputs import Outputs, output_prefix, paths_in
from ._shell import Columns, column_options, connect, inferred_options, one_based_option, overwrite_option, reporting

if TYPE_CHECKING:
    from ._input import Input

N_PRINTED = 10
SMALL_STUDY = 2**27
"""Files of fewer bytes in all are read into memory."""
_FILES = {".tsv": (*REGIONS, "n_cells", "mean_level"), ".bed": (), ".h5ad": ()}
_SITES = "scan --store"
_READING = ("format", "context", "merge_strands")


@click.command(cls=Command, functions=["tl.scan"])
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", help="The outputs' prefix or folder.  [default: scan]")
@click.option("--format", help="The format of FILES, as for scmist count.")
@click.option("--context", help="CG, CH, CHG, CHH, or NOMe's HCG, WCG, GCH.  [default: CG]")
@click.option("--merge-strands/--no-merge-strands", default=None, help="Join a CpG's strands.  [default: if recorded]")
@click.option("--store", help="Where to keep the sites with this result, for scmist enrich, report and more scans.")
@click.option("--pairwise", is_flag=True, help="Compare every pair of groups, in place of --reference.")
@click.option("--max-qvalue", type=click.FloatRange(0, 1), help="The regions of the BED and .h5ad.  [default: 0.05]")
@click.option("--top", type=click.IntRange(1), help="Take this many of the best regions, in place of --max-qvalue.")
@one_based_option
@overwrite_option
@column_options
@inferred_options
def scan(files: tuple[str, ...], output: str | None, overwrite: bool, columns: Columns, **options: Any) -> None:
    """Find regions in which single cells differ: along --pseudotime, by --groupby, or with neither in any way.

    FILES are per-cell files, a quoted pattern or a sample sheet, with --format; or one .zarr, .h5ad or .h5mu of cells
    by sites.

    \b
    OUTPUT.tsv   all candidate regions, best first
    OUTPUT.bed   the called regions
    OUTPUT.h5ad  each cell's counts over the called regions
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    from .._core.stores import SUFFIXES

    is_store, top, max_qvalue = (
        len(files) == 1 and Path(files[0]).suffix in SUFFIXES,
        options["top"],
        options["max_qvalue"],
    )
    if not is_store and options["format"] is None:
        raise click.UsageError(f"Give either files and --format, or one store ({', '.join(SUFFIXES)}).")
    if is_store and any(options[name] is not None for name in _READING):
        raise click.UsageError(f"{files[0]} is a store, and --format, --context and --merge-strands are for files.")
    if (top and max_qvalue is not None) or (options["pairwise"] and options["reference"]):
        raise click.UsageError("Give --top or --max-qvalue, not both." if top else "Give --pairwise or --reference.")
    store, inputs = options["store"] and Path(options["store"]), [*map(Path, files), columns.table, *paths_in(options)]
    if store and store.suffix not in SUFFIXES:
        raise click.UsageError(f"--store must end in {' or '.join(SUFFIXES)}, not {store.name!r}.")
    outputs = Outputs("scan", output_prefix(output, "scan"), _FILES, [*inputs, store], overwrite)
    kept = None
    if store:
        kept = Outputs(_SITES, store.with_suffix(""), {store.suffix: ()}, [*inputs, *outputs.paths], overwrite)

    with reporting(), connect(options["client"]) as client:
        # What can fail on its own should do so before thousands of files are read.
        for each in filter(None, [outputs, kept]):
            each.check()
        annotation = options["annotation"] and io.read_regions(options["annotation"], one_based=options["one_based"])
        options |= {"client": client, "annotation": annotation, "store": store, "overwrite": overwrite}
        with _open_sites(files, is_store, outputs.prefix.parent, columns, options) as given:
            pairwise = {"reference": None} if options["pairwise"] else {}
            call(tl.scan, options, given.data, inferred_from=given.inferred_from(options), **pairwise)
            found = get.dmr_table(given.data, key=options["key_added"] or "scan", modality=options["modality"])
            called = found.head(top) if top else found[found["qvalue"] <= (0.05 if max_qvalue is None else max_qvalue)]
            if len(found):
                click.echo(found.head(N_PRINTED).to_string(index=False, float_format="{:.3g}".format))
            click.echo(f"\n{len(called):,} of {len(found):,} candidates are called.")
            outputs.write({".tsv": found, ".bed": called, ".h5ad": _counts(given, called, options)})
            if kept and is_store:
                kept.write({store.suffix: partial(given.save, command=_SITES)})
            elif kept:
                _keep_result(given, store)


@contextmanager
def _open_sites(
    files: tuple[str, ...], is_store: bool, folder: Path, columns: Columns, options: dict[str, Any]
) -> Iterator[Input]:
    """Yield the sites. Many files go through --store or else a temporary one, in --scratch or beside the outputs."""
    from .._core.stores import sign
    from .._core.temporary import HIDDEN, temporary_folder
    from ..io._sample_sheet import list_samples
    from ._input import open_input

    source, sources, store = Path(files[0]), files[0] if len(files) == 1 else files, options["store"]
    with ExitStack() as stack:
        if is_store:
            yield stack.enter_context(
                open_input(source, store, options["modality"], columns, feature_names=bool(store))
            )
            return
        reader, (samples, obs) = reader_for(options), list_samples(sources)
        # The cells of Amethyst's files are not known until the files are opened.
        if options["format"] != "amethyst":
            _check_columns(source, obs, columns, options)
        if store is None and sum(path.stat().st_size for own in samples for path in own) > SMALL_STUDY:
            (parent := options["scratch"] or folder).mkdir(parents=True, exist_ok=True)
            store = stack.enter_context(temporary_folder(parent, HIDDEN)) / "sites.zarr"
        settings = options | {
            "store": store,
            "sparse": True,
            "one_based": None,
            "feature_names": bool(options["store"]),
        }
        given = stack.enter_context(open_input(source, None, None, columns, partial(call, reader, settings, sources)))
        if store is None:  # Both the scan and the counting read site by site.
            given.adata.layers = {name: layer.tocsc() for name, layer in given.adata.layers.items()}
        if options["store"]:
            sign(store, _SITES)
        yield given


def _check_columns(source: Path, obs: Any, columns: Columns, options: dict[str, Any]) -> None:
    """Refuse a column that neither the sample sheet nor --obs has."""
    from anndata import AnnData

    from .._core.access import obs_column
    from .._core.design import as_keys
    from .._core.log import silenced
    from ._input import open_input

    named = [options[name] for name in ("pseudotime_key", "groupby", "sample_key", "mask_obs") if options[name]]
    blank = partial(AnnData, obs=obs.assign(n_sites=0, global_level=0.0))
    with silenced(), open_input(source, None, None, columns, blank) as given:
        for key in (*named, *as_keys(options["covariates"])):
            obs_column(given.data, None, key)


def _counts(given: Input, called: Any, options: dict[str, Any]) -> Any:
    from anndata import AnnData

    from .._core.results import is_storable

    if len(called):
        counted = call(pp.count_regions, options, given.data, called, groupby=None)
    else:
        counted = AnnData(obs=given.adata.obs.copy())
    counted.obs = counted.obs.filter(filter(is_storable, counted.obs.columns))
    return counted


def _keep_result(given: Input, store: Path) -> None:
    from .._core.stores import sign

    io.write_results(given.data, store)
    sign(store, _SITES)
