"""Lags on arrays. `timing` times each curve, `in_cells` holds that against the cells, and `lags` joins two sides."""
