"""Whether two instances of an environment can run in one process without affecting each other."""

import contextlib
import enum
import random
from collections.abc import Iterator

import numpy as np

from outrider.envs.spaces import GymEnv
from outrider.envs.vector import AutoresetEnv, EnvConstructor
from outrider.errors import EnvironmentFaultError, OutriderError
from outrider.specs import EnvironmentSpec, ScalarTimeStep

_PROBE_STEP_COUNT = 12


class Isolation(enum.Enum):
    INDEPENDENT = enum.auto()
    UNKNOWN = enum.auto()  # a seed does not reproduce an episode, so interference is undetectable
    SHARED_STATE = enum.auto()
    SINGLE_INSTANCE = enum.auto()


def probe_isolation(
    first_env: GymEnv, make_env: EnvConstructor, spec: EnvironmentSpec
) -> Isolation:
    """Compare a trajectory with the same one interleaved with another instance's steps.

    It closes `first_env`, unless the result is `SINGLE_INSTANCE`.
    """
    try:
        other_env = make_env()
    except OutriderError:
        return Isolation.SINGLE_INSTANCE
    if other_env.unwrapped is first_env.unwrapped:
        return Isolation.SINGLE_INSTANCE
    with contextlib.closing(other_env):
        baseline = _record_trajectory(first_env, spec)
        # The run itself reports a fault, since it can name the step and save its state.
        if baseline is None or _record_trajectory(make_env(), spec, other_env) == baseline:
            return Isolation.INDEPENDENT
    is_reproducible = _record_trajectory(make_env(), spec) == baseline
    return Isolation.SHARED_STATE if is_reproducible else Isolation.UNKNOWN


def _record_trajectory(
    env: GymEnv, spec: EnvironmentSpec, other_env: GymEnv | None = None
) -> list[object] | None:
    """None if the environment fails. It closes `env`."""
    steps = _generate_random_steps(env, spec, seed=0)
    other_steps = _generate_random_steps(other_env, spec, seed=1) if other_env else iter(())
    trajectory: list[object] = []
    with contextlib.closing(env), _preserve_global_generators():
        try:
            for _ in range(_PROBE_STEP_COUNT):
                step = next(steps)
                observation = [leaf.tobytes() for leaf in step.observation]
                trajectory.append((observation, step.reward, step.last))
                with _preserve_global_generators():
                    next(other_steps, None)
        except EnvironmentFaultError:
            return None
    return trajectory


def _generate_random_steps(
    env: GymEnv, spec: EnvironmentSpec, seed: int
) -> Iterator[ScalarTimeStep]:
    autoreset_env, generator = AutoresetEnv(env, spec), np.random.default_rng(seed)
    step = autoreset_env.reset(seed)
    while True:
        yield step
        step = autoreset_env.step(spec.actions.sample(generator, step.mask))


@contextlib.contextmanager
def _preserve_global_generators() -> Iterator[None]:
    """Instances that sample from `random` or `np.random` do not corrupt each other's episodes."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
