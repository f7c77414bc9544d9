"""The functions that train, resume, load and evaluate one run."""
