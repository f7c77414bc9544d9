"""The training step as three pure functions: collect, insert and learn. Drivers schedule them."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.agents.base import ActorOutput, AnyAgent, UpdateOutput
from outrider.errors import UsageError
from outrider.exploration.behavior import ActorContext
from outrider.inference.actor import Actor, ActorState, PolicyState
from outrider.networks.downscaling import downscale_step
from outrider.networks.preprocessing import AgentTimeStep, NormalizerState
from outrider.replay.batch import Batch
from outrider.replay.buffer import RawItem, ReplayBuffer, ReplayItem, ReplayState
from outrider.replay.hindsight import GoalReward, HindsightRelabeler
from outrider.runtime.prng import Stream, derive_key
from outrider.runtime.pytree import (
    PyTree,
    get_shapes,
    index_tree,
    map_leaves,
    map_over_envs,
    repeat_tree,
)
from outrider.specs import EnvironmentSpec, RawTimeStep
from outrider.training.demonstration_replay import (
    DemonstrationReplay,
    Demonstrations,
    DemonstrationState,
)
from outrider.training.metrics import MetricsAccumulator
from outrider.training.sparse_updates import learn_sparsely


class TrainState(NamedTuple):
    seed: Array
    step_count: Array  # completed transitions, over all environments
    update_count: Array
    learner: PyTree
    normalizer: NormalizerState
    actors: ActorState  # [num_envs]
    replay: ReplayState
    metrics: MetricsAccumulator
    demonstrations: DemonstrationState | None = None


class Collected(NamedTuple):
    """The result of acting once in each environment."""

    items: RawItem
    recurrent_states: PyTree
    preprocessed: AgentTimeStep  # the items' time steps
    actors: ActorState  # after acting
    info: Array | None  # see `TimeStep.info`


class StepCounters(NamedTuple):
    """What the random keys and the schedules of some environments are derived from."""

    seed: Array
    step_count: Array  # over all of the run's environments
    env_indices: Array
    insert_counts: Array  # of those environments


class TrainStep:
    def __init__(
        self,
        agent: AnyAgent,
        spec: EnvironmentSpec,
        num_envs: int,
        goal_reward: GoalReward | None = None,
        demonstration_size: int = 0,
    ) -> None:
        self.agent, self.spec, self.num_envs = agent, spec, num_envs
        self.actor = Actor(agent, spec)
        self._agent_spec, self._preprocessor = self.actor.agent_spec, self.actor.preprocessor
        window, config = agent.get_window(), agent.replay
        if config.replay_size < (min_size := num_envs * window.min_capacity):
            raise UsageError(
                f"replay_size={config.replay_size:,} is too small for num_envs={num_envs} and "
                f"samples of {window.length} observations. It must be at least {min_size:,}."
            )
        if config.replay_size < config.batch_size:
            raise UsageError(
                f"batch_size={config.batch_size:,} must be at most "
                f"replay_size={config.replay_size:,}."
            )

        def make_first_item(policy_state: PolicyState) -> tuple[RawItem, PyTree]:
            step = jax.tree.map(jnp.asarray, self._agent_spec.make_time_step())
            context = ActorContext(jax.random.key(0), jnp.int32(0), jnp.int32(0), num_envs)
            output, *_ = self.actor.act(policy_state, self.actor.init(policy_state), step, context)
            return ReplayItem(step, output.action, output.extras), output.recurrent_state

        templates = get_shapes(make_first_item, self.actor.get_policy_shapes())
        exponent = config.priority_exponent if config.prioritized else None
        self.replay_buffer = ReplayBuffer(
            *templates, window, num_envs, config.replay_size, exponent
        )
        self._relabeler = goal_reward and HindsightRelabeler(
            self.replay_buffer, self._agent_spec, goal_reward, config.hindsight_share
        )
        self._demonstrations = (
            DemonstrationReplay(self.actor, templates, demonstration_size)
            if demonstration_size
            else None
        )

    def init(self, seed: np.uint32) -> TrainState:
        learner = self.agent.init(self._agent_spec, derive_key(seed, Stream.WEIGHTS))
        normalizer, zero = self._preprocessor.init(), jnp.int32(0)
        policy_state = PolicyState(self.agent.get_policy_params(learner), normalizer)
        state = TrainState(
            jnp.asarray(seed),
            step_count=zero,
            update_count=zero,
            learner=learner,
            normalizer=normalizer,
            actors=repeat_tree(self.actor.init(policy_state), self.num_envs),
            replay=self.replay_buffer.init(),
            metrics=MetricsAccumulator.create_empty(self.num_envs, []),
            demonstrations=self._demonstrations.init(policy_state)
            if self._demonstrations
            else None,
        )
        metric_names = get_shapes(self._compute_update, state)[0].metrics
        info_count = len(self.spec.info_keys)
        return state._replace(
            metrics=MetricsAccumulator.create_empty(self.num_envs, metric_names, info_count)
        )

    def load_demonstrations(self, state: TrainState, data: Demonstrations) -> TrainState:
        assert self._demonstrations
        loaded, policy = self._demonstrations.load(self.get_policy_state(state), data, state.seed)
        return state._replace(demonstrations=loaded, normalizer=policy.normalizer)

    def get_policy_state(self, state: TrainState) -> PolicyState:
        return PolicyState(self.agent.get_policy_params(state.learner), state.normalizer)

    def __call__(self, state: TrainState, steps: RawTimeStep) -> tuple[TrainState, Array]:
        """Process one time step from each environment, and return the next actions."""
        state, actions = self.act(state, steps)
        return self.learn(state), actions

    def act(self, state: TrainState, steps: RawTimeStep) -> tuple[TrainState, Array]:
        """`collect` and `insert`. The actions do not depend on the `learn` that follows."""
        collected = self.collect_all(state, steps)
        state = self.insert(state._replace(actors=collected.actors), collected)
        return state, collected.items.action

    def record_final_step(self, state: TrainState, steps: RawTimeStep, index: Array) -> TrainState:
        """`act` for the environment `index` alone, whose episode has ended."""
        indices = index[None]
        insert_counts = state.replay.insert_count[indices]
        counters = StepCounters(state.seed, state.step_count, indices, insert_counts)
        actors, steps = index_tree((state.actors, steps), indices)
        collected = self.collect(self.get_policy_state(state), actors, steps, counters)
        actors = map_leaves(lambda x, new: x.at[indices].set(new), state.actors, collected.actors)
        return self.insert(state._replace(actors=actors), collected, indices)

    def collect_all(self, state: TrainState, steps: RawTimeStep) -> Collected:
        env_indices = jnp.arange(self.num_envs)
        counters = StepCounters(
            state.seed, state.step_count, env_indices, state.replay.insert_count
        )
        return self.collect(self.get_policy_state(state), state.actors, steps, counters)

    def collect(
        self,
        policy_state: PolicyState,
        actors: ActorState,
        steps: RawTimeStep,
        counters: StepCounters,
    ) -> Collected:
        def act_in_env(
            actor: ActorState, step: RawTimeStep, env_index: Array, insert_count: Array
        ) -> tuple[ActorOutput, AgentTimeStep, ActorState]:
            key = derive_key(counters.seed, Stream.ACTING, insert_count, env_index)
            context = ActorContext(key, counters.step_count, env_index, self.num_envs)
            return self.actor.act(policy_state, actor, step, context)

        info = steps.info
        steps = map_over_envs(lambda step: downscale_step(self._agent_spec, step), steps)
        outputs, preprocessed, actors = map_over_envs(
            act_in_env, actors, steps, counters.env_indices, counters.insert_counts
        )
        items = ReplayItem(steps, outputs.action, outputs.extras)
        return Collected(items, outputs.recurrent_state, preprocessed, actors, info)

    def insert(
        self, state: TrainState, collected: Collected, env_indices: Array | None = None
    ) -> TrainState:
        """Store one item for each of `env_indices`, by default for every environment."""
        items, recurrent_states, preprocessed, actors, info = collected
        step_count = state.step_count + (~items.step.first).sum()
        is_warmup = state.update_count == 0
        return state._replace(
            step_count=step_count,
            learner=self.agent.update_statistics(state.learner, actors.agent, preprocessed),
            normalizer=self._preprocessor.update(state.normalizer, items.step, is_warmup),
            replay=self.replay_buffer.insert(state.replay, items, recurrent_states, env_indices),
            metrics=state.metrics.add_steps(
                items.step._replace(info=info), step_count, env_indices
            ),
        )

    def get_scheduled_update_count(self, state: TrainState) -> Array:
        """It depends on the total step count, and not on the number of environments."""
        config = self.agent.replay
        update_count = (state.step_count - config.learning_starts) // config.learn_every
        return jnp.where(self.replay_buffer.can_sample(state.replay), update_count, 0)

    def learn(self, state: TrainState) -> TrainState:
        """Run updates until the scheduled count is reached."""
        scheduled_count = self.get_scheduled_update_count(state)
        return jax.lax.while_loop(lambda x: x.update_count < scheduled_count, self.update, state)

    def update(self, state: TrainState) -> TrainState:
        output, indices = self._compute_update(state)
        priorities = output.priorities[: len(indices)]
        replay = self.replay_buffer.update_priorities(
            state.replay, indices, priorities, self.agent.replay.max_priority_rate
        )
        if self._demonstrations and state.demonstrations:
            arguments = state.demonstrations, self.get_policy_state(state), state.seed
            state = state._replace(demonstrations=self._demonstrations.refresh_item(*arguments))
        return state._replace(
            update_count=state.update_count + 1,
            learner=output.state,
            replay=replay,
            metrics=state.metrics.add_update(output.metrics),
        )

    def truncate_episodes(self, state: TrainState, env_indices: np.ndarray) -> TrainState:
        """For environments whose state has been lost."""
        replay = self.replay_buffer.truncate_episodes(state.replay, jnp.asarray(env_indices))
        return state._replace(replay=replay)

    def _compute_update(self, state: TrainState) -> tuple[UpdateOutput[PyTree], Array]:
        """Also returns the indices of the sampled windows."""
        agent, buffer = self.agent, self.replay_buffer
        derive_update_key = functools.partial(
            derive_key, state.seed, Stream.LEARNING, state.update_count
        )
        importance_exponent = agent.replay.compute_importance_exponent(state.step_count)
        demonstration_count = self._demonstrations.sample_count if self._demonstrations else 0
        sample_count = max(1, agent.replay.batch_size - demonstration_count)
        sample = buffer.sample(
            state.replay, derive_update_key(0), sample_count, importance_exponent
        )
        if self._relabeler:
            relabeled = self._relabeler.relabel(state.replay, sample, derive_update_key(2))
            sample = sample._replace(items=relabeled)
        if self._demonstrations and state.demonstrations:
            key = derive_update_key(3)
            sample = self._demonstrations.extend_sample(state.demonstrations, sample, key)
        steps = jax.vmap(lambda x: self._preprocessor(state.normalizer, x))(sample.items.step)
        _, actions, extras = index_tree(sample.items, np.s_[:, buffer.window.context :])
        transform = self._preprocessor.get_value_transform(state.normalizer)
        items = ReplayItem(steps, actions, extras)
        batch = Batch(items, sample.recurrent_state, sample.weights, transform)
        if demonstration_count:
            batch = batch._replace(is_demonstration=jnp.arange(len(actions)) >= sample_count)
        learn_key = derive_update_key(1)
        if agent.learner.sparse_updates:
            return learn_sparsely(agent, self.spec, state.learner, batch, learn_key), sample.indices
        return agent.learn_from_windows(state.learner, batch, learn_key), sample.indices
