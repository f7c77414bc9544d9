"""The training step, its drivers, and the trainer that runs them."""
