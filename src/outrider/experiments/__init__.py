"""Planning and running many runs: comparisons and reproductions."""
