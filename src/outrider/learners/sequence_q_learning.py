"""Q-learning on replayed sequences, with stored state and burn-in (Kapturowski et al. 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.config import setting
from outrider.errors import UsageError
from outrider.learners.base import NetworkState, NStepLearner, check_recurrent
from outrider.networks.heads import ValueHead
from outrider.networks.recurrent_q_network import RecurrentInputs, RecurrentQNetwork
from outrider.ops import value_transforms
from outrider.ops.action_values import compute_action_gaps, encode_one_hot
from outrider.ops.returns import (
    Trajectory,
    compute_lambda_returns,
    compute_n_step_targets,
    compute_retrace_targets,
)
from outrider.replay.batch import AgentItem, Batch, split_burn_in
from outrider.replay.buffer import Window
from outrider.runtime.pytree import index_tree

# In reward units. Sequences propagate a sparse reward far, so only a large gap cuts their returns.
_MIN_GAP_LIMIT = 1.0

type RecurrentQState = NetworkState[RecurrentQNetwork]


class ActorExtras(NamedTuple):
    """Stored with each item."""

    previous_action: Array
    probability: Array  # μ of the action taken
    policy: Array | None = None  # the index of the behavior policy
    bonus: Array | None = None  # of the transition to this step, before normalization


class Objective(NamedTuple):
    """What the networks learn from each sequence, for each of n policies.

    Each array is [time, batch, n], or broadcasts to that. Time starts after the burn-in.
    """

    policies: Array
    discounts: Array
    rewards: tuple[Array, ...]  # for each network
    network_weights: tuple[Array | float, ...]  # in the sum of values that selects actions


@dataclass(frozen=True, kw_only=True)
class SequenceQLearner(NStepLearner):
    overlap: int = setting(8, "steps that one sample shares with the next", minimum=0)
    returns: Literal["peng", "n-step", "retrace"] = setting(
        "peng", "the kind of target: Peng's Q(λ), n-step returns or Retrace"
    )
    trace_decay: float = setting(0.8, "λ of Peng's Q(λ) or Retrace", minimum=0, maximum=1)
    zero_head: bool = setting(True, "initialize all values to 0")
    target_epsilon: float = setting(0.01, "ε of Retrace's target policy", minimum=0, maximum=1)
    rescale: bool = setting(True, "apply the signed hyperbolic transform to values")
    priority_mix: float = setting(
        0.9, "η: a priority is η x the maximum error + (1 - η) x the mean", minimum=0, maximum=1
    )
    max_gradient_norm: float = 40.0
    advantage_learning: float = 0.8
    target_rate: float = 0.02
    target_period: int = 50
    n_step: int = 5

    def get_window(self, is_recurrent: bool) -> Window:
        check_recurrent(is_recurrent)
        if self.overlap > self.sequence - 2:
            raise UsageError(
                f"overlap={self.overlap} is too large for sequence={self.sequence}. "
                f"It must be at most {self.sequence - 2}."
            )
        return Window(self.burn_in + self.sequence + 1, stride=self.sequence - self.overlap)

    def init_heads(self, network: RecurrentQNetwork) -> RecurrentQNetwork:
        return network.clear_heads() if self.zero_head else network

    def combine_outputs(
        self, outputs: Sequence[Array], network_weights: tuple[Array | float, ...]
    ) -> Array:
        """The weighted sum of the networks' values, from their `outputs` [..., actions]."""
        pairs = zip(outputs, network_weights, strict=True)
        terms = (jnp.expand_dims(weight, -1) * self._invert_rescaling(q) for q, weight in pairs)
        return jnp.asarray(sum(terms))

    def update(
        self,
        states: tuple[RecurrentQState, ...],
        batch: Batch,
        inputs: RecurrentInputs,
        objective: Objective,
    ) -> tuple[tuple[RecurrentQState, ...], Array, dict[str, Array]]:
        """One gradient step of each network. Returns their states, priorities and metrics.

        `inputs` [batch, time] are the networks' inputs for the items of `batch`.
        """
        _, items = split_burn_in(batch.items, self.burn_in)
        burn_in_inputs, inputs = split_burn_in(inputs, self.burn_in)
        head = states[0].online.head
        is_transition = ~items.step.last[:-1, :, None]

        def unroll_networks(networks: list[RecurrentQNetwork]) -> list[Array]:
            return [
                network.compute_values(
                    network.unroll(inputs, initial_state, burn_in_inputs), objective.policies
                )
                for network, initial_state in zip(networks, batch.recurrent_state, strict=True)
            ]

        target_outputs = unroll_networks([state.target for state in states])

        def compute_loss(
            networks: list[RecurrentQNetwork],
        ) -> tuple[Array, tuple[list[Array], list[Array], dict[str, Array]]]:
            outputs = unroll_networks(networks)
            online_values = self.combine_outputs(
                jax.lax.stop_gradient(outputs), objective.network_weights
            )
            predictions = [head.select_value(q, items.action[:, :, None])[:-1] for q in outputs]
            errors, td_errors = [], []
            for index, prediction in enumerate(predictions):
                # Only the first network learns the environment's rewards.
                transform = value_transforms.IDENTITY_TRANSFORM if index else batch.value_transform
                target_values = transform.decode(self._invert_rescaling(target_outputs[index]))
                rewards, discounts = objective.rewards[index], objective.discounts
                targets = self.compute_targets(
                    head, items, online_values, target_values, rewards, discounts
                )
                if self.advantage_learning:
                    targets -= self.compute_gap_penalties(head, items, online_values, target_values)
                td_error = self._apply_rescaling(transform.encode(targets)) - prediction
                td_errors.append(is_transition * td_error)
                errors.append(is_transition * self._compute_error(targets, prediction, transform))
            losses = batch.weights[:, None] * head.compute_loss(jnp.stack(errors))
            loss = losses.sum((0, 1)).mean()  # summed over time, as in R2D2
            metrics = {"loss": loss / self.sequence, "value": predictions[0][..., -1].mean()}
            return loss, (errors, td_errors, metrics)

        networks = [state.online for state in states]
        gradients, (errors, td_errors, metrics) = jax.grad(compute_loss, has_aux=True)(networks)
        states = tuple(
            self.apply_gradients(state, gradient, batch.weights[:, None] * error)
            for state, gradient, error in zip(states, gradients, errors, strict=True)
        )
        return states, self._compute_priorities(td_errors, objective, is_transition), metrics

    def compute_targets(
        self,
        head: ValueHead,
        items: AgentItem,
        online_values: Array,
        target_values: Array,
        rewards: Array,
        discounts: Array,
    ) -> Array:
        """One network's target for each action taken, [time - 1, batch, n].

        `online_values` define the target policy, and `target_values` evaluate it.
        """
        steps, actions, extras = index_tree(items, np.s_[1:, :, None])
        online_q, target_q, is_cut = online_values[1:], target_values[1:], steps.last
        is_retrace = self.returns == "retrace"
        if self.cut_returns:
            gaps = compute_action_gaps(
                head.actions, target_q, steps.mask, self.action_gap_limit, _MIN_GAP_LIMIT
            )
            is_cut |= head.select_value(gaps.exceeds_limit, actions) > 0
        epsilon = self.target_epsilon if is_retrace else 0
        policy = head.compute_probabilities(online_q, steps.mask, epsilon)
        if self.cut_returns and is_retrace:
            # Otherwise the target policy's ε would add part of an avoidable penalty to each step.
            policy = jnp.where(gaps.exceeds_limit, 0, policy)
            greedy_policy = head.compute_probabilities(online_q, steps.mask, 0)
            policy += (1 - head.sum_components(policy)) * greedy_policy
        next_values = head.compute_expected_value(target_q, policy)
        trajectory = Trajectory(rewards[1:], discounts[1:] * steps.discount, is_cut, next_values)
        if self.returns == "peng":
            return compute_lambda_returns(trajectory, self.trace_decay)
        if self.returns == "n-step":
            return compute_n_step_targets(trajectory, self.n_step)
        ratios = head.select_probability(policy, actions) / jnp.maximum(extras.probability, 1e-12)
        next_q = head.select_value(target_q, actions)
        return compute_retrace_targets(trajectory, next_q, ratios, self.trace_decay)

    def compute_gap_penalties(
        self, head: ValueHead, items: AgentItem, online_values: Array, target_values: Array
    ) -> Array:
        """Advantage learning's α (V - Q) for each action taken, [time - 1, batch, n].

        V is the value of the action that `online_values` select. With several networks, that need
        not be this network's best action.
        """
        mask, actions = index_tree((items.step.mask, items.action), np.s_[:-1, :, None])
        greedy_actions = head.select_greedy_action(online_values[:-1], mask)
        is_greedy = encode_one_hot(head.actions, greedy_actions)
        gaps = compute_action_gaps(
            head.actions, target_values[:-1], is_greedy, self.action_gap_limit
        )
        return self.advantage_learning * head.select_value(gaps.clipped, actions)

    def _compute_priorities(
        self, td_errors: list[Array], objective: Objective, is_transition: Array
    ) -> Array:
        shape = objective.policies.shape
        weights = [jnp.broadcast_to(weight, shape)[:-1] for weight in objective.network_weights]
        magnitudes = jnp.abs(sum(w * x for w, x in zip(weights, td_errors, strict=True))).mean(-1)
        mean = magnitudes.sum(0) / jnp.maximum(is_transition.sum((0, 2)), 1)
        return self.priority_mix * magnitudes.max(0) + (1 - self.priority_mix) * mean

    def _compute_error(
        self, targets: Array, outputs: Array, transform: value_transforms.ValueTransform
    ) -> Array:
        """The error of `outputs`, whose gradient with respect to them is -1."""
        if transform.curvature is None:
            return self._apply_rescaling(targets) - outputs
        values = self._invert_rescaling(outputs)
        slope = value_transforms.compute_hyperbolic_slope(values) if self.rescale else 1
        linearized_targets = outputs + slope * transform.compute_error(targets, values)
        return jax.lax.stop_gradient(linearized_targets) - outputs

    def _apply_rescaling(self, values: Array) -> Array:
        return value_transforms.signed_hyperbolic(values) if self.rescale else values

    def _invert_rescaling(self, outputs: Array) -> Array:
        return value_transforms.signed_parabolic(outputs) if self.rescale else outputs
