"""Enrichment of called regions in sets of regions, genes or motif hits."""
