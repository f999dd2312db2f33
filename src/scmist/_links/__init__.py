"""Links between regions and the genes near them, from the same cells."""
