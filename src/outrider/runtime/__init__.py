"""Compilation, random keys, pytrees, processes and signals."""
