"""Data that the methods do not expect, for the tests and the benchmarks."""
