"""A greedy policy that Python calls at each step, for one or more environments."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.inference.actor import Actor, ActorState, PolicyState
from outrider.inference.time_step_buffer import TimeStepBuffer, unpack_time_steps
from outrider.runtime.compilation import jit
from outrider.runtime.cpu import force_synchronous_dispatch
from outrider.runtime.packing import Packed, Packing
from outrider.runtime.precision import use_32_bits
from outrider.runtime.prng import Stream, derive_key
from outrider.runtime.pytree import PyTree, copy_to_host, get_shapes, repeat_tree

_MAX_PACKED_SIZE = 8_192  # copying a larger array costs more than passing it separately

type _Buffers = tuple[PyTree, ...]  # a `Packed` as a plain tuple, which JAX flattens faster


class _RunnerState(NamedTuple):
    actions: Array  # first, so that they are the first words of the packed state
    actors: ActorState
    seed: Array
    step_count: Array


class _CompiledPolicy:
    """A call costs more than a small network, so each has few buffers and one result."""

    def __init__(self, actor: Actor, policy: int, num_envs: int) -> None:
        def init_state(policy_state: PolicyState, seed: np.uint32) -> _RunnerState:
            actions = jnp.asarray(actor.spec.actions.make_zeros(num_envs))
            actors = repeat_tree(actor.init(policy_state), num_envs)
            return _RunnerState(actions, actors, jnp.asarray(seed), jnp.int32(0))

        policy_shapes = actor.get_policy_shapes()
        self.policy_packing: Packing[PolicyState] = Packing(policy_shapes, _MAX_PACKED_SIZE)
        state_shapes = get_shapes(init_state, policy_shapes, np.uint32(0))
        state_packing: Packing[_RunnerState] = Packing(
            state_shapes, max(_MAX_PACKED_SIZE, state_shapes.actions.size)
        )

        def init_buffers(packed_policy: Packed, seed: np.uint32) -> _Buffers:
            policy_state = self.policy_packing.unpack(packed_policy)
            return tuple(state_packing.pack(init_state(policy_state, seed)))

        def run_step(*buffers: _Buffers) -> tuple[_Buffers, Array]:
            packed_policy, packed_state, packed_steps = (Packed(*x) for x in buffers)
            policy_state = self.policy_packing.unpack(packed_policy)
            _, actors, seed, step_count = state_packing.unpack(packed_state)
            keys = jax.random.split(derive_key(seed, Stream.ACTING, step_count), num_envs)
            (actions, values), actors = jax.vmap(
                lambda state, step, key: actor.act_greedily(policy_state, state, step, policy, key)
            )(actors, unpack_time_steps(actor.spec, packed_steps), keys)
            state = _RunnerState(force_synchronous_dispatch(actions), actors, seed, step_count + 1)
            return tuple(state_packing.pack(state)), values

        self.init = jit(init_buffers)
        self.act = jit(lambda *buffers: run_step(*buffers)[0], has_pixels=actor.spec.has_pixels)
        self.compute_values = jit(lambda *buffers: run_step(*buffers)[1])


_get_compiled_policy = functools.lru_cache(maxsize=16)(_CompiledPolicy)


class PolicyRunner:
    """The caller writes a time step for each environment to `steps`, then calls `act`."""

    @use_32_bits()
    def __init__(
        self, actor: Actor, policy_state: PolicyState, policy: int, num_envs: int, seed: int = 0
    ) -> None:
        self._arguments = actor, policy_state, policy, num_envs
        self._compiled = _get_compiled_policy(actor, policy, num_envs)
        self._action_template = actor.spec.actions.make_zeros(num_envs)
        packed_policy = jax.device_put(self._compiled.policy_packing.pack(policy_state, np))
        buffer = TimeStepBuffer(actor.spec, num_envs)
        self.steps = buffer.steps
        self._policy_buffers, self._step_buffers = tuple(packed_policy), tuple(buffer.packed)
        self._state = self._compiled.init(packed_policy, np.uint32(seed))

    def __reduce__(self) -> tuple[object, ...]:
        return PolicyRunner, self._arguments, {"_state": copy_to_host(self._state)}

    def act(self) -> np.ndarray:
        with jax.enable_x64(False):  # as `use_32_bits`, at a fraction of its cost for each step
            self._state = self._compiled.act(self._policy_buffers, self._state, self._step_buffers)
        template = self._action_template
        return np.asarray(self._state[0])[: template.size].reshape(template.shape)

    @use_32_bits()
    def compute_values(self) -> np.ndarray:
        """[num_envs, actions]. It does not change the state."""
        buffers = self._policy_buffers, self._state, self._step_buffers
        return np.array(self._compiled.compute_values(*buffers))
