from ._calculate_qc_metrics import calculate_qc_metrics as calculate_qc_metrics
from ._count_regions import count_regions as count_regions
from ._doublets import doublets as doublets
from ._filter import filter_cells as filter_cells
from ._filter import filter_features as filter_features
from ._hidden_factors import hidden_factors as hidden_factors
from ._pca import pca as pca
from ._pseudobulk import pseudobulk as pseudobulk
