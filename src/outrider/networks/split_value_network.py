"""A recurrent network with one head for the task's value and one for the bonus's."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.networks.heads import ValueHead, count_action_inputs, encode_action
from outrider.networks.layers import Dense, layer_norm
from outrider.networks.lstm import LSTM, LSTMState
from outrider.networks.observation_views import get_cell_shape
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.quantization import LEVEL_COUNT
from outrider.networks.torso import Torso
from outrider.runtime.pytree import map_leaves
from outrider.specs import EnvironmentSpec

_MAX_SYMBOL_AGE, _SYMBOL_AGE_DECAY = 255, 0.9
_MAX_REPEAT_COUNT = 3  # the network cannot distinguish larger counts


class EpisodeSummary(NamedTuple):
    """The network's input beside the observation."""

    previous_action: Array
    repeat_counts: Array  # uint8 [actions], at this observation; or empty
    symbol_ages: Array  # uint8 [image channels x symbols]: steps since it was first seen, or 0

    def update(
        self, step: AgentTimeStep, previous_action: Array, repeat_counts: Array
    ) -> EpisodeSummary:
        images = [symbols for symbols in step.observation.symbols if len(symbols) > 1]
        visible = [(image[..., None] == np.arange(LEVEL_COUNT)).any(0).ravel() for image in images]
        ages = jnp.where(step.first, 0, self.symbol_ages)
        is_seen = (ages > 0) | jnp.concatenate([jnp.zeros(0, bool), *visible])
        counts = jnp.minimum(repeat_counts[: len(self.repeat_counts)], _MAX_REPEAT_COUNT)
        return EpisodeSummary(
            previous_action, counts.astype(jnp.uint8), ages + (is_seen & (ages < _MAX_SYMBOL_AGE))
        )


class SummarySizes(NamedTuple):
    repeat_counts: int
    symbol_ages: int

    @staticmethod
    def create(spec: EnvironmentSpec, *, has_repeats: bool, has_symbols: bool) -> SummarySizes:
        shapes = map(get_cell_shape, spec.parts) if has_symbols else ()
        channel_count = sum(channels for cell_count, channels in shapes if cell_count > 1)
        return SummarySizes(spec.num_actions * has_repeats, LEVEL_COUNT * channel_count)


class SplitValueNetwork(eqx.Module):
    """Its outputs are [..., 2, actions]: the extrinsic values, then the intrinsic ones."""

    torso: Torso
    context_layer: Dense
    core: LSTM
    hidden: tuple[Dense, ...]
    heads: tuple[ValueHead, ...]
    summary_sizes: SummarySizes = eqx.field(static=True)

    def __init__(
        self,
        torso: Torso,
        actions: ActionSpec,
        key: Array,
        *,
        width: int,
        summary_sizes: SummarySizes,
        core_size: int,
        dueling: bool,
    ) -> None:
        context_key, core_key, *keys = jax.random.split(key, 6)
        context_size = count_action_inputs(actions) + 2 * summary_sizes.repeat_counts
        context_size += summary_sizes.symbol_ages
        context_layer = Dense(width + context_size, width, context_key)
        self.core, self.summary_sizes = LSTM(width, core_size, core_key), summary_sizes
        hidden = tuple(Dense(width + core_size, width, k) for k in keys[:2])
        self.torso, self.context_layer, self.hidden = jax.tree.map(
            _rescale_dense, (torso, context_layer, hidden), is_leaf=lambda x: isinstance(x, Dense)
        )
        # Values start at 0. Random ones would outweigh the bonus until a reward is found.
        heads = tuple(
            ValueHead(width, actions, k, dueling=dueling, splits_input=False) for k in keys[2:]
        )
        self.heads = map_leaves(jnp.zeros_like, heads)

    def init_summary(self) -> EpisodeSummary:
        action = jnp.asarray(self.heads[0].actions.make_zeros())
        return EpisodeSummary(action, *(jnp.zeros(n, jnp.uint8) for n in self.summary_sizes))

    def step(
        self, step: AgentTimeStep, summary: EpisodeSummary, state: LSTMState
    ) -> tuple[Array, LSTMState]:
        x = self._encode_inputs(self.torso(step.observation.scaled), step.first, summary)
        state = self.core.step(x, step.first, state)
        return self._compute_outputs(x, state[0]), state

    def unroll(self, steps: AgentTimeStep, summaries: EpisodeSummary, state: LSTMState) -> Array:
        # Replay is batch-major, so this cancels a costly transposition of the observations.
        batch_major = map_leaves(lambda x: x.swapaxes(0, 1), steps.observation.scaled)
        x = self._encode_inputs(self.torso(batch_major).swapaxes(0, 1), steps.first, summaries)
        return self._compute_outputs(x, self.core.unroll(x, steps.first, state)[0])

    def _encode_inputs(self, features: Array, first: Array, summary: EpisodeSummary) -> Array:
        inputs = [
            features,
            encode_action(self.heads[0].actions, summary.previous_action, ~first),
            summary.repeat_counts > 0,
            summary.repeat_counts / _MAX_REPEAT_COUNT,
            1 - jnp.exp(np.log(_SYMBOL_AGE_DECAY, dtype=np.float32) * summary.symbol_ages),
        ]
        return self._activate(self.context_layer(jnp.concatenate(inputs, -1)))

    def _compute_outputs(self, x: Array, core_output: Array) -> Array:
        x = jnp.concatenate([x, core_output], -1)
        pairs = zip(self.hidden, self.heads, strict=True)
        return jnp.stack([head(self._activate(layer(x))) for layer, head in pairs], -2)

    def _activate(self, x: Array) -> Array:
        return jax.nn.relu(layer_norm(x) if self.torso.has_layer_norm else x)


def _rescale_dense(node: object) -> object:
    """A variance of 1 / fan-in. Before layer norm, smaller weights act as a larger step size."""
    if not isinstance(node, Dense):
        return node
    parameters = node.weight * 3**0.5, jnp.zeros_like(node.bias)
    return eqx.tree_at(lambda layer: (layer.weight, layer.bias), node, parameters)
