"""N-step double Q-learning on transitions (van Hasselt et al. 2016)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.config import setting
from outrider.learners.base import NetworkState, NStepLearner
from outrider.networks.preprocessing import Observation
from outrider.networks.q_network import QNetwork
from outrider.ops.action_values import compute_action_gaps
from outrider.ops.value_transforms import IDENTITY_TRANSFORM, ValueTransform
from outrider.replay.batch import Batch, split_into_windows
from outrider.replay.buffer import Window
from outrider.replay.transitions import Transitions, make_transitions
from outrider.runtime.prng import split_optional_key

type QState = NetworkState[QNetwork]


class LossOutput(NamedTuple):
    td_error: Array  # [batch], not weighted
    loss: Array
    value: Array  # the mean output for the actions taken

    def get_metrics(self, prefix: str = "") -> dict[str, Array]:
        return {f"{prefix}loss": self.loss, f"{prefix}value": self.value}


@dataclass(frozen=True, kw_only=True)
class QLearner(NStepLearner):
    double: bool = setting(True, "the online network selects the bootstrap action")
    huber: bool = setting(False, "Huber loss in place of the squared error")

    def get_window(self, is_recurrent: bool) -> Window:
        if not is_recurrent:
            return Window(self.n_step + 1)
        return Window(self.burn_in + self.sequence + self.n_step, max(2, self.sequence // 2))

    def prepare_batch(self, windows: Batch, is_recurrent: bool) -> Batch:
        if not is_recurrent:
            return windows
        return split_into_windows(windows, self.burn_in, self.n_step + 1)

    def update_on_task(
        self,
        state: QState,
        batch: Batch,
        *,
        prior: Callable[[Observation], Array] | None = None,
        noise_key: Array | None = None,
        max_abs_return: float | None = None,
    ) -> tuple[QState, LossOutput]:
        """`update` on the environment's rewards, with cut returns and advantage learning.

        `prior` is a fixed function that is added to the network's outputs.
        """
        transform, head = batch.value_transform, state.online.head
        cuts: Array | bool = False
        gap_penalty: Array | float = 0.0
        has_cuts = self.cut_returns and self.n_step > 1
        if has_cuts or self.advantage_learning:
            steps, actions, _ = batch.truncate(self.n_step if has_cuts else 1).items
            outputs = state.target.bind(batch.history)(steps.observation)
            values = transform.decode(outputs + (prior(steps.observation) if prior else 0))
            gaps = compute_action_gaps(head.actions, values, steps.mask, self.action_gap_limit)
            gap_penalty = self.advantage_learning * head.select_value(gaps.clipped, actions)[:, 0]
            if has_cuts:
                cuts = jnp.roll(head.select_value(gaps.exceeds_limit, actions) > 0, -1, axis=1)
        transitions = make_transitions(batch, self.discount, cuts)
        return self.update(
            state,
            transitions,
            transitions.n_step_return - gap_penalty,
            transform,
            offsets=prior(transitions.observation) if prior else None,
            bootstrap_offsets=prior(transitions.bootstrap_observation) if prior else None,
            noise_key=noise_key,
            max_abs_return=max_abs_return,
        )

    def update(
        self,
        state: QState,
        transitions: Transitions,
        returns: Array | float,
        transform: ValueTransform = IDENTITY_TRANSFORM,
        *,
        offsets: Array | None = None,
        bootstrap_offsets: Array | None = None,
        noise_key: Array | None = None,
        max_abs_return: float | None = None,
    ) -> tuple[QState, LossOutput]:
        """One gradient step of Q(x, a) towards `returns` + γ Q_target(x', argmax Q(x', ·)).

        Args:
            offsets: [batch, actions], added to the outputs for x.
            bootstrap_offsets: [batch, actions], added to the outputs for x'.
            max_abs_return: The clip on the bootstrap value, in multiples of the largest reward.
        """
        online_key, target_key, selector_key = split_optional_key(noise_key, 3)
        head, history = state.online.head, transitions.history
        next_observation = transitions.bootstrap_observation
        selector = outputs = state.target.bind(history)(next_observation, target_key)
        if self.double:
            selector = state.online.bind(history)(next_observation, selector_key)
        if bootstrap_offsets is not None:
            outputs, selector = outputs + bootstrap_offsets, selector + bootstrap_offsets
        next_action = head.select_greedy_action(selector, transitions.bootstrap_mask)
        next_value = transform.decode(head.select_value(outputs, next_action))
        if max_abs_return is not None:
            max_abs_value = max_abs_return * transform.max_abs_reward
            next_value = jnp.clip(next_value, -max_abs_value, max_abs_value)
        targets = returns + transitions.discount * next_value
        return self.fit_targets(
            state, transitions, targets, transform, offsets=offsets, noise_key=online_key
        )

    def fit_targets(
        self,
        state: QState,
        transitions: Transitions,
        targets: Array,
        transform: ValueTransform,
        *,
        offsets: Array | None = None,
        noise_key: Array | None = None,
    ) -> tuple[QState, LossOutput]:
        """One gradient step of Q(x, a) towards `targets` [batch], which are in reward units."""
        head, action = state.online.head, transitions.action
        offset = 0.0 if offsets is None else head.select_value(offsets, action)

        def predict_outputs(network: QNetwork) -> Array:
            outputs = network.bind(transitions.history)(transitions.observation, noise_key)
            return offset + head.select_value(outputs, action)

        def compute_loss(errors: Array) -> Array:
            return jnp.mean(transitions.weights * head.compute_loss(errors, huber=self.huber))

        outputs, pullback = jax.vjp(predict_outputs, state.online)
        errors = transform.compute_error(targets, outputs)
        loss, error_gradient = jax.value_and_grad(compute_loss)(errors)
        (gradients,) = pullback(-error_gradient)
        state = self.apply_gradients(state, gradients, transitions.weights * errors)
        return state, LossOutput(transform.encode(targets) - outputs, loss, outputs.mean())
