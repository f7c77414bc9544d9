"""Scout: eDQN's two networks, with an explorer that is optimistic about untried actions.

The uncertainty is RND's (Burda et al. 2018), for each action. It is used as in R-max (Brafman and
Tennenholtz 2002): an untried action has the maximum value, when acting and when bootstrapping
(Rashid et al. 2020). As in Never Give Up, the explorer also has an episodic memory.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.config import setting
from outrider.exploration.action_history import ActionHistory, penalize_repeats
from outrider.exploration.behavior import ActorContext, AnnealedEpsilonGreedy
from outrider.exploration.bonus import Bonus, BonusState, BonusWeights
from outrider.exploration.bonuses.uncertainty import OptimismScale, Uncertainty
from outrider.exploration.registry import parse_bonus
from outrider.learners.q_learning import QLearner, QState
from outrider.networks.config import NetworkConfig
from outrider.networks.preprocessing import AgentTimeStep, Observation
from outrider.networks.q_network import QNetwork
from outrider.ops.running_statistics import RunningMean
from outrider.replay.batch import Batch
from outrider.replay.config import ReplayConfig
from outrider.replay.transitions import make_transitions
from outrider.specs import EnvironmentSpec

# An episode's behavior mode. The first two follow the task network.
GREEDY, AVOID_REPEATS, EXPLORE = range(3)
_UNCERTAINTY_HORIZON = 1_000  # updates
_MODE_HORIZON, _MIN_MODE_EPISODES = 30, 10  # episodes
_MIN_LOOP_RATE = 0.25  # of greedy episodes with a repeated action
_FREQUENT_REWARD_RATE = 0.2  # of steps with a positive reward
_REWARD_RATE_HORIZON = 10_000  # steps


class LearnerState(NamedTuple):
    task_network: QState
    explorer_network: QState  # learns γ to the power of the distance to an untried action
    bonus: BonusState
    mean_uncertainty: RunningMean  # of replayed actions
    mode_statistics: RunningMean  # [GREEDY and AVOID_REPEATS, discounted return and loop rate]
    has_positive_reward: Array
    positive_reward_rate: RunningMean


class Params(NamedTuple):
    task_network: QNetwork
    explorer_network: QNetwork
    bonus: BonusWeights
    mean_uncertainty: Array
    avoids_repeats: Array  # whether the task policy uses AVOID_REPEATS
    has_positive_reward: Array
    has_frequent_rewards: Array


class ActorState(NamedTuple):
    action_history: ActionHistory
    behavior_mode: Array
    step_count: Array
    discounted_return: Array
    has_repeated: Array


@dataclass(frozen=True, kw_only=True)
class Scout(Agent[Params, LearnerState, ActorState]):
    name: str = "scout"
    network: NetworkConfig = NetworkConfig(hidden=(64, 64), layer_norm=True)
    learner: QLearner = QLearner(target_period=25, advantage_learning=0.8)
    behavior: AnnealedEpsilonGreedy = AnnealedEpsilonGreedy(epsilon_end=0.02, epsilon_steps=500)
    # A lower importance_start would overweight a rare large reward.
    replay: ReplayConfig = ReplayConfig(prioritized=True, importance_start=1.0)
    optimism_scale: OptimismScale = OptimismScale()

    bonus: Bonus = setting(Uncertainty(), "the measure of uncertainty", convert=parse_bonus)
    explorer_discount: float = setting(0.99, "the explorer's γ", minimum=0, maximum=1)
    benchmark_share: float = setting(
        0.5, "the fraction of episodes in which the task policy acts", minimum=0, maximum=1
    )
    frequent_reward_share: float = setting(
        0.8,
        "replaces benchmark_share while over a fifth of the rewards are positive",
        minimum=0,
        maximum=1,
    )
    unrewarded_share: float = setting(
        0.3, "the maximum benchmark_share until the first positive reward", minimum=0, maximum=1
    )
    trail: int = setting(
        256, "steps within which repeated actions are avoided; 0 is off", minimum=0, maximum=65_536
    )
    wary_policy: bool = setting(True, "the task policy avoids repeats if that raises its return")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bonus.check_unused_hooks(self.name, "acting_reward", "replay_reward")

    @property
    def policies(self) -> tuple[str, ...]:
        return ("task", "explorer")

    def has_policy_state(self, params: Params, policy: int) -> bool:
        avoids_repeats = self.trail > 0 and (policy > 0 or bool(params.avoids_repeats))
        return avoids_repeats or super().has_policy_state(params, policy)

    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState:
        task_key, explorer_key, bonus_key = jax.random.split(key, 3)
        return LearnerState(
            self.init_q_network(spec, task_key),
            self.init_q_network(spec, explorer_key, "explorer"),
            self.bonus.init_state(spec, bonus_key),
            mean_uncertainty=RunningMean.create_empty(),
            mode_statistics=RunningMean(jnp.zeros((2, 2)), jnp.zeros((2, 1))),
            has_positive_reward=jnp.bool_(False),
            positive_reward_rate=RunningMean.create_empty(),
        )

    def get_policy_params(self, state: LearnerState) -> Params:
        returns, loop_rates = state.mode_statistics.mean.T
        has_loops = loop_rates[GREEDY] > _MIN_LOOP_RATE
        is_better = has_loops & (returns[AVOID_REPEATS] > returns[GREEDY])
        has_samples = (state.mode_statistics.sample_count >= _MIN_MODE_EPISODES).all()
        return Params(
            state.task_network.online,
            state.explorer_network.online,
            state.bonus.weights,
            state.mean_uncertainty.mean,
            avoids_repeats=self.wary_policy & is_better & has_samples,
            has_positive_reward=state.has_positive_reward,
            has_frequent_rewards=state.positive_reward_rate.mean > _FREQUENT_REWARD_RATE,
        )

    def init_actor(self, params: Params) -> ActorState:
        history = ActionHistory.create_empty(self.trail, params.task_network.head.actions)
        zero = jnp.int32(0)
        return ActorState(history, zero, zero, jnp.float32(0), jnp.bool_(False))

    def act(
        self, params: Params, actor: ActorState, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, ActorState]:
        new_mode = self._sample_mode(params, jax.random.fold_in(context.key, 1))
        mode = jnp.where(step.first, new_mode, actor.behavior_mode)
        values, repeat_counts = self._compute_values(params, actor.action_history, step, mode)
        action = self.behavior.sample_action(params.task_network.head, values, step.mask, context)
        is_repeat = params.task_network.head.select_value(repeat_counts > 0, action) >= 1
        discounted_reward = self.learner.discount**actor.step_count * step.reward
        return ActorOutput(action), ActorState(
            actor.action_history.append(step, action),
            mode,
            jnp.where(step.first, 0, actor.step_count + 1),
            jnp.where(step.first, 0, actor.discounted_return + discounted_reward),
            ~step.first & (actor.has_repeated | is_repeat),
        )

    def act_greedily(
        self, params: Params, actor: ActorState, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, ActorState]:
        task_mode = jnp.where(params.avoids_repeats, AVOID_REPEATS, GREEDY)
        mode = jnp.int32(EXPLORE) if policy else task_mode
        values, _ = self._compute_values(params, actor.action_history, step, mode)
        action = params.task_network.head.select_greedy_action(values, step.mask)
        history = actor.action_history.append(step, action)
        return GreedyOutput(action, values), actor._replace(action_history=history)

    def update_statistics(
        self, state: LearnerState, actors: ActorState, steps: AgentTimeStep
    ) -> LearnerState:
        is_in_mode = actors.behavior_mode == jnp.array([[GREEDY], [AVOID_REPEATS]])
        has_ended = (steps.last & is_in_mode).astype(float)  # [modes, envs]
        episode_counts = has_ended.sum(-1, keepdims=True)
        totals = has_ended @ jnp.stack([actors.discounted_return, actors.has_repeated], -1)
        means, is_positive = totals / jnp.maximum(episode_counts, 1), steps.reward > 0
        return state._replace(
            bonus=self.bonus.update_statistics(state.bonus, None, steps),
            mode_statistics=state.mode_statistics.add(means, _MODE_HORIZON, episode_counts),
            has_positive_reward=state.has_positive_reward | is_positive.any(),
            positive_reward_rate=state.positive_reward_rate.add(
                is_positive.mean(), _REWARD_RATE_HORIZON, is_positive.size
            ),
        )

    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        params = self.get_policy_params(state)
        task_network, task_loss = self.learner.update_on_task(
            state.task_network, batch, max_abs_return=self.get_max_abs_return()
        )

        # The explorer's reward is 0, so its target is γ clip(max_a (Q + optimism)(x', a), -1, 1).
        one_step = make_transitions(batch.truncate(2), self.explorer_discount)
        optimism = self._compute_optimism(params, one_step.next_observation)
        explorer_network, explorer_loss = self.learner.update(
            state.explorer_network, one_step, 0, bootstrap_offsets=optimism, max_abs_return=1
        )

        transitions = make_transitions(batch, self.learner.discount)
        uncertainties = self._compute_uncertainty(params, transitions.observation)
        head = params.task_network.head
        uncertainty = head.select_value(uncertainties, transitions.action).mean()
        bonus_state, metrics = self.bonus.update_weights(state.bonus, transitions)

        metrics |= task_loss.get_metrics() | explorer_loss.get_metrics("explorer_")
        metrics |= {"uncertainty": uncertainty, "wary": params.avoids_repeats}
        state = state._replace(
            task_network=task_network,
            explorer_network=explorer_network,
            bonus=bonus_state,
            mean_uncertainty=state.mean_uncertainty.add(uncertainty, _UNCERTAINTY_HORIZON),
        )
        priorities = jnp.abs(task_loss.td_error) + jnp.abs(explorer_loss.td_error)
        return UpdateOutput(state, priorities, metrics)

    def _sample_mode(self, params: Params, key: Array) -> Array:
        """The task policy's fraction of episodes is split equally between its two modes."""
        task_fraction = jnp.where(
            params.has_frequent_rewards,
            self.frequent_reward_share,
            jnp.minimum(self.benchmark_share, self.unrewarded_share + params.has_positive_reward),
        )
        return (jax.random.uniform(key) >= task_fraction * jnp.array([0.5, 1])).sum()

    def _compute_values(
        self, params: Params, history: ActionHistory, step: AgentTimeStep, mode: Array
    ) -> tuple[Array, Array]:
        """The values that `mode` maximizes, and each action's repeat count."""
        x = step.observation
        values = jax.lax.cond(
            mode == EXPLORE,
            lambda: params.explorer_network(x) + self._compute_optimism(params, x),
            lambda: params.task_network(x),
        )
        repeat_counts = history.count_repeats(step, params.task_network.head.actions)
        return penalize_repeats(values, repeat_counts * (mode != GREEDY)), repeat_counts

    def _compute_uncertainty(self, params: Params, observation: Observation) -> Array:
        uncertainty = self.bonus.optimism(params.bonus, observation)
        return jnp.zeros(1) if uncertainty is None else uncertainty

    def _compute_optimism(self, params: Params, observation: Observation) -> Array:
        uncertainty = self._compute_uncertainty(params, observation)
        return self.optimism_scale.normalize(uncertainty, params.mean_uncertainty)
