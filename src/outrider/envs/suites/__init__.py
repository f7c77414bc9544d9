"""The JAX environment suites, each adapted to a `CompiledEnv`."""
