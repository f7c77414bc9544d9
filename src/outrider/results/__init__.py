"""A study's saved results, and their statistics."""
