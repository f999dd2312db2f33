"""Arrays in, arrays out.

`slopes` and `residuals` take out the cells' levels, `spectrum` counts components, and `factors` fits them.
"""
