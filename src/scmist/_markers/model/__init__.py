"""Arrays in, arrays out. `groups` sums up each group of cells, and `compare` tests them, with `donors` if any."""
