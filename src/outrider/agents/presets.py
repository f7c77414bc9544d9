"""The built-in agents by name: each is an instance with a function for its other defaults."""

from collections.abc import Callable
from typing import NamedTuple

from outrider.agents import defaults
from outrider.agents.agent57 import Agent57
from outrider.agents.base import AnyAgent
from outrider.agents.boot import BootstrappedDQN
from outrider.agents.dqn import DQN
from outrider.agents.edqn import EDQN
from outrider.agents.ngu import NGU
from outrider.agents.r2d2 import R2D2
from outrider.agents.ranger import Ranger
from outrider.agents.scout import Scout
from outrider.config import Settings
from outrider.exploration.behavior import GREEDY_BEHAVIOR
from outrider.exploration.bonuses.prediction_error import TDError
from outrider.exploration.bonuses.rnd import RND
from outrider.networks.config import NetworkConfig, ParameterNoise


class Preset(NamedTuple):
    agent: AnyAgent
    description: str
    get_defaults: Callable[[defaults.DefaultsContext], Settings] = lambda _: {}


_EDQN_PAPER = EDQN(name="edqn-paper", bonus=TDError(power=2)).replace_settings(
    {"bonus_weight": 1, "bonus_relative": False, "bonus_clip": 0, "bonus_centered": False}
    | {"benchmark_share": 0, "explorer_discount": 1, "epsilon_start": 0, "epsilon_end": 0}
    | {"priority_power": 2, "priority_exponent": 1, "importance_start": 0, "importance_end": 0}
    | {"n_step": 1, "advantage_learning": 0, "standardize": False, "rewards": "raw"}
)
_PRESETS = (
    Preset(
        Ranger(),
        "A recurrent network with a task value and an exploration value.",
        defaults.get_ranger_defaults,
    ),
    Preset(
        Scout(),
        "A task network, and an explorer that is optimistic about untried actions.",
        defaults.get_scout_defaults,
    ),
    Preset(DQN(), "Double DQN with ε-greedy exploration.", defaults.get_ddqn_defaults),
    Preset(
        DQN(name="noisy", network=NetworkConfig(noise=ParameterNoise()), behavior=GREEDY_BEHAVIOR),
        "Double DQN that explores through learned noise in its weights.",
    ),
    Preset(
        EDQN(),
        "A task network, and an explorer whose bonus is that network's TD error.",
        defaults.get_edqn_defaults,
    ),
    Preset(_EDQN_PAPER, "eDQN as published: only the explorer acts, on the reward r + δ²."),
    Preset(
        R2D2(),
        "Double DQN with an LSTM, sequence replay and ε-greedy exploration.",
        defaults.get_r2d2_defaults,
    ),
    Preset(
        NGU(),
        "Never Give Up: R2D2 with a family of policies and an episodic novelty bonus.",
        defaults.get_ngu_defaults,
    ),
    Preset(
        NGU(name="rnd", bonus=RND()).replace_settings({"family": 2}),
        "R2D2 with a task policy and an explorer that has an RND bonus.",
        defaults.get_rnd_defaults,
    ),
    Preset(
        Agent57(),
        "Never Give Up with split value networks, and a bandit that selects policies.",
        defaults.get_agent57_defaults,
    ),
    Preset(
        BootstrappedDQN(),
        "Bootstrapped DQN: an ensemble with random priors, of which one member acts per episode.",
        defaults.get_boot_defaults,
    ),
)
PRESETS = {preset.agent.name: preset for preset in _PRESETS}


def find_preset(agent: AnyAgent) -> Preset:
    """The preset with the agent's name, or else the first of its nearest built-in base class."""
    if agent.name in PRESETS:
        return PRESETS[agent.name]
    presets = (p for base in type(agent).__mro__ for p in _PRESETS if type(p.agent) is base)
    return next(presets, Preset(DQN(), ""))
