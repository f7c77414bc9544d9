"""Peng's Q(λ) with advantage learning, for a network with extrinsic and intrinsic heads."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.config import setting
from outrider.learners.base import Learner, NetworkState, check_recurrent
from outrider.networks.heads import ValueHead
from outrider.networks.split_value_network import SplitValueNetwork
from outrider.ops.action_values import compute_action_gaps, compute_margin_excess
from outrider.ops.returns import Trajectory, compute_lambda_returns
from outrider.ops.value_transforms import ValueTransform
from outrider.replay.batch import AgentItem, Batch, split_burn_in
from outrider.replay.buffer import Window

_MAX_ERROR_WEIGHT = 0.9  # in a priority, beside the mean error's
_INTRINSIC_PRIORITY_WEIGHT = 0.3

type SplitValueState = NetworkState[SplitValueNetwork]


class SplitValueObjective(NamedTuple):
    bonuses: Array  # [time, batch], normalized and centered
    optimism: Array  # [time, batch, actions], from 0 to 1
    task_beta: float  # the extrinsic head evaluates the greedy policy of Q_e + β Q_i
    max_abs_return: float | None  # the clip on its bootstrap, in multiples of the largest reward


@dataclass(frozen=True, kw_only=True)
class LambdaQLearner(Learner):
    explorer_discount: float = setting(0.99, "γ of the intrinsic head", minimum=0, maximum=0.9999)
    trace_decay: float = setting(0.8, "λ of the returns", minimum=0, maximum=1)
    action_gap_limit: float | None = setting(
        0.3,
        "clip action gaps to this fraction of the best value, and cut returns at larger ones",
        exclusive_minimum=0,
    )
    explorer_traces: bool = setting(
        False, "the intrinsic head has the same λ and α, and not one-step targets"
    )
    max_explorer_value: float | None = setting(
        None, "clip the intrinsic head's bootstrap values to this", exclusive_minimum=0
    )
    task_weight: float = setting(1.0, "the weight of the extrinsic TD error", exclusive_minimum=0)
    imitation_margin: float = setting(
        0.2, "by which a demonstrated action's value is to exceed the others; 0 is off", minimum=0
    )
    advantage_learning: float = 0.8
    sequence: int = 8
    adam_epsilon: float = 1e-6

    def get_window(self, is_recurrent: bool) -> Window:
        check_recurrent(is_recurrent)
        return Window(self.sequence + 1, stride=max(2, self.sequence // 4))

    def restore_action_gaps(self, actions: ActionSpec, values: Array, mask: Array | None) -> Array:
        gaps = compute_action_gaps(actions, values, mask, self.action_gap_limit)
        return values + self.advantage_learning * gaps.clipped

    def update(
        self, state: SplitValueState, batch: Batch, objective: SplitValueObjective
    ) -> tuple[SplitValueState, Array, dict[str, Array]]:
        """One gradient step. Also returns priorities and metrics."""
        _, items = split_burn_in(batch.items, 0)
        head, transform = state.online.heads[0], batch.value_transform
        inputs = items.step, items.extras.summary, batch.recurrent_state
        outputs, pullback = jax.vjp(lambda network: network.unroll(*inputs), state.online)
        online_values, target_values = (
            self._decode_outputs(x, transform, objective)
            for x in (outputs, state.target.unroll(*inputs))
        )
        targets = self.compute_targets(head, items, online_values, target_values, objective)

        def select_predictions(outputs: Array) -> Array:
            return head.select_value(outputs, items.action[:, :, None])[:-1]

        predictions, select_pullback = jax.vjp(select_predictions, outputs)
        task_errors = transform.compute_error(targets[..., 0], predictions[..., 0])
        errors = jnp.stack([task_errors, targets[..., 1] - predictions[..., 1]], -1)
        scales = ~items.step.last[:-1, :, None] * jnp.array([self.task_weight, 1])
        weights = batch.weights[:, None]
        (cotangents,) = select_pullback(-2 * weights * scales**2 * errors / errors.size)
        if batch.is_demonstration is not None and self.imitation_margin:
            excess = compute_margin_excess(
                head.actions, outputs[..., 0, :], items.action, self.imitation_margin
            )
            is_imitated = batch.is_demonstration & ~items.step.last
            scale = 2 * self.task_weight**2 * weights * is_imitated[..., None] / errors.size
            cotangents = cotangents.at[..., 0, :].add(scale * excess)
        (gradients,) = pullback(cotangents)
        state = self.apply_gradients(state, gradients, weights * scales * errors)

        td_errors = errors.at[..., 0].set(transform.encode(targets[..., 0]) - predictions[..., 0])
        magnitudes = jnp.abs(scales * td_errors) @ jnp.array([1, _INTRINSIC_PRIORITY_WEIGHT])
        mean_weight = 1 - _MAX_ERROR_WEIGHT
        priorities = _MAX_ERROR_WEIGHT * magnitudes.max(0) + mean_weight * magnitudes.mean(0)
        losses = (weights * head.compute_loss((scales > 0) * errors)).mean((0, 1))
        values = predictions.mean((0, 1))
        metrics = {"loss": losses[0], "value": values[0]}
        return (
            state,
            priorities,
            metrics | {"explorer_loss": losses[1], "explorer_value": values[1]},
        )

    def compute_targets(
        self,
        head: ValueHead,
        items: AgentItem,
        online_values: Array,
        target_values: Array,
        objective: SplitValueObjective,
    ) -> Array:
        """Each head's target for each action taken, [time - 1, batch, 2]."""
        steps = items.step
        scores = online_values.at[..., 0, :].add(objective.task_beta * online_values[..., 1, :])
        mask = None if steps.mask is None else steps.mask[..., None, :]
        values = head.select_value(target_values, head.select_greedy_action(scores, mask))
        gaps = values - head.select_value(target_values, items.action[:, :, None])
        limits = self._get_limit(values)
        rewards = jnp.stack([steps.reward, objective.bonuses], -1)
        discounts = jnp.array([self.discount, self.explorer_discount]) * steps.discount[..., None]
        is_cut = steps.last[..., None] | (gaps > limits)
        trajectory = Trajectory(rewards[1:], discounts[1:], is_cut[1:], values[1:])
        has_traces = jnp.array([True, self.explorer_traces])
        returns = compute_lambda_returns(trajectory, self.trace_decay * has_traces)
        return returns - self.advantage_learning * has_traces * jnp.clip(gaps, 0, limits)[:-1]

    def _decode_outputs(
        self, outputs: Array, transform: ValueTransform, objective: SplitValueObjective
    ) -> Array:
        """The values to bootstrap from."""
        task_values = transform.decode(outputs[..., 0, :])
        if objective.max_abs_return is not None:
            max_abs_value = objective.max_abs_return * transform.max_abs_reward
            task_values = jnp.clip(task_values, -max_abs_value, max_abs_value)
        intrinsic_values = add_optimism(outputs[..., 1, :], objective.optimism)
        return jnp.stack([task_values, jnp.clip(intrinsic_values, max=self.max_explorer_value)], -2)

    def _get_limit(self, best_values: Array) -> Array | float:
        return self.action_gap_limit * jnp.abs(best_values) if self.action_gap_limit else jnp.inf


def add_optimism(intrinsic_values: Array, optimism: Array) -> Array:
    """As in R-max (Brafman and Tennenholtz 2002), an untried action is worth at least 1."""
    return intrinsic_values + optimism * jnp.maximum(1 - intrinsic_values, 0)
