"""The built-in JAX environments."""
