"""Demonstrations: their validation, their storage, and their effect on learning."""

import functools

import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from support.diagnostic_envs import MixedEnv, RoomEnv
from support.inspection import make_plan, make_spec
from support.runs import RandomWalkEnv, assert_same_run, train_small_run

import outrider
from outrider.api.demonstrations import read_demonstrations
from outrider.training.compiled_step import get_compiled_step

FAR_GOAL_ENV = functools.partial(RoomEnv, side=9, goal=(8, 8), time_limit=17)


def record_episode(env, actions):
    observation, info = env.reset(seed=0)
    episode = {"observations": [observation], "actions": list(actions), "infos": [info]}
    episode |= {"rewards": [], "terminations": []}
    for action in actions:
        observation, reward, terminated, _, info = env.step(action)
        values = observation, reward, terminated, info
        for name, value in zip(
            ("observations", "rewards", "terminations", "infos"), values, strict=True
        ):
            episode[name].append(value)
    return episode


def test_default_agent_imitates_a_demonstration_that_has_no_reward():
    episode = record_episode(RoomEnv(), [0, 0, 0, 1, 1, 1, 2, 2, 2])
    policy = outrider.train(RoomEnv, steps=1_500, demonstrations=[episode], eval_every=0).policy
    assert [policy.act(x) for x in episode["observations"][:-1]] == episode["actions"]


def test_one_demonstration_solves_a_task_that_is_unsolved_without_it():
    episode = record_episode(FAR_GOAL_ENV(), [0, 1] * 8)
    settings = {"steps": 3_000, "hidden": 32, "batch_size": 32, "n_step": 3, "eval_every": 500}
    settings |= {"learning_rate": 2e-3, "discount": 0.9}
    assert train_small_run(FAR_GOAL_ENV, **settings).first_reward_step is None
    run = train_small_run(FAR_GOAL_ENV, demonstrations=[episode], **settings)
    assert run.evaluate(1).mean_return == 1


@pytest.mark.parametrize(
    ("agent", "action_space"), [("ranger", spaces.Box(-1, 1, (2,))), ("r2d2", spaces.Discrete(3))]
)
def test_items_stay_and_have_the_demonstrated_previous_action(agent, action_space):
    action_space.seed(0)
    episode = record_episode(MixedEnv(action_space), [action_space.sample() for _ in range(12)])
    plan = make_plan(lambda: MixedEnv(action_space), agent, hidden=8, replay_size=999, num_envs=1)
    data = read_demonstrations([episode] * 4, plan.record.spec, 100)
    step = get_compiled_step(plan.config.agent, plan.record.spec, 1, None, 52).step
    demonstrations = step._demonstrations

    @jax.jit
    def load_and_refresh(data):
        state = step.load_demonstrations(step.init(np.uint32(0)), data)
        arguments = step.get_policy_state(state), state.seed
        refreshed = jax.lax.fori_loop(
            0, 130, lambda _, x: demonstrations.refresh_item(x, *arguments), state.demonstrations
        )
        return demonstrations._buffer.read_items(refreshed.replay, np.arange(52))

    items = load_and_refresh(data)
    np.testing.assert_array_equal(items.action, data.actions)
    np.testing.assert_array_equal(items.step.reward, data.steps.reward)
    previous = (items.extras.summary if agent == "ranger" else items.extras).previous_action
    np.testing.assert_array_equal(previous[1:13], data.actions[:12])


def test_resuming_needs_no_demonstrations_and_changes_nothing(tmp_path):
    episode = record_episode(outrider.make_env(RandomWalkEnv()), [1, 0, 1])
    train_small_run(RandomWalkEnv(), tmp_path / "whole", 400, demonstrations=[episode])
    train_small_run(RandomWalkEnv(), tmp_path / "resumed", 200, demonstrations=[episode])
    outrider.resume(tmp_path / "resumed", steps=400, env=RandomWalkEnv())
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.filterwarnings("ignore:.*(is set to None|Installed minari|env_spec is None)")
def test_minari_dataset_equals_the_list_of_its_episodes(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = MixedEnv()
    episode = record_episode(env, [0, 1, 2] * 4)
    columns = {k: np.array([x[k] for x in episode["observations"]]) for k in ("cell", "signs")}
    fields = {k: episode[k] for k in ("actions", "rewards", "terminations")}
    buffer = EpisodeBuffer(observations=columns, truncations=[False] * 12, infos={}, **fields)
    space_arguments = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("walk/scripted-v0", [buffer], **space_arguments)
    spec = make_spec(**space_arguments)
    expected = read_demonstrations([episode], spec, 100)
    assert expected.steps.discount.tolist() == [1] * 12 + [0]
    for source in (dataset, "walk/scripted-v0"):
        jax.tree.map(
            np.testing.assert_array_equal, read_demonstrations(source, spec, 100), expected
        )
    with pytest.raises(outrider.UsageError, match="no local Minari dataset 'walk/other-v0'"):
        read_demonstrations("walk/other-v0", spec, 100)


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("observations", 2, {"cell": 7, "signs": [1, 1]}, r"observations\[2\].*\['cell'\] is 7"),
        ("observations", slice(1), [], r"observations has 3 entries, not 4 \(one from reset"),
        ("actions", 1, 3, r"actions\[1\].*3 is not an integer in \[0, 2\]"),
        ("actions", 1, 0.5, r"actions\[1\].*0.5 is not an integer"),
        ("actions", 1, [0, 1], r"actions\[1\].*its shape is \(2,\)"),
        ("rewards", 2, np.nan, r"rewards\[2\].*nan"),
        ("terminations", 0, True, "terminations is true before the last step"),
        ("infos", 1, {}, "the action_mask of step 1"),
        ("infos", 1, {"action_mask": [0, 1, 1]}, r"actions\[1\].*forbids it"),
    ],
)
def test_invalid_data_is_refused_with_its_episode_and_field(tmp_path, name, index, value, message):
    episodes = [record_episode(MixedEnv(), [0, 0, 0]) for _ in range(2)]
    for episode in episodes:
        episode["infos"] = [{"action_mask": [1, 1, 1]}] * 4
    episodes[1][name][index] = value
    with pytest.raises(outrider.UsageError, match=f"In episode 1 of the demonstrations, {message}"):
        train_small_run(lambda: MixedEnv(has_mask=True), tmp_path / "run", demonstrations=episodes)
    assert not (tmp_path / "run").exists()


def test_endless_demonstrations_are_refused_at_the_replay_size():
    episode = record_episode(MixedEnv(), [0] * 12)
    with pytest.raises(outrider.UsageError, match="more than replay_size=300"):
        train_small_run(MixedEnv, demonstrations=iter(lambda: episode, None))


def test_continuous_action_is_encoded_as_the_nearest_value():
    actions = make_spec(spaces.Discrete(2), spaces.Box(-1, 1, (3,)), action_bins=5).actions
    assert actions.encode([-1, 0.3, 0.8]).tolist() == [0, 3, 4]
    actions = make_spec(spaces.Discrete(2), spaces.MultiDiscrete([2, 3], start=[1, 4])).actions
    assert actions.encode([2, 5]) == 1 * 3 + 1
