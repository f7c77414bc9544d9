import contextlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image
from support.inspection import are_trees_equal, make_plan
from support.vector_envs import VectorEnvStepper, open_vector_env

import outrider
from outrider import UsageError
from outrider.envs.adapters.atari import AtariHostVectorEnv, AtariProtocol
from outrider.envs.registry import open_env
from outrider.runtime.pytree import count_tree_bytes
from outrider.training.compiled_step import CompiledStep
from outrider.training.config import make_config, resolve_config


def resolve_pong_agent(name, **settings):
    """The agent with Pong's defaults, and Pong's spec. Unlike `make_plan`, it checks no memory."""
    factory, _ = open_env("ALE/Pong-v5")
    return resolve_config(make_config(name, 1, settings), factory).agent, factory.spec


def play_random_game(name, **protocol):
    """One complete game of random play, and the first step of the next."""
    generator = np.random.default_rng(0)
    with open_vector_env(name, kwargs=protocol) as envs:
        steps = envs.reset([0])
        while len(steps) < 2 or not steps[-2].last:
            steps += envs.step(generator.integers(envs.spec.num_actions, size=1))
    return steps


@pytest.fixture(scope="module")
def invaders_steps():
    return play_random_game("ALE/SpaceInvaders-v5")


def test_rewards_are_raw_and_an_episode_is_a_complete_game(invaders_steps):
    *game_steps, next_step = invaders_steps
    rewards = {step.reward for step in game_steps}
    assert {5, 10} < rewards <= {0, 5, 10, 15, 20, 25, 30, 200}
    assert [step.discount for step in game_steps] == [1] * (len(game_steps) - 1) + [0]
    assert [step.first for step in game_steps] == [True] + [False] * (len(game_steps) - 1)
    assert (next_step.first, next_step.last) == (True, False)
    assert (next_step.reward, next_step.discount) == (0, 1)


def test_terminal_on_life_loss_zeroes_the_discount_without_ending_the_game(invaders_steps):
    steps = play_random_game("ALE/SpaceInvaders-v5", terminal_on_life_loss=True)
    assert sum(step.discount == 0 for step in steps) == 3  # the game has three lives
    assert are_trees_equal(
        *([step._replace(discount=None) for step in s] for s in (steps, invaders_steps))
    )


@pytest.mark.parametrize("fire_after_life_loss", [False, True])
def test_game_without_fire_actions_terminates_only_with_fire_after_life_loss(fire_after_life_loss):
    settings = {"fire_after_life_loss": fire_after_life_loss, "max_num_frames_per_episode": 2_000}
    with outrider.make_env("BreakoutNoFrameskip-v4", **settings) as env:
        env.reset(seed=0)
        terminated = truncated = False
        while not (terminated or truncated):
            _, _, terminated, truncated, _ = env.step(2)
    assert terminated == fire_after_life_loss


def test_eval_episodes_defaults_to_10_and_can_be_overridden():
    def get_eval_episodes(**settings):
        return make_plan("ALE/Pong-v5", "ddqn", **settings).config.run.eval_episodes

    assert (get_eval_episodes(), get_eval_episodes(eval_episodes=100)) == (10, 100)


def test_frame_limit_truncates_the_episode():
    *game_steps, _ = play_random_game("ALE/Pong-v5", max_num_frames_per_episode=200, noop_max=0)
    assert (len(game_steps), game_steps[-1].last, game_steps[-1].discount) == (51, True, 1)


@pytest.mark.parametrize(
    ("name", "is_sticky"),
    [
        ("ALE/Pong-v5", True),
        ("ALE/Pong-v5:repeat_action_probability=0", False),
        ("PongNoFrameskip-v4", False),
    ],
)
def test_actions_are_sticky_by_default(name, is_sticky):
    """With noop_max=0, only sticky actions make two seeds' trajectories differ."""
    with open_vector_env(name, 3, kwargs={"noop_max": 0}) as envs:
        envs.reset([1, 1, 2])
        steps = [envs.step([2 + time % 2] * 3) for time in range(60)]
    first, repeated, other = zip(*steps, strict=True)
    assert are_trees_equal(first, repeated)
    assert are_trees_equal(first, other) != is_sticky


def test_rendered_screen_is_synchronized_with_the_observation():
    with outrider.make_env("ALE/Breakout-v5", render=True) as env:
        for seed in (0, 1):
            env.reset(seed=seed)
            frames, screens = [], []
            for action in np.random.default_rng(seed).integers(4, size=80):
                frames.append(env.step(action)[0])
                screens.append(env.render())
            assert screens[0].shape == (210, 160, 3)
            resized = [Image.fromarray(s).convert("L").resize((84, 84), Image.BOX) for s in screens]
            # The paddle's centroid. One step's lag would move it by several pixels.
            actual, expected = (np.array(x, float)[:, 76, 6:-6] for x in (frames, resized))
            actual, expected = (x @ np.arange(72) / x.sum(1) for x in (actual, expected))
            assert (
                np.quantile(np.abs(actual - expected), 0.9) < 0.5
            )  # the ball crosses that row too
            assert np.quantile(np.abs(actual[1:] - expected[:-1]), 0.9) > 2


@pytest.mark.parametrize("name", ["ddqn", "noisy", "edqn"])
def test_each_frame_is_stored_once(name):
    agent, spec = resolve_pong_agent(name, replay_size=1_000_000, prioritized=True)
    assert (agent.frames, agent.rewards) == (4, "clip")
    assert 84 * 84 * 1e6 < count_tree_bytes(CompiledStep(agent, spec, 1).state_shapes) <= 7.5e9


