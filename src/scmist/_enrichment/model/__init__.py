"""The statistics of enrichment, on arrays."""
