"""An `EnvironmentFactory` for each kind of environment. `envs.registry` lists them."""