def test_oversized_replay_is_rejected_before_any_file_is_written(tmp_path):
    with pytest.raises(UsageError, match=r"needs 7,0\d\d\.\d GB.*Set replay_size to [\d,]+ or"):
        outrider.train("ALE/Pong-v5", "ddqn", replay_size=10**9, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_saved_policy_in_make_env_matches_evaluate(tmp_path):
    name = "ALE/Pong-v5:max_num_frames_per_episode=300,noop_max=0"
    settings = {"hidden": (8,), "batch_size": 2, "replay_size": 100, "learning_starts": 20}
    run = outrider.train(
        name, "ddqn", steps=40, out=tmp_path, eval_every=0, learn_every=4, **settings
    )
    assert run.metrics[-1]["updates"] == 5
    policy, episode_return, length, truncated = outrider.load(tmp_path), 0, 0, False
    with outrider.make_env(name) as env:
        observation, _ = env.reset(seed=0)
        while not truncated:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            episode_return, length = episode_return + reward, length + 1
    assert (episode_return, length, terminated) == (-1, 75, False)  # one serve, which it misses
    evaluation = run.evaluate(episodes=1)
    assert (evaluation.returns, evaluation.lengths) == ((-1,), (75,))
    with pytest.raises(UsageError, match="make_env"):
        policy.act(np.zeros((210, 160, 3), np.uint8))


def test_ids_and_settings_are_resolved_or_rejected_with_a_suggestion():
    assert open_env("ALE/Pong-v5:full_action_space=true")[0].spec.num_actions == 18
    assert open_env("Pong-v4")[0].spec.is_atari
    assert open_env("ALE/Pong-v5:obs_type=ram")[0].spec.parts[0].shape == (128,)
    with pytest.raises(UsageError, match="Did you mean 'ALE/Pong-v5'"):
        open_env("ALE/Pongg-v5")
    with pytest.raises(UsageError, match="Did you mean 'frameskip'"):
        open_env("ALE/Pong-v5:frame_skip=2")


def test_breakout_serves_the_ball_in_every_environment():
    """A paddle that stays at the wall loses the served ball."""
    num_envs = 24
    with open_vector_env("ALE/Breakout-v5", num_envs) as envs:
        envs.reset(range(num_envs))
        for _ in range(120):
            envs.step([2] * num_envs)
        assert (envs.vector_env._lives < 5).all()


def test_frameskip_of_one_pools_the_last_two_screens():
    protocol = AtariProtocol(frameskip=1, repeat_action_probability=0, noop_max=0)
    emulator = protocol.make_emulators("space_invaders", 1)
    emulator.reset(seed=0)
    screens = np.array([emulator.step(np.array([2]))[0][0, 0] for _ in range(200)])
    vector_env = AtariHostVectorEnv(protocol.make_emulators("space_invaders", 1), protocol)
    with contextlib.closing(vector_env):
        envs = VectorEnvStepper(vector_env, open_env("ALE/SpaceInvaders-v5")[0].spec)
        envs.reset([0])
        frames = np.array([envs.step([2])[0].observation[0] for _ in range(200)])
    assert (frames[1:] == np.maximum(screens[1:], screens[:-1])).all()
    assert (frames != screens).any()


def test_registered_id_keeps_its_arguments_or_is_rejected():
    for name, kwargs in {"Full": {"full_action_space": True}, "Mode": {"mode": 1}}.items():
        gymnasium.register(
            f"{name}Pong-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", **kwargs}
        )
    assert open_env("FullPong-v0")[0].spec.num_actions == 18
    with pytest.raises(UsageError, match="registered with mode=1"):
        open_env("ModePong-v0")


@pytest.mark.parametrize("name", ["r2d2", "ngu", "agent57"])
def test_recurrent_agents_stack_frames_and_clip_rewards(name):
    agent, _ = resolve_pong_agent(name)
    assert (agent.frames, agent.rewards) == (4, "clip")


@pytest.mark.parametrize("shape", [(84, 84), (84, 84, 1), (4, 84, 84)])
def test_evaluate_accepts_preprocessed_frames(shape):
    def make_env():
        env = outrider.make_env("ALE/Breakout-v5:max_num_frames_per_episode=200")
        if shape[0] == 4:
            return gymnasium.wrappers.FrameStackObservation(env, 4)
        return gymnasium.wrappers.ReshapeObservation(env, shape)

    directory = Path(__file__).parents[1] / "saved/format-1/ddqn-atari"
    (length,) = outrider.evaluate(directory, 1, env=make_env).lengths
    assert 40 <= length <= 50


def test_reward_timeout_truncates_only_training_games():
    protocol = {"reward_timeout": 5, "noop_max": 0, "use_fire_reset": False}
    factory, _ = open_env("ALE/MontezumaRevenge-v5", protocol)
    move_left = [4]
    with contextlib.closing(factory.make_training_env(1, 0)) as env:
        stepper = VectorEnvStepper(env, factory.spec)
        steps = stepper.reset([0]) + [stepper.step(move_left)[0] for _ in range(12)]
    assert [i for i, step in enumerate(steps) if step.first] == [0, 6, 12]
    assert [i for i, step in enumerate(steps) if step.last] == [5, 11]
    assert all(step.discount == 1 for step in steps)
    player_frames = [step.observation[0][25:40, 30:55] for step in steps]
    assert (player_frames[0] == player_frames[6]).all()
    assert (player_frames[0] != player_frames[5]).any()
    with open_vector_env("ALE/MontezumaRevenge-v5:reward_timeout=5") as stepper:
        stepper.reset([0])
        assert not any(stepper.step(move_left)[0].last for _ in range(12))
