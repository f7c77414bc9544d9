"""eDQN: Algorithm 1 of "Exploration by Uncertainty in Reward Space" (2018).

The paper's benchmark network Q is `task_network` here, and its Q̂ is `explorer_network`. The preset
`edqn-paper` turns off every setting that the paper does not have.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.config import setting
from outrider.exploration.behavior import ActorContext, AnnealedEpsilonGreedy
from outrider.exploration.bonus import Bonus, BonusState, BonusWeights
from outrider.exploration.bonuses.prediction_error import TDError
from outrider.exploration.normalization import BonusStatistics, ReplayBonusNormalizer
from outrider.exploration.registry import parse_bonus
from outrider.learners.q_learning import LossOutput, QLearner, QState
from outrider.networks.preprocessing import AgentTimeStep, Observation
from outrider.networks.q_network import QNetwork
from outrider.replay.batch import Batch
from outrider.replay.config import ReplayConfig
from outrider.replay.transitions import Transitions, make_transitions
from outrider.runtime.pytree import PyTree
from outrider.specs import EnvironmentSpec

_TYPICAL_BONUS_RETURN = 15  # of consecutive large bonuses, at explorer_discount=0.9


class LearnerState(NamedTuple):
    task_network: QState
    explorer_network: QState
    bonus: BonusState
    bonus_statistics: BonusStatistics


class Params(NamedTuple):
    task_network: QNetwork
    explorer_network: QNetwork
    bonus: BonusWeights


class ActorState(NamedTuple):
    is_exploring: Array  # whether the explorer acts in this episode
    bonus_memory: PyTree


@dataclass(frozen=True, kw_only=True)
class EDQN(Agent[Params, LearnerState, ActorState]):
    name: str = "edqn"
    learner: QLearner = QLearner(target_period=25, advantage_learning=0.8)
    behavior: AnnealedEpsilonGreedy = AnnealedEpsilonGreedy(epsilon_end=0.02, epsilon_steps=500)
    replay: ReplayConfig = ReplayConfig(
        prioritized=True, priority_exponent=0.9, importance_start=0.5, importance_end=0.5
    )
    bonus_normalizer: ReplayBonusNormalizer = ReplayBonusNormalizer()

    bonus: Bonus = setting(TDError(), "the explorer's intrinsic reward", convert=parse_bonus)
    bonus_weight: float = setting(
        20.0, "the bonus's weight, in reward units", minimum=0, maximum=1e6
    )
    benchmark_share: float = setting(
        0.25, "the fraction of episodes in which the task policy acts", minimum=0, maximum=1
    )
    explorer_discount: float = setting(
        0.9, "the explorer's γ, if less than discount", minimum=0, maximum=1
    )
    priority_power: float = setting(
        1.0, "the exponent of the TD error in a priority", exclusive_minimum=0
    )

    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        task_key, explorer_key = jax.random.split(key)
        transitions = make_transitions(batch, self.learner.discount)
        explorer_transitions, stored_bonus = self._make_explorer_transitions(batch)

        # Train Q on the reward r. Its TD error is δ.
        task_network, task_loss = self.learner.update_on_task(
            state.task_network, batch, noise_key=task_key, max_abs_return=self.get_max_abs_return()
        )
        td_error = task_loss.td_error

        # The bonus is the uncertainty in reward space: δ² in the paper.
        bonus = self.bonus.replay_reward(state.bonus.weights, transitions, td_error) + stored_bonus
        normalized, statistics = self.bonus_normalizer.normalize(bonus, state.bonus_statistics)

        # Train Q̂ on r + bonus.
        task_returns = batch.value_transform.encode(explorer_transitions.n_step_return)
        returns = task_returns + self.bonus_weight * normalized
        explorer_network, explorer_loss = self._update_explorer(
            state, explorer_transitions, returns, explorer_key
        )

        # Replay a transition in proportion to its error: δ² in the paper.
        priorities = jnp.abs(td_error) ** self.priority_power

        bonus_state, metrics = self.bonus.update_weights(state.bonus, transitions)
        metrics |= task_loss.get_metrics() | explorer_loss.get_metrics("explorer_")
        state = LearnerState(task_network, explorer_network, bonus_state, statistics)
        return UpdateOutput(state, priorities, metrics | {"bonus": bonus.mean()})

    def act(
        self, params: Params, actor: ActorState, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, ActorState]:
        """Q̂ selects the actions, except in `benchmark_share` of the episodes."""
        uniform = jax.random.uniform(jax.random.fold_in(context.key, 1))
        is_exploring = jnp.where(step.first, uniform >= self.benchmark_share, actor.is_exploring)
        noise_key = self.network.get_training_noise_key(jax.random.fold_in(context.key, 2))
        values = jax.lax.cond(
            is_exploring,
            lambda: self._compute_explorer_values(params, step.observation, noise_key),
            lambda: params.task_network(step.observation, noise_key),
        )
        action = self.behavior.sample_action(params.task_network.head, values, step.mask, context)
        bonus, memory = self.bonus.acting_reward(params.bonus, actor.bonus_memory, step)
        return ActorOutput(action, extras=bonus), ActorState(is_exploring, memory)

    def act_greedily(
        self, params: Params, actor: ActorState, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, ActorState]:
        noise_key = self.network.get_evaluation_noise_key(key)
        if policy == 0:
            values = params.task_network(step.observation, noise_key)
        else:
            values = self._compute_explorer_values(params, step.observation, noise_key)
        action = params.task_network.head.select_greedy_action(values, step.mask)
        return GreedyOutput(action, values), actor

    @property
    def policies(self) -> tuple[str, ...]:
        return ("task", "explorer")

    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState:
        task_key, explorer_key, bonus_key = jax.random.split(key, 3)
        return LearnerState(
            self.init_q_network(spec, task_key),
            self.init_q_network(spec, explorer_key, "explorer"),
            self.bonus.init_state(spec, bonus_key),
            BonusStatistics.create_empty(),
        )

    def get_policy_params(self, state: LearnerState) -> Params:
        return Params(state.task_network.online, state.explorer_network.online, state.bonus.weights)

    def init_actor(self, params: Params) -> ActorState:
        return ActorState(jnp.bool_(True), self.bonus.init_memory(params.bonus))

    def update_statistics(
        self, state: LearnerState, actors: ActorState, steps: AgentTimeStep
    ) -> LearnerState:
        bonus_state = self.bonus.update_statistics(state.bonus, actors.bonus_memory, steps)
        return state._replace(bonus=bonus_state)

    def _make_explorer_transitions(self, batch: Batch) -> tuple[Transitions, Array]:
        """Also returns the discounted sum of the bonuses that were stored while acting."""
        # The explorer's rewards are nonstationary, so its action gaps cannot drive cut_returns.
        batch = batch.truncate(2) if self.learner.cut_returns else batch
        transitions = make_transitions(batch, min(self.learner.discount, self.explorer_discount))
        return transitions, (transitions.reward_weights * batch.items.extras[:, 1:]).sum(-1)

    def _update_explorer(
        self, state: LearnerState, transitions: Transitions, returns: Array, noise_key: Array
    ) -> tuple[QState, LossOutput]:
        optimism = self._compute_optimism(state.bonus.weights, transitions.bootstrap_observation)
        return self.learner.update(
            state.explorer_network,
            transitions,
            returns / self._explorer_unit,
            bootstrap_offsets=optimism,
            noise_key=noise_key,
        )

    def _compute_explorer_values(
        self, params: Params, observation: Observation, noise_key: Array | None
    ) -> Array:
        outputs = params.explorer_network(observation, noise_key)
        optimism = self._compute_optimism(params.bonus, observation)
        return self._explorer_unit * (outputs if optimism is None else outputs + optimism)

    def _compute_optimism(self, weights: BonusWeights, observation: Observation) -> Array | None:
        optimism = self.bonus.optimism(weights, observation)
        return None if optimism is None else self.bonus_weight / self._explorer_unit * optimism

    @property
    def _explorer_unit(self) -> float:
        """The value of an explorer output of 1. It keeps the outputs small at any bonus_weight."""
        is_raw = self.preprocessing.rewards == "raw"
        return 1.0 if is_raw else 1 + _TYPICAL_BONUS_RETURN * self.bonus_weight
