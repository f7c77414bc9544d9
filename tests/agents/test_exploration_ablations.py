"""Each exploration method solves an environment that the same agent fails without it."""

import runpy
from pathlib import Path

import pytest

import outrider

EXAMPLES = Path(__file__).parents[2] / "examples"
SEEDS = (0, 1, 2)
NO_RANDOM_ACTIONS = "epsilon_start=0,epsilon_end=0"
# Without exploration, a network only learns to stay in the start cell.
U_TURN_MAP = '''
moves = 4
max_steps = 200
observation = "one-hot"
exits = { G = 1 }
layout = """
S..
##.
G..
"""
'''


def count_solved_seeds(env, agent, steps, threshold):
    runs = [
        outrider.train(env, agent, steps=steps, seed=seed, target_return=threshold)
        for seed in SEEDS
    ]
    return sum(run.is_solved(run.evaluate(1)) for run in runs)


@pytest.fixture
def map_path(tmp_path):
    path = tmp_path / "u_turn.toml"
    path.write_text(U_TURN_MAP)
    return path


@pytest.mark.learning
def test_edqn_solves_deep_sea_only_with_bonus():
    assert count_solved_seeds("deep-sea-11", "edqn", 25_000, 0.99) >= 2
    assert count_solved_seeds("deep-sea-11", "edqn:bonus_weight=0", 25_000, 0.99) == 0


@pytest.mark.learning
def test_epsilon_greedy_and_parameter_noise_solve_map_that_greedy_agent_fails(map_path):
    assert count_solved_seeds(map_path, "ddqn", 3_000, 1) == len(SEEDS)
    assert count_solved_seeds(map_path, "noisy", 3_000, 1) == len(SEEDS)
    assert count_solved_seeds(map_path, f"ddqn:{NO_RANDOM_ACTIONS}", 3_000, 1) == 0


def test_example_compares_custom_and_builtin_episodic_bonus(monkeypatch, capsys):
    def run_short_comparison(*arguments, **settings):
        studies.append(compare(*arguments, **settings | {"seeds": 1, "steps": 3_000}))
        return studies[0]

    compare, studies = outrider.compare, []
    monkeypatch.setattr(outrider, "compare", run_short_comparison)
    runpy.run_path(str(EXAMPLES / "own_episodic_bonus.py"), run_name="__main__")
    builtin_run, custom_run = studies[0].runs
    assert builtin_run.status == custom_run.status == "finished"
    assert 0.1 < custom_run.metrics[-1]["bonus"] < 1 < builtin_run.metrics[-1]["updates"]
    assert "visits" in capsys.readouterr().out


def test_custom_bonus_is_trained_and_used_as_reward():
    example = runpy.run_path(str(EXAMPLES / "own_bonus.py"))
    run = outrider.train("grid", "edqn", bonus=example["Surprise"](), steps=3_000, log_every=500)
    first, last = run.metrics[0], run.metrics[-1]
    assert last["model_loss"] < first["model_loss"] / 2
    assert last["bonus"] == pytest.approx(last["model_loss"], rel=1e-3)
