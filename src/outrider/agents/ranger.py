"""Ranger: one recurrent network with a value for the task, Q_e, and one for exploring, Q_i.

It has R2D2's replay of sequences, and Agent57's split of the value. Each episode follows
Q_e + β Q_i with its own β, or Q_i alone. Q_i learns from a bonus's reward, as with `Counts`, and
from its optimism about untried actions, as with `Uncertainty`.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.config import setting
from outrider.exploration.action_history import ActionHistory, RepeatPenalty
from outrider.exploration.behavior import ActorContext, AnnealedEpsilonGreedy
from outrider.exploration.bonus import BONUS_TRAINING_STEPS, Bonus, BonusState, BonusWeights
from outrider.exploration.bonuses.uncertainty import OptimismScale
from outrider.exploration.normalization import ActingBonusNormalizer
from outrider.exploration.registry import AutoBonus, parse_bonus, select_bonus
from outrider.exploration.return_comparison import ReturnComparison
from outrider.exploration.stalls import StallCounters, StallRecovery
from outrider.learners.lambda_q_learning import (
    LambdaQLearner,
    SplitValueObjective,
    SplitValueState,
    add_optimism,
)
from outrider.networks.config import NetworkConfig
from outrider.networks.lstm import LSTMState
from outrider.networks.preprocessing import AgentTimeStep, Preprocessor
from outrider.networks.split_value_network import EpisodeSummary, SplitValueNetwork, SummarySizes
from outrider.ops.running_statistics import RunningMean
from outrider.replay.batch import Batch, split_burn_in
from outrider.replay.config import ReplayConfig
from outrider.replay.transitions import make_final_transitions
from outrider.runtime.pytree import PyTree, select_tree
from outrider.specs import EnvironmentSpec

_UNCERTAINTY_HORIZON = 250  # updates
_EPISODIC_NUM_ENVS = 16


class LearnerState(NamedTuple):
    network: SplitValueState
    bonus: BonusState
    bonus_abs_mean: RunningMean
    mean_uncertainty: RunningMean  # of replayed actions
    penalty_effect: ReturnComparison  # of the repeat penalty, which harms on a slippery floor
    explorer_effect: ReturnComparison  # of following Q_i alone


class Params(NamedTuple):
    network: SplitValueNetwork
    bonus: BonusWeights
    mean_uncertainty: Array
    penalizes_repeats: Array  # in the task policy
    explorer_share: Array


class EpisodeMode(NamedTuple):
    weights: Array  # of Q_e and Q_i
    penalizes_repeats: Array


class ActorState(NamedTuple):
    lstm_state: LSTMState
    action_history: ActionHistory
    summary: EpisodeSummary
    bonus: Array  # of the latest step
    bonus_memory: PyTree
    mode: EpisodeMode
    episode_return: Array
    stall_counters: StallCounters


class ActorExtras(NamedTuple):
    summary: EpisodeSummary
    bonus: Array


@dataclass(frozen=True, kw_only=True)
class Ranger(Agent[Params, LearnerState, ActorState]):
    name: str = "ranger"
    network: NetworkConfig = NetworkConfig(hidden=(64,), lstm=16, dueling=True, layer_norm=True)
    learner: LambdaQLearner = LambdaQLearner()
    behavior: AnnealedEpsilonGreedy = AnnealedEpsilonGreedy(epsilon_end=0.02, epsilon_steps=500)
    # A lower importance_start would overweight a rare large reward.
    replay: ReplayConfig = ReplayConfig(
        batch_size=8, learn_every=2, prioritized=True, importance_start=1.0, max_priority_rate=0.01
    )
    bonus_normalizer: ActingBonusNormalizer = ActingBonusNormalizer(bonus_clip=100)
    optimism_scale: OptimismScale = OptimismScale()
    repeats: RepeatPenalty = RepeatPenalty()
    stalls: StallRecovery = StallRecovery()

    bonus: Bonus = setting(AutoBonus(), "the intrinsic reward or optimism", convert=parse_bonus)
    explorer_share: float = setting(
        0.5, "the fraction of episodes that follow Q_i alone", minimum=0, maximum=1
    )
    costly_explorer_ratio: float = setting(
        1.0, "multiplies explorer_share while their return is lower", minimum=0, maximum=1
    )
    bonus_weight: float = setting(0.3, "the largest β of the others", minimum=0, maximum=1e6)
    min_beta_ratio: float = setting(
        1 / 30, "their smallest β, over bonus_weight", exclusive_minimum=0, maximum=1
    )
    task_beta_ratio: float = setting(
        0.0, "β of the task policy, over bonus_weight", minimum=0, maximum=1
    )
    # They predict an episodic bonus. Without one, they only help to memorize noise.
    repeat_inputs: bool = setting(False, "the network reads each action's repeat count")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bonus.check_unused_hooks(self.name, "replay_reward")

    def act(
        self, params: Params, actor: ActorState, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, ActorState]:
        new_mode = self._sample_mode(params, jax.random.fold_in(context.key, 1))
        mode = select_tree(step.first, new_mode, actor.mode)
        bonus, memory = self.bonus.acting_reward(params.bonus, actor.bonus_memory, step)
        counters, head = actor.stall_counters.update(step, bonus), params.network.heads[0]
        is_stalled = self.stalls.should_explore(counters, actor.episode_return)
        step_mode = select_tree(is_stalled, _make_explorer_mode(), mode)
        values, next_actor = self._compute_values(
            params, actor, step, step_mode, is_optimistic=True
        )
        action = self.behavior.sample_action(head, values, step.mask, context)
        if self.stalls.randomize_after:
            random = head.sample_action(values, step.mask, 1, jax.random.fold_in(context.key, 2))
            # A mask may forbid the previous action.
            previous = actor.action_history.actions[-1] if step.mask is None else random
            action = self.stalls.select_action(counters, action, random, previous)
        output = ActorOutput(action, ActorExtras(next_actor.summary, bonus), actor.lstm_state)
        return output, next_actor._replace(
            action_history=actor.action_history.append(step, action),
            bonus=bonus,
            bonus_memory=memory,
            mode=mode,
            stall_counters=counters,
            episode_return=jnp.where(step.first, 0, actor.episode_return + step.reward),
        )

    def act_greedily(
        self, params: Params, actor: ActorState, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, ActorState]:
        task_mode = EpisodeMode(jnp.array([1, self._task_beta]), params.penalizes_repeats)
        mode = _make_explorer_mode() if policy else task_mode
        values, actor = self._compute_values(params, actor, step, mode, is_optimistic=policy > 0)
        action = params.network.heads[0].select_greedy_action(values, step.mask)
        history = actor.action_history.append(step, action)
        return GreedyOutput(action, values), actor._replace(action_history=history)

    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        _, (steps, actions, extras) = split_burn_in(batch.items, 0)
        # The bonus is centered, so that a termination is neither sought nor avoided.
        bonuses, mean_bonus = (
            self.bonus_normalizer.normalize(x, state.bonus_abs_mean, self.learner.explorer_discount)
            for x in (extras.bonus, state.bonus_abs_mean.mean)
        )
        optimism, item_count = jnp.float32(0), BONUS_TRAINING_STEPS
        metrics = {"bonus": state.bonus_abs_mean.mean}
        uncertainties = self.bonus.optimism(state.bonus.weights, steps.observation)
        if uncertainties is not None:
            optimism = self.optimism_scale.normalize(uncertainties, state.mean_uncertainty.mean)
            taken = state.network.online.heads[0].select_value(uncertainties, actions)
            metrics["uncertainty"] = taken.mean(where=~steps.last)
            mean = state.mean_uncertainty.add(metrics["uncertainty"], _UNCERTAINTY_HORIZON)
            # The bonus trains on every action whose value is trained.
            state, item_count = state._replace(mean_uncertainty=mean), len(actions)

        objective = SplitValueObjective(
            bonuses - mean_bonus, optimism, self._task_beta, self.get_max_abs_return()
        )
        network, priorities, learner_metrics = self.learner.update(state.network, batch, objective)
        transitions = make_final_transitions(batch, item_count, self.learner.discount)
        bonus_state, bonus_metrics = self.bonus.update_weights(state.bonus, transitions)
        metrics |= learner_metrics | bonus_metrics
        params = self.get_policy_params(state)
        metrics |= {"wary": params.penalizes_repeats, "explorer_share": params.explorer_share}
        return UpdateOutput(state._replace(network=network, bonus=bonus_state), priorities, metrics)

    def update_statistics(
        self, state: LearnerState, actors: ActorState, steps: AgentTimeStep
    ) -> LearnerState:
        returns, is_explorer = actors.episode_return, actors.mode.weights[:, 0] == 0
        return state._replace(
            bonus=self.bonus.update_statistics(state.bonus, actors.bonus_memory, steps),
            bonus_abs_mean=self.bonus_normalizer.update_mean(state.bonus_abs_mean, actors.bonus),
            penalty_effect=state.penalty_effect.add_episodes(
                returns, actors.mode.penalizes_repeats, steps.last & ~is_explorer
            ),
            explorer_effect=state.explorer_effect.add_episodes(returns, is_explorer, steps.last),
        )

    def _sample_mode(self, params: Params, key: Array) -> EpisodeMode:
        """β is log-uniform. Half of the episodes with one measure the repeat penalty's effect."""
        explorer_draw, beta_draw, penalty_draw = jax.random.uniform(key, (3,))
        beta = self.bonus_weight * self.min_beta_ratio**beta_draw
        task_mode = EpisodeMode(jnp.array([1, beta]), penalty_draw < 0.5)
        return select_tree(explorer_draw < params.explorer_share, _make_explorer_mode(), task_mode)

    def _compute_values(
        self,
        params: Params,
        actor: ActorState,
        step: AgentTimeStep,
        mode: EpisodeMode,
        *,
        is_optimistic: bool,
    ) -> tuple[Array, ActorState]:
        """The values that `mode` maximizes, and the actor after `step`."""
        network, history = params.network, actor.action_history
        repeat_counts = history.count_repeats(step, network.heads[0].actions)
        summary = actor.summary.update(step, history.actions[-1], repeat_counts)
        (task_values, intrinsic_values), lstm_state = network.step(step, summary, actor.lstm_state)
        uncertainties = self.bonus.optimism(params.bonus, step.observation)
        if is_optimistic and uncertainties is not None:
            optimism = self.optimism_scale.normalize(uncertainties, params.mean_uncertainty)
            intrinsic_values = add_optimism(intrinsic_values, optimism)
        values = mode.weights[0] * task_values + mode.weights[1] * intrinsic_values
        values = self.repeats.apply(values, repeat_counts * mode.penalizes_repeats)
        return values, actor._replace(lstm_state=lstm_state, summary=summary)

    @property
    def _task_beta(self) -> float:
        return self.task_beta_ratio * self.bonus_weight

    @property
    def policies(self) -> tuple[str, ...]:
        return ("task", "explorer")

    def make_preprocessor(self, spec: EnvironmentSpec) -> Preprocessor:
        # Otherwise the errors in learning a constant step cost would outweigh the bonus.
        discount = self.learner.discount
        return replace(
            super().make_preprocessor(spec),
            centers_pixels=True,
            centering_discount=discount if discount < 1 else None,
        )

    def get_default_num_envs(self, spec: EnvironmentSpec) -> int:
        return _EPISODIC_NUM_ENVS if self.has_episodic_defaults(spec) else 1

    def has_episodic_defaults(self, spec: EnvironmentSpec) -> bool:
        """Whether to use the defaults for a reward while acting. `bonus=none` has `auto`'s."""
        bonus = AutoBonus() if type(self.bonus) is Bonus else self.bonus
        return select_bonus(bonus, spec).defines_hook("acting_reward")

    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState:
        network_key, bonus_key = jax.random.split(key)
        sizes = SummarySizes.create(
            spec,
            has_repeats=self.repeat_inputs,
            has_symbols=self.make_preprocessor(spec).has_symbols,
        )
        network = self.network.build_split_value(
            spec, self.preprocessing.frames, network_key, sizes
        )
        return LearnerState(
            self.init_network_state(network),
            self.bonus.init_state(spec, bonus_key),
            RunningMean.create_empty(),
            RunningMean.create_empty(),
            ReturnComparison.create_empty(),
            ReturnComparison.create_empty(),
        )

    def get_policy_params(self, state: LearnerState) -> Params:
        ratio = jnp.where(state.explorer_effect.is_harmful(), self.costly_explorer_ratio, 1.0)
        return Params(
            state.network.online,
            state.bonus.weights,
            state.mean_uncertainty.mean,
            penalizes_repeats=~state.penalty_effect.is_harmful(),
            explorer_share=jnp.float32(self.explorer_share) * ratio,
        )

    def init_actor(self, params: Params) -> ActorState:
        return ActorState(
            params.network.core.init_state(),
            ActionHistory.create_empty(self.repeats.trail, params.network.heads[0].actions),
            params.network.init_summary(),
            bonus=jnp.float32(0),
            bonus_memory=self.bonus.init_memory(params.bonus),
            mode=_make_explorer_mode(),
            episode_return=jnp.float32(0),
            stall_counters=StallCounters.create_empty(),
        )


def _make_explorer_mode() -> EpisodeMode:
    return EpisodeMode(jnp.array([0.0, 1.0]), jnp.bool_(True))
