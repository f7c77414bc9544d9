"""The adapter for a `CompiledEnv`."""

import contextlib
import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from outrider.config import Settings, parse_count
from outrider.envs.adapters.gymnasium_view import GymnasiumView
from outrider.envs.adapters.named_wrappers import reject_wrappers
from outrider.envs.base import EnvironmentFactory, EnvState
from outrider.envs.compiled import CompiledEnv
from outrider.envs.goals import get_compiled_goal_reward
from outrider.envs.masks import detect_mask, flatten_mask, get_mask
from outrider.envs.spaces import GymEnv, GymSpace, SpaceConfig, make_environment_spec
from outrider.envs.validation import InvalidValueError, differs_by_singleton_axes
from outrider.envs.vector import make_fault_error
from outrider.errors import EnvironmentFaultError, UsageError
from outrider.runtime.pytree import PyTree, get_shapes, map_leaves, select_tree
from outrider.specs import EnvironmentSpec, ObservationSpec, RawTimeStep, TimeStep
from outrider.storage.arrays import flatten_with_names


def open_compiled_env(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """Matches a subclass or an instance of `CompiledEnv`."""
    if isinstance(env, type) and issubclass(env, CompiledEnv):
        try:
            env = env(**kwargs)
        except TypeError as error:
            raise UsageError(f"The environment could not be constructed: {error}.") from error
    elif isinstance(env, CompiledEnv) and kwargs:
        raise UsageError("env_kwargs cannot change an environment that is already constructed.")
    return CompiledEnvFactory(env, space_config) if isinstance(env, CompiledEnv) else None


@dataclass(frozen=True)
class AutoresetJaxEnv:
    """The `JaxEnv` of a `CompiledEnv`, with its time limit applied."""

    env: CompiledEnv = field(compare=False)
    spec: EnvironmentSpec
    cache_key: Hashable = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "cache_key", self.cache_key or _make_cache_key(self.env))

    @property
    def observation_space(self) -> GymSpace:
        return self.env.observation_space

    def reset(self, keys: Array) -> EnvState:
        return jax.vmap(self.reset_unbatched)(keys)

    def step(self, env_state: EnvState, actions: Array, keys: Array) -> EnvState:
        has_ended = env_state.time_step.last
        stepped = jax.vmap(self.step_unbatched)(env_state, actions, keys)
        # A reset may be expensive, so none is computed until an episode has ended.
        next_state: EnvState = jax.lax.cond(
            has_ended.any(),
            lambda: jax.vmap(select_tree)(has_ended, self.reset(keys), stepped),
            # Both branches need the same dtypes, and `env.step` may have returned narrower ones.
            lambda: map_leaves(lambda new, old: new.astype(old.dtype), stepped, env_state),
        )
        return next_state

    def compute_coverage(self, env_state: EnvState) -> Array | None:
        num_envs = len(env_state.step_count)  # the state may have no leaf to infer it from
        coverage = jax.vmap(self.env.coverage, axis_size=num_envs)(env_state.state)
        return None if coverage is None else coverage.astype(jnp.float32)

    def reset_unbatched(self, key: Array) -> EnvState:
        state, observation = self.env.reset(key)
        time_step = self._make_time_step(state, observation, 0, False, first=True, last=False)
        return EnvState(map_leaves(jnp.asarray, state), jnp.int32(0), time_step)

    def step_unbatched(self, env_state: EnvState, action: Array, key: Array) -> EnvState:
        """Does not reset after the end of an episode."""
        env_action = self.spec.actions.decode_traced(action)
        state, observation, reward, terminated = self.env.step(env_state.state, env_action, key)
        step_count = env_state.step_count + 1
        truncated = self.env.is_truncated(state) | (step_count >= self.env.max_steps)
        last = jnp.logical_or(terminated, truncated)
        step = self._make_time_step(state, observation, reward, terminated, first=False, last=last)
        return EnvState(state, step_count, step)

    def _make_time_step(
        self,
        state: PyTree,
        observation: PyTree,
        reward: ArrayLike,
        terminated: ArrayLike,
        *,
        first: bool,
        last: ArrayLike,
    ) -> RawTimeStep:
        mask = None
        if self.spec.has_mask:
            info = {"action_mask": self.env.action_mask(state)}
            raw_mask = get_mask(self.spec.mask_source, observation, info)
            mask = flatten_mask(raw_mask, self.spec.actions, self.spec.mask_layout, jnp)
            if mask is None:
                raise InvalidValueError(f"action_mask does not fit {self.env.action_space}")
        keys, scalars = self.spec.info_keys, self.env.get_info(state)
        return TimeStep(
            tuple(_extract_leaf(part, observation) for part in self.spec.parts),
            jnp.asarray(reward, jnp.float32),
            jnp.where(terminated, jnp.float32(0), jnp.float32(1)),
            jnp.bool_(first),
            jnp.asarray(last, bool),
            None if mask is None else mask.astype(bool),
            jnp.stack([jnp.float32(scalars[key]).reshape(()) for key in keys]) if keys else None,
        )


