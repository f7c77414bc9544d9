"""Gymnasium ids for the built-in environments. This module must not import JAX."""

import gymnasium

MAP_NAMES = ("grid", "four-rooms", "big-rooms", "noisy-reward", "noisy-tv")
_DEFAULT_SIZES = {"deep-sea": 10, "stochastic-deep-sea": 10, "disco-maze": 11}
_ENTRY_POINT = "outrider.envs.builtin.registry:make_gymnasium_view"


def register_builtin_envs() -> None:
    """Other libraries can then train on them."""
    for name in (*MAP_NAMES, "random-coin", *_DEFAULT_SIZES, "map"):
        size = {"size": _DEFAULT_SIZES[name]} if name in _DEFAULT_SIZES else {}
        gymnasium.register(f"outrider/{name}-v0", _ENTRY_POINT, kwargs={"env_name": name, **size})
