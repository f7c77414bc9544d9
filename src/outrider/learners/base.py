"""What every learner has: an optimizer and a target network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.config import Config, setting
from outrider.errors import UsageError
from outrider.ops.action_values import compute_action_gaps
from outrider.replay.batch import Batch
from outrider.replay.buffer import Window
from outrider.runtime.pytree import PyTree, map_leaves, select_tree

_ERROR_SCALE_DECAY = 0.98


class NetworkState[Network](NamedTuple):
    online: Network
    target: Network
    optimizer_state: PyTree
    update_count: Array
    error_scale: Array | None = None  # see `update_error_scale`; with rewards="robust"


@dataclass(frozen=True, kw_only=True)
class Learner(Config, ABC):
    discount: float = setting(0.99, "γ of the task policy", minimum=0, maximum=1)
    learning_rate: float = setting(1e-3, "Adam's step size", exclusive_minimum=0)
    adam_epsilon: float = setting(1e-8, "the constant in Adam's denominator", exclusive_minimum=0)
    max_gradient_norm: float = setting(0.0, "clip gradients to this norm; 0 is off", minimum=0)
    advantage_learning: float = setting(
        0.0, "α: multiply each action gap by 1 / (1 - α)", minimum=0, maximum=0.99
    )
    target_rate: float = setting(
        0.08, "the step size of the target network's moving average", exclusive_minimum=0, maximum=1
    )
    sequence: int = setting(16, "with lstm: steps trained in each sample", minimum=2, maximum=4_096)
    sparse_updates: bool = setting(
        False, "update only the embedding rows in each batch; the default for many categories"
    )

    @abstractmethod
    def get_window(self, is_recurrent: bool) -> Window:
        """The shape of the samples that it needs."""

    def update_target[Network](self, online: Network, target: Network, count: Array) -> Network:
        """The target network after update number `count`."""
        new_target: Network = optax.incremental_update(online, target, self.target_rate)
        return new_target

    def prepare_batch(self, windows: Batch, is_recurrent: bool) -> Batch:
        """The sampled `windows` in the layout that its updates take."""
        return windows

    def restore_action_gaps(self, actions: ActionSpec, values: Array, mask: Array | None) -> Array:
        """The task policy's values as expected returns, if this learner widens their gaps."""
        return values

    def init[Network](self, network: Network, *, scales_errors: bool) -> NetworkState[Network]:
        error_scale = jnp.float32(1) if scales_errors else None
        optimizer_state = self._make_optimizer().init(network)
        return NetworkState(network, network, optimizer_state, jnp.int32(0), error_scale)

    def apply_gradients[Network](
        self, state: NetworkState[Network], gradients: Network, errors: Array
    ) -> NetworkState[Network]:
        """`errors` are the weighted TD errors of the loss with these `gradients`."""
        error_scale = state.error_scale
        if error_scale is not None:
            error_scale = update_error_scale(error_scale, errors)
            gradients = map_leaves(lambda leaf: leaf / error_scale, gradients)
        updates, optimizer_state = self._make_optimizer().update(gradients, state.optimizer_state)
        online, update_count = optax.apply_updates(state.online, updates), state.update_count + 1
        target = self.update_target(online, state.target, update_count)
        return NetworkState(online, target, optimizer_state, update_count, error_scale)

    def _make_optimizer(self) -> optax.GradientTransformation:
        clip = [optax.clip_by_global_norm(self.max_gradient_norm)] if self.max_gradient_norm else []
        return optax.chain(*clip, optax.adam(self.learning_rate, eps=self.adam_epsilon))


@dataclass(frozen=True, kw_only=True)
class NStepLearner(Learner):
    """A learner with n-step returns, whose target network may be a periodic copy."""

    target_rate: float = setting(
        0.0,
        "the step size of the target network's moving average; 0 copies it every target_period",
        minimum=0,
        maximum=1,
    )
    target_period: int = setting(100, "updates between copies to the target network", minimum=1)
    n_step: int = setting(3, "rewards summed before bootstrapping", minimum=1, maximum=64)
    cut_returns: bool = setting(True, "bootstrap before an action whose gap exceeds the limit")
    action_gap_limit: float = setting(
        0.3, "the action gap limit, as a fraction of the best action's value", exclusive_minimum=0
    )
    burn_in: int = setting(
        4, "with lstm: preceding steps that only update its state", minimum=0, maximum=4_096
    )

    def update_target[Network](self, online: Network, target: Network, count: Array) -> Network:
        if self.target_rate:
            return super().update_target(online, target, count)
        return select_tree(count % self.target_period == 0, online, target)

    def restore_action_gaps(self, actions: ActionSpec, values: Array, mask: Array | None) -> Array:
        if not self.advantage_learning:
            return values
        gaps = compute_action_gaps(actions, values, mask, self.action_gap_limit)
        return values + self.advantage_learning * gaps.clipped


def check_recurrent(is_recurrent: bool) -> None:
    if not is_recurrent:
        raise UsageError("lstm must be at least 1, because this agent learns from sequences.")


def update_error_scale(error_scale: Array, errors: Array) -> Array:
    """A decaying maximum of the batches' RMS error, at least 1, by which the loss is divided.

    Otherwise the first errors on a large reward stay in Adam's second moment, and stall learning
    for tens of thousands of updates. Clipping each error would bias the values instead.
    """
    rms_error = jnp.sqrt(jnp.square(errors).mean())
    return jnp.maximum(rms_error, _ERROR_SCALE_DECAY * error_scale).clip(min=1)
