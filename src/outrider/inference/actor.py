"""Acting in one environment: the same code for training, evaluation and a loaded policy."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from outrider.agents.base import ActorOutput, AnyAgent, GreedyOutput
from outrider.exploration.behavior import ActorContext
from outrider.networks.downscaling import downscale_spec, downscale_step
from outrider.networks.preprocessing import AgentTimeStep, NormalizerState, Preprocessor
from outrider.networks.q_network import CoreStates, init_cores, step_cores
from outrider.runtime.pytree import PyTree, get_shapes, index_tree, map_leaves, repeat_tree
from outrider.specs import EnvironmentSpec, RawTimeStep


class PolicyState(NamedTuple):
    """All that acting needs from the learner. It is the content of a policy file."""

    params: PyTree
    normalizer: NormalizerState


class ActorState(NamedTuple):
    recent_steps: RawTimeStep | None  # the earlier frames of the stack
    cores: CoreStates | None
    agent: PyTree
    previous_action: Array | None = None  # for `Observation.previous_action`


@dataclass(frozen=True)
class Actor:
    """Adds preprocessing, frame stacking and recurrent cores to an agent's acting functions."""

    agent: AnyAgent
    spec: EnvironmentSpec

    @property
    def agent_spec(self) -> EnvironmentSpec:
        """The spec of the time steps that the agent stores and reads."""
        return downscale_spec(replace(self.spec, info_keys=()), self.agent.preprocessing.image_size)

    @property
    def preprocessor(self) -> Preprocessor:
        return self.agent.make_preprocessor(self.agent_spec)

    def get_policy_shapes(self) -> PolicyState:
        def init_policy() -> PolicyState:
            state = self.agent.init(self.agent_spec, jax.random.key(0))
            return PolicyState(self.agent.get_policy_params(state), self.preprocessor.init())

        return get_shapes(init_policy)

    def init(self, policy_state: PolicyState) -> ActorState:
        params, context_length = policy_state.params, self.agent.preprocessing.frames - 1
        recent_steps = jax.tree.map(jnp.asarray, self.agent_spec.make_time_step(context_length))
        action = jnp.asarray(self.spec.actions.make_zeros())
        return ActorState(
            recent_steps if context_length else None,
            init_cores(params, action),
            self.agent.init_actor(params),
            action if self.preprocessor.has_symbols else None,
        )

    def act(
        self, policy_state: PolicyState, state: ActorState, step: RawTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, AgentTimeStep, ActorState]:
        """The behavior policy's output and the preprocessed time step, for a downscaled `step`."""
        # The statistics are updated only after acting, and the first reward needs a unit too.
        normalizer = self.preprocessor.include_reward(policy_state.normalizer, step.reward)
        params, preprocessed, next_state = self._observe_step(
            policy_state._replace(normalizer=normalizer), state, step
        )
        output, agent_state = self.agent.act(params, state.agent, preprocessed, context)
        if state.cores:
            output = output._replace(recurrent_state=state.cores)
        return output, preprocessed, _record_action(next_state, output.action, agent_state)

    def act_greedily(
        self,
        policy_state: PolicyState,
        state: ActorState,
        step: RawTimeStep,
        policy: int,
        key: Array,
    ) -> tuple[GreedyOutput, ActorState]:
        """The values are in the units of the environment's rewards."""
        step = downscale_step(self.agent_spec, step)
        params, preprocessed, next_state = self._observe_step(policy_state, state, step)
        (action, values), agent_state = self.agent.act_greedily(
            params, state.agent, preprocessed, policy, key
        )
        if policy == 0:  # an explorer's values include its bonus, and only rank the actions
            transform = self.preprocessor.get_value_transform(policy_state.normalizer)
            values = self.agent.learner.restore_action_gaps(
                self.spec.actions, transform.decode(values), step.mask
            )
        values *= self.preprocessor.get_reward_unit(policy_state.normalizer)
        return GreedyOutput(action, values), _record_action(next_state, action, agent_state)

    def _observe_step(
        self, policy_state: PolicyState, state: ActorState, step: RawTimeStep
    ) -> tuple[PyTree, AgentTimeStep, ActorState]:
        """The agent's params and input for `step`, and `state` with `step` included."""
        params, stack = policy_state.params, repeat_tree(step, 1)
        if state.recent_steps:
            stack = map_leaves(lambda *pair: jnp.concatenate(pair), state.recent_steps, stack)
            state = state._replace(recent_steps=index_tree(stack, slice(1, None)))
        preprocessed = index_tree(self.preprocessor(policy_state.normalizer, stack), 0)
        observation = preprocessed.observation._replace(previous_action=state.previous_action)
        preprocessed = preprocessed._replace(observation=observation)
        if state.cores:
            params, lstm_states = step_cores(params, state.cores, preprocessed)
            state = state._replace(cores=state.cores._replace(by_network=lstm_states))
        return params, preprocessed, state


def _record_action(state: ActorState, action: Array, agent_state: PyTree) -> ActorState:
    cores = state.cores and state.cores._replace(previous_action=action)
    previous_action = None if state.previous_action is None else action
    return ActorState(state.recent_steps, cores, agent_state, previous_action)
