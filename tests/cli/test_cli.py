"""The command line: option parsing, output streams, and error messages."""

import json
import os
import shlex
import sys
import warnings
from pathlib import Path

import pytest
from support.runs import RUN_OPTIONS, assert_same_run, read_files, start_command

import outrider
from outrider.cli.main import main
from outrider.cli.parser import parse_command_line

RUN_OPTIONS_TEXT = shlex.join(RUN_OPTIONS)


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_command(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as exit_error:
            status = exit_error.code
        return status, *capsys.readouterr()

    return run_command


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("grid --batch-size 32", {"batch_size": "32"}),
        ("--batch_size=32 grid", {"batch_size": "32"}),
        ("--hidden 128 64 grid", {"hidden": "128 64"}),
        ("grid --hidden 128,64", {"hidden": "128,64"}),
        ("--dueling grid", {"dueling": "True"}),
        ("--no-layer_norm grid", {"layer_norm": "False"}),
        ("--dueling false grid", {"dueling": "false"}),
        ("grid --bonus.power 2", {"bonus.power": "2"}),
        ("grid --target-return -1e2", {"target_return": "-1e2"}),
        (
            "--env-kwargs size=3 slippery=false grid --env-kwargs name=4x4 'goal=(1, 2)'",
            {"env_kwargs": {"size": 3, "slippery": False, "name": "4x4", "goal": (1, 2)}},
        ),
    ],
)
def test_option_spellings_are_parsed(arguments, expected):
    parsed = parse_command_line(["train", *shlex.split(arguments)])
    assert parsed == ("train", {"env": "grid"} | expected)


