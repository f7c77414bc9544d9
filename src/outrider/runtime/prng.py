"""Random keys and seeds, each derived from a run's seed and a counter."""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class Stream(enum.IntEnum):
    """The independent uses of a run's seed. Renumbering them would change every run."""

    WEIGHTS = 0
    ACTING = 1
    LEARNING = 2
    ENVIRONMENT = 3
    SELECTION = 4  # episodes that select the best policy
    SCORING = 5  # held-out episodes, which score it
    DEMONSTRATIONS = 6


def derive_key(
    seed: ArrayLike, stream: Stream, counter: ArrayLike = 0, index: Array | int = 0
) -> Array:
    """The key depends only on the arguments, and not on how a driver schedules the work."""
    words = jnp.stack([jnp.asarray(word, jnp.uint32) for word in (seed, stream + 8 * index)])
    return jax.random.fold_in(jax.random.wrap_key_data(words, impl="philox4x32"), counter)


def derive_env_seeds(seed: int, stream: Stream, counter: int, seed_count: int) -> list[int]:
    """Unlike `seed + env_index`, these do not overlap between runs."""
    words = np.random.SeedSequence([seed, stream, counter]).generate_state(seed_count)
    return [int(word) % (2**31 - 1) for word in words]


def split_optional_key(key: Array | None, key_count: int) -> list[Array | None]:
    return [None] * key_count if key is None else list(jax.random.split(key, key_count))
