"""From one file per cell or sample to an AnnData."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

import pandas as pd
from anndata import AnnData

from .._core.checks import check_choice
from .._core.docs import shared_arguments
from .._core.files import StrPath
from .._core.log import logger
from .._core.runner import Runner
from ._contexts import MODIFICATIONS
from ._controls import ControlNames, Controls
from ._counting import as_contexts, count_calls
from ._formats import Format, find_format
from ._sample_sheet import Files, list_samples
from ._site_rows import Selection, read_files

if TYPE_CHECKING:
    from distributed import Client
    from mudata import MuData


@shared_arguments
def read_methylation(
    files: Files,
    *,
    format: str | Sequence[str],
    regions: StrPath | pd.DataFrame | None = None,
    context: str | Sequence[str] = "CG",
    modification: Literal["5mC", "5hmC"] = "5mC",
    count: Literal["reads", "sites"] = "reads",
    merge_strands: bool | None = None,
    controls: ControlNames = None,
    sparse: bool | None = None,
    store: StrPath | None = None,
    overwrite: bool = False,
    feature_names: bool = True,
    n_jobs: int | None = None,
    client: "Client | None" = None,
    progress: bool = True,
) -> "AnnData | MuData":
    """Count methylated and total calls in one file per cell or sample, over regions or at every site.

    Parameters
    ----------
    files
        A list of paths, a pattern such as ``"cells/*.cov.gz"``, or a sample sheet: text, an Excel workbook or a frame.
        A sheet has the paths in a column ``file``, relative to the sheet, and may have names in a column ``cell`` or
        ``sample``. Its other columns become `obs`, and files under one name are summed. Files may be plain, gzipped or
        bgzipped, and need not be sorted.
    format
        ``"bismark"``, ``"bismark_report"``, ``"methyldackel"``, ``"allc"``, ``"scnmt"``, ``"biscuit"``,
        ``"bedmethyl"``, ``"methylkit"``, ``"cgmap"``, ``"dss"``, ``"encode"``, ``"pb_cpg_tools"``, ``"scalemethyl"``
        or ``"scalemethyl_allc"``. Any other layout is given by what each column holds, as in
        ``["chrom", "pos", "_", "methylated", "total"]``, where ``pos`` is 1-based, ``start`` would be 0-based and
        ``_`` is skipped. See :doc:`/formats`.
    regions
        The result of :func:`read_regions` or :func:`make_windows`, or anything that :func:`read_regions` takes.
        Without regions, each site that some file covers is a feature.
    context
        ``"CG"``, ``"CH"``, ``"CHG"`` or ``"CHH"``; for NOMe-seq, ``"HCG"`` or ``"WCG"`` (methylation) and ``"GCH"``
        (accessibility). Files that record no context are taken to hold the one named here. A list, such as
        ``["CG", "CH"]``, is read in one pass and gives a MuData with a modality for each context.
    modification
        Which of modkit's calls to count. The total is all valid calls in either case.
    count
        ``"reads"`` adds up reads. ``"sites"`` counts each site once, as methylated if most of its reads are, and
        leaves out sites with a tie.
    merge_strands
        Whether to add the minus strand of each CpG to its plus strand, which needs a format with strands. By default
        sites are merged, while regions count each cytosine where it lies. Other contexts are never merged.
    controls
        The chromosomes that are spike-ins, beside lambda, pUC19 and others that are known by name. They are left out,
        and those that are unmethylated give ``obs["nonconversion"]``. A mapping from names to ``"methylated"`` or
        ``"unmethylated"`` says which those are. False reads all chromosomes as genome.
    sparse
        Whether the layers are sparse. By default sites are sparse if most entries are unobserved, and regions if
        there are more than 250 million entries.
    store
        A ``.zarr`` to write, for more calls than memory holds. The counts are returned lazily and stay there, laid out
        along the genome for :func:`scmist.tl.scan`. If the job is killed, the same call goes on from the files that it
        had finished. The workers of a `client` must see the files and the store's folder.
    overwrite
        Whether `store` may replace results, annotations or other data. A store of bare counts is always replaced.
    feature_names
        With a `store` of sites, whether to hold their names in memory too. Without, all share one name, and the store
        still has theirs.

    Returns
    -------
    An AnnData with one observation for each cell or sample, in the order given.

    ``layers["methylated"]``, ``layers["total"]``
        The counts. A total of 0 means not observed.
    ``X``
        Levels, with NaN for not observed, or None if the layers are sparse.
    ``obs["n_sites"]``, ``obs["global_level"]``
        The covered sites and their level, over the whole file and not only the regions.
    ``obs["file"]``
        The path that was read, or the paths with ``;`` between them.
    ``obs["nonconversion"]``
        The level of the unmethylated controls, or else of the context CCC, if the files have either. A level
        that comes from CCC is repeated in ``obs["ccc_level"]``.
    ``var["chrom"]``, ``var["start"]``, ``var["end"]``
        The 0-based, half-open location. Sites are one base wide and sorted by position.
    ``var["strand"]``
        For sites that are not merged, if the format has strands.
    ``uns["context"]``, ``uns["modification"]``, ``uns["count"]``, ``uns["strands"]``
        What was counted, in which unit and, if the format has strands, whether ``"merged"`` or ``"separate"``.

    Examples
    --------
    >>> cells = scmist.io.read_methylation("cells/*.cov.gz", format="bismark", regions="genes.gtf")  # doctest: +SKIP
    >>> cohort = scmist.io.read_methylation("samples.csv", format="methyldackel")  # doctest: +SKIP
    """
    check_choice("modification", modification, MODIFICATIONS)
    layout, contexts, spiked = find_format(format), as_contexts(context), Controls.of(controls)
    selection = _select(layout, contexts, modification, merge_strands, spiked, by_site=regions is None)
    strands = {name: {"strands": "merged" if selection.merges(name) else "separate"} for name in contexts}
    runner = Runner(n_jobs, client, progress)
    samples, obs = list_samples(files)
    return count_calls(
        samples,
        partial(read_files, selection=selection),
        obs,
        context=context,
        modification=modification,
        regions=regions,
        count=count,
        controls=spiked,
        sparse=sparse,
        store=store,
        overwrite=overwrite,
        recorded=strands if layout.has_strands else None,
        recipe=repr(selection),
        feature_names=feature_names,
        runner=runner,
    )


def _select(
    format: Format,
    contexts: tuple[str, ...],
    modification: str,
    merge_strands: bool | None,
    controls: Controls,
    *,
    by_site: bool,
) -> Selection:
    if modification != "5mC" and "code" not in format.columns:
        raise ValueError(f"Format {format.name!r} does not tell {modification} from 5mC. Only 'bedmethyl' does.")
    if merge_strands and not any(context.endswith("CG") for context in contexts):
        logger.warning("Strands are not merged: that needs a CpG context.")
    elif merge_strands and not format.has_strands:
        raise ValueError(
            f"Format {format.name!r} records no strands, and positions alone do not say which cytosines form a CpG. "
            "Leave merge_strands out, or have the caller merge them: Bismark's `coverage2cytosine --merge_CpG`, or "
            "`MethylDackel extract --mergeContext`."
        )
    merge = format.has_strands and (by_site if merge_strands is None else merge_strands)
    return Selection(format, contexts, modification, merge, by_site and format.has_strands, controls)
