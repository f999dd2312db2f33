"""Whole samples compared with one another: the checks of a cohort, and its hidden factors."""
