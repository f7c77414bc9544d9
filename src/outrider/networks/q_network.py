"""Q-networks with one calling convention, whether or not they have a recurrent core.

An agent calls `network(observation)`, and never handles a recurrent state. When it acts, the
networks in its parameters have been advanced by `step_cores`. When it learns, `network.bind`
unrolls one over the history of the batch.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from outrider.errors import UsageError
from outrider.networks.heads import ValueHead
from outrider.networks.lstm import LSTMState
from outrider.networks.preprocessing import AgentTimeStep, Observation
from outrider.networks.recurrent_q_network import RecurrentInputs, RecurrentQNetwork
from outrider.networks.torso import Torso
from outrider.runtime.prng import split_optional_key


class CoreStates(NamedTuple):
    """The input that an agent's recurrent cores carry from one step to the next."""

    by_network: dict[str, LSTMState]
    previous_action: Array


class History(NamedTuple):
    """The sequences that a batch's transitions were taken from."""

    burn_in: RecurrentInputs | None  # [time, sequences]
    inputs: RecurrentInputs  # [time, sequences]
    initial_states: dict[str, LSTMState]  # [sequences], by network name


class QNetwork(eqx.Module):
    if TYPE_CHECKING:  # at run time, a subclass would take the property for a field's default

        @property
        def head(self) -> ValueHead: ...

    @abstractmethod
    def __call__(self, observation: Observation, noise_key: Array | None = None) -> Array:
        """The outputs [..., actions]."""

    def bind(self, history: History | None) -> Self:
        """This network, ready to be called on the observations of the batch with that `history`."""
        return self


class FeedForwardQNetwork(QNetwork):
    torso: Torso
    head: ValueHead

    def __call__(self, observation: Observation, noise_key: Array | None = None) -> Array:
        torso_key, head_key = split_optional_key(noise_key, 2)
        return self.head(self.torso(observation.scaled, torso_key), head_key)


class StatefulQNetwork(QNetwork):
    """It reads past observations and actions, but no rewards."""

    recurrent: RecurrentQNetwork
    name: str = eqx.field(static=True)  # the key of its state
    embeddings: Array | None = None  # set by `bind` and `step_cores`, and never saved

    @property
    def head(self) -> ValueHead:
        return self.recurrent.head

    def __call__(self, observation: Observation, noise_key: Array | None = None) -> Array:
        if self.embeddings is None:
            raise UsageError("With lstm > 0, learn must call network.bind(batch.history) first.")
        index = observation.history_index
        embeddings = self.embeddings if index is None else self.embeddings[index]
        return self.recurrent.compute_values(embeddings, jnp.zeros(1, int), noise_key)[..., 0, :]

    def bind(self, history: History | None) -> Self:
        assert history
        state = history.initial_states[self.name]
        embeddings = self.recurrent.unroll(history.inputs, state, history.burn_in)
        return type(self)(self.recurrent, self.name, embeddings.reshape(-1, embeddings.shape[-1]))


def make_core_inputs(step: AgentTimeStep, previous_action: Array) -> RecurrentInputs:
    no_rewards = jnp.zeros((*step.first.shape, 0))
    return RecurrentInputs(step.observation.scaled, previous_action, no_rewards, step.first)


def init_cores(params: object, zero_action: Array) -> CoreStates | None:
    """The initial state of each `StatefulQNetwork` in `params`. None if there is none."""
    states = {}
    for network in filter(_is_stateful, jax.tree.leaves(params, is_leaf=_is_stateful)):
        if network.name in states:
            raise UsageError(f"Two networks have name={network.name!r}. Names must be unique.")
        zeros = jnp.zeros(network.recurrent.core.recurrent_weight.shape[:-1])
        states[network.name] = zeros, zeros
    return CoreStates(states, zero_action) if states else None


def step_cores[Params](
    params: Params, states: CoreStates, step: AgentTimeStep
) -> tuple[Params, dict[str, LSTMState]]:
    """`params` with each `StatefulQNetwork` ready to be called on `step`, and their new states."""
    inputs, new_states = make_core_inputs(step, states.previous_action), {}

    def step_network(node: object) -> object:
        if not isinstance(node, StatefulQNetwork):
            return node
        step_core = RecurrentQNetwork.step
        if node.recurrent.core.recurrent_weight.ndim > 2:  # an ensemble, along the leading axis
            step_core = jax.vmap(step_core, (0, None, 0))
        state = states.by_network[node.name]
        embeddings, new_states[node.name] = step_core(node.recurrent, inputs, state)
        return StatefulQNetwork(node.recurrent, node.name, embeddings)

    return jax.tree.map(step_network, params, is_leaf=_is_stateful), new_states


def _is_stateful(node: object) -> bool:
    return isinstance(node, StatefulQNetwork)
