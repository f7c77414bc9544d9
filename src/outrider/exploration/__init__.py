"""Behavior policies and exploration bonuses."""
