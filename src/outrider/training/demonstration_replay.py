"""A second replay buffer, which holds demonstrations for the whole run.

An item also has the agent's extras and recurrent state, which depend on its current weights. So an
actor cycles through the buffer, one item for each update, and is forced to take the stored actions.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.exploration.behavior import ActorContext
from outrider.inference.actor import Actor, ActorState, PolicyState
from outrider.networks.downscaling import downscale_step
from outrider.ops.action_values import encode_one_hot
from outrider.replay.buffer import RawItem, ReplayBuffer, ReplayState, Sample
from outrider.runtime.prng import Stream, derive_key
from outrider.runtime.pytree import PyTree, index_tree, map_leaves, repeat_tree
from outrider.specs import RawTimeStep


class Demonstrations(NamedTuple):
    """Consecutive episodes."""

    steps: RawTimeStep  # [items]
    actions: Array


class DemonstrationState(NamedTuple):
    replay: ReplayState
    actor: ActorState


class DemonstrationReplay:
    def __init__(self, actor: Actor, templates: tuple[RawItem, PyTree], item_count: int) -> None:
        window, config = actor.agent.get_window(), actor.agent.replay
        self._buffer = ReplayBuffer(
            *templates, window, 1, max(item_count, window.min_capacity), None
        )
        self.sample_count = max(1, round(config.demonstration_share * config.batch_size))
        # A mask of one action forces any agent to take it, but noise is added after the mask.
        agent = actor.agent.replace_settings({"action_noise": 0})
        self._actor = Actor(agent, replace(actor.spec, has_mask=True))

    def init(self, policy_state: PolicyState) -> DemonstrationState:
        return DemonstrationState(self._buffer.init(), self._actor.init(policy_state))

    def load(
        self, policy_state: PolicyState, data: Demonstrations, seed: Array
    ) -> tuple[DemonstrationState, PolicyState]:
        """The full buffer, and `policy_state` with `data` in its input and reward statistics."""
        buffer, actor = self._buffer, self._actor
        steps = jax.lax.map(lambda step: downscale_step(actor.agent_spec, step), data.steps)
        normalizer, _ = jax.lax.scan(
            lambda x, step: (
                actor.preprocessor.update(x, repeat_tree(step, 1), jnp.bool_(True)),
                None,
            ),
            policy_state.normalizer,
            steps,
        )
        policy_state = policy_state._replace(normalizer=normalizer)

        # The capacity is a multiple of the stride, so the first items may be repeated.
        indices = np.arange(buffer.capacity) % len(data.actions)
        steps, actions = index_tree((steps, data.actions), indices)
        state = self.init(policy_state)
        items = buffer.item_packing.unpack(state.replay.items)._replace(
            step=steps._replace(last=steps.last.at[-1].set(True)), action=actions
        )
        state = state._replace(replay=state.replay._replace(items=buffer.item_packing.pack(items)))
        state = jax.lax.fori_loop(
            0, buffer.capacity, lambda _, x: self.refresh_item(x, policy_state, seed), state
        )
        return state, policy_state

    def refresh_item(
        self, state: DemonstrationState, policy_state: PolicyState, seed: Array
    ) -> DemonstrationState:
        """Overwrite the oldest item by itself, with the current extras and recurrent state."""
        (insert_count,), zero = state.replay.insert_count, jnp.int32(0)
        item = self._buffer.read_items(state.replay, insert_count % self._buffer.capacity)
        step = item.step._replace(mask=encode_one_hot(self._actor.spec.actions, item.action))
        context = ActorContext(derive_key(seed, Stream.DEMONSTRATIONS, insert_count), zero, zero, 1)
        output, _, actor = self._actor.act(policy_state, state.actor, step, context)
        rows = repeat_tree((item._replace(extras=output.extras), output.recurrent_state), 1)
        return DemonstrationState(self._buffer.insert(state.replay, *rows), actor)

    def extend_sample(self, state: DemonstrationState, sample: Sample, key: Array) -> Sample:
        """Append uniformly random windows, with the mean weight. They have no `indices`."""
        extra = self._buffer.sample(state.replay, key, self.sample_count, jnp.float32(0))
        extra = extra._replace(weights=extra.weights * sample.weights.mean())
        joined = map_leaves(lambda *pair: jnp.concatenate(pair), sample, extra)
        return joined._replace(indices=sample.indices)
