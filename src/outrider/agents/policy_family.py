"""The components with which Never Give Up trains a family of policies."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.config import Config, setting
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.recurrent_q_network import RecurrentQNetwork
from outrider.ops.schedules import compute_family_betas, compute_family_discounts
from outrider.runtime.pytree import PyTree

_MAX_HORIZON = 1_000  # steps; it keeps a discounted sum finite with discount=1


class RewardWeights(NamedTuple):
    extrinsic: Array
    intrinsic: Array  # β


@dataclass(frozen=True, kw_only=True)
class PolicyFamily(Config):
    """Policy i maximizes the reward r + β_i x bonus, with the discount γ_i."""

    family: int = setting(
        4, "N, the number of policies; with 1, only the explorer", minimum=1, maximum=1_024
    )
    bonus_weight: float = setting(0.3, "β of the last policy", minimum=0, maximum=1e6)
    explorer_discount: float = setting(
        0.97, "γ of the last policy, if less than discount", minimum=0, maximum=1
    )
    pure_explorer: bool = setting(
        True, "in a family of 3 or more, the last policy ignores the environment's reward"
    )
    cross_training: bool = setting(True, "also train the task policy on the explorers' steps")

    @property
    def has_pure_explorer(self) -> bool:
        """Whether the last policy maximizes β x bonus alone.

        The reward unit follows the rewards found so far. If the only one is a decoy that ends the
        episode, it is 1 unit at any scale, and a policy that includes r prefers it to the bonus.
        """
        return self.pure_explorer and self.family > 2 and self.bonus_weight > 0

    def list_names(self) -> tuple[str, ...]:
        intermediate_names = [f"explorer-{index}" for index in range(1, self.family - 1)]
        return ("task", *intermediate_names, "explorer")[: self.family]

    def get_reward_weights(self, policies: Array) -> RewardWeights:
        is_pure = self.has_pure_explorer & (policies == self.family - 1)
        betas = jnp.asarray(compute_family_betas(self.bonus_weight, self.family))
        return RewardWeights(jnp.where(is_pure, 0.0, 1.0), betas[policies])

    def get_discounts(self, policies: Array, task_discount: float) -> Array:
        min_discount = min(task_discount, self.explorer_discount)
        discounts = compute_family_discounts(task_discount, min_discount, self.family)
        return jnp.asarray(discounts)[policies]

    def list_trained_policies(self, behavior_policies: Array) -> Array:
        """[..., n]: the policies that are trained on the steps of each of `behavior_policies`."""
        policies = behavior_policies[..., None]
        if self.cross_training and self.family > 1:
            return jnp.concatenate([policies, jnp.zeros_like(policies)], -1)
        return policies


def compute_terminal_values(mean_bonus: Array, discounts: Array, weights: RewardWeights) -> Array:
    """The intrinsic value of a termination, in a family with a pure explorer.

    It is the discounted sum of `mean_bonus`, or an explorer would avoid a goal to keep its bonus.
    The pure explorer's is the negative, so that it continues even where the bonus is small.
    """
    mean_values = mean_bonus * discounts / jnp.maximum(1 - discounts, 1 / _MAX_HORIZON)
    return jnp.where(weights.extrinsic > 0, mean_values, -mean_values)


@dataclass(frozen=True)
class JointValues:
    """One network learns the value of r + β x bonus."""

    network_count: ClassVar[int] = 1

    def init_networks(self, networks: list[RecurrentQNetwork]) -> list[RecurrentQNetwork]:
        return networks

    def get_rewards(self, reward: Array, bonus: Array, weights: RewardWeights) -> tuple[Array, ...]:
        """The reward of each network."""
        return (weights.extrinsic * reward + weights.intrinsic * bonus,)

    def get_network_weights(self, weights: RewardWeights) -> tuple[Array | float, ...]:
        """Each network's weight in the values of the policy with these reward `weights`."""
        return (1.0,)


@dataclass(frozen=True, kw_only=True)
class UniformMetaController(Config):
    """Samples each episode's policy uniformly."""

    def init(self) -> PyTree:
        return None

    def select_policy(
        self, state: PyTree, policy: Array, policy_count: int, step: AgentTimeStep, key: Array
    ) -> tuple[Array, PyTree]:
        """The policy for `step`, which differs from `policy` only at the start of an episode."""
        return jnp.where(step.first, jax.random.randint(key, (), 0, policy_count), policy), state
