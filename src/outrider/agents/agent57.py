"""Agent57 (Badia et al. 2020): Never Give Up, with split values and a bandit."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.agents.ngu import NGU
from outrider.agents.policy_family import JointValues, RewardWeights, UniformMetaController
from outrider.config import setting
from outrider.exploration.bandit import Bandit
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.recurrent_q_network import RecurrentQNetwork
from outrider.runtime.pytree import select_tree


@dataclass(frozen=True)
class SplitValues(JointValues):
    """Q = Q_extrinsic + β x Q_intrinsic, with a network for each."""

    network_count: ClassVar[int] = 2

    def init_networks(self, networks: list[RecurrentQNetwork]) -> list[RecurrentQNetwork]:
        """Extrinsic values start at 0, even without `zero_head`."""
        extrinsic, intrinsic = networks
        return [extrinsic.clear_heads(), intrinsic]

    def get_rewards(self, reward: Array, bonus: Array, weights: RewardWeights) -> tuple[Array, ...]:
        return reward, bonus

    def get_network_weights(self, weights: RewardWeights) -> tuple[Array | float, ...]:
        return weights


class ControllerState(NamedTuple):
    bandit: Bandit
    episode_return: Array  # so far, undiscounted and without the bonus


@dataclass(frozen=True, kw_only=True)
class BanditMetaController(UniformMetaController):
    """Selects each episode's policy by its recent returns in this environment."""

    bandit_window: int = setting(
        160, "the bandit's window, in episodes", minimum=1, maximum=100_000
    )
    bandit_epsilon: float = setting(
        0.5, "the bandit's probability of a random policy; 1 turns it off", minimum=0, maximum=1
    )
    bandit_optimism: float = setting(1.0, "the bandit's UCB coefficient", minimum=0)

    def init(self) -> ControllerState:
        return ControllerState(Bandit.create_empty(self.bandit_window), jnp.float32(0))

    def select_policy(
        self,
        state: ControllerState,
        policy: Array,
        policy_count: int,
        step: AgentTimeStep,
        key: Array,
    ) -> tuple[Array, ControllerState]:
        episode_return = jnp.where(step.first, 0, state.episode_return + step.reward)
        updated_bandit = state.bandit.record_episode(policy, episode_return)
        bandit = select_tree(step.last, updated_bandit, state.bandit)
        arm = bandit.select_arm(policy_count, self.bandit_epsilon, self.bandit_optimism, key)
        return jnp.where(step.first, arm, policy), ControllerState(bandit, episode_return)


@dataclass(frozen=True, kw_only=True)
class Agent57(NGU):
    name: str = "agent57"
    value_function: JointValues = SplitValues()
    meta_controller: UniformMetaController = BanditMetaController()
