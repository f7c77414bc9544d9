import runpy
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from support.inspection import SMALL_SETTINGS, run_driver

import outrider
from outrider import CompiledEnv, EnvironmentFaultError, UsageError
from outrider.envs.builtin.registry import make_builtin_env
from outrider.envs.jax_validation import describe_invalid_batch, is_valid_batch
from outrider.envs.registry import open_env

ROOT = Path(__file__).parents[2]
NORTH, EAST, SOUTH, WEST, NORTH_EAST, SOUTH_EAST, SOUTH_WEST, NORTH_WEST = range(8)


def play_actions(env, actions):
    """The last observation, every reward, and whether the last step terminated or truncated."""
    env.reset(seed=0)
    observations, rewards, terminated, truncated, _ = zip(*map(env.step, actions), strict=True)
    assert not any(terminated[:-1] + truncated[:-1])
    return observations[-1].tolist(), list(rewards), terminated[-1], truncated[-1]


@pytest.fixture(scope="module")
def grid():
    return outrider.make_env("grid")


@pytest.mark.parametrize(
    ("move", "corner", "reward"), [(NORTH, [0, 9], 2), (NORTH_EAST, [9, 9], 10), (EAST, [9, 0], -5)]
)
def test_grid_exits_match_the_paper(grid, move, corner, reward):
    assert play_actions(grid, [move] * 9) == (corner, [0] * 8 + [reward], True, False)


def test_eight_moves_reach_the_adjacent_cells(grid):
    reached = [play_actions(grid, [NORTH_EAST, NORTH_EAST, move])[0] for move in range(8)]
    assert reached == [[2, 3], [3, 2], [2, 1], [1, 2], [3, 3], [3, 1], [1, 1], [1, 3]]


def test_boundary_blocks_moves_and_time_limit_truncates(grid):
    moves = [SOUTH, WEST, SOUTH_EAST, NORTH_WEST] * 25
    assert play_actions(grid, moves) == ([0, 0], [0] * 100, False, True)


def test_action_outside_the_space_is_rejected(grid):
    with pytest.raises(UsageError, match="8 is not an action"):
        play_actions(grid, [8])


def test_walls_block_moves_and_doors_allow_them():
    rooms = outrider.make_env("four-rooms")
    assert play_actions(rooms, [EAST] * 8)[0] == [5, 0]
    assert play_actions(rooms, [NORTH_EAST] * 3 + [EAST] * 5)[0] == [8, 3]


@pytest.mark.parametrize(
    ("name", "route_length"),
    [("grid", 9), ("four-rooms", 16), ("big-rooms", 23), ("noisy-reward", 16), ("noisy-tv", 16)],
)
def test_map_has_expected_solved_return_and_shortest_route(name, route_length):
    env = make_builtin_env(name, {"reward_scale": 100})
    assert (env.solved_return, env.shortest_route) == (1_000, route_length)
    assert env.rewards.max() == 1_000


@pytest.mark.parametrize("name", ["four-rooms", "big-rooms"])
def test_observation_maps_back_to_its_cell_index(name):
    env = make_builtin_env(name, {})
    cells = np.arange(env.cells.size)
    next_cells, observations, _, _ = jax.jit(jax.vmap(lambda c: env.step(c, NORTH, None)))(cells)
    assert (env.get_cell_indices(np.asarray(observations)) == next_cells).all()


def test_deep_sea_follows_the_rules_of_bsuite_on_every_path():
    size = 5
    env, generator = outrider.make_env("deep-sea-5"), np.random.RandomState(42)
    right_actions, returns = generator.binomial(1, 0.5, (size, size)), []
    for path in np.ndindex((2,) * size):
        observation, column, episode_return = env.reset()[0], 0, 0
        for row, action in enumerate(path):
            assert observation == row * size + column
            observation, reward, terminated, truncated, _ = env.step(action)
            if action == right_actions[row, column]:
                assert reward == pytest.approx((column == size - 1) - 0.01 / size)
                column = min(column + 1, size - 1)
            else:
                assert reward == 0
                column = max(column - 1, 0)
            assert (terminated, truncated) == (row == size - 1, False)
            episode_return += reward
        returns.append(episode_return)
    assert sorted(returns)[-2:] == pytest.approx([0, 0.99])
    assert env.compiled_env.solved_return == 0.99


