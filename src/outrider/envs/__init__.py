"""Environment interfaces, validation, adapters and the built-in environments."""
