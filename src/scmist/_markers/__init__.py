"""Features that mark groups of cells. Start at `model/compare.py`."""
