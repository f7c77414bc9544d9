"""Steps a `HostVectorEnv`, and returns a list with one time step for each environment."""

import contextlib

import jax
import numpy as np

from outrider.envs.registry import open_env


class VectorEnvStepper:
    def __init__(self, vector_env, spec):
        self.vector_env, self.spec = vector_env, spec

    def reset(self, seeds):
        return self._collect_time_steps(self.vector_env.reset, list(seeds))

    def step(self, actions):
        return self._collect_time_steps(self.vector_env.step, np.array(actions))

    def _collect_time_steps(self, method, arguments):
        num_envs = len(arguments)
        out = self.spec.make_time_step(num_envs)
        out.reward[:] = out.discount[:] = np.nan  # so that an unwritten field fails a comparison
        method(arguments, out)
        return [jax.tree.map(lambda leaf, i=i: leaf[i], out) for i in range(num_envs)]


@contextlib.contextmanager
def open_vector_env(env, num_envs=1, workers=0, **open_env_arguments):
    factory, _ = open_env(env, **open_env_arguments)
    with contextlib.closing(factory.make_vector_env(num_envs, workers)) as vector_env:
        yield VectorEnvStepper(vector_env, factory.spec)
