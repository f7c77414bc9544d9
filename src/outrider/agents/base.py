"""The agent interface: a frozen config with pure functions over typed state."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from jax import Array

from outrider.config import Config
from outrider.errors import UsageError
from outrider.exploration.behavior import ActorContext
from outrider.exploration.bonus import Bonus, Metrics
from outrider.learners.base import Learner, NetworkState
from outrider.networks.config import NetworkConfig
from outrider.networks.preprocessing import AgentTimeStep, PreprocessingConfig, Preprocessor
from outrider.networks.q_network import QNetwork
from outrider.replay.batch import Batch
from outrider.replay.buffer import Window
from outrider.replay.config import ReplayConfig
from outrider.runtime.pytree import PyTree
from outrider.specs import EnvironmentSpec


class ActorOutput(NamedTuple):
    action: Array
    extras: PyTree = None  # stored with every item
    recurrent_state: PyTree = None  # before this step; stored where a window can start


class GreedyOutput(NamedTuple):
    action: Array
    values: Array  # [actions]


class UpdateOutput[LearnerState](NamedTuple):
    state: LearnerState
    priorities: Array  # [batch]
    metrics: Metrics


@dataclass(frozen=True, kw_only=True)
class Agent[Params, LearnerState, ActorState](Config, ABC):
    """A method, composed of a network, a learner, a behavior policy and optionally a bonus.

    It never accesses an environment, a logger or the disk. Its state is in three pytrees:

    - `LearnerState`: weights, optimizer states and running statistics.
    - `Params`: the part of that which acting needs. It is saved as the policy.
    - `ActorState`: what one environment carries from step to step.
    """

    default_num_envs: ClassVar[int] = 1
    reads_reward: ClassVar[bool] = False  # whether its policies take the reward as an input
    task_policy_reads_bonus: ClassVar[bool] = False

    name: str
    learner: Learner
    network: NetworkConfig = NetworkConfig()
    preprocessing: PreprocessingConfig = PreprocessingConfig()
    replay: ReplayConfig = ReplayConfig()
    bonus: Bonus | None = None  # an agent that has one declares it as a setting

    # The names of the settings that the user gave, which no default may replace.
    overrides: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    is_resolved: bool = field(default=False, repr=False)  # see `resolve_agent`

    @abstractmethod
    def init(self, spec: EnvironmentSpec, key: Array) -> LearnerState: ...

    @abstractmethod
    def get_policy_params(self, state: LearnerState) -> Params: ...

    @abstractmethod
    def init_actor(self, params: Params) -> ActorState:
        """The initial state for one environment."""

    @abstractmethod
    def act(
        self, params: Params, actor: ActorState, step: AgentTimeStep, context: ActorContext
    ) -> tuple[ActorOutput, ActorState]:
        """The behavior policy's action in one environment."""

    @abstractmethod
    def act_greedily(
        self, params: Params, actor: ActorState, step: AgentTimeStep, policy: int, key: Array
    ) -> tuple[GreedyOutput, ActorState]:
        """The action of `self.policies[policy]`."""

    @abstractmethod
    def learn(self, state: LearnerState, batch: Batch, key: Array) -> UpdateOutput[LearnerState]:
        """One update. Its metrics include `loss` and `value`, those of the task policy."""

    def update_statistics(
        self, state: LearnerState, actors: ActorState, steps: AgentTimeStep
    ) -> LearnerState:
        """Called after `act`, with a leading environment axis on `actors` and `steps`."""
        return state

    @property
    def policies(self) -> tuple[str, ...]:
        """The task policy, then any others. The last explores most."""
        return ("task",)

    def has_policy_state(self, params: Params, policy: int) -> bool:
        """Whether a policy's actions depend on earlier steps of the episode."""
        return self.preprocessing.frames > 1 or self.network.lstm > 0

    def get_default_num_envs(self, spec: EnvironmentSpec) -> int:
        return self.default_num_envs

    # The methods below combine the components, and a subclass need not override them.

    def get_policy_index(self, name: str) -> int:
        if name not in self.policies:
            names = ", ".join(self.policies)
            raise UsageError(f"{self.name} has no policy {name!r}. Its policies are: {names}.")
        return self.policies.index(name)

    def get_window(self) -> Window:
        window = self.learner.get_window(self.network.lstm > 0)
        return dataclasses.replace(window, context=self.preprocessing.frames - 1)

    def get_max_abs_return(self) -> float | None:
        """1 / (1 - discount), the clip on bootstrap values; None if rewards="raw" or discount=1.

        Values can exceed it when they are learned from another policy's data.
        """
        discount = self.learner.discount
        return None if self.preprocessing.rewards == "raw" or discount == 1 else 1 / (1 - discount)

    def make_preprocessor(self, spec: EnvironmentSpec) -> Preprocessor:
        bonus, embeds_grids = self.bonus or Bonus(), self.network.embeds_grids
        return Preprocessor(
            spec,
            self.preprocessing,
            standardize_fixed_pixels=bonus.standardizes_pixels,
            has_symbols=bonus.reads_symbols or embeds_grids,
            has_levels=bonus.reads_levels,
            embeds_grids=embeds_grids,
            relabels_goals=self.replay.hindsight_share > 0,
        )

    def init_q_network(
        self, spec: EnvironmentSpec, key: Array, name: str = "task"
    ) -> NetworkState[QNetwork]:
        """A Q-network with its target and optimizer. Each of an agent's needs a distinct `name`."""
        return self.init_network_state(
            self.network.build(spec, self.preprocessing.frames, key, name)
        )

    def init_network_state[Network](self, network: Network) -> NetworkState[Network]:
        return self.learner.init(network, scales_errors=self.preprocessing.rewards == "robust")

    def learn_from_windows(
        self, state: LearnerState, windows: Batch, key: Array
    ) -> UpdateOutput[LearnerState]:
        """`learn`, with one priority for each of the sampled `windows`."""
        batch = self.learner.prepare_batch(windows, self.network.lstm > 0)
        output = self.learn(state, batch, key)
        if not isinstance(output, UpdateOutput):
            raise UsageError(f"learn must return an UpdateOutput, not {type(output).__name__}.")
        if len(batch.weights) == len(windows.weights):
            return output
        priorities = output.priorities.reshape(len(windows.weights), -1).max(-1)
        return output._replace(priorities=priorities)

    if not TYPE_CHECKING:  # or mypy would accept every attribute name

        def __getattr__(self, name):
            """The components' settings by their flat names, as in `agent.hidden`."""
            components = [x for x in vars(self).values() if isinstance(x, Config)]
            for component in components:
                if not isinstance(component, Bonus) and name in component.get_setting_specs():
                    return component.get_settings()[name]
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


type AnyAgent = Agent[PyTree, PyTree, PyTree]
