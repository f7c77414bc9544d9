"""Networks, and the preprocessing of their inputs."""
