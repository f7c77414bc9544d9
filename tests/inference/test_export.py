"""An exported policy takes the actions of `policy.act` in onnxruntime."""

import functools
import itertools
import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support.diagnostic_envs import MixedEnv
from support.policies import make_random_policy, record_episodes
from support.runs import train_small_run

import outrider
from outrider.cli.main import main
from outrider.inference.onnx_model import convert_policy

# The converter's import takes many seconds, so one process runs all of these tests.
pytestmark = pytest.mark.xdist_group("export")

NESTED_ACTIONS = spaces.Dict({"arm": spaces.Box(-2, 2, (2,)), "grip": spaces.Discrete(3, start=5)})
ENVS = {
    "dict": MixedEnv,
    "masks": functools.partial(MixedEnv, has_mask=True),
    "continuous": functools.partial(MixedEnv, NESTED_ACTIONS),
    "grid": functools.partial(MixedEnv, image_shape=(7, 7, 3)),
    "pixels": functools.partial(MixedEnv, image_shape=(64, 64, 3)),
}
DTYPES = {"float": np.float32, "int32": np.int32, "uint8": np.uint8, "bool": bool}
DEPLOYMENT_SCRIPT = """
import json, sys
sys.modules["jax"] = sys.modules["outrider"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = {"observation": numpy.float32(json.load(sys.stdin))}
print(session.run(["action"], inputs)[0].tolist())
"""


def assert_same_actions(policy, env):
    """Two episodes of each of three environments, as one batch."""
    session = onnxruntime.InferenceSession(convert_policy(policy))
    rows = [[*itertools.chain(*record_episodes(policy, env(), [i, i + 3]))] for i in range(3)]
    descriptions = {x.name: x for x in session.get_inputs()}
    assert ("state" in descriptions) == policy.has_state
    state, distinct_actions = None, set()
    for time, steps in enumerate(zip(*rows, strict=True)):
        observations, rewards, masks, actions = zip(*steps, strict=True)
        if time % 12 == 0 and policy.has_state:
            state = np.zeros((3, descriptions["state"].shape[1]))
        values = {f"observation.{k}": [x[k] for x in observations] for k in observations[0]}
        values |= {"reward": rewards, "action_mask": masks, "state": state}
        inputs = {k: np.array(values[k], DTYPES[x.type[7:-1]]) for k, x in descriptions.items()}
        names = [x.name for x in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        state = outputs.pop("next_state", None)
        for name, actual in outputs.items():
            expected = [x[name.partition(".")[2]] if "." in name else x for x in actions]
            np.testing.assert_array_equal(actual, expected, f"{name} at step {time}")
        distinct_actions |= set(map(str, actions))
    assert len(distinct_actions) > 1


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("ranger", "masks"),
        ("ranger", "continuous"),
        ("ranger", "grid"),
        ("ranger", "pixels"),
        ("scout", "masks"),
        ("ddqn:lstm=8,frames=2", "pixels"),
        ("noisy", "grid"),
        ("edqn", "continuous"),
        ("boot:members=3", "dict"),
        ("r2d2", "masks"),
        ("rnd", "dict"),
        ("ngu:bonus.capacity=20", "grid"),
        ("agent57:bonus.capacity=20", "continuous"),
    ],
)
def test_onnx_actions_equal_policy_actions_over_whole_episodes(agent, env):
    seed = 0 if agent.startswith("ngu") else 1  # whose weights do not give one constant action
    assert_same_actions(make_random_policy(ENVS[env], agent, seed, hidden=16), ENVS[env])


def test_exported_run_acts_in_a_process_without_jax(tmp_path, capsys):
    policy = train_small_run(out=tmp_path).policy
    assert main(["export", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'policy.onnx'}\n"
    assert jnp.cumsum(jnp.ones(2), 0).tolist() == [1, 2]  # the converter patches this function
    observations = [[x, y] for x in range(10) for y in range(10)]
    command = [sys.executable, "-c", DEPLOYMENT_SCRIPT, tmp_path / "policy.onnx"]
    output = subprocess.check_output(command, input=json.dumps(observations), text=True)
    assert json.loads(output) == [policy.act(x) for x in observations]
    with pytest.raises(outrider.UsageError, match=r"must end in \.onnx"):
        outrider.export(tmp_path, tmp_path / "run.json")


def test_random_policy_is_refused():
    policy = make_random_policy(MixedEnv, "noisy", evaluation_noise=True)
    with pytest.raises(outrider.UsageError, match="evaluation_noise"):
        convert_policy(policy)
