"""HTML reports, figures and CSV files for runs and studies."""
