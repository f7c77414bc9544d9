import functools
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import SMALL_SETTINGS, are_trees_equal, run_driver
from support.probe_envs import ChainEnv, CounterEnv, ProbeEnv, ProcessInfoEnv, RandomEnv
from support.vector_envs import open_vector_env

import outrider
from outrider import EnvironmentFaultError, UsageError, errors
from outrider.envs.registry import open_env, open_recorded_env
from outrider.envs.spaces import SpaceConfig
from outrider.envs.vector import AutoresetEnv


def test_observation_is_copied_before_the_environment_reuses_its_array():
    env = AutoresetEnv(CounterEnv(), open_env(CounterEnv)[0].spec)
    steps = [env.reset(0)] + [env.step(0) for _ in range(4)]
    actual = [(s.observation[0].item(), s.reward, s.discount, s.first, s.last) for s in steps]
    assert actual == [
        (0, 0, 1, True, False),
        (1, 1, 1, False, False),
        (2, 1, 1, False, False),
        (3, 1, 1, False, True),
        (0, 0, 1, True, False),
    ]


class MaskedChainEnv(gymnasium.Env):
    """Four positions, with actions -1, 0 and 1. Each step has reward -1; position 3 is terminal.

    Action -1 is masked at position 0, and action 0 everywhere. Action 0 is never taken, so its
    value stays near 0, above every true value, and would bias any unmasked target.
    """

    observation_space = spaces.Discrete(4, start=10)
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 10, self.get_info()

    def step(self, action):
        assert self.get_info()["action_mask"][action + 1], f"{action} is masked"
        self.position += action
        return 10 + self.position, -1.0, self.position == 3, False, self.get_info()

    def get_info(self):
        return {"action_mask": np.int8([self.position > 0, False, True]) * (self.position < 3)}


def test_mask_applies_to_exploration_targets_evaluation_and_policy():
    settings = SMALL_SETTINGS | {
        "discount": 0.9,
        "target_period": 20,
        "learning_rate": 3e-3,
        "n_step": 1,
    }
    run = outrider.train(
        MaskedChainEnv, "ddqn", steps=1_500, keep_best=False, eval_every=0, **settings
    )
    assert run.evaluate(episodes=2).returns == (-3, -3)
    assert_allclose([run.policy.q_values(10 + n)[2] for n in range(3)], [-2.71, -1.9, -1], atol=0.1)
    assert [run.policy.act(11, action_mask=mask) for mask in np.eye(3)] == [-1, 0, 1]
    with pytest.raises(UsageError, match="pass action_mask"):
        run.policy.act(10)


class ScriptedEnv(ProbeEnv):
    def __init__(self, get_result):
        self.get_result = get_result

    def step(self, action):
        return self.get_result()


@pytest.mark.parametrize(
    ("get_result", "message"),
    [
        (lambda: 1 / 0, r"step\(\) raised ZeroDivisionError.*test_gymnasium\.py, line"),
        (lambda: (0, np.nan, False, False, {}), "reward is nan"),
        (lambda: (8, 0, False, False, {}), r"observation is 8, outside \[0, 7\]"),
        (lambda: (0, 0, False, False, {"action_mask": [1, 1]}), "had none after the first reset"),
    ],
)
def test_fault_message_names_the_invalid_field(get_result, message):
    with open_vector_env(
        ScriptedEnv, num_envs=2, workers=None, kwargs={"get_result": get_result}
    ) as envs:
        envs.reset([0, 1])
        with pytest.raises(EnvironmentFaultError, match=message):
            envs.step([0, 0])


def test_keyword_arguments_are_passed_and_recorded():
    name = "FrozenLake-v1:map_name=8x8,is_slippery=false,max_episode_steps=7"
    factory, record = open_env(name)
    for opened_factory in (factory, open_recorded_env(record, SpaceConfig())):
        env = opened_factory.make()
        env.reset()
        assert (env.observation_space.n, opened_factory.max_steps) == (64, 7)
        assert [env.step(2)[0] for _ in range(5)] == [1, 2, 3, 4, 5]


