"""Scores cover complete episodes, and the best policy is chosen on enough of them."""

import json
import signal
from dataclasses import dataclass

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support.cue_env import CueEnv, train_on_cues
from support.runs import RUN_OPTIONS, read_files, train_small_run

import outrider
from outrider import UsageError
from outrider.cli import commands
from outrider.cli.main import main
from outrider.envs.registry import open_env
from outrider.inference import scoring
from outrider.inference.evaluators import Evaluator
from outrider.training import policy_selection


class LongEnv(CueEnv):
    """Its only reward is 100, at the step that ends the episode."""

    def __init__(self, length=12_000):
        self.length = length

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == self.length
        return self.get_observation(), 100.0 * terminated, terminated, False, {}


def test_long_episode_without_a_limit_is_scored_to_its_end():
    evaluation = train_on_cues(LongEnv, steps=30, eval_every=0).evaluate(1)
    assert (evaluation.returns, evaluation.lengths, evaluation.cut_episodes) == (
        (100,),
        (12_000,),
        0,
    )


@pytest.fixture
def short_limits(monkeypatch):
    """Limits of 100 and 1,000 steps, instead of 10,000 and 100,000."""
    for module in (scoring, policy_selection):
        monkeypatch.setattr(module, "ENDLESS_EPISODE_STEPS", 100)
    monkeypatch.setattr(scoring, "_MAX_EPISODE_STEPS", 1_000)
    monkeypatch.setattr(commands, "_MAX_FINAL_EVAL_STEPS", 1_000)


def test_declared_limit_raises_every_evaluation_limit(short_limits):
    run = train_on_cues(
        lambda: gymnasium.wrappers.TimeLimit(LongEnv(1_200), 2_000), steps=30, eval_episodes=1
    )
    assert run.metrics[-1]["eval_return"] == run.evaluate(1).mean_return == 100


def test_evaluation_limit_grows_with_finished_training_episodes(short_limits):
    with pytest.warns(UserWarning, match="evaluation episode was truncated after 100 steps"):
        run = train_on_cues(lambda: LongEnv(250), eval_every=200, eval_episodes=1)
    assert [row["eval_return"] for row in run.metrics] == [0, 100, 100]


def test_cut_episodes_are_reported_and_leave_is_solved_undecided(short_limits):
    run = train_on_cues(lambda: LongEnv(None), steps=30, eval_every=0)
    with pytest.warns(UserWarning, match="first 100 steps of each: 3 of 3 were truncated"):
        evaluation = run.evaluate(3)
    assert (evaluation.lengths, evaluation.cut_episodes) == ((100,) * 3, 3)
    assert evaluation.is_solved(-1) is None


def test_final_evaluation_stops_at_its_step_budget(short_limits, tmp_path, capsys):
    gymnasium.register("NeverEnds-v0", lambda: LongEnv(None), reward_threshold=-1)
    arguments = [
        "train",
        "NeverEnds-v0",
        *RUN_OPTIONS,
        "--eval-episodes=100",
        "--steps=30",
    ]
    assert main([*arguments, "--out", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "over 1 held-out episode" in output and "1 after 100 steps" in output
    assert "Solved" not in output


@pytest.mark.filterwarnings("ignore:.*is text")
@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("MiniGrid-DoorKey-5x5-v0", 250),
        ("BabyAI-GoToLocal-v0", None),  # each reset changes the limit
        ("CartPole-v1:max_episode_steps=700", 700),
        (lambda: gymnasium.Wrapper(gymnasium.wrappers.TimeLimit(CueEnv(), 20_000)), 20_000),
        (CueEnv, None),
    ],
)
def test_time_limit_is_found(env, expected):
    assert open_env(env)[0].max_steps == expected


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("CartPole-v1", 475),
        ("CartPole-v1:max_episode_steps=100", None),
        ("CartPole-v1:sutton_barto_reward=true", None),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.1), None),
        ("Taxi-v4", None),  # registered at 8, above its optimum of 7.93
        ("FrozenLake-v1", 0.7),  # the optimum is 0.74
        ("FrozenLake-v1:is_slippery=false", 0.7),
        ("FrozenLake-v1:map_name=8x8", None),  # 0.64 within these 100 steps
    ],
)
def test_solved_return_is_the_registered_threshold_only_if_valid(env, expected):
    assert open_env(env)[0].solved_return == expected


def test_evaluate_uses_the_threshold_of_the_evaluated_environment(tmp_path, capsys):
    train_small_run(out=tmp_path, steps=30, target_return=-100)
    for env, expected in [(None, -100), ("grid", -100), ("grid:reward_scale=100", 1_000)]:
        assert outrider.evaluate(tmp_path, 1, env=env).solved_return == expected
    main(["evaluate", str(tmp_path), "--json", "--env", "grid:reward_scale=100"])
    result = json.loads(capsys.readouterr().out)
    assert result["solved"] is (result["mean_return"] == 1_000)


@dataclass(frozen=True)
class SmallRewardEnv(outrider.CompiledEnv):
    observation_space, action_space, max_steps = spaces.Discrete(1), spaces.Discrete(2), 100_000

    def reset(self, key):
        return (), jnp.int32(0)

    def step(self, state, action, key):
        return (), jnp.int32(0), 0.1, False


