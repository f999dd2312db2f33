"""The statistics of whole samples. Arrays have a row for each window and a column for each sample."""
