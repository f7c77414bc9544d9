"""Bootstrapped DQN with randomized prior functions (Osband et al. 2016, 2018)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.config import setting
from outrider.exploration.behavior import GREEDY_BEHAVIOR, ActorContext, AnnealedEpsilonGreedy
from outrider.learners.q_learning import LossOutput, QLearner, QState
from outrider.networks.config import NetworkConfig
from outrider.networks.lstm import LSTMState
from outrider.networks.preprocessing import AgentTimeStep, Observation, PreprocessingConfig
from outrider.networks.q_network import QNetwork
from outrider.replay.batch import Batch
from outrider.replay.config import ReplayConfig
from outrider.specs import EnvironmentSpec


class LearnerState(NamedTuple):
    members: QState  # [members]
    priors: QNetwork  # [members], never trained


class Params(NamedTuple):
    members: QNetwork  # [members]
    priors: QNetwork


@dataclass(frozen=True, kw_only=True)
class BootstrappedDQN(Agent[Params, LearnerState, Array]):
    """Its actor state is the index of the member that acts in this episode."""

    name: str = "boot"
    network: NetworkConfig = NetworkConfig(hidden=(50, 50))
    # At bsuite's target_period of 4, the values diverge on CartPole.
    learner: QLearner = QLearner(target_period=25, double=False, n_step=1)
    behavior: AnnealedEpsilonGreedy = GREEDY_BEHAVIOR
    replay: ReplayConfig = ReplayConfig(batch_size=128, learning_starts=128)
    # Normalized to 1, a small step penalty would outweigh the priors until a reward is found.
    preprocessing: PreprocessingConfig = PreprocessingConfig(min_reward_unit=1.0)

    members: int = setting(20, "networks in the ensemble", minimum=1, maximum=1_024)
    prior_scale: float = setting(2.0, "the weight of each member's prior network", minimum=0)
    mask_share: float = setting(
        1.0, "the probability that a member trains on a transition", exclusive_minimum=0, maximum=1
    )

    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState:
        member_keys, prior_keys = jax.random.split(key, (2, self.members))
        members = jax.vmap(lambda k: self.init_q_network(spec, k))(member_keys)
        priors = jax.vmap(lambda k: self.init_q_network(spec, k, "prior").online)(prior_keys)
        return LearnerState(members, priors)

    def get_policy_params(self, state: LearnerState) -> Params:
        return Params(state.members.online, state.priors)

    def init_actor(self, params: Params) -> Array:
        return jnp.zeros((), jnp.int32)

    def act(
        self, params: Params, actor: Array, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, Array]:
        member_key, mask_key = jax.random.split(jax.random.fold_in(context.key, 1))
        member = jnp.where(step.first, jax.random.randint(member_key, (), 0, self.members), actor)
        values = self._compute_member_values(params, step.observation)[member]
        action = self.behavior.sample_action(params.members.head, values, step.mask, context)
        if self.mask_share == 1:
            return ActorOutput(action), member
        bootstrap_mask = jax.random.bernoulli(mask_key, self.mask_share, (self.members,))
        return ActorOutput(action, extras=bootstrap_mask), member

    def act_greedily(
        self, params: Params, actor: Array, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, Array]:
        values = self._compute_member_values(params, step.observation).mean(0)
        action = params.members.head.select_greedy_action(values, step.mask)
        return GreedyOutput(action, values), actor

    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        def update_member(
            member: QState, prior: QNetwork, mask: Array | None, core_states: dict[str, LSTMState]
        ) -> tuple[QState, LossOutput]:
            history = batch.history and batch.history._replace(initial_states=core_states)
            weights = batch.weights if mask is None else batch.weights * mask
            bound_prior = prior.bind(history)
            return self.learner.update_on_task(
                member,
                batch._replace(weights=weights, history=history),
                prior=lambda observation: self.prior_scale * bound_prior(observation),
            )

        masks = None if batch.items.extras is None else batch.items.extras[:, 0].T
        core_states = batch.history.initial_states if batch.history else {}  # [sequences, members]
        members, losses = jax.vmap(update_member, (0, 0, 0, 1))(*state, masks, core_states)
        metrics = {name: values.mean() for name, values in losses.get_metrics().items()}
        priorities = jnp.abs(losses.td_error).mean(0)
        return UpdateOutput(state._replace(members=members), priorities, metrics)

    def _compute_member_values(self, params: Params, observation: Observation) -> Array:
        def add_prior(member: QNetwork, prior: QNetwork) -> Array:
            return member(observation) + self.prior_scale * prior(observation)

        return jax.vmap(add_prior)(*params)
