"""Environments, oracles and helper functions that several test modules share."""
