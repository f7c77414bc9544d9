"""The adapter for a `gymnasium.vector.VectorEnv`, which is stepped as one batch."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from outrider.envs import validation
from outrider.envs.adapters.named_wrappers import reject_wrappers
from outrider.envs.base import EnvironmentFactory, HostVectorEnv
from outrider.envs.goals import probe_goal_reward
from outrider.envs.info import BatchInfoTracker
from outrider.envs.masks import detect_mask, get_mask
from outrider.envs.spaces import GymEnv, SpaceConfig, make_environment_spec
from outrider.envs.vector import ALL_ENVS, make_fault_error, write_time_step
from outrider.errors import UsageError
from outrider.runtime.signals import mark_interruptible
from outrider.specs import EnvironmentSpec, HostTimeStep, MaskSource, TimeStep

type GymVectorEnv = VectorEnv[Any, Any, Any]


class GymnasiumVectorEnv:
    """The `HostVectorEnv` of a `VectorEnv`.

    If `resets_eagerly`, an environment has no step in which it only resets. After a step that ends
    an episode, the caller reads the final time step and must then call `start_episodes`.
    """

    def __init__(
        self,
        env: GymVectorEnv,
        spec: EnvironmentSpec,
        warn: validation.WarningHandler,
        is_owned: bool,
    ) -> None:
        self._env, self._spec, self._is_owned = env, spec, is_owned
        # Gymnasium's classes share one metadata dict among instances, so the attribute is first.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        self.resets_eagerly, n = self._mode is not AutoresetMode.NEXT_STEP, env.num_envs
        self._batch_validator = validation.ObservationValidator(
            validation.make_batch_spec(spec, n), env.observation_space, warn
        )
        self._validator = validation.ObservationValidator(spec)
        self._has_ended = np.zeros(n, bool)
        self._info_tracker = BatchInfoTracker(spec.info_keys, n)
        self._latest_result: tuple[object, Mapping[str, Any]] = None, {}

    @mark_interruptible
    def reset(self, seeds: Sequence[int], out: HostTimeStep) -> None:
        with _report_faults("reset()"):
            self._latest_result = self._env.reset(seed=seeds[0])  # not every class takes a list
            self._info_tracker = BatchInfoTracker(self._spec.info_keys, len(seeds))
            self._write_first_steps(np.arange(len(seeds)), out)

    @mark_interruptible
    def step(self, actions: np.ndarray, out: HostTimeStep) -> None:
        batch = self._spec.actions.decode_batch(actions)
        with _report_faults("step()"):
            observation, rewards, terminated, truncated, info = self._env.step(batch)
            self._latest_result, rewards = (observation, info), np.asarray(rewards, float)
            validation.validate_reward(rewards[np.abs(rewards).argmax()])
            first, self._has_ended = self._has_ended, np.logical_or(terminated, truncated)
            leaves = self._batch_validator.validate_observation(observation)
            discounts = np.logical_not(terminated)
            step: HostTimeStep = TimeStep(
                leaves, np.where(first, 0, rewards), discounts, first, self._has_ended, None
            )
            has_final_steps = self._mode is AutoresetMode.SAME_STEP
            for index in np.flatnonzero(self._has_ended & has_final_steps):
                final_leaves = self._validator.validate_observation(info["final_obs"][index])
                for leaf, final_leaf in zip(leaves, final_leaves, strict=True):
                    leaf[index] = final_leaf
            masks = self._get_masks(np.flatnonzero(discounts)) if self._spec.has_mask else None
            self._info_tracker.update(info, ~(first | self._has_ended & has_final_steps))
            self._info_tracker.update(info.get("final_info", {}), self._has_ended)
            final_info = self._info_tracker.end_episodes(self._has_ended)
            write_time_step(out, ALL_ENVS, step._replace(mask=masks, info=final_info))

    @mark_interruptible
    def start_episodes(self, out: HostTimeStep) -> None:
        """Replace each final time step by the first of the next episode."""
        indices = np.flatnonzero(self._has_ended)
        if not (self.resets_eagerly and len(indices)):
            return
        with _report_faults("reset()"):
            if self._mode is AutoresetMode.DISABLED:
                self._latest_result = self._env.reset(options={"reset_mask": self._has_ended})
            self._write_first_steps(indices, out)

    def close(self) -> None:
        if self._is_owned:
            self._env.close()

    def _write_first_steps(self, indices: np.ndarray, out: HostTimeStep) -> None:
        self._has_ended = np.zeros_like(self._has_ended)
        leaves = self._batch_validator.validate_observation(self._latest_result[0])
        masks = self._get_masks(indices)[indices] if self._spec.has_mask else None
        observation = tuple(leaf[indices] for leaf in leaves)
        write_time_step(out, indices, TimeStep(observation, 0.0, 1.0, True, False, masks))

    def _get_masks(self, indices: np.ndarray) -> np.ndarray:
        """[envs, actions], which allows every action in the rows that are not in `indices`."""
        (observation, info), source = self._latest_result, self._spec.mask_source
        masks = np.ones((self._env.num_envs, self._spec.num_actions), bool)
        raw_masks = _get_raw_masks(self._env, source, observation, info)
        for index in indices:
            if not self._has_ended[index]:
                if raw_masks is None:
                    raise validation.InvalidValueError("there is no action_mask, unlike at first")
                masks[index] = self._validator.validate_mask(raw_masks[index])
                continue
            mask = None if raw_masks is None else raw_masks[index]
            if self._mode is AutoresetMode.SAME_STEP:  # that mask is of the next episode
                final_masks = get_mask(source, None, info.get("final_info"))
                final_mask = get_mask(source, info["final_obs"][index], None)
                mask = final_mask if final_masks is None else np.asarray(final_masks)[index]
            if mask is not None:
                masks[index] = self._validator.validate_mask(mask, may_be_empty=True)
        return masks


class VectorEnvFactory(EnvironmentFactory):
    """Without a `constructor` for more instances, training and evaluation share `env`."""

    can_render = False

    def __init__(
        self, env: GymVectorEnv, config: SpaceConfig, constructor: Callable[[], Any] | None = None
    ) -> None:
        reject_wrappers(config, "a VectorEnv")
        self._constructor, self.fixed_num_envs = constructor, env.num_envs
        self._idle_env: GymVectorEnv | None = env
        spec = make_environment_spec(env.single_observation_space, env.single_action_space, config)
        with _report_faults("reset()"):
            observation, info = env.reset(seed=0)

        def get_first_mask(source: MaskSource) -> object:
            masks = _get_raw_masks(env, source, observation, info)
            return None if masks is None else masks[0]

        self.spec = detect_mask(spec, config, get_first_mask)
        registration, base = env.spec, env.unwrapped
        if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            registration = registration or base.call("spec")[0]
            if spec.goal_indices:
                with contextlib.closing(base.env_fns[0]()) as single_env:
                    self.goal_reward = probe_goal_reward(single_env, self.spec)
        self.max_steps = registration.max_episode_steps if registration else None

    def make(self, render: bool = False) -> GymEnv:
        raise UsageError("A VectorEnv has no single instance. Pass one environment as env.")

    def make_vector_env(self, num_envs: int, workers: int | None) -> HostVectorEnv:
        env = self._idle_env
        if self._constructor:
            with _report_faults("constructing an instance"):
                env, self._idle_env = env or self._constructor(), None
        assert env
        return GymnasiumVectorEnv(env, self.spec, self.warn_once, bool(self._constructor))

    def is_independent(self) -> bool:
        return self._constructor is not None

    def close(self) -> None:
        if self._constructor and self._idle_env:
            self._idle_env.close()
            self._idle_env = None


def _get_raw_masks(env: GymVectorEnv, source: MaskSource, observation: object, info: object) -> Any:
    """One unvalidated mask for each environment, or None."""
    base = env.unwrapped
    if source == "method" and isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return (
            base.call("action_masks") if base.call("has_wrapper_attr", "action_masks")[0] else None
        )
    return get_mask(source, observation, info)


@contextlib.contextmanager
def _report_faults(operation: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise make_fault_error(error, operation) from error
