"""The adapter for a Gymnasium environment."""

import contextlib
import functools
import inspect
import pickle
import time
from collections.abc import Callable
from typing import SupportsFloat

import gymnasium
import jax
import loky
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from outrider.config import Settings
from outrider.envs.adapters.declarations import find_solved_return, find_time_limit
from outrider.envs.adapters.gymnasium_ids import find_registration
from outrider.envs.adapters.gymnasium_view import GymnasiumView
from outrider.envs.adapters.isolation import Isolation, probe_isolation
from outrider.envs.adapters.named_wrappers import add_wrappers
from outrider.envs.adapters.vector_env import VectorEnvFactory
from outrider.envs.base import EnvironmentFactory, HostVectorEnv
from outrider.envs.goals import probe_goal_reward
from outrider.envs.masks import detect_mask, get_mask
from outrider.envs.spaces import (
    GymEnv,
    GymInfo,
    SpaceConfig,
    make_environment_spec,
)
from outrider.envs.subprocess_vector import SubprocessVectorEnv
from outrider.envs.vector import (
    AutoresetEnv,
    SyncVectorEnv,
    make_construction_error,
    make_fault_error,
    reset_env,
)
from outrider.envs.wrappers import (
    BorrowedEnv,
    NewestFrame,
    VectorEnvError,
    adapt_env,
    construct_registered_env,
    is_legacy_env,
    make_adapted_env,
)
from outrider.errors import (
    EnvironmentFaultError,
    OutriderError,
    UsageError,
    make_missing_extra_error,
    warn_user,
)
from outrider.runtime.precision import caller_uses_x64
from outrider.specs import EnvironmentSpec

_SLOW_STEP_SECONDS = 5e-4  # several times the cost of a message to a worker


def open_gymnasium_id(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """Matches a registered `Id` or `module:Id`."""
    if not isinstance(env, str) or not (registration := find_registration(env)):
        return None
    _reject_text_for_booleans(registration, kwargs)
    arguments: Settings = {"disable_env_checker": True} | kwargs
    # Workers receive the registration itself, since an id registered at run time is unknown there.
    constructor = functools.partial(gymnasium.make, registration, **arguments)
    return GymnasiumFactory(constructor, space_config, takes_render_mode=True)


def open_gymnasium_object(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """Matches an instance, or a callable that returns one."""
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv) or is_legacy_env(env):
        if kwargs:
            raise UsageError("env_kwargs cannot change an environment that is already constructed.")
        if isinstance(env, gymnasium.vector.VectorEnv):
            return VectorEnvFactory(env, space_config)
        return GymnasiumFactory(lambda: env, space_config, is_instance=True)
    if not callable(env):
        return None
    constructor = functools.partial(env, **kwargs)
    try:
        return GymnasiumFactory(constructor, space_config)
    except VectorEnvError as error:
        return VectorEnvFactory(error.env, space_config, constructor)


def _reject_text_for_booleans(registration: EnvSpec, kwargs: Settings) -> None:
    """Any non-empty string is truthy, so `is_slippery=no` would silently mean true."""
    texts = {key: value for key, value in kwargs.items() if isinstance(value, str)}
    creator: object = registration.entry_point
    if texts and isinstance(creator, str):
        with contextlib.suppress(Exception):  # constructing the environment reports it
            creator = load_env_creator(creator)
    if texts and callable(creator):
        for key, parameter in inspect.signature(creator).parameters.items():
            if key in texts and parameter.annotation in (bool, "bool"):
                raise UsageError(f"{key} must be true or false, not {texts[key]!r}.")


class _X64Env(gymnasium.Wrapper[object, object, object, object]):
    """An environment that keeps the caller's `jax_enable_x64`, which training turns off."""

    def reset(
        self, *, seed: int | None = None, options: GymInfo | None = None
    ) -> tuple[object, GymInfo]:
        with jax.enable_x64(True):
            return self.env.reset(seed=seed, **({} if options is None else {"options": options}))

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, GymInfo]:
        with jax.enable_x64(True):
            return self.env.step(action)


