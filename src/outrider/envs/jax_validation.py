"""Validation of a `JaxEnv`'s batched time steps inside a compiled function."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.envs import validation
from outrider.envs.spaces import GymSpace
from outrider.runtime.pytree import index_tree, map_leaves
from outrider.specs import EnvironmentSpec, RawTimeStep


def is_valid_batch(spec: EnvironmentSpec, time_steps: RawTimeStep) -> Array:
    """Whether `time_steps` can be stored, and allow an action wherever one is required."""
    is_valid = (jnp.abs(time_steps.reward) <= validation.MAX_REWARD).all()
    is_valid &= is_within_bounds(spec, time_steps, None)
    if time_steps.mask is None:
        return is_valid
    has_action: Array = validation.allows_action(spec.actions, time_steps.mask)
    return is_valid & (has_action | time_steps.last).all()


def is_within_bounds(
    spec: EnvironmentSpec, time_steps: RawTimeStep, space: GymSpace | None
) -> Array:
    """Whether every observation lies within `compute_bounds` for `space`."""
    is_within = jnp.asarray(True)
    for part, leaf in zip(spec.parts, time_steps.observation, strict=True):
        low, high = validation.compute_bounds(part, space)
        is_within &= ((leaf >= low) & (leaf <= high)).all()
    return is_within


def describe_invalid_batch(spec: EnvironmentSpec, time_steps: RawTimeStep) -> str:
    """Why `is_valid_batch` is false. It runs on the host."""
    validator = validation.ObservationValidator(spec)
    host_steps = map_leaves(np.asarray, time_steps)
    try:
        for env_index in range(len(host_steps.reward)):
            step = index_tree(host_steps, env_index)
            validation.validate_reward(step.reward)
            validator.validate_leaves(step.observation)
            if step.mask is not None:
                validator.validate_mask(step.mask, may_be_empty=bool(step.last))
    except validation.InvalidValueError as error:
        return str(error)
    return "an observation lies outside its space"


def cast_observations(spec: EnvironmentSpec, time_steps: RawTimeStep) -> RawTimeStep:
    """Cast to the dtypes in `spec`. Validate first, since the cast hides out-of-range values."""
    pairs = zip(time_steps.observation, spec.parts, strict=True)
    return time_steps._replace(observation=tuple(leaf.astype(part.dtype) for leaf, part in pairs))
