"""A new run that starts from a saved policy."""

import shutil

import jax
import numpy as np
import pytest
from support.inspection import are_trees_equal
from support.policies import make_random_policy
from support.runs import RandomWalkEnv, read_files, train_small_run

import outrider
from outrider.api.initial_policy import load_policy
from outrider.storage.arrays import flatten_with_names
from outrider.training.compiled_step import get_compiled_step

pytestmark = pytest.mark.filterwarnings("ignore:The run ends before learning_starts")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train_small_run(out=tmp_path_factory.mktemp("source"), steps=600)


def test_new_run_has_the_saved_weights_and_settings_but_its_own_state(source, tmp_path):
    files = read_files(source.folder)
    run = outrider.train(
        "grid:reward_scale=2", steps=10, seed=5, init_from=source.folder, out=tmp_path, eval_every=0
    )
    assert are_trees_equal(run.policy.state.params, source.policy.state.params)
    assert (run.agent.name, run.agent.hidden, run.steps) == ("ddqn", (8,), 10)
    assert run.agent.epsilon_start == source.agent.epsilon_end
    assert read_files(source.folder) == files


def test_run_keeps_the_initial_policy_unless_it_finds_a_better_one(source, tmp_path):
    shutil.copytree(source.folder, tmp_path / "source")
    settings = {"init_from": tmp_path / "source", "eval_every": 100, "eval_episodes": 2}
    run = outrider.train("grid", steps=200, out=tmp_path / "run", **settings)
    assert all(row["kept_return"] >= source.metrics[-1]["kept_return"] for row in run.metrics)
    shutil.rmtree(tmp_path / "source")
    assert outrider.resume(tmp_path / "run", steps=300).steps == 300
    shutil.rmtree(tmp_path / "run/checkpoint")
    (tmp_path / "run/policy.safetensors").unlink()
    with pytest.raises(outrider.FolderError, match="before it saved its init_from"):
        outrider.resume(tmp_path / "run")


@pytest.mark.parametrize("agent", ["ranger", "boot:members=2", "agent57"])
def test_any_agent_gets_the_policy_in_its_online_and_target_networks(agent):
    policy = make_random_policy("CartPole-v1", agent, hidden=8, replay_size=500)
    compiled = get_compiled_step(policy.actor.agent, policy.actor.spec, 1)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), compiled.state_shapes)
    state = load_policy(compiled, zeros, flatten_with_names(policy.state))
    actual, leaves = flatten_with_names(state), flatten_with_names(policy.state)
    weights = [x.tobytes() for name, x in leaves.items() if x.ndim > 1 and "params" in name]
    assert set(weights) <= {np.asarray(x).tobytes() for x in actual.values()}
    for name in (name for name in actual if ".online." in name):
        assert np.array_equal(actual[name], actual[name.replace(".online.", ".target.")])
    assert are_trees_equal(state.normalizer, policy.state.normalizer)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hidden": 9}, r"does not fit these settings: params\..* is \(2, 8\) there"),
        ({"dueling": True}, "does not fit these settings"),
        ({"agent": "scout"}, "used the agent ddqn"),
        ({"env": RandomWalkEnv()}, "does not match init_from"),
        ({"init_from": "missing"}, "not a run directory"),
    ],
)
def test_mismatch_is_refused_before_anything_is_written(source, tmp_path, arguments, message):
    defaults = {"env": "grid", "init_from": source.folder, "out": tmp_path / "run"}
    with pytest.raises(outrider.OutriderError, match=message):
        outrider.train(**defaults | arguments)
    assert not (tmp_path / "run").exists()