def test_long_returns_are_summed_accurately():
    run = train_small_run(
        SmallRewardEnv(), steps=100_000, learn_every=10**6, log_every=10**6, eval_every=0
    )
    assert run.metrics[-1]["train_return"] == pytest.approx(10_000, abs=0.01)
    assert run.evaluate(1).mean_return == pytest.approx(10_000, abs=0.01)


def test_long_episodes_are_averaged_for_both_policies(monkeypatch):
    class Env(CueEnv):
        def get_reward(self, action):
            return self.np_random.normal()

    episode_counts, evaluate = [], Evaluator.evaluate

    def record_evaluation(*arguments):
        result = evaluate(*arguments)
        episode_counts.append(len(result[0].returns))
        return result

    monkeypatch.setattr(policy_selection, "_STEP_BUDGET", 4)
    monkeypatch.setattr(Evaluator, "evaluate", record_evaluation)
    train_on_cues(Env, steps=30, bonus="none", eval_episodes=100)
    assert episode_counts == [10, 5]


@pytest.mark.parametrize(
    "eval_every", [25, 10_000], ids=["replaces an earlier policy", "no earlier policy"]
)
def test_final_policy_is_unchanged_by_repeated_interruptions(tmp_path, eval_every):
    run = train_on_cues(CueEnv, steps=45, out=tmp_path, eval_every=eval_every)
    assert run.policy_steps == 45
    policy = read_files(tmp_path)["policy.safetensors"]

    def raise_sigint(progress):  # after one step, before any evaluation
        signal.raise_signal(signal.SIGINT)

    for _ in range(2):
        with pytest.raises(outrider.Interrupted):
            outrider.resume(tmp_path, steps=600, env=CueEnv, callback=raise_sigint)
        assert read_files(tmp_path)["policy.safetensors"] == policy


def test_resumed_run_without_evaluations_saves_its_last_weights(tmp_path):
    train_on_cues(CueEnv, steps=21, out=tmp_path, eval_every=0)
    run = outrider.resume(tmp_path, steps=600, env=CueEnv)
    assert run.policy_steps == 600 and run.evaluate(5).mean_return == 4


class ShiftedEnv(CueEnv):
    def __init__(self, shift=0, scale=1):
        self.shift, self.scale = shift, scale

    def get_reward(self, action):
        return self.scale * super().get_reward((action + self.shift) % 3)


def test_changed_environment_is_recorded_and_the_best_policy_scored_again(tmp_path):
    first = train_on_cues(
        ShiftedEnv, out=tmp_path, env_kwargs={"scale": 2}, eval_every=200, target_return=8
    )
    with pytest.warns(UserWarning, match=f"environment changes at step {first.steps}"):
        run = outrider.resume(tmp_path, steps=1_600, env=ShiftedEnv, env_kwargs={"shift": 1})
    assert first.steps < run.policy_steps and run.evaluate(5).mean_return == 8
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["env"]["kwargs"] == {"scale": "2", "shift": "1"}
    assert [(x["until_step"], x["env"]["kwargs"]) for x in record["previous_envs"]] == [
        (first.steps, {"scale": "2"})
    ]


@dataclass(frozen=True, kw_only=True)
class WeightedBonus(outrider.Bonus):
    weight: float = 1.0


def test_resume_rejects_a_different_bonus(tmp_path):
    train_on_cues(CueEnv, steps=30, out=tmp_path, bonus=WeightedBonus())
    for bonus, message in [
        (WeightedBonus(weight=2), r"weight=1.0\), not WeightedBonus\(.*weight=2"),
        (outrider.Bonus(), "used the custom bonus WeightedBonus"),
    ]:
        with pytest.raises(UsageError, match=message):
            outrider.resume(tmp_path, env=CueEnv, bonus=bonus)


def test_policy_allows_episodes_as_long_as_training_saw():
    class Env(CueEnv):
        max_steps = 3  # but its episodes take 4

    assert train_on_cues(Env, steps=30).policy.max_episode_steps == 4


def test_policy_with_state_requires_resets_and_rewards(tmp_path):
    def make_env():
        return gymnasium.wrappers.TimeLimit(CueEnv(), 4)

    observation = np.eye(3)[0]
    outrider.train(
        make_env,
        "r2d2:zero_head=false",
        steps=1,
        out=tmp_path,
        eval_every=0,
        num_envs=1,
        learning_starts=0,
    )
    policy = outrider.load(tmp_path)
    initial_values = policy.q_values(observation)
    for step in range(8):
        policy.act(observation, 1.0, episode_start=step % 4 == 0)
    with pytest.raises(UsageError, match=r"time limit of 4 steps.*episode_start=True"):
        policy.act(observation, 1.0)
    policy.max_episode_steps = None
    with pytest.raises(UsageError, match="reads the last reward"):
        policy.act(observation)
    assert (policy.q_values(observation, 1.0) != initial_values).any()
    policy.reset()
    assert (policy.q_values(observation) == initial_values).all()

    stateless_policy = train_on_cues(make_env).policy
    assert [stateless_policy.act(observation) for _ in range(9)] == [0] * 9
