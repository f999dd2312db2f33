"""The embedding of cells, and what rests on it: doublets, and times or labels that have not seen a chromosome."""