class CompiledEnvFactory(EnvironmentFactory):
    """Traces `env` on construction, so that an error in it is reported before training."""

    compiled_env: CompiledEnv

    def __init__(
        self, env: CompiledEnv, space_config: SpaceConfig, cache_key: Hashable = None
    ) -> None:
        reject_wrappers(space_config, "a compiled environment")
        for name in ("observation_space", "action_space", "max_steps"):
            if not hasattr(env, name):
                raise UsageError(f"{type(env).__name__} is a CompiledEnv, so it must set {name}.")
        self.compiled_env, self.solved_return = env, env.solved_return
        self.max_steps = parse_count("max_steps", env.max_steps)
        self.can_render = type(env).render is not CompiledEnv.render
        self.spec = make_environment_spec(env.observation_space, env.action_space, space_config)
        try:
            initial_state, next_state, coverage = get_shapes(lambda: self._probe_env(space_config))
        except Exception as error:
            message = f"The compiled environment cannot be traced: {make_fault_error(error, 'it')}"
            raise EnvironmentFaultError(message) from error
        if missing_keys := [key for key in space_config.log_info if key not in self.spec.info_keys]:
            raise UsageError(
                f"log_info has {missing_keys[0]!r}, which this compiled environment's "
                "get_info(state) does not return."
            )
        flatten_with_names(initial_state)  # raises if the state cannot be saved
        _check_output_shapes(self.spec, next_state.time_step, coverage)
        _check_same_types(initial_state, next_state)
        self.has_coverage = coverage is not None
        self.jax_env = AutoresetJaxEnv(env, self.spec, cache_key)
        self.goal_reward = get_compiled_goal_reward(env, self.spec)
        eval_env = env.for_evaluation()
        if not isinstance(eval_env, CompiledEnv) or any(
            getattr(eval_env, name, None) != getattr(env, name)
            for name in ("observation_space", "action_space")
        ):
            raise EnvironmentFaultError(
                "for_evaluation() must return a CompiledEnv with the same spaces as self."
            )
        is_same_env = eval_env is env
        self.eval_jax_env = self.jax_env if is_same_env else AutoresetJaxEnv(eval_env, self.spec)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"goal_reward": None}  # only the learner needs it

    def make(self, render: bool = False) -> GymEnv:
        return GymnasiumView(self.compiled_env, "rgb_array" if render else None)

    def _probe_env(self, space_config: SpaceConfig) -> tuple[EnvState, EnvState, Array | None]:
        """Complete `spec`. Returns the states after a reset and a step, and the coverage."""
        env, key = self.compiled_env, jax.random.key(0)
        state, observation = env.reset(key)
        mask = env.action_mask(state)
        if mask is not None and space_config.mask_layout == "auto":
            # `action_mask` is documented to have one flag for each combination.
            space_config = dataclasses.replace(space_config, mask_layout="combinations")
        self.spec = detect_mask(
            self.spec, space_config, lambda x: get_mask(x, observation, {"action_mask": mask})
        )
        info_keys = tuple(key for key in self.spec.info_keys if key in env.get_info(state))
        self.spec = dataclasses.replace(self.spec, info_keys=info_keys)
        jax_env = AutoresetJaxEnv(env, self.spec)
        initial_state = jax_env.reset_unbatched(key)
        stepped = jax_env.step_unbatched(
            initial_state, jnp.asarray(self.spec.actions.make_zeros()), key
        )
        # The selection promotes dtypes as `AutoresetJaxEnv.step` does.
        next_state = select_tree(initial_state.time_step.last, initial_state, stepped)
        return initial_state, next_state, env.coverage(initial_state.state)


def _make_cache_key(env: CompiledEnv) -> Hashable:
    """Equal frozen dataclasses have one key. Any other `env` may be mutated, so its key is new."""
    dataclass_params = vars(type(env)).get("__dataclass_params__")
    if dataclass_params and dataclass_params.frozen:
        with contextlib.suppress(TypeError):
            hash(env)
            return env
    return object()


def _extract_leaf(part: ObservationSpec, observation: PyTree) -> Array:
    leaf = jnp.asarray(part.get_leaf(observation))
    return leaf.reshape(part.shape) if differs_by_singleton_axes(leaf.shape, part.shape) else leaf


def _check_output_shapes(spec: EnvironmentSpec, step: RawTimeStep, coverage: Array | None) -> None:
    pairs = zip(spec.parts, step.observation, strict=True)
    shapes = [(part.name, leaf.shape, part.shape) for part, leaf in pairs]
    shapes += [("reward", step.reward.shape, ()), ("terminated", step.last.shape, ())]
    shapes += [] if coverage is None else [("coverage", coverage.shape, ())]
    for name, shape, expected in shapes:
        if shape != expected:
            message = f"The environment's {name} has shape {shape}, not {expected}."
            raise EnvironmentFaultError(message)


def _check_same_types(initial_state: EnvState, next_state: EnvState) -> None:
    pairs = zip(jax.tree.leaves_with_path(initial_state), jax.tree.leaves(next_state), strict=True)
    for (path, old), new in pairs:
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            name = jax.tree_util.keystr(path).removeprefix(".time_step").removeprefix(".")
            raise EnvironmentFaultError(
                f"The environment's {name} is {old.dtype}{old.shape} after reset(), but "
                f"{new.dtype}{new.shape} after step(). The dtype and shape must match."
            )
