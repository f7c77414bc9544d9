"""The built-in bonuses."""
