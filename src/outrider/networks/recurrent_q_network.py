"""Q-values that depend on the episode so far, for each policy of a family."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.networks.heads import ValueHead, count_action_inputs, encode_action
from outrider.networks.layers import Dense, layer_norm, sample_uniform_weights
from outrider.networks.lstm import LSTM, LSTMState
from outrider.networks.preprocessing import Features
from outrider.networks.torso import Torso
from outrider.runtime.prng import split_optional_key
from outrider.runtime.pytree import map_leaves


class RecurrentInputs(NamedTuple):
    features: Features
    previous_action: Array  # ignored at the start of an episode
    rewards: Array  # [..., reward_count], of the transition to this step
    first: Array


class RecurrentQNetwork(eqx.Module):
    """Q(x, a, policy). The policy index enters after the LSTM, so all share one stored state."""

    torso: Torso
    core: LSTM
    hidden: Dense
    policy_embeddings: Array  # [policy_count, width]
    head: ValueHead
    last_policy_head: ValueHead | None  # in place of `head`, for the last policy of the family

    def __init__(
        self,
        torso: Torso,
        actions: ActionSpec,
        key: Array,
        *,
        width: int,
        core_size: int,
        dueling: bool,
        reward_count: int,
        policy_count: int,
        has_last_policy_head: bool = False,
        sigma: float = 0.0,
    ) -> None:
        core_key, hidden_key, policy_key, head_key = jax.random.split(key, 4)
        input_size = width + count_action_inputs(actions) + reward_count
        self.torso, self.core = torso, LSTM(input_size, core_size, core_key)
        fan_in = input_size + core_size
        self.hidden = Dense(fan_in, width, hidden_key, sigma)
        self.policy_embeddings = sample_uniform_weights(policy_key, (policy_count, width), fan_in)
        self.head = ValueHead(width, actions, head_key, dueling=dueling, sigma=sigma)
        self.last_policy_head = self.head if has_last_policy_head else None

    def init_action(self) -> Array:
        """A placeholder for the action before an episode's first step."""
        return jnp.asarray(self.head.actions.make_zeros())

    def step(self, inputs: RecurrentInputs, state: LSTMState) -> tuple[Array, LSTMState]:
        """The embedding of one step, and the state after it."""
        x = self._encode_inputs(inputs)
        state = self.core.step(x, inputs.first, state)
        # The skip connection lets the head use the current observation far earlier in training.
        return jnp.concatenate([x, state[0]], -1), state

    def unroll(
        self, inputs: RecurrentInputs, state: LSTMState, burn_in: RecurrentInputs | None
    ) -> Array:
        """The embeddings [time, batch, size]. `burn_in` updates `state` first, with no gradient."""
        if burn_in:
            frozen = jax.lax.stop_gradient(self)
            _, state = frozen.core.unroll(frozen._encode_inputs(burn_in), burn_in.first, state)
        x = self._encode_inputs(inputs)
        return jnp.concatenate([x, self.core.unroll(x, inputs.first, state)[0]], -1)

    def compute_values(
        self, embeddings: Array, policies: Array, noise_key: Array | None = None
    ) -> Array:
        """The values [..., n, actions] of the policy indices `policies` [..., n]."""
        hidden_key, head_key = split_optional_key(noise_key, 2)
        shared = self.hidden(embeddings, hidden_key)
        offsets = jax.nn.one_hot(policies, len(self.policy_embeddings)) @ self.policy_embeddings
        shared = layer_norm(shared) if self.torso.has_layer_norm else shared
        x = jax.nn.relu(shared[..., None, :] + offsets)
        values = self.head(x, head_key)
        if self.last_policy_head is None:
            return values
        is_last_policy = policies[..., None] == len(self.policy_embeddings) - 1
        return jnp.where(is_last_policy, self.last_policy_head(x, head_key), values)

    def clear_heads(self) -> RecurrentQNetwork:
        """A copy whose values are all 0. Random ones would persist until a reward is found."""

        def clear_node(node: object) -> object:
            return map_leaves(jnp.zeros_like, node) if isinstance(node, ValueHead) else node

        cleared: RecurrentQNetwork = jax.tree.map(
            clear_node, self, is_leaf=lambda node: isinstance(node, ValueHead)
        )
        return cleared

    def _encode_inputs(self, inputs: RecurrentInputs) -> Array:
        action = encode_action(self.head.actions, inputs.previous_action, ~inputs.first)
        return jnp.concatenate([self.torso(inputs.features), action, inputs.rewards], -1)
