"""The replay buffer, its priorities, and the batches that are sampled from it."""
