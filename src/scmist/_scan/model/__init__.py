"""The scan on arrays.

`residuals` takes each site's mean and each cell's genome-wide level out of the calls, and `agreement` compares each
call with its cell's earlier ones. `background` and `wave` fit those levels, and `noise` the cells' weights.
`search` finds windows by running sums, and `evidence` judges each by its cells.
`stretch` joins these for one stretch of the genome, under the real design and the null designs of `contrasts`.
"""