@pytest.mark.parametrize("name", [i for i in gymnasium.registry if i.startswith("outrider/")])
def test_every_registered_id_passes_gymnasiums_checker(name):
    path = {"path": ROOT / "src/outrider/envs/builtin/maps/grid.toml"} if "/map-" in name else {}
    env = gymnasium.make(name, render_mode="rgb_array", **path)
    check_env(env.unwrapped)
    env.reset()
    assert env.render().dtype == np.uint8


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("four-room", "Did you mean 'four-rooms'"),
        ("deepsea-11", "Did you mean 'deep-sea-11'"),
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("deep-sea", "needs a size"),
        ("deep-sea-1", "size must be at least 2"),
        ("deep-sea-201", "size must be at most 200"),
        ("disco-maze-10", "size must be odd"),
        ("disco-maze-37", "size must be at most 35"),
        ("random-coin:observation=pixels", "Choose from: coordinates, image"),
        ("noisy-reward:noise=-1", "noise must be at least 0"),
        ("json:CartPol-v1", "Did you mean 'json:CartPole-v1'"),
        ("json:Qqq", r"'json:Qqq'\. Pass a"),
        ("grid:reward_scal=2", "Did you mean 'reward_scale'"),
        ("grid:reward_scale=0", "reward_scale must be at least"),
    ],
)
def test_invalid_name_or_setting_error_names_the_cause(name, message):
    with pytest.raises(UsageError, match=message):
        open_env(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [("blocked.txt", "must end in .toml"), ("blocked.toml", "No exit .*blocked.toml")],
)
def test_invalid_map_file_error_names_the_cause(tmp_path, name, message):
    (tmp_path / name).write_text('exits = { G = 1 }\nlayout = "S#G"')
    with pytest.raises(UsageError, match=message):
        open_env(str(tmp_path / name))


def test_compiled_environment_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/own_compiled_env.py"), run_name="__main__")
    assert capsys.readouterr().out == "mean return: 1.0\n"


@dataclass
class LastActionEnv(CompiledEnv):
    """Observes the last action, and masks it. The dataclass is mutable, so it has no hash."""

    reward: float = 1.0

    observation_space = spaces.Dict(last=spaces.Discrete(3, start=-1))
    action_space = spaces.Discrete(3, start=-1)
    max_steps = 4

    def reset(self, key):
        return 0, {"last": 0}

    def step(self, state, action, key):
        return action, {"last": action}, self.reward, False

    def action_mask(self, state):
        return jnp.arange(-1, 2) != state


def test_compiled_environment_applies_action_offset_mask_and_time_limit():
    _, (items,) = run_driver(LastActionEnv(), "ddqn", 200, **SMALL_SETTINGS)
    observations, is_continuing = items.step.observation[0], ~items.step.last[:-1]
    assert (items.step.last == (np.arange(len(observations)) % 5 == 4)).all()
    assert (items.step.discount == 1).all()
    assert (observations[1:] == items.action[:-1] - 1)[is_continuing].all()
    assert (observations[1:] != observations[:-1])[is_continuing].all()
    assert set(observations) == {-1, 0, 1}


def test_only_equal_immutable_environments_share_compiled_functions():
    def get_jax_env(env):
        return open_env(env)[0].jax_env

    mutable_env = LastActionEnv()
    assert len({get_jax_env(mutable_env), get_jax_env(mutable_env)}) == 2
    assert (
        len(
            {
                get_jax_env("deep-sea-4"),
                get_jax_env("deep-sea-4"),
                get_jax_env("deep-sea-4:mapping_seed=1"),
            }
        )
        == 2
    )


def make_env_returning(result):
    return type("InvalidEnv", (LastActionEnv,), {"step": lambda self, state, action, key: result})()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0, {"last": np.zeros(2, int)}, 0, False), r"observation\['last'\] has shape \(2,\)"),
        ((0, {"last": 0}, np.zeros(1), False), r"reward has shape \(1,\)"),
        ((0.5, {"last": 0}, 0, False), r"state is int32\(\) after reset\(\), but float32"),
        ((0, {"last": 0}, 0), "cannot be traced"),
    ],
)
def test_compiled_environment_that_violates_the_interface_is_rejected(result, message):
    with pytest.raises(EnvironmentFaultError, match=message):
        open_env(make_env_returning(result))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ((0, {"last": 2}, 0, False), "observation['last'] is 2, outside [-1, 1]"),
        ((0, {"last": 0}, np.nan, False), "reward is nan"),
    ],
)
def test_invalid_compiled_value_is_detected_and_described(result, message):
    env, keys = (
        open_env(make_env_returning(result))[0].jax_env,
        jax.random.split(jax.random.key(0), 2),
    )
    steps = jax.jit(lambda: env.step(env.reset(keys), jnp.zeros(2, int), keys).time_step)()
    assert not jax.jit(is_valid_batch, static_argnums=0)(env.spec, steps)
    assert describe_invalid_batch(env.spec, steps) == message
