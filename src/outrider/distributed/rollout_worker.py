"""A remote actor: it steps its environments with the agent's `act`, and returns rollouts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.agents.base import AnyAgent
from outrider.envs.base import EnvironmentFactory
from outrider.inference.actor import ActorState, PolicyState
from outrider.inference.time_step_buffer import TimeStepBuffer, unpack_time_steps
from outrider.runtime.compilation import jit
from outrider.runtime.packing import Packed, Packing
from outrider.runtime.precision import use_32_bits
from outrider.runtime.prng import Stream, derive_env_seeds
from outrider.runtime.pytree import get_shapes, map_leaves
from outrider.training.config import RunConfig
from outrider.training.step import Collected, StepCounters, TrainStep

type Leaves = list[np.ndarray]
"""A pytree without its structure, which may hold functions that do not pickle."""


class WorkerState(NamedTuple):
    counters: StepCounters  # of this worker's environments
    actor_leaves: Leaves


class VersionedPolicy(NamedTuple):
    update_count: int
    leaves: Leaves


class Rollout(NamedTuple):
    packed: Packed  # [time, envs], see `RolloutCodec`
    update_count: int  # of the policy that selected the actions
    actor_leaves: Leaves | None  # if requested


class RolloutCodec:
    """Packs the replay item of each step, and only the rest that `update_statistics` reads.

    All of it would be large: an episodic memory, or a stack of frames as floats.
    """

    def __init__(self, step: TrainStep) -> None:
        state = get_shapes(step.init, np.uint32(0))
        collected = get_shapes(step.collect_all, state, step.spec.make_time_step(step.num_envs))
        arguments = collected.actors.agent, collected.preprocessed
        jaxpr = jax.make_jaxpr(step.agent.update_statistics)(state.learner, *arguments).jaxpr
        used_ids = {id(variable) for equation in jaxpr.eqns for variable in equation.invars}
        used_ids |= set(map(id, jaxpr.outvars))
        variables = jaxpr.invars[len(jax.tree.leaves(state.learner)) :]
        is_agent_used, is_step_used = jax.tree.unflatten(
            jax.tree.structure(arguments), [id(variable) in used_ids for variable in variables]
        )
        is_actor_used = map_leaves(lambda _: False, collected.actors)._replace(agent=is_agent_used)
        self._is_sent = map_leaves(lambda _: True, collected)._replace(
            preprocessed=is_step_used, actors=is_actor_used
        )
        self._shapes = map_leaves(lambda x: x.update(shape=x.shape[1:]), collected)
        self._packing: Packing[Collected] = Packing(self._filter_leaves(self._shapes))

    def pack(self, collected: Collected) -> Packed:
        return self._packing.pack(self._filter_leaves(collected))

    def unpack(self, packed: Packed) -> Collected:
        """The leaves that were not sent are zeros."""
        received = self._packing.unpack(packed)
        num_envs = len(received.items.action)

        def fill_leaf(shape: jax.ShapeDtypeStruct, leaf: Array | None) -> Array:
            return jnp.zeros((num_envs, *shape.shape), shape.dtype) if leaf is None else leaf

        return map_leaves(fill_leaf, self._shapes, received)

    def _filter_leaves(self, collected: Collected) -> Collected:
        return map_leaves(lambda is_sent, x: x if is_sent else None, self._is_sent, collected)


class RolloutWorker:
    @use_32_bits()
    def __init__(
        self,
        agent: AnyAgent,
        env_factory: EnvironmentFactory,
        config: RunConfig,
        state: WorkerState,
    ) -> None:
        spec = env_factory.spec
        step = TrainStep(agent, spec, config.num_envs)
        codec, policy_shapes = RolloutCodec(step), step.actor.get_policy_shapes()
        self._counters, self._rollout_length = state.counters, config.chunk_steps
        self._policy_structure = jax.tree.structure(policy_shapes)
        actor_structure = jax.tree.structure(get_shapes(step.actor.init, policy_shapes))
        self._actors = jax.tree.unflatten(actor_structure, map(jnp.array, state.actor_leaves))

        def act(
            actors: ActorState, policy_state: PolicyState, packed: Packed, counters: StepCounters
        ) -> tuple[ActorState, Array, Packed]:
            steps = unpack_time_steps(spec, packed)
            collected = step.collect(policy_state, actors, steps, counters)
            return collected.actors, collected.items.action, codec.pack(collected)

        self._act = jit(act, donate_first=True, has_pixels=spec.has_pixels)
        seed, step_count, env_indices, _ = state.counters
        seeds = derive_env_seeds(int(seed), Stream.ENVIRONMENT, int(step_count), config.num_envs)
        self._seeds = [seeds[index] for index in env_indices.tolist()]
        self._env = env_factory.make_training_env(len(env_indices), config.workers or 0)
        self._buffer = TimeStepBuffer(spec, len(env_indices))
        self._actions: np.ndarray | None = None

    @use_32_bits()
    def __call__(self, policy: VersionedPolicy, step_count: int, include_state: bool) -> Rollout:
        """`step_count` is the whole run's, which the schedules follow."""
        policy_state = jax.tree.unflatten(self._policy_structure, jax.device_put(policy.leaves))
        counters, items = self._counters._replace(step_count=jnp.int32(step_count)), []
        for _ in range(self._rollout_length):
            if self._actions is None:
                self._env.reset(self._seeds, self._buffer.steps)
            else:
                self._env.step(self._actions, self._buffer.steps)
            packed_steps = self._buffer.copy_packed()
            self._actors, actions, item = self._act(
                self._actors, policy_state, packed_steps, counters
            )
            self._actions = np.asarray(actions)
            counters = self._counters = counters._replace(insert_counts=counters.insert_counts + 1)
            items.append(item)
        leaves = [np.array(x) for x in jax.tree.leaves(self._actors)] if include_state else None
        return Rollout(map_leaves(lambda *x: np.stack(x), *items), policy.update_count, leaves)
