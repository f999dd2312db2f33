"""Join plates of cells, or batches of samples."""