class GymnasiumFactory(EnvironmentFactory):
    """`constructor` takes `render_mode` if `takes_render_mode`, and otherwise no argument.

    The probed instance stays open until `make` returns it or `close` closes it, because some
    simulators can be constructed only once.
    """

    def __init__(
        self,
        constructor: Callable[..., object],
        space_config: SpaceConfig,
        *,
        takes_render_mode: bool = False,
        is_instance: bool = False,
    ) -> None:
        self._constructor = add_wrappers(constructor, space_config.wrappers)
        self._takes_render_mode = takes_render_mode
        self._isolation = Isolation.SINGLE_INSTANCE if is_instance else None
        self._space_config, self._owns_instances = space_config, not is_instance
        self._first_env = env = self._construct_env()  # reused if no other can be constructed
        self._idle_env: GymEnv | None = env  # what `make` returns next
        try:
            self._probe_env(env)
        except BaseException:
            self.close()
            raise
        if isinstance(spec := env.unwrapped.spec, EnvSpec):
            self.registration = gymnasium.registry.get(spec.id)
        if self.registration:
            arguments = self.registration, self._constructor
            self._constructor = functools.partial(construct_registered_env, *arguments)

    def _probe_env(self, env: GymEnv) -> None:
        self.can_render = "rgb_array" in ((env.metadata or {}).get("render_modes") or ())
        spec = make_environment_spec(env.observation_space, env.action_space, self._space_config)
        time_limit = find_time_limit(env)
        try:
            result = reset_env(env, seed=0)
            self.spec = detect_mask(spec, self._space_config, lambda x: get_mask(x, *result, env))
        except UsageError:
            raise
        except Exception as error:
            message = f"The environment failed at step 0: {make_fault_error(error, 'reset()')}"
            raise EnvironmentFaultError(message) from error
        # A limit that `reset` changes, as in BabyAI, applies to one episode only.
        self.max_steps = time_limit if time_limit == find_time_limit(env) else None
        self.solved_return = find_solved_return(env, self.max_steps)
        self.goal_reward = probe_goal_reward(env, self.spec)
        if isinstance(env.unwrapped, GymnasiumView):
            self.solved_return = env.unwrapped.compiled_env.solved_return
            self.max_steps = self.max_steps or env.unwrapped.compiled_env.max_steps

    def adapt_to_spec(self, spec: EnvironmentSpec) -> None:
        part = self.spec.parts[0]
        is_uint8_array = not part.path and part.dtype == "uint8"
        if not (spec.is_atari and is_uint8_array and NewestFrame.accepts_shape(part.shape)):
            return
        constructor, env = self._constructor, self.make()
        self._constructor = lambda **kwargs: NewestFrame(adapt_env(constructor(**kwargs)))
        self._first_env = self._idle_env = NewestFrame(env)
        self._probe_env(self._idle_env)

    def make(self, render: bool = False) -> GymEnv:
        if render and self._takes_render_mode:
            self.close()
            return self._construct_env(render_mode="rgb_array")
        env, self._idle_env = self._idle_env, None
        if env is None:
            try:
                env = self._construct_env()
            except UsageError:
                if self._isolation not in (None, Isolation.SINGLE_INSTANCE) or not self._first_env:
                    raise
                env = self._first_env  # even after it is closed, no other can be constructed
        return env if self._owns_instances else BorrowedEnv(env)

    def close(self) -> None:
        env, self._idle_env = self._idle_env, None
        if env is not None and self._owns_instances:
            env.close()

    def is_independent(self) -> bool:
        return self.get_isolation() is Isolation.INDEPENDENT

    def supports_num_envs(self, num_envs: int, workers: int | None) -> bool:
        conflicts = (Isolation.SHARED_STATE, Isolation.SINGLE_INSTANCE)
        return num_envs <= (workers or 1) or self.get_isolation() not in conflicts

    def get_isolation(self) -> Isolation:
        if self._isolation is None:
            first_env, constructed = self.make(), []

            def construct_env() -> GymEnv:
                constructed.append(self._construct_env())
                return constructed[-1]

            self._isolation = probe_isolation(first_env, construct_env, self.spec)
            if self._isolation is Isolation.SINGLE_INSTANCE:
                self._first_env = self._idle_env = first_env
                # An instance that the constructor returns twice is owned by the user.
                self._owns_instances = not constructed
        return self._isolation

    def borrow_vector_env(self) -> HostVectorEnv:
        self._idle_env = env = self._idle_env or self.make()
        return SyncVectorEnv(lambda: BorrowedEnv(env), self.spec, 1, self.warn_once)

    def make_vector_env(self, num_envs: int, workers: int | None) -> HostVectorEnv:
        is_automatic = workers is None
        if workers is None:
            workers = loky.cpu_count() if num_envs > 1 and self._is_slow else 0
        if workers:
            self.close()
            # A worker adapts the environment itself, without importing JAX.
            make_env = functools.partial(make_adapted_env, self._constructor)
            try:
                return SubprocessVectorEnv(make_env, self.spec, num_envs, workers, self.warn_once)
            except pickle.PicklingError as error:
                message = f"The environment's function cannot be sent to a worker: {error}."
                if not is_automatic:
                    raise UsageError(f"{message} Use workers=0.") from error
                warn_user(f"{message} Its instances run in this process.")
        return super().make_vector_env(num_envs, workers)

    def __getstate__(self) -> dict[str, object]:
        # An open environment need not pickle.
        return vars(self) | dict.fromkeys(("_first_env", "_idle_env", "_isolation", "goal_reward"))

    def _construct_env(self, **kwargs: str) -> GymEnv:
        try:
            with jax.enable_x64(uses_x64 := caller_uses_x64()):
                env = adapt_env(self._constructor(**kwargs))
        except OutriderError:
            raise
        except gymnasium.error.DependencyNotInstalled as error:
            if "box2d" in str(error).lower():
                raise make_missing_extra_error("This environment", "box2d") from error
            raise UsageError(f"The environment needs another package: {error}") from error
        except Exception as error:
            if kwargs and not self.can_render:
                raise UsageError(
                    'The environment cannot render. It must accept render_mode="rgb_array", '
                    'and list that in metadata["render_modes"].'
                ) from error
            raise make_construction_error(error) from error
        return _X64Env(env) if uses_x64 else env

    @functools.cached_property
    def _is_slow(self) -> bool:
        env, durations = AutoresetEnv(self.make(), self.spec), []
        # The run itself reports a fault, since it can name the step and save its state.
        with contextlib.closing(env.env), contextlib.suppress(EnvironmentFaultError):
            step = env.reset(0)
            for _ in range(5):
                action = self.spec.actions.sample(np.random.default_rng(0), step.mask)
                start_time = time.perf_counter()
                step = env.step(action)
                durations.append(time.perf_counter() - start_time)
        return bool(durations and np.median(durations) > _SLOW_STEP_SECONDS)
