"""An agent that is defined outside the library: examples/munchausen_dqn.py."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.inspection import make_spec
from support.runs import AGENT_SETTINGS

import outrider
from outrider.agents.registry import resolve_agent
from outrider.learners.q_learning import QLearner

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/munchausen_dqn.py"
Munchausen = runpy.run_path(str(EXAMPLE_PATH))["Munchausen"]


class BanditEnv(gymnasium.Env):
    """One step, with reward 0.8 for action 0 and 1 for action 1."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.8 + 0.2 * action, True, False, {}


def test_custom_agent_reaches_known_values_then_loads_and_resumes(tmp_path):
    settings = AGENT_SETTINGS | {"rewards": "raw", "epsilon_end": 1, "keep_best": False}
    settings |= {"log_policy_weight": 0.5, "temperature": 0.01, "learning_rate": 0.003}
    outrider.train(BanditEnv, Munchausen, steps=1_000, out=tmp_path, **settings)
    # The gap g satisfies g = 0.2 + 0.5 g.
    assert outrider.load(tmp_path, agent=Munchausen).q_values(0) == pytest.approx(
        [0.6, 1], abs=0.02
    )
    run = outrider.resume(tmp_path, steps=1_100, env=BanditEnv, agent=Munchausen)
    assert (run.steps, run.agent.log_policy_weight, run.agent.hidden) == (1_100, 0.5, (8,))
    with pytest.raises(outrider.UsageError, match="pass agent=Munchausen"):
        outrider.load(tmp_path)
    with pytest.raises(outrider.UsageError, match="agent munchausen, but agent= is ddqn"):
        outrider.load(tmp_path, agent="ddqn")


def test_custom_agent_is_compared_and_reported(tmp_path):
    arguments = {"seeds": 1, "steps": 100, "episodes": 2, "out": tmp_path} | AGENT_SETTINGS
    (result,) = outrider.compare("grid", [Munchausen], **arguments).runs
    assert (result.agent, result.status) == ("munchausen", "finished")
    assert outrider.report(tmp_path / "runs/grid/munchausen/seed-1000").exists()


def test_declared_component_settings_survive_image_defaults():
    @dataclass(frozen=True, kw_only=True)
    class SlowDQN(outrider.DQN):
        learner: QLearner = QLearner(learning_rate=0.5)

    spec = make_spec(spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(2))
    agent = resolve_agent(outrider.make_agent(SlowDQN), spec)
    assert (agent.name, agent.learning_rate, agent.hidden) == ("SlowDQN", 0.5, (512,))


def test_subclass_without_decorator_is_rejected():
    class Ablation(Munchausen):
        log_policy_weight: float = 0.0

    with pytest.raises(outrider.UsageError, match=r"sets log_policy_weight, .* @dataclass"):
        outrider.make_agent(Ablation)


def test_learn_without_update_output_is_rejected():
    class Incomplete(outrider.DQN):
        def learn(self, state, batch, key):
            return state

    with pytest.raises(outrider.UsageError, match="learn must return an UpdateOutput"):
        outrider.train("grid", Incomplete)
