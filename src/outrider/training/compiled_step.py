"""A training step with the compiled functions that every driver uses, and its memory check."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from outrider.agents.base import AnyAgent
from outrider.errors import UsageError
from outrider.replay.hindsight import GoalReward
from outrider.runtime.compilation import jit
from outrider.runtime.memory import get_available_host_bytes
from outrider.runtime.pytree import count_tree_bytes, get_shapes
from outrider.specs import EnvironmentSpec
from outrider.storage.arrays import flatten_with_names
from outrider.training.step import TrainStep

# The policy's size times the observations in a batch. Below it, synchronizing threads costs more
# than they save: up to two thirds of the time on small grids.
_MIN_MULTITHREADED_BYTES = 300_000_000


def get_available_device_bytes() -> int:
    if statistics := jax.local_devices()[0].memory_stats():
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])
    return get_available_host_bytes()


class CompiledStep:
    def __init__(
        self,
        agent: AnyAgent,
        spec: EnvironmentSpec,
        num_envs: int,
        goal_reward: GoalReward | None = None,
        demonstration_size: int = 0,
    ) -> None:
        self.step = step = TrainStep(agent, spec, num_envs, goal_reward, demonstration_size)
        observation_count = agent.replay.batch_size * step.replay_buffer.window.length
        leaves = jax.tree.leaves(step.actor.get_policy_shapes())
        weights = [leaf for leaf in leaves if leaf.dtype != np.int32]  # without tables of counts
        update_bytes = count_tree_bytes(weights) * observation_count
        self._is_single_threaded = not spec.has_pixels and update_bytes < _MIN_MULTITHREADED_BYTES
        self.init = jit(step.init, single_threaded=self._is_single_threaded)
        self.init_replay = jit(step.replay_buffer.init, single_threaded=self._is_single_threaded)
        self.truncate_episodes = jit(
            step.truncate_episodes, donate_first=True, single_threaded=self._is_single_threaded
        )
        self.state_shapes = get_shapes(self.init, np.uint32(0))
        flatten_with_names(self.state_shapes)  # raises, before training, if it cannot be saved

    def compile_update[**Parameters, Result](
        self, function: Callable[Parameters, Result]
    ) -> Callable[Parameters, Result]:
        """`jit` for a function that trains. Its first argument is donated."""
        return jit(
            function,
            donate_first=True,
            has_pixels=self.step.spec.has_pixels,
            single_threaded=self._is_single_threaded,
        )

    def check_memory(self) -> None:
        """Raise if the state cannot fit, before any of it is allocated."""
        free_bytes = get_available_device_bytes()
        replay_bytes = count_tree_bytes(self.state_shapes.replay)
        agent_bytes = count_tree_bytes(self.state_shapes) - replay_bytes
        if replay_bytes + agent_bytes > 0.9 * free_bytes:
            size = self.step.agent.replay.replay_size
            max_size = int(size * (0.8 * free_bytes - agent_bytes) / replay_bytes)
            hint = f"Set replay_size to {max_size:,} or less." if max_size > 0 else "Reduce hidden."
            raise UsageError(
                f"replay_size={size:,} needs {replay_bytes / 1e9:,.1f} GB and the agent "
                f"{agent_bytes / 1e9:,.1f} GB, but {free_bytes / 1e9:,.1f} GB are free. {hint}"
            )


# Runs that differ only in their seed share one compilation.
get_compiled_step = functools.lru_cache(maxsize=8)(CompiledStep)
