"""The time limit and the reward threshold that a Gymnasium environment declares."""

import numbers
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import scipy.sparse
from gymnasium.wrappers import TimeLimit

from outrider.envs.spaces import GymEnv

# Gymnasium's TimeLimit, MiniGrid, POPGym, and the spellings of other environments.
_LIMIT_ATTRIBUTES = ("_max_episode_steps", "max_steps", "max_episode_length", "max_episode_steps")
_MAX_VERIFIED_STEPS = 10_000


def find_time_limit(env: GymEnv) -> int | None:
    """The minimum over `TimeLimit` wrappers, or else over the attributes and `env.spec`."""
    limits = [getattr(x, name, None) for x in _get_layers(env) for name in _LIMIT_ATTRIBUTES]
    limits.append(getattr(env.unwrapped.spec, "max_episode_steps", None))
    valid = [int(x) for x in limits if isinstance(x, numbers.Integral) and int(x) > 1]
    enforced = [x._max_episode_steps for x in _get_layers(env) if isinstance(x, TimeLimit)]
    return min(enforced or valid, default=None)


def find_solved_return(env: GymEnv, time_limit: int | None) -> float | None:
    """The registered threshold, unless it was set for another task or no policy can reach it."""
    spec = env.spec
    if spec is None or spec.reward_threshold is None:
        return None
    if any(isinstance(layer, gymnasium.RewardWrapper) for layer in _get_layers(env)):
        return None
    optimal_return = _compute_optimal_return(env.unwrapped, time_limit)
    if optimal_return is not None and optimal_return < spec.reward_threshold:
        return None
    registered = gymnasium.registry.get(spec.id, spec)
    arguments, defaults = (
        {key: value for key, value in kwargs.items() if key != "render_mode"}
        for kwargs in (spec.kwargs, registered.kwargs)
    )
    is_unchanged = repr(arguments) == repr(defaults) and (
        spec.max_episode_steps == registered.max_episode_steps
    )
    return spec.reward_threshold if is_unchanged or optimal_return is not None else None


def _get_layers(env: GymEnv) -> Iterator[GymEnv]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _get_layers(env.env)


def _compute_optimal_return(env: Any, time_limit: int | None) -> float | None:
    """By value iteration, for Gymnasium's tabular environments, which expose their model as `P`."""
    is_tabular = type(env).__module__.startswith("gymnasium.envs.toy_text") and hasattr(env, "P")
    if not is_tabular or not time_limit or time_limit > _MAX_VERIFIED_STEPS:
        return None
    state_count, action_count = len(env.P), len(env.P[0])
    pairs, probabilities, successors, rewards, terminals = np.array(
        [
            (state * action_count + action, *outcome)
            for state, outcomes_by_action in env.P.items()
            for action, outcomes in outcomes_by_action.items()
            for outcome in outcomes
        ]
    ).T
    pairs, shape = pairs.astype(int), (state_count * action_count, state_count)
    mean_rewards = np.bincount(pairs, probabilities * rewards)
    entries = probabilities * (1 - terminals), (pairs, successors.astype(int))
    continuations, values = scipy.sparse.csr_array(entries, shape), np.zeros(state_count)
    for _ in range(time_limit):
        values = (mean_rewards + continuations @ values).reshape(state_count, -1).max(-1)
    return float(env.initial_state_distrib @ values)
