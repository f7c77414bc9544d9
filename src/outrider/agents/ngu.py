"""Never Give Up (Badia et al. 2020).

An intrinsic reward measures novelty within the episode, modulated by novelty over all episodes.
One recurrent network learns a family of policies, from purely exploitative to exploratory, with
R2D2's replay and learner. Each episode follows one of them.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from outrider.agents import r2d2
from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.agents.policy_family import (
    JointValues,
    PolicyFamily,
    UniformMetaController,
    compute_terminal_values,
)
from outrider.config import setting
from outrider.exploration.behavior import ActorContext, PerEnvEpsilonGreedy
from outrider.exploration.bonus import BONUS_TRAINING_STEPS, Bonus, BonusState, BonusWeights
from outrider.exploration.bonuses.episodic import Episodic
from outrider.exploration.normalization import ActingBonusNormalizer
from outrider.exploration.registry import parse_bonus
from outrider.learners.sequence_q_learning import (
    ActorExtras,
    Objective,
    RecurrentQState,
    SequenceQLearner,
)
from outrider.networks.config import NetworkConfig
from outrider.networks.lstm import LSTMState
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.recurrent_q_network import RecurrentQNetwork
from outrider.ops.running_statistics import RunningMean
from outrider.replay.batch import Batch, split_burn_in
from outrider.replay.config import ReplayConfig
from outrider.replay.transitions import make_final_transitions
from outrider.runtime.pytree import PyTree
from outrider.specs import EnvironmentSpec


class LearnerState(NamedTuple):
    networks: tuple[RecurrentQState, ...]
    bonus: BonusState
    bonus_abs_mean: RunningMean


class Params(NamedTuple):
    networks: tuple[RecurrentQNetwork, ...]
    bonus: BonusWeights


class ActorState(NamedTuple):
    lstm_states: tuple[LSTMState, ...]  # for each network
    previous_action: Array
    bonus: Array  # the intrinsic reward of the latest step
    bonus_memory: PyTree
    policy: Array  # this episode's index in the policy family
    epsilon_fraction: Array
    meta_controller: PyTree


@dataclass(frozen=True, kw_only=True)
class NGU(Agent[Params, LearnerState, ActorState]):
    default_num_envs: ClassVar[int] = 16
    reads_reward: ClassVar[bool] = True
    task_policy_reads_bonus: ClassVar[bool] = True

    name: str = "ngu"
    network: NetworkConfig = r2d2.NETWORK
    learner: SequenceQLearner = SequenceQLearner()
    behavior: PerEnvEpsilonGreedy = PerEnvEpsilonGreedy()
    replay: ReplayConfig = r2d2.REPLAY
    policy_family: PolicyFamily = PolicyFamily()
    value_function: JointValues = JointValues()
    meta_controller: UniformMetaController = UniformMetaController()
    bonus_normalizer: ActingBonusNormalizer = ActingBonusNormalizer()

    bonus: Bonus = setting(Episodic(), "the explorers' intrinsic reward", convert=parse_bonus)
    preset: Literal["cpu", "paper"] = setting("cpu", r2d2.PRESET_HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bonus.check_unused_hooks(self.name, "replay_reward", "optimism")

    def act(
        self, params: Params, actor: ActorState, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, ActorState]:
        # Each episode follows one policy of the family, ε-greedily.
        controller_key = jax.random.fold_in(context.key, 2)
        policy, meta_controller = self.meta_controller.select_policy(
            actor.meta_controller, actor.policy, len(self.policies), step, controller_key
        )
        greedy, next_actor = self.act_greedily(params, actor, step, policy, context.key)
        fraction = self.behavior.update_fraction(actor.epsilon_fraction, step.first, context)
        action, probability = self.behavior.sample_action(
            params.networks[0].head, greedy.values, step.mask, fraction, context.key
        )
        extras = ActorExtras(actor.previous_action, probability, policy, next_actor.bonus)
        return ActorOutput(action, extras, actor.lstm_states), next_actor._replace(
            previous_action=action,
            policy=policy,
            epsilon_fraction=fraction,
            meta_controller=meta_controller,
        )

    def act_greedily(
        self, params: Params, actor: ActorState, step: AgentTimeStep, policy: ArrayLike, key: Array
    ) -> tuple[GreedyOutput, ActorState]:
        # The network reads the observation, the previous action, both rewards and the policy index.
        bonus, memory = self.bonus.acting_reward(params.bonus, actor.bonus_memory, step)
        inputs = r2d2.make_recurrent_inputs(self.preprocessing, step, actor.previous_action, bonus)
        policy, outputs, lstm_states = jnp.asarray(policy), [], []
        for network, lstm_state in zip(params.networks, actor.lstm_states, strict=True):
            embedding, lstm_state = network.step(inputs, lstm_state)
            outputs.append(network.compute_values(embedding, policy[None])[0])
            lstm_states.append(lstm_state)
        reward_weights = self.policy_family.get_reward_weights(policy)
        weights = self.value_function.get_network_weights(reward_weights)
        values = self.learner.combine_outputs(outputs, weights)
        action = params.networks[0].head.select_greedy_action(values, step.mask)
        return GreedyOutput(action, values), actor._replace(
            lstm_states=tuple(lstm_states), previous_action=action, bonus=bonus, bonus_memory=memory
        )

    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        # Train the Q-function of policy i on r + β_i x bonus, with the discount γ_i.
        steps, _, extras = batch.items
        inputs = r2d2.make_recurrent_inputs(
            self.preprocessing, steps, extras.previous_action, extras.bonus
        )
        networks, priorities, metrics = self.learner.update(
            state.networks, batch, inputs, self._make_objective(state, batch)
        )

        # Train the embedding and the RND predictor on the last steps of each sequence.
        transitions = make_final_transitions(batch, BONUS_TRAINING_STEPS, self.learner.discount)
        bonus_state, bonus_metrics = self.bonus.update_weights(state.bonus, transitions)

        metrics |= bonus_metrics | {"bonus": state.bonus_abs_mean.mean}
        state = state._replace(networks=networks, bonus=bonus_state)
        return UpdateOutput(state, priorities, metrics)

    def _make_objective(self, state: LearnerState, batch: Batch) -> Objective:
        _, (steps, _, extras) = split_burn_in(batch.items, self.learner.burn_in)
        family, discount = self.policy_family, self.learner.discount
        policies = family.list_trained_policies(extras.policy)
        weights = family.get_reward_weights(policies)
        discounts = family.get_discounts(policies, discount)
        normalize_bonus = functools.partial(
            self.bonus_normalizer.normalize,
            abs_mean=state.bonus_abs_mean,
            discount=min(discount, family.explorer_discount),
        )
        bonuses = normalize_bonus(extras.bonus)[..., None]
        if family.has_pure_explorer:
            mean_bonus = normalize_bonus(state.bonus_abs_mean.mean)
            terminal_values = compute_terminal_values(mean_bonus, discounts, weights)
            bonuses += (1 - steps.discount[..., None]) * terminal_values
        return Objective(
            policies,
            discounts,
            self.value_function.get_rewards(steps.reward[..., None], bonuses, weights),
            self.value_function.get_network_weights(weights),
        )

    @property
    def policies(self) -> tuple[str, ...]:
        return self.policy_family.list_names()

    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState:
        bonus_key, *keys = jax.random.split(key, 1 + self.value_function.network_count)
        # In a shared head, the other policies' errors would hide a pure explorer's action gaps.
        build_network = functools.partial(
            self.network.build_recurrent,
            reward_count=2,
            policy_count=len(self.policies),
            has_last_policy_head=self.policy_family.has_pure_explorer,
        )
        frames = self.preprocessing.frames
        networks = [self.learner.init_heads(build_network(spec, frames, k)) for k in keys]
        return LearnerState(
            tuple(map(self.init_network_state, self.value_function.init_networks(networks))),
            self.bonus.init_state(spec, bonus_key),
            RunningMean.create_empty(),
        )

    def get_policy_params(self, state: LearnerState) -> Params:
        return Params(tuple(network.online for network in state.networks), state.bonus.weights)

    def init_actor(self, params: Params) -> ActorState:
        return ActorState(
            tuple(network.core.init_state() for network in params.networks),
            previous_action=params.networks[0].init_action(),
            bonus=jnp.float32(0),
            bonus_memory=self.bonus.init_memory(params.bonus),
            policy=jnp.int32(0),
            epsilon_fraction=jnp.float32(0),
            meta_controller=self.meta_controller.init(),
        )

    def update_statistics(
        self, state: LearnerState, actors: ActorState, steps: AgentTimeStep
    ) -> LearnerState:
        return state._replace(
            bonus=self.bonus.update_statistics(state.bonus, actors.bonus_memory, steps),
            bonus_abs_mean=self.bonus_normalizer.update_mean(state.bonus_abs_mean, actors.bonus),
        )
