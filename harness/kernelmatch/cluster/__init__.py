"""`--scheduler`: which of a Dask cluster's workers does which share, and keeping the results."""
