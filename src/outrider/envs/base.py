"""The interfaces between environments and the rest of Outrider."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

import numpy as np

from outrider.config import Settings
from outrider.envs.spaces import GymEnv, GymSpace
from outrider.envs.vector import SyncVectorEnv
from outrider.errors import warn_user
from outrider.specs import EnvironmentSpec, HostTimeStep, RawTimeStep

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec
    from jax import Array

    from outrider.envs.compiled import CompiledEnv
    from outrider.replay.hindsight import GoalReward
    from outrider.runtime.pytree import PyTree


class EnvState(NamedTuple):
    """A JAX environment's state, with the time step that it last produced."""

    state: PyTree
    step_count: Array  # in the current episode
    time_step: RawTimeStep  # in the environment's native dtypes, until `cast_observations`


class JaxEnv(Hashable, Protocol):
    """A batch of environments, as pure functions of arrays whose leading axis is the environment.

    Implementations are hashable, and equal ones share their compiled functions.
    """

    @property
    def spec(self) -> EnvironmentSpec: ...

    @property
    def observation_space(self) -> GymSpace: ...

    def reset(self, keys: Array) -> EnvState: ...

    def step(self, env_state: EnvState, actions: Array, keys: Array) -> EnvState:
        """An environment whose time step is `last` ignores its action and resets."""

    def compute_coverage(self, env_state: EnvState) -> Array | None:
        """float32 [envs], or None if the environment reports no coverage."""


class HostVectorEnv(Protocol):
    """A batch of environments that Python steps.

    Each call writes into `out` and never reads it: its flags and 8-bit leaves may be int32 views,
    and its reward may be float32 or float64.
    """

    def reset(self, seeds: Sequence[int], out: HostTimeStep) -> None: ...

    def step(self, actions: np.ndarray, out: HostTimeStep) -> None:
        """An environment whose previous time step was `last` ignores its action and resets."""

    def close(self) -> None: ...


class EnvironmentFactory(ABC):
    """Describes one environment, and constructs instances of it."""

    spec: EnvironmentSpec
    max_steps: int | None = None
    solved_return: float | None = None
    can_render: bool = True
    jax_env: JaxEnv | None = None  # None if only Python can step the environment
    eval_jax_env: JaxEnv | None = None
    has_coverage: bool = False
    compiled_env: CompiledEnv | None = None
    goal_reward: GoalReward | None = None  # if goals can be relabeled
    registration: EnvSpec | None = None  # the entry in Gymnasium's registry
    fixed_num_envs: int | None = None  # of a `VectorEnv`
    default_settings: ClassVar[Settings] = {}  # override the defaults of the agent and the run
    min_eval_period: ClassVar[int] = 0
    packages: tuple[str, ...] = ()  # distributions whose versions a run records
    _has_warned = False

    @abstractmethod
    def make(self, render: bool = False) -> GymEnv:
        """One instance, with Gymnasium's interface. The caller closes it."""

    def make_vector_env(self, num_envs: int, workers: int | None) -> HostVectorEnv:
        """`workers` is the number of worker processes, or None to choose it automatically."""
        return SyncVectorEnv(self.make, self.spec, num_envs, self.warn_once)

    def make_training_env(self, num_envs: int, workers: int | None) -> HostVectorEnv:
        """The batch for training and its evaluations, which may truncate episodes earlier."""
        return self.make_vector_env(num_envs, workers)

    def borrow_vector_env(self) -> HostVectorEnv:
        """The smallest batch. Until `close`, all borrowed batches may step the same instance."""
        return self.make_vector_env(self.fixed_num_envs or 1, 0)

    def supports_num_envs(self, num_envs: int, workers: int | None) -> bool:
        """Whether `num_envs` instances can be stepped together."""
        return True

    def is_independent(self) -> bool:
        """Whether instances in one process are known not to affect each other."""
        return True

    def adapt_to_spec(self, spec: EnvironmentSpec) -> None:  # noqa: B027
        """Convert observations to those of a saved run's `spec`, if a conversion exists."""

    def warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_user(message)

    def close(self) -> None:  # noqa: B027
        """Close any instance that `make` has not returned. The factory stays usable."""
