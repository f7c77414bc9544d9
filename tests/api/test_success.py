"""Success rates, `log_info` and `eval_env`."""

import dataclasses
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from support.diagnostic_envs import CoinEnv, OutcomeEnv
from support.runs import AGENT_SETTINGS, read_metric_rows, train_small_run

import outrider
from outrider.envs.registry import open_env
from outrider.envs.spaces import SpaceConfig
from outrider.inference.evaluation import Evaluation
from outrider.training.config import RunConfig
from outrider.training.policy_selection import PolicySelector

SETTINGS = {"log_every": 90, "eval_every": 90, "eval_episodes": 6, "log_info": ["stage"]}


def test_unreported_episodes_fail_and_info_keeps_its_last_value(tmp_path):
    run = train_small_run(OutcomeEnv, tmp_path, 180, **SETTINGS)
    for row in read_metric_rows(tmp_path):
        rates = [float(row[name]) for name in ("train_success_rate", "eval_success_rate")]
        assert (rates, float(row["info/stage"])) == ([1 / 3, 1 / 3], 2)
    assert run.evaluate(9).success_rate == 1 / 3
    assert outrider.evaluate(tmp_path, 3, env=OutcomeEnv).to_json()["successes"] == [0, 0, 1]


def test_columns_appear_at_the_first_report_and_survive_resuming(tmp_path):
    train_small_run(lambda: OutcomeEnv(period=40), tmp_path, 180, **SETTINGS)
    rows = outrider.resume(tmp_path, steps=270, env=lambda: OutcomeEnv(period=40)).metrics
    assert [row.get("train_success_rate") for row in rows] == [None, 1 / 30, 0]
    assert [row["eval_success_rate"] for row in read_metric_rows(tmp_path)] == ["", "0.0", "0.0"]


def test_environment_without_success_has_no_rate_and_a_missing_key_warns():
    with pytest.warns(UserWarning, match=r"no episode had a number in info\['name'\]"):
        run = train_small_run(lambda: OutcomeEnv(10**6), steps=90, log_info=["name"])
    assert run.evaluate(3).success_rate is None
    assert not any("success" in name for row in run.metrics for name in row)


def test_compiled_environment_reports_through_get_info():
    run = train_small_run(CoinEnv(), log_info=["doubled"])
    for row in run.metrics:
        assert 0 < row["train_success_rate"] == row["train_return"] == row["info/doubled"] / 2
    evaluation = run.evaluate(40)
    assert list(evaluation.successes) == list(evaluation.returns)
    with pytest.raises(outrider.UsageError, match="log_info has 'stage'"):
        train_small_run(CoinEnv(), log_info="stage")


@pytest.mark.parametrize("mode", [*AutoresetMode, "workers"])
def test_every_batch_of_environments_reports_the_final_info(mode):
    constructors = [functools.partial(OutcomeEnv, period) for period in (1, 2)]
    env = constructors[0]
    if mode != "workers":
        env = gymnasium.vector.SyncVectorEnv(constructors, autoreset_mode=mode)
    factory, _ = open_env(env, None, SpaceConfig(log_info=("stage",)))
    batch, steps = factory.make_vector_env(2, 1), factory.spec.make_time_step(2)
    batch.reset([0, 1], steps)
    for _ in range(3):
        batch.step(np.zeros(2, int), steps)
    batch.close()
    assert steps.last.all()
    np.testing.assert_array_equal(steps.info, [[1, 2], [1 if mode == "workers" else np.nan, 2]])


@dataclasses.dataclass
class ScriptedEvaluator:
    """A policy is its own (return, success)."""

    actor: object
    num_envs, has_coverage = 1, False

    def evaluate(self, policy, *_):
        return Evaluation((policy[0],), (1,), (0,), successes=(policy[1],)), 1


@pytest.mark.parametrize(("target_return", "expected"), [(None, (2, True)), (9, (9, False))])
def test_success_outranks_return_unless_that_ends_the_run(target_return, expected):
    factory, _ = open_env(OutcomeEnv)
    actor = dataclasses.make_dataclass("Actor", ["agent"])(outrider.make_agent("ddqn"))
    config = RunConfig(target_return=target_return)
    selector = PolicySelector(ScriptedEvaluator(actor), factory, config)
    for step, policy in enumerate([(5, False), (2, True), (1, True), (9, False)]):
        selector.evaluate_candidate(policy, step)
    assert selector.state.best_policy == expected


def test_eval_env_scores_the_run_and_must_be_passed_again(tmp_path):
    eval_env = functools.partial(OutcomeEnv, period=1, reward=2.0)
    run = train_small_run(OutcomeEnv, tmp_path, 90, eval_env=eval_env, **SETTINGS)
    names = ("train_return", "eval_return", "eval_success_rate")
    assert [run.metrics[-1][name] for name in names] == [0, 6, 1]
    assert run.evaluate(2).mean_return == 6
    with pytest.raises(outrider.UsageError, match="Pass it again: eval_env="):
        outrider.resume(tmp_path, steps=180, env=OutcomeEnv)
    resumed = outrider.resume(tmp_path, steps=180, env=OutcomeEnv, eval_env=eval_env)
    assert resumed.metrics[-1]["eval_return"] == 6


def test_named_eval_env_is_recorded_with_its_arguments(tmp_path):
    train_small_run("CartPole-v1", tmp_path / "run", eval_env="CartPole-v1:max_episode_steps=1")
    assert outrider.evaluate(tmp_path / "run", 2).lengths == (1, 1)
    assert outrider.resume(tmp_path / "run", steps=400).metrics[-1]["eval_length"] == 1
    with pytest.raises(outrider.UsageError, match="In eval_env: This environment does not match"):
        train_small_run("grid", tmp_path / "other", eval_env="CartPole-v1")
    assert not (tmp_path / "other").exists()


def test_comparison_has_success_rates_a_grid_and_dataframes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("outrider.loggers.progress._LOG_PERIOD_SECONDS", 0)
    settings = AGENT_SETTINGS | SETTINGS | {"log_info": [["stage"], []], "hidden": [8]}
    study = outrider.compare(
        OutcomeEnv,
        "ddqn",
        eval_env=functools.partial(OutcomeEnv, period=2),
        **{"seeds": 1, "steps": 90, "episodes": 4, "jobs": 1, "out": tmp_path, "progress": True},
        **settings,
    )
    assert "2 of 2 runs ended" in capsys.readouterr().err
    runs = study.to_dataframe()
    assert runs.agent.tolist() == ["ddqn:log_info=stage", "ddqn:log_info="]
    assert runs.success_rate.tolist() == study.to_dataframe("summary").success_rate.tolist()
    assert runs.success_rate.tolist() == [0.5, 0.5]
    assert study.to_dataframe("curves")["info/stage"].isna().tolist() == [False, True]
    assert "success" in study.table()
    assert ">success</th>" in study._repr_html_()
