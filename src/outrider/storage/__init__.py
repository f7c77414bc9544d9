"""Files on disk: atomic writes, serialization, checkpoints and migrations between formats."""
