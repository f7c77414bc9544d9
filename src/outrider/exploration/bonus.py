"""The interface of an exploration bonus."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from outrider.config import Config, Settings, setting
from outrider.errors import UsageError
from outrider.networks.preprocessing import AgentTimeStep, Observation
from outrider.replay.transitions import Transitions
from outrider.runtime.pytree import PyTree
from outrider.specs import EnvironmentSpec

BONUS_TRAINING_STEPS = 5  # a bonus trains on this many steps at the end of a replayed sequence

type Metrics = dict[str, Array]


class BonusWeights(NamedTuple):
    trained: PyTree = None  # optimized by Adam on `Bonus.loss`
    kept: PyTree = None  # changed only by `Bonus.track`: fixed networks and statistics


@jax.tree_util.register_pytree_with_keys_class
class _WeightsWithFunctions(BonusWeights):
    """A pytree of the arrays alone, for modules such as `eqx.nn.MLP` that also hold functions."""

    def tree_flatten_with_keys(self) -> tuple[object, _StaticLeaves]:
        arrays, functions = eqx.partition(tuple(self), lambda leaf: not _is_static(leaf))
        keys = map(jax.tree_util.GetAttrKey, self._fields)
        return tuple(zip(keys, arrays, strict=True)), _StaticLeaves(functions)

    @classmethod
    def tree_unflatten(cls, static: _StaticLeaves, arrays: PyTree) -> Self:
        return cls(*eqx.combine(tuple(arrays), static.tree))


@dataclass(frozen=True)
class _StaticLeaves:
    """All compare equal, because each call of `Bonus.init` may create new lambdas."""

    tree: object = field(compare=False)


def _is_static(leaf: object) -> bool:
    return callable(leaf) or isinstance(leaf, str)


def _hide_static_leaves(weights: BonusWeights) -> BonusWeights:
    has_static_leaves = any(map(_is_static, jax.tree.leaves(tuple(weights))))
    return _WeightsWithFunctions(*weights) if has_static_leaves else weights


class BonusState(NamedTuple):
    weights: BonusWeights
    optimizer_state: PyTree


@dataclass(frozen=True, kw_only=True)
class Bonus(Config):
    """No bonus. A subclass overrides the hooks that it needs, as pure JAX functions."""

    name: ClassVar[str] = "none"
    standardizes_pixels: ClassVar[bool] = False  # see `Preprocessor.standardize_fixed_pixels`
    reads_symbols: ClassVar[bool] = False  # see `Observation.symbols`
    reads_levels: ClassVar[bool] = False  # see `Observation.levels`

    learning_rate: float = setting(
        1e-3, "Adam's step size for the bonus's weights", exclusive_minimum=0
    )

    def init(self, task: EnvironmentSpec, key: Array) -> BonusWeights:
        return BonusWeights()

    def init_memory(self, weights: BonusWeights) -> PyTree:
        """The state that one environment carries from step to step."""
        return None

    def acting_reward(
        self, weights: BonusWeights, memory: PyTree, step: AgentTimeStep
    ) -> tuple[Array, PyTree]:
        """The reward for the transition to `step`, which is stored, and the next memory."""
        return jnp.float32(0), memory

    def replay_reward(self, weights: BonusWeights, batch: Transitions, td_error: Array) -> Array:
        """A reward for each replayed transition. `td_error` is the task network's."""
        return jnp.zeros_like(td_error)

    def optimism(self, weights: BonusWeights, observation: Observation) -> Array | None:
        """A value [..., actions] added to the explorer's, when it acts and when it bootstraps."""
        return None

    def loss(self, weights: BonusWeights, batch: Transitions) -> tuple[Array, Metrics]:
        return jnp.float32(0), {}

    def track(self, weights: BonusWeights, memories: PyTree, steps: AgentTimeStep) -> BonusWeights:
        """Update statistics, given the newest time step and memory of every environment."""
        return weights

    # Agents call the methods below, and a subclass need not override them.

    def get_default_settings(self, spec: EnvironmentSpec) -> Settings:
        """The defaults that depend on `spec`."""
        return {}

    def fit_time_limit(self, time_limit: int | None) -> Self:
        """This bonus, with any size that depends on the episode length resolved."""
        return self

    def defines_hook(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Bonus, hook)

    def check_unused_hooks(self, agent_name: str, *hooks: str) -> None:
        """Raise if it overrides one of `hooks`, which the agent would silently ignore."""
        for hook in hooks:
            if self.defines_hook(hook):
                raise UsageError(
                    f"{agent_name} cannot use the bonus {type(self).__name__}, whose method {hook} "
                    "it never calls. Select another bonus, or the agent edqn, which supports all."
                )

    def init_state(self, spec: EnvironmentSpec, key: Array) -> BonusState:
        weights = _hide_static_leaves(self.init(spec, key))
        parameters = eqx.filter(
            weights.trained, lambda x: eqx.is_inexact_array(x) or type(x) is float
        )
        return BonusState(weights, optax.adam(self.learning_rate).init(parameters))

    def update_statistics(
        self, state: BonusState, memories: PyTree, steps: AgentTimeStep
    ) -> BonusState:
        weights = self.track(state.weights, memories, steps)
        return state._replace(weights=_hide_static_leaves(weights))

    def update_weights(self, state: BonusState, batch: Transitions) -> tuple[BonusState, Metrics]:
        weights, optimizer = state.weights, optax.adam(self.learning_rate)
        if weights.trained is None:
            return state, {}

        def compute_loss(trained: PyTree) -> tuple[Array, Metrics]:
            return self.loss(weights._replace(trained=trained), batch)

        compute_gradients: Any = eqx.filter_grad(compute_loss, has_aux=True)
        gradients, metrics = compute_gradients(weights.trained)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer_state)
        trained = eqx.apply_updates(weights.trained, updates)
        return BonusState(weights._replace(trained=trained), optimizer_state), metrics
