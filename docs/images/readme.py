"""Draw the README's figure: `python docs/images/readme.py`."""

from pathlib import Path

import matplotlib.pyplot as plt

import scmist

sites = scmist.datasets.neural_stem_cells()["met"]
scmist.tl.scan(sites, "ptime")
best = scmist.get.dmr_table(sites).head(1)
adata = scmist.pp.count_regions(sites, best)
scmist.tl.mist(adata, "ptime")

figure, (left, right) = plt.subplots(1, 2, figsize=(11.5, 3.6), width_ratios=[3, 2], layout="constrained")
scmist.pl.locus(sites, best.iloc[0], padding=5000, ax=left)
scmist.pl.trajectory(adata, adata.var_names[0], ax=right)
left.set(title="Where: the scan's regions in Efnb2 (grey: no reads)", ylabel="Pseudotime")
right.set(title="When: mist's curve in the strongest region", xlabel="Pseudotime")

# The stages' boundaries say nothing about the switch.
for boundary in [line for line in right.lines if line.get_linestyle() == ":"]:
    boundary.remove()

curve = scmist.get.curves(adata)
ends = curve[curve["covered"] & ~curve["covered"].shift(-1, fill_value=True)]
for time, level in zip(ends["pseudotime"], ends["upper"], strict=True):
    right.annotate("", (time + 0.12, level), (5.3, 0.76), arrowprops={"arrowstyle": "->", "color": "0.3"})
right.text(5.3, 0.77, "No curve where\ncells are too few", ha="center", va="bottom", color="0.2")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
