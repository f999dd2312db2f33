"""The statistics of links, on arrays."""
