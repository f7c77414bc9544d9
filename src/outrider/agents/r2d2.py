"""R2D2: recurrent experience replay (Kapturowski et al. 2019)."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, Agent, GreedyOutput, UpdateOutput
from outrider.config import setting
from outrider.exploration.behavior import ActorContext, PerEnvEpsilonGreedy
from outrider.learners.sequence_q_learning import (
    ActorExtras,
    Objective,
    RecurrentQState,
    SequenceQLearner,
)
from outrider.networks.config import NetworkConfig
from outrider.networks.lstm import LSTMState
from outrider.networks.preprocessing import AgentTimeStep, PreprocessingConfig
from outrider.networks.recurrent_q_network import RecurrentInputs, RecurrentQNetwork
from outrider.ops.value_transforms import signed_hyperbolic
from outrider.replay.batch import Batch, split_burn_in
from outrider.replay.config import ReplayConfig
from outrider.specs import EnvironmentSpec

# NGU builds on these defaults too.
NETWORK = NetworkConfig(hidden=(64,), lstm=64, dueling=True, layer_norm=True)
REPLAY = ReplayConfig(
    batch_size=16,
    learn_every=8,
    learning_starts=1_000,
    prioritized=True,
    priority_exponent=0.9,
    importance_start=0.6,
    importance_end=0.6,
)
PRESET_HELP = "the defaults to start from; those shown here are cpu's"

type Params = RecurrentQNetwork
type LearnerState = RecurrentQState


class ActorState(NamedTuple):
    lstm_state: LSTMState
    previous_action: Array
    epsilon_fraction: Array


def make_recurrent_inputs(
    preprocessing: PreprocessingConfig,
    step: AgentTimeStep,
    previous_action: Array,
    bonus: Array | None = None,
) -> RecurrentInputs:
    """The rewards are compressed, since they are unbounded inputs."""
    reward = jnp.arcsinh(step.reward) if preprocessing.rewards == "robust" else step.reward
    rewards = [signed_hyperbolic(reward)] + ([] if bonus is None else [jnp.arcsinh(bonus) / 2])
    features = step.observation.scaled
    return RecurrentInputs(features, previous_action, jnp.stack(rewards, -1), step.first)


@dataclass(frozen=True, kw_only=True)
class R2D2(Agent[Params, LearnerState, ActorState]):
    default_num_envs: ClassVar[int] = 16
    reads_reward: ClassVar[bool] = True

    name: str = "r2d2"
    network: NetworkConfig = NETWORK
    learner: SequenceQLearner = SequenceQLearner()
    behavior: PerEnvEpsilonGreedy = PerEnvEpsilonGreedy()
    replay: ReplayConfig = REPLAY

    preset: Literal["cpu", "paper"] = setting("cpu", PRESET_HELP)

    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState:
        network = self.network.build_recurrent(spec, self.preprocessing.frames, key, reward_count=1)
        return self.init_network_state(self.learner.init_heads(network))

    def get_policy_params(self, state: LearnerState) -> Params:
        return state.online

    def init_actor(self, params: Params) -> ActorState:
        return ActorState(params.core.init_state(), params.init_action(), jnp.float32(0))

    def act(
        self, params: Params, actor: ActorState, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, ActorState]:
        greedy, next_actor = self.act_greedily(params, actor, step, 0, context.key)
        fraction = self.behavior.update_fraction(actor.epsilon_fraction, step.first, context)
        action, probability = self.behavior.sample_action(
            params.head, greedy.values, step.mask, fraction, context.key
        )
        extras = ActorExtras(actor.previous_action, probability)
        output = ActorOutput(action, extras, recurrent_state=(actor.lstm_state,))
        return output, ActorState(next_actor.lstm_state, action, fraction)

    def act_greedily(
        self, params: Params, actor: ActorState, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, ActorState]:
        inputs = make_recurrent_inputs(self.preprocessing, step, actor.previous_action)
        embedding, lstm_state = params.step(inputs, actor.lstm_state)
        outputs = params.compute_values(embedding, jnp.zeros(1, int))[0]
        values = self.learner.combine_outputs([outputs], (1.0,))
        action = params.head.select_greedy_action(values, step.mask)
        return GreedyOutput(action, values), ActorState(lstm_state, action, actor.epsilon_fraction)

    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        steps, _, extras = batch.items
        inputs = make_recurrent_inputs(self.preprocessing, steps, extras.previous_action)
        _, rewards = split_burn_in(steps.reward[..., None], self.learner.burn_in)
        discounts = jnp.full_like(rewards, self.learner.discount)
        objective = Objective(jnp.zeros_like(rewards, int), discounts, (rewards,), (1.0,))
        (state,), priorities, metrics = self.learner.update((state,), batch, inputs, objective)
        return UpdateOutput(state, priorities, metrics)
