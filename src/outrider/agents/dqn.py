"""Double DQN (van Hasselt et al. 2016)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.exploration.behavior import ActorContext, AnnealedEpsilonGreedy
from outrider.learners.q_learning import QLearner, QState
from outrider.networks.preprocessing import AgentTimeStep
from outrider.networks.q_network import QNetwork
from outrider.replay.batch import Batch
from outrider.specs import EnvironmentSpec


@dataclass(frozen=True, kw_only=True)
class DQN(Agent[QNetwork, QState, None]):
    """One Q-network, and no actor state."""

    name: str = "ddqn"
    learner: QLearner = QLearner()
    behavior: AnnealedEpsilonGreedy = AnnealedEpsilonGreedy()

    def init(self, spec: EnvironmentSpec, key: Array) -> QState:
        return self.init_q_network(spec, key)

    def get_policy_params(self, state: QState) -> QNetwork:
        return state.online

    def init_actor(self, params: QNetwork) -> None:
        return None

    def act(
        self, params: QNetwork, actor: None, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, None]:
        values = params(step.observation, self.network.get_training_noise_key(context.key))
        action = self.behavior.sample_action(params.head, values, step.mask, context)
        return ActorOutput(action), actor

    def act_greedily(
        self, params: QNetwork, actor: None, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, None]:
        values = params(step.observation, self.network.get_evaluation_noise_key(key))
        return GreedyOutput(params.head.select_greedy_action(values, step.mask), values), actor

    def learn(self, state: QState, batch: Batch, key: Array) -> UpdateOutput[QState]:
        state, loss = self.learner.update_on_task(state, batch, noise_key=key)
        return UpdateOutput(state, jnp.abs(loss.td_error), loss.get_metrics())
