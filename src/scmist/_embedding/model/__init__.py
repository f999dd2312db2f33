"""Arrays in, arrays out. `residuals` takes out the cells' levels, `spectrum` counts components, `factors` fits them."""
