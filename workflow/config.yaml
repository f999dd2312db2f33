# A folder with a sample sheet for each plate, named PLATE.csv, and the format of the files that those list.
plates: plates
format: bismark
# Options of scmist filter. Real cells cover some 100,000 to several million CpGs: choose the bound with scmist qc.
filter: --min-sites 1000
# The number of variable regions to embed. Take some 20,000 for a whole genome.
n_regions: 300
# Where pseudotime starts: a cell's name, or COLUMN=VALUE of the sheets.
root: stage=early
# Options of scmist embed, and of the scans and the markers. Add --sample-key donor to the second if there are donors.
embed: --covariate plate
model: --covariate plate
