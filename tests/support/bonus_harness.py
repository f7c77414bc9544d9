"""Running a bonus without an agent."""

import jax
import numpy as np

from outrider.networks.preprocessing import Observation
from outrider.replay.transitions import Transitions
from outrider.runtime.pytree import repeat_tree
from outrider.specs import TimeStep


def make_observation(features):
    """A bonus that read the frame stack in place of the newest frame would get NaN."""
    return Observation((features * np.nan,), (features,))


def run_bonus(bonus, weights, features, first, *, track=True):
    """The rewards for `features` [time, envs, ...], and the final weights."""

    def process_step(carry, step):
        weights, memories = carry
        rewards, memories = jax.vmap(bonus.acting_reward, (None, 0, 0))(weights, memories, step)
        return (bonus.track(weights, memories, step) if track else weights, memories), rewards

    def scan_steps(weights, steps):
        memories = repeat_tree(bonus.init_memory(weights), features.shape[1])
        (weights, _), rewards = jax.lax.scan(process_step, (weights, memories), steps)
        return rewards, weights

    steps = TimeStep(
        make_observation(features),
        None,
        None,
        np.broadcast_to(first, features.shape[:2]),
        *[None] * 2,
    )
    return jax.device_get(jax.jit(scan_steps)(weights, steps))


def train_bonus(bonus, state, features, actions, next_features):
    """One update for each batch of `actions` [updates, batch]. Returns the state and metrics."""
    batches = Transitions(*[None] * len(Transitions._fields))._replace(
        observation=make_observation(features),
        action=actions,
        next_observation=make_observation(next_features),
        weights=np.ones(actions.shape, np.float32),
    )
    return jax.device_get(
        jax.jit(lambda *arguments: jax.lax.scan(bonus.update_weights, *arguments))(state, batches)
    )


def init_bonus_state(bonus, spec):
    return jax.device_get(jax.jit(lambda: bonus.init_state(spec, jax.random.key(0)))())
