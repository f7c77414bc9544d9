import json
import sys

import pytest
from support.inspection import SMALL_SETTINGS, make_plan

import outrider
from outrider.cli.parser import parse_command_line

TIME_LIMIT = "TimeLimit:max_episode_steps=3"
MODULE_SOURCE = """
import gymnasium

class ScaledReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 10 * reward
"""


def test_the_command_takes_wrappers_before_a_positional():
    tokens = ["train", "--wrappers", TIME_LIMIT, "a.b.Scaled:x=(1, 2)", "CartPole-v1"]
    _, options = parse_command_line(tokens)
    assert (options["env"], options["wrappers"]) == ("CartPole-v1", tokens[2:4])


def test_a_run_applies_its_recorded_wrappers_but_imports_none(tmp_path, monkeypatch):
    directory = tmp_path / "run"
    outrider.train(
        "CartPole-v1", "ddqn", steps=40, out=directory, wrappers=[TIME_LIMIT], **SMALL_SETTINGS
    )
    assert outrider.evaluate(directory, 2).returns == (3, 3)

    (tmp_path / "reward_wrappers.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    record = json.loads((directory / "run.json").read_text())
    for name in ("RecordVideo:video_folder=x", "reward_wrappers.ScaledReward"):
        record["run"]["wrappers"] = wrappers = [TIME_LIMIT, name]
        (directory / "run.json").write_text(json.dumps(record))
        for env in (None, "CartPole-v1"):
            with pytest.raises(outrider.UsageError, match="custom code"):
                outrider.evaluate(directory, env=env)
    outrider.report(directory)
    assert "reward_wrappers" not in sys.modules
    assert outrider.evaluate(directory, 2, wrappers=wrappers).returns == (30, 30)
    with pytest.raises(outrider.UsageError, match="wrappers are fixed"):
        outrider.resume(directory, steps=80, wrappers=[])


def test_a_minigrid_wrapper_needs_no_module():
    plan = make_plan("MiniGrid-Empty-5x5-v0", "ddqn", wrappers="ImgObsWrapper")
    assert [part.shape for part in plan.record.spec.parts] == [(7, 7, 3)]


@pytest.mark.parametrize(
    ("env", "wrapper", "message"),
    [
        ("CartPole-v1", "timelimit", "Did you mean 'TimeLimit'"),
        ("CartPole-v1", "TimeLimit", "max_episode_steps"),
        ("CartPole-v1", "os.system", "Unknown wrapper"),
        ("CartPole-v1", "NormalizeObservation", "saved policy would lack"),
        ("grid", TIME_LIMIT, "not to a compiled environment"),
    ],
)
def test_an_invalid_wrapper_is_refused(env, wrapper, message):
    with pytest.raises(outrider.UsageError, match=message):
        make_plan(env, "ddqn", wrappers=[wrapper])