def test_module_in_working_directory_is_imported(tmp_path, monkeypatch):
    registration = (
        "import gymnasium; gymnasium.register('Mine-v0', 'support.probe_envs:CounterEnv')"
    )
    (tmp_path / "custom_envs_module.py").write_text(registration)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    factory, record = open_env("custom_envs_module:Mine-v0:length=9")
    assert factory.make().unwrapped.length == 9
    with pytest.raises(UsageError, match="Pass it again"):
        open_recorded_env(record, SpaceConfig())


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1:gravity=3", "could not be constructed.*gravity"),
        ("FrozenLake-v1:is_slippery=no", "is_slippery must be true or false"),
        ("no_such_module:Thing-v0", "Cannot import no_such_module"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), "no single instance"),
    ],
)
def test_unsupported_environment_is_rejected_with_a_hint(env, message):
    with pytest.raises(UsageError, match=message):
        open_env(env)[0].make()


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
        ("MinAtar/Breakout-v1", "minatar.gym", "minatar"),
    ],
)
def test_missing_extra_error_names_the_extra(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(gymnasium, "registry", {})
    with pytest.raises(UsageError, match=rf"pip install .*\[{extra}\]"):
        open_env(name)


@pytest.mark.parametrize(
    ("minor", "extra", "is_suggested"),
    [(14, "atari", False), (15, "atari", True), (15, "minatar", False)],
)
def test_extra_without_a_build_suggests_python_3_14(monkeypatch, minor, extra, is_suggested):
    monkeypatch.setattr(errors, "sys", SimpleNamespace(version_info=(3, minor)))
    assert ("use Python 3.14" in str(errors.make_missing_extra_error("It", extra))) == is_suggested


def test_minigrid_trains_by_id_without_its_mission_text():
    with pytest.warns(UserWarning, match="mission.* is text"):
        state, (items,) = run_driver(
            "MiniGrid-DoorKey-5x5-v0", "ddqn", 40, **SMALL_SETTINGS, learn_every=1
        )
    direction, image = items.step.observation
    assert (image.shape[1:], image.dtype) == ((7, 7, 3), np.uint8)
    turns = (items.action == 1).astype(int) - (items.action == 0)  # right and left
    assert turns.any() and (direction[1:] == (direction + turns)[:-1] % 4).all()
    assert state.update_count == 20 and np.isfinite(state.metrics.compute_row()["loss"])


def test_babyai_opens_by_id():
    with pytest.warns(UserWarning, match="mission.* is text"):
        spec = open_env("BabyAI-GoToLocal-v0")[0].spec
    assert [part.path for part in spec.parts] == [("direction",), ("image",)]


def test_minatar_opens_by_id_and_is_deterministic_for_a_seed():
    factory, _ = open_env("MinAtar/Seaquest-v1")
    (part,) = factory.spec.parts
    assert (part.kind, part.dtype, part.image_shape) == ("grid", "bool", (10, 10, 10))
    with open_vector_env("MinAtar/Seaquest-v1", 3) as envs:
        envs.reset([1, 1, 2])
        first, repeated, other = zip(*(envs.step([0, 0, 0]) for _ in range(60)), strict=True)
    assert are_trees_equal(first, repeated) and not are_trees_equal(first, other)


def test_workers_reproduce_the_run_of_an_id_registered_at_run_time():
    class LocalEnv(RandomEnv):
        """A class that no worker could import."""

    gymnasium.register("RegisteredLate-v0", LocalEnv)
    children = psutil.Process().children()
    in_process, in_workers = (
        run_driver("RegisteredLate-v0", "ddqn", 100, **SMALL_SETTINGS, num_envs=3, workers=workers)
        for workers in (0, 2)
    )
    assert are_trees_equal(in_process, in_workers)
    assert len({items.step.observation[0].tobytes() for items in in_workers[1]}) == 3
    new_children = set(psutil.Process().children()) - set(children)
    assert all("resource_tracker" in " ".join(child.cmdline()) for child in new_children)


def test_function_that_makes_an_id_registered_at_run_time_works_in_other_processes():
    gymnasium.register("RegisteredOnlyHere-v0", ChainEnv, max_episode_steps=5)

    def make_env():
        return gymnasium.make("RegisteredOnlyHere-v0")

    with open_vector_env(make_env, num_envs=2, workers=2) as envs:
        assert [step.first for step in envs.reset([0, 1])] == [True, True]
    settings = SMALL_SETTINGS | {"seeds": 1, "steps": 30, "episodes": 1, "eval_every": 0}
    comparison = outrider.compare([make_env, "RegisteredOnlyHere-v0"], "ddqn", jobs=1, **settings)
    assert [run.status for run in comparison.runs] == ["finished", "finished"]


def test_workers_do_not_import_jax_and_a_crash_is_reported():
    with open_vector_env(ProcessInfoEnv, num_envs=2, workers=2) as envs:
        envs.reset([0, 1])
        steps = envs.step([0, 0])
        assert [step.observation[0] for step in steps] == [0, 0]
        assert len({os.getpid(), *(step.reward for step in steps)}) == 3
        with pytest.raises(EnvironmentFaultError, match="its process died with status 3"):
            envs.step([0, 1])


def test_worker_exception_is_reported_as_environment_fault():
    class RaisingEnv(ProbeEnv):
        def step(self, action):
            raise KeyError("lost")

    with open_vector_env(RaisingEnv, workers=1) as envs:
        envs.reset([0])
        with pytest.raises(EnvironmentFaultError, match=r"step\(\) raised KeyError: 'lost'"):
            envs.step([0])


def test_unpicklable_constructor_error_suggests_zero_workers():
    factory, _ = open_env(functools.partial(ChainEnv, threading.Lock()))
    with pytest.raises(UsageError, match="Use workers=0"):
        factory.make_vector_env(1, workers=1)


def test_script_without_main_guard_exits_with_open_workers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np\n"
        "from outrider.envs.spaces import SpaceConfig, make_environment_spec\n"
        "from outrider.envs.subprocess_vector import SubprocessVectorEnv\n"
        "from support.probe_envs import ChainEnv\n"
        "spaces = ChainEnv.observation_space, ChainEnv.action_space\n"
        "spec = make_environment_spec(*spaces, SpaceConfig())\n"
        "envs, out = SubprocessVectorEnv(ChainEnv, spec, 1, 1), spec.make_time_step(1)\n"
        "envs.reset([0], out)\n"
        "envs.step(np.array([0]), out)\n"
        "print(out.reward[0])\n"
    )
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    output = subprocess.check_output([sys.executable, script], env=variables, timeout=120)
    assert output == b"0.5\n"


def test_minatar_reset_clears_the_sticky_action():
    def step_after_reset(previous_action):
        env.unwrapped.game.last_action = previous_action
        env.reset(seed=0)
        return env.step(0)[0]

    env = outrider.make_env("MinAtar/Breakout-v0:sticky_action_prob=1.0")
    assert are_trees_equal(step_after_reset(1), step_after_reset(3))
