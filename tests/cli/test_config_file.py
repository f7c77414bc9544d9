"""`--config`, and a comparison's grid."""

import tomllib
from pathlib import Path

import pytest
from support.runs import assert_same_run, train_small_run

import outrider
from outrider.api.planning import open_new_run, plan_run
from outrider.cli.main import main
from outrider.cli.parser import parse_command_line
from outrider.experiments.grid import expand_grid
from outrider.training.config import make_config

CONFIG = """env = "FrozenLake-v1"
agent = "edqn"
steps = 500
n_step = 2
hidden = [8, 4]
env_kwargs = { is_slippery = false, map_name = "8x8" }
[bonus]
name = "reward-error"
power = 2
"""
EXPECTED = {"env": "FrozenLake-v1", "agent": "edqn", "steps": 500, "n_step": 2, "hidden": [8, 4]}
EXPECTED |= {"env_kwargs": {"is_slippery": False, "map_name": "8x8"}}
EXPECTED |= {"bonus": "reward-error", "bonus.power": 2}


@pytest.fixture
def parse_config(tmp_path):
    def parse_text(text, *options, command="train"):
        (tmp_path / "a.toml").write_bytes(text.encode())
        return parse_command_line([command, "--config", str(tmp_path / "a.toml"), *options])[1]

    return parse_text


def test_byte_order_mark_line_ends_spaces_and_case_change_nothing(parse_config):
    untidy = CONFIG.replace('"edqn"', '" edqn "').replace("n_step", "N-Step")
    assert parse_config(CONFIG) == parse_config("\ufeff" + untidy.replace("\n", " \t\r\n  "))
    assert parse_config(CONFIG) == EXPECTED


def test_options_override_the_file(parse_config):
    options = ["Taxi-v4", "--steps=9", "--env-kwargs", "map_name=4x4", "--agent=edqn:n_step=1"]
    arguments = parse_config(CONFIG, *options, "--bonus=rnd")
    assert arguments == {
        "env": "Taxi-v4",
        "agent": "edqn:n_step=1",
        "steps": "9",
        "hidden": [8, 4],
        "env_kwargs": {"is_slippery": False, "map_name": "4x4"},
        "bonus": "rnd",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "Did you mean 'learning_rate'"),
        ("[bonus]\npowr = 1", "Did you mean 'bonus.power'"),
        ("steps = 1\nSteps = 2", "steps is given twice"),
        ('env = "grid"\ndemonstrations = "<object>"', "a Python object as demonstrations"),
        ("env = 3", "env must be a string"),
        ("env_kwargs = 3", "env_kwargs must be a table"),
        ("dueling = True", "not valid TOML.*dueling = True"),
        ("steps = 1", "required: ENV"),
        ("#" * 1_000_001, "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_file_is_refused(parse_config, text, message):
    with pytest.raises(outrider.UsageError, match=message):
        parse_config(text)


def test_run_repeats_from_its_directory_after_its_map_is_deleted(tmp_path):
    map_path = tmp_path / "map.toml"
    map_path.write_bytes(
        (Path(outrider.__file__).parent / "envs/builtin/maps/grid.toml").read_bytes()
    )
    train_small_run(map_path, tmp_path / "first", seed=3, env_kwargs={"reward_scale": 2})
    map_path.unlink()
    arguments = ["--config", tmp_path / "first/config.toml", "--out", tmp_path / "second"]
    assert main(["train", *map(str, arguments)]) == 0
    assert_same_run(tmp_path / "first", tmp_path / "second")


@pytest.mark.filterwarnings("ignore:The run ends before learning_starts")
@pytest.mark.parametrize("agent", ["ranger:action_gap_limit=none", "ngu", "ddqn:bonus=rnd"])
def test_saved_config_has_every_resolved_setting(tmp_path, agent):
    with open_new_run("CartPole-v1", None, make_config(agent, 9, {}), tmp_path) as plan:
        expected = plan.record
    path = tmp_path / "config.toml"
    parsed = parse_command_line(["train", "--config", str(path)])[1]
    for settings in (parsed, tomllib.loads(path.read_text())):
        env, kwargs, name, steps = map(settings.pop, ("env", "env_kwargs", "agent", "steps"))
        with plan_run(env, kwargs, make_config(name, steps, settings)) as plan:
            assert plan.record == expected


def test_lists_make_a_grid_of_the_settings_that_an_agent_does_not_fix(parse_config):
    text = 'env = "grid"\nagents = ["ddqn", "edqn:n_step=1"]\nn_step = [2, 3]\nhidden = [8, 8]'
    arguments = parse_config(text, command="compare")
    assert arguments.pop("envs") == ["grid"]
    agents = {name: name for name in arguments.pop("agents")}
    assert list(expand_grid(agents, arguments)) == [
        "ddqn:n_step=2",
        "ddqn:n_step=3",
        "edqn:n_step=1",
    ]
    grid = expand_grid({"a": "ddqn"}, {"hidden": [[8], [4, 4]], "dueling": [True]})
    assert grid["a:hidden=4x4,dueling=true"] == ("ddqn", {"hidden": [4, 4], "dueling": True})
    with pytest.raises(outrider.UsageError, match="10,000 combinations"):
        expand_grid(agents, {"n_step": [*range(100)], "lstm": [*range(100)]})
