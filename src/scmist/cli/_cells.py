"""The commands that find the types and the order of single cells from their methylation, and their markers."""

import warnings
from typing import Any

import click

from .. import get, pl, pp, tl
from ._shell import inferred_options
from ._step import Step, step_command


@step_command("pp.doublets")
def doublets(step: Step) -> None:
    """Score each cell of STORE for being two. scmist filter --keep predicted_doublet=False drops them."""
    step.run(pp.doublets)
    step.write(whole=True)


@step_command("pp.pca", files={".png": ()}, without=["key_added"])
@click.option("--n-neighbors", type=click.IntRange(2), default=15, show_default=True, help="Neighbours of each cell.")
@click.option("--resolution", type=float, default=0.5, show_default=True, help="Leiden's. Higher gives more clusters.")
@click.option("--root", metavar="CELL|COLUMN=VALUE", help="Where pseudotime starts: a cell, or the cells of a label.")
@click.option("--umap", is_flag=True, help="Also compute a UMAP, which the figure then shows.")
def embed(step: Step) -> None:
    """Embed the cells of STORE, cluster them and, with --root, order them.

    After scmist.pp.pca come scanpy's neighbours, Leiden and diffusion pseudotime. The outputs are the store with
    obs["leiden"] and obs["dpt_pseudotime"], and a .png.
    """
    import scanpy as sc

    adata, options, seed = step.input.adata, step.options, step.options["rng"] or 0
    roots = None if options["root"] is None else _roots(step, options["root"])
    step.run(pp.pca)
    with warnings.catch_warnings(action="ignore"):  # Of scanpy's coming defaults, and of one thread for a fixed seed.
        sc.pp.neighbors(adata, options["n_neighbors"], use_rep="X_pca", random_state=seed)
        sc.tl.leiden(adata, options["resolution"], flavor="igraph", n_iterations=2, random_state=seed)
        if roots is not None:
            sc.tl.diffmap(adata, random_state=seed)
            adata.uns["iroot"] = _outermost(adata.obsm["X_diffmap"][:, 1], roots)
            sc.tl.dpt(adata)
        if options["umap"]:
            sc.tl.umap(adata, random_state=seed)
        colors = ["leiden", "dpt_pseudotime"][: 1 + (roots is not None)]
        axes = sc.pl.embedding(adata, "umap" if options["umap"] else "pca", color=colors, show=False)
    step.write({".png": axes}, whole=True)


def _roots(step: Step, root: str) -> Any:
    """Return which cells ``--root`` names."""
    from .._core.access import obs_column
    from ..pp._filter import has_label

    names, (column, equals, value) = step.input.adata.obs_names, root.partition("=")
    if root in names:
        return names == root
    if not equals:
        raise ValueError(f"--root names no cell {root!r}. For the cells of a label, write COLUMN=VALUE.")
    return has_label(obs_column(step.input.data, step.input.modality, column), [value])


def _outermost(component: Any, roots: Any) -> int:
    """Return the root that lies furthest out along the first diffusion component, on the side where most lie."""
    (rows,) = roots.nonzero()
    side = 1 if component[rows].mean() > component.mean() else -1
    return int(rows[(side * component[rows]).argmax()])


@step_command("tl.markers", files={".tsv": ["group", "feature", "qvalue", "specific"], ".png": ()})
@inferred_options
def markers(step: Step) -> None:
    """Find the features of STORE that set each group of cells apart.

    The outputs are a copy of it with the results, a .tsv and a .png.
    """
    step.run(tl.markers, inferred_from=step.input.inferred_from(step.options))
    step.write({".tsv": step.read(get.marker_table), ".png": step.read(pl.markers)})