def test_compare_parses_lists_of_environments_and_agents():
    _, options = parse_command_line(
        shlex.split("compare grid a.toml --agents ddqn edqn:n_step=3 --seeds 2")
    )
    assert options == {
        "envs": ["grid", "a.toml"],
        "agents": ["ddqn", "edqn:n_step=3"],
        "seeds": "2",
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian grid", "Did you mean 'train'?"),
        ("train", "required: ENV"),
        ("train for-rooms", "Did you mean 'four-rooms'?"),
        ("train grid --agent eqdn", "Did you mean 'edqn'?"),
        ("train grid --batchsize 4", "Did you mean '--batch-size'?"),
        ("train grid --batch-size", "expected one argument"),
        ("train grid --hidden", "expected one argument"),
        ("train grid --hidden wide", "hidden must be an integer"),
        ("train grid --discount 1.5", "discount must be at most 1"),
        ("train grid --discount nan", "discount must be a finite number"),
        ("train grid --steps -5", "steps must be at least 1"),
        ("train grid --dueling=maybe", "dueling must be true or false"),
        ("train grid --bonus td-eror", "Did you mean 'td-error'?"),
        ("train grid --overlap 8", "It belongs to r2d2, ngu, rnd, agent57."),
        ("train grid --agent ddqn --bonus-weight 2", "Unknown ddqn setting 'bonus_weight'"),
        ("train grid --target-return 1 --eval-every 0", "eval_every cannot be 0"),
        ("train grid --env-kwargs size", "KEY=VALUE"),
        ("train grid extra", "extra"),
        ("train ALE/Pong-v5 --frameskip 2", "ALE/Pong-v5:frameskip=2"),
        ("train ALE/Pong-v5:frames=2", "a setting of the agent"),
        ("train ALE/Pong-v5:obs_type=rgb", "can only be ram"),
        ("train Pong", "Did you mean 'ALE/Pong-v5'?"),
        ("train missing.toml", "missing.toml"),
        ("train no_such_module:Env-v0", "Cannot import no_such_module"),
        ("train Pendulum-v1 --wrappers ClipAction", "unbounded"),
        ("resume nowhere", "nowhere is not a run directory"),
        ("evaluate nowhere", "nowhere is not a run directory"),
        ("watch nowhere", "nowhere is not a run directory"),
        ("report nowhere", "nowhere"),
        ("compare grid", "required: --agents"),
        ("compare grid --agents ddqn eqdn", "Did you mean 'edqn'?"),
        ("compare grid --agents ddqn --seeds 0", "seeds must be at least 1"),
        ("reproduce edqn-atari --steps 0", "steps must be at least 1"),
        ("reproduce edqn-gird", "Did you mean 'edqn-grid'?"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(run_cli, tmp_path, line, message):
    status, output, errors = run_cli(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_help_lists_the_options_of_the_selected_agent(run_cli):
    status, output, _ = run_cli("train --help")
    assert status == 0
    assert all(option in output for option in ("--trail", "--explorer-share", "--num-envs"))
    assert "--bonus.frequency" in run_cli("train --agent scout --help")[1]
    assert "--bonus" not in run_cli("train --agent ddqn --help")[1]
    assert "--bonus.hidden" in run_cli("train --agent edqn --bonus reward-error --help")[1]


@pytest.mark.parametrize(
    "name", ["resume", "evaluate", "watch", "compare", "reproduce", "report", "export"]
)
def test_each_command_is_listed_and_has_help(run_cli, name):
    assert f"\n  {name} " in run_cli("")[1]
    assert run_cli(f"{name} --help")[1].startswith(f"usage: outrider {name}")


def test_version_and_list_print_to_stdout(run_cli):
    assert run_cli("--version") == (0, f"outrider {outrider.__version__}\n", "")
    status, output, _ = run_cli("list")
    assert status == 0
    assert all(f"\n  {name} " in output for name in ("edqn", "four-rooms", "edqn-grid"))


def test_train_creates_a_new_directory_and_suggests_valid_commands(run_cli):
    for number in (1, 2):
        status, output, errors = run_cli(f"train grid {RUN_OPTIONS_TEXT} --steps 200")
        assert status == 0
        assert errors.startswith(f"Saving the run in runs/grid-ddqn-{number}\n")
    assert all(text in output for text in ("over 2 held-out episodes", "Solved", "step 200 of 200"))
    for line in output.partition("Next:\n")[2].splitlines():
        assert run_cli(line.strip().removeprefix("outrider "))[0] == 0
    files = read_files(Path("runs/grid-ddqn-2"))
    assert {"task.gif", "report.html"} <= files.keys()
    assert json.loads(files["result.json"])["steps"] == 400


def test_evaluate_json_matches_the_python_api(run_cli):
    run_cli(f"train grid {RUN_OPTIONS_TEXT} --steps 200 --out run")
    status, output, errors = run_cli("evaluate run --episodes 3 --seed 5 --policy task --json")
    printed, expected = json.loads(output), outrider.evaluate("run", 3, seed=5)
    assert (status, errors, printed["episodes"]) == (0, "", 3)
    assert printed["mean_return"] == expected.mean_return
    assert printed["lengths"] == list(expected.lengths)
    assert run_cli(f"train grid {RUN_OPTIONS_TEXT} --out run")[0] == 2


def test_warning_is_printed_as_one_uncolored_line(run_cli, monkeypatch):
    def list_with_warning():
        warnings.warn("\x1b[33mWARN: out of\n  date\x1b[0m", stacklevel=1)
        return {}

    monkeypatch.setitem(vars(outrider), "available", list_with_warning)
    assert run_cli("list") == (0, "", "outrider: warning: out of date\n")


def test_module_in_working_directory_trains_and_resume_requires_env(tmp_path):
    (tmp_path / "my_envs.py").write_text(
        "import gymnasium\n"
        "from gymnasium.envs.toy_text import FrozenLakeEnv\n"
        "class LakeEnv(FrozenLakeEnv): metadata = {'render_modes': []}\n"
        "gymnasium.register('Lake-v0', LakeEnv, max_episode_steps=9)"
    )

    def run_command(*arguments):
        with start_command(*arguments, cwd=tmp_path) as process:
            return *process.communicate(), process.returncode

    arguments = ["--env-kwargs", "is_slippery=false", "--steps", 30, "--out", "run"]
    output, errors, status = run_command("train", "my_envs:Lake-v0", *RUN_OPTIONS, *arguments)
    assert status == 0, errors
    assert "outrider resume run --env my_envs:Lake-v0 --steps 60" in output
    assert "outrider watch" not in output  # the environment cannot render
    _, errors, status = run_command("resume", "run")
    assert (status, "--env" in errors) == (2, True)
    output, errors, status = run_command("resume", "run", "--env", "my_envs:Lake-v0", "--steps", 60)
    assert (status, " of 60" in output) == (0, True), errors


def test_compare_prints_a_table_and_repeating_it_reuses_its_runs(run_cli):
    arguments = shlex.join(option for option in RUN_OPTIONS if not option.startswith("--agent="))
    line = f"compare grid --agents ddqn --seeds 2 --steps 100 --episodes 2 --jobs 1 {arguments}"
    status, output, errors = run_cli(line)
    assert status == 0, errors
    table, _, report = output.partition("Report: ")
    assert "ddqn" in table
    assert Path(report.strip()).is_file()
    policies = {path: path.stat().st_mtime_ns for path in Path().rglob("policy.safetensors")}
    assert len(policies) == 2
    assert run_cli(line)[:2] == (0, output)
    assert {
        path: path.stat().st_mtime_ns for path in Path().rglob("policy.safetensors")
    } == policies


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache through XDG_CACHE_HOME")
def test_repeated_command_hits_compilation_cache_and_tolerates_corruption(tmp_path):
    env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}

    def train_and_detect_cache_hit(out):
        arguments = ["train", "grid", *RUN_OPTIONS, "--steps", 100, "--out", tmp_path / out]
        with start_command(*arguments, env=env) as process:
            errors = process.communicate()[1]
        assert (process.returncode, "outrider: warning" in errors) == (0, False), errors
        return "cache hit for 'jit__run'" in errors

    assert not train_and_detect_cache_hit("first")
    assert train_and_detect_cache_hit("second")
    assert_same_run(tmp_path / "first", tmp_path / "second")
    next(tmp_path.glob("outrider/jit__run*-cache")).write_bytes(b"truncated")
    assert not train_and_detect_cache_hit("third")
