"""The stochastic built-in environments, against NumPy implementations of their rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import outrider
from outrider.envs.builtin.disco_maze import AGENT_COLOR, PATH_COLOR, WALL_COLORS
from outrider.envs.builtin.registry import make_builtin_env
from outrider.envs.registry import open_env

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # as (row, column)
NORTH, EAST, SOUTH, WEST, NORTH_EAST = range(5)


def make_keys(count):
    return jax.random.split(jax.random.key(0), count)


def sample_resets(env, count):
    return jax.device_get(jax.jit(jax.vmap(env.reset))(make_keys(count)))


def sample_steps(env, states, actions, sample_count):
    """Each result of `step`, as [states, samples, ...]."""
    step_over_keys = jax.vmap(env.step, (None, None, 0))
    step_over_states = jax.jit(jax.vmap(step_over_keys, (0, 0, None)))
    return jax.device_get(
        step_over_states(np.array(states), np.array(actions), make_keys(sample_count))
    )


def read_maze(image):
    """(is_open, position): the mask of open positions, and the agent's (row, column)."""
    agent = (image == AGENT_COLOR).all(-1)
    (position,) = np.argwhere(agent)
    return agent | (image == PATH_COLOR).all(-1), position


@pytest.mark.parametrize(("size", "position_count"), [(5, 7), (11, 49), (35, 577)])
def test_each_maze_is_a_spanning_tree_of_its_cells(size, position_count):
    env = make_builtin_env(f"disco-maze-{size}", {})
    assert env.max_steps == 4 * position_count
    for image in sample_resets(env, 8)[1]:
        is_open, start = read_maze(image)
        assert is_open[1::2, 1::2].all()
        assert is_open.sum() == is_open[1:-1, 1:-1].sum() == position_count
        edge_count = (is_open[1:] & is_open[:-1]).sum() + (is_open[:, 1:] & is_open[:, :-1]).sum()
        reached, frontier = set(), {tuple(start)}
        while frontier:
            reached |= frontier
            neighbors = {tuple(neighbor) for position in frontier for neighbor in position + MOVES}
            frontier = {position for position in neighbors if is_open[position]} - reached
        assert (len(reached), edge_count) == (position_count, position_count - 1)


def test_maze_doors_and_starts_are_uniformly_distributed():
    mazes, _ = sample_resets(make_builtin_env("disco-maze-5", {}), 4_000)
    # Four cells in a cycle: each door is open in 3 mazes of 4, and a maze has 7 open positions.
    probabilities = np.pad([[1, 0.75, 1], [0.75, 0, 0.75], [1, 0.75, 1]], 1).ravel()
    assert mazes.is_open.mean(0) == pytest.approx(probabilities, abs=0.03)
    assert np.bincount(mazes.position, minlength=25) / 4_000 == pytest.approx(
        probabilities / 7, abs=0.02
    )


@pytest.fixture(scope="module")
def maze():
    return outrider.make_env("disco-maze-11")


def test_wall_collision_terminates_and_changes_only_wall_colors(maze):
    image, _ = maze.reset(seed=0)
    is_open, position = read_maze(image)
    wall_action = next(a for a in range(4) if not is_open[tuple(position + MOVES[a])])
    next_image, reward, terminated, truncated, _ = maze.step(wall_action)
    assert (reward, terminated, truncated) == (0, True, False)
    assert (next_image == image)[is_open].all()
    assert set(map(tuple, next_image[~is_open])) == set(WALL_COLORS)
    assert (next_image != image).any(-1)[~is_open].mean() == pytest.approx(0.8, abs=0.15)


def test_wall_following_covers_the_maze_in_one_traversal(maze):
    image, heading = maze.reset(seed=1)[0], 0
    is_open, position = read_maze(image)
    visited = {tuple(position)}
    for _ in range(2 * 48):
        turns = (heading + np.array([1, 0, 3, 2])) % 4
        heading = next(a for a in turns if is_open[tuple(position + MOVES[a])])
        position = position + MOVES[heading]
        image, reward, terminated, truncated, _ = maze.step(heading)
        visited.add(tuple(position))
        assert (reward, terminated, truncated) == (0, False, False)
        assert (read_maze(image)[1] == position).all()
        assert maze.compiled_env.coverage(maze._state) == pytest.approx(len(visited) / 49)
    assert len(visited) == 49


def test_batched_step_matches_unbatched_steps_and_resets():
    env = open_env("disco-maze-5:time_limit=3")[0].jax_env

    def step_or_reset(env_state, action, key):
        branches = env.reset_unbatched(key), env.step_unbatched(env_state, action, key)
        return jax.tree.map(lambda a, b: jnp.where(env_state.time_step.last, a, b), *branches)

    step_separately, step_batch = jax.jit(jax.vmap(step_or_reset)), jax.jit(env.step)
    env_state, reset_counts = jax.jit(env.reset)(make_keys(2)), set()
    for step_index, actions in enumerate(np.random.default_rng(0).integers(4, size=(40, 2))):
        arguments = env_state, actions, jax.random.split(jax.random.key(step_index), 2)
        reset_counts.add(int(env_state.time_step.last.sum()))
        env_state = step_batch(*arguments)
        jax.tree.map(np.testing.assert_array_equal, env_state, step_separately(*arguments))
        assert env_state.step_count.max() <= 3
    assert reset_counts == {0, 1, 2}


def test_coin_and_agent_start_on_any_two_different_cells():
    _, observations = sample_resets(make_builtin_env("random-coin", {"size": 2}), 200)
    pairs = {cells for cells in np.ndindex(2, 2, 2, 2) if cells[:2] != cells[2:]}
    assert set(map(tuple, observations)) == pairs


def test_coin_rewards_and_terminates_and_boundary_blocks_moves():
    env = make_builtin_env("random-coin", {})
    _, observations, rewards, terminated = sample_steps(env, [[[14, 3], [14, 4]]] * 4, range(4), 1)
    assert observations[:, 0].tolist() == [
        [14, 4, 14, 4],
        [14, 3, 14, 4],
        [14, 2, 14, 4],
        [13, 3, 14, 4],
    ]
    assert rewards[:, 0].tolist() == terminated[:, 0].tolist() == [1, 0, 0, 0]
    assert (env.max_steps, env.solved_return) == (200, 0.95)


def test_coin_image_has_one_channel_for_agent_and_one_for_coin():
    env = make_builtin_env("random-coin", {"observation": "image"})
    image = sample_steps(env, [[[0, 0], [5, 14]]], [EAST], 1)[1][0, 0]
    assert env.observation_space.contains(image)
    assert np.argwhere(image).tolist() == [[0, 5, 1], [14, 1, 0]]


def get_right_actions(size):
    return np.random.RandomState(42).binomial(1, 0.5, size * size)


def test_stochastic_deep_sea_follows_the_rules_of_bsuite_in_every_cell():
    cells, actions = np.indices((16, 2)).reshape(2, -1)
    env = make_builtin_env("stochastic-deep-sea-4", {})
    next_cells, _, rewards, _ = sample_steps(env, cells, actions, 2_000)
    eval_next_cells, _, eval_rewards, _ = sample_steps(env.for_evaluation(), cells, actions, 2_000)
    rows, columns, right = cells // 4, cells % 4, actions == get_right_actions(4)[cells]
    expected = right * ((columns == 3) - 0.01 / 4)
    assert rewards.mean(1) == pytest.approx(expected, abs=0.08)
    assert rewards.std(1) == pytest.approx(np.isin(cells, [12, 15]) * 1.0, abs=0.05)
    assert np.allclose(eval_rewards, expected[:, None])
    assert (eval_next_cells == next_cells).all()
    column_changes = (next_cells - cells[:, None] - 4)[rows < 3]
    columns, right = columns[rows < 3], right[rows < 3]
    assert (column_changes[~right] == -np.minimum(columns[~right], 1)[:, None]).all()
    assert set(column_changes[right].flat) == {0, 1}
    assert column_changes[right].mean(1) == pytest.approx(0.75 * (columns[right] < 3), abs=0.03)


def test_stochastic_deep_sea_is_solved_at_half_its_optimal_value():
    size, values = 15, np.zeros(15)
    columns = np.arange(size)
    for _ in range(size):
        moved = values[np.minimum(columns + 1, size - 1)]
        right = (columns == size - 1) - 0.01 / size + moved + (values - moved) / size
        values = np.maximum(right, values[np.maximum(columns - 1, 0)])
    env = make_builtin_env("stochastic-deep-sea-15", {"reward_scale": 100})
    assert env.solved_return == pytest.approx(100 * values[0] / 2)


def test_reward_noise_is_limited_to_its_region_and_absent_in_evaluation():
    env, noiseless_env = (
        make_builtin_env(name, {"reward_scale": 2}) for name in ("noisy-reward", "four-rooms")
    )
    arguments = np.arange(169), np.full(169, NORTH_EAST), 1_000
    next_cells, observations, rewards, _ = sample_steps(env, *arguments)
    _, noiseless_observations, noiseless_rewards, _ = sample_steps(noiseless_env, *arguments)
    x, y = observations[:, 0].T
    assert rewards.std(1) == pytest.approx(2.0 * ((x >= 3) & (x <= 5) & (y <= 2)), abs=0.15)
    assert rewards.mean(1) == pytest.approx(noiseless_rewards[:, 0], abs=0.2)
    assert (observations == noiseless_observations).all()
    assert (sample_steps(env.for_evaluation(), *arguments)[2] == noiseless_rewards).all()
    assert (env.get_cell_indices(observations) == next_cells).all()


def test_shortest_route_avoids_the_noisy_region():
    env = outrider.make_env("noisy-reward")
    env.reset(seed=0)
    route = [NORTH_EAST] * 3 + [NORTH] * 4 + [NORTH_EAST] * 5 + [EAST] * 4
    assert [env.step(move)[1] for move in route] == [0] * 15 + [10]


def test_noisy_tv_observes_new_noise_only_after_its_extra_action():
    env = make_builtin_env("noisy-tv", {})
    cells = np.full(9, env.start_cell - 13 + 1)  # at (1, 1), where every move is open
    next_cells, observations, rewards, terminated = sample_steps(env, cells, range(9), 500)
    assert (
        observations[:8, :, :2]
        == sample_steps(make_builtin_env("four-rooms", {}), cells[:8], range(8), 1)[1]
    ).all()
    assert not (observations[:8, :, 2:].any() or rewards.any() or terminated.any())
    assert (observations[8, :, :2] == 1).all()
    assert np.cov(observations[8, :, 2:].T) == pytest.approx(np.eye(8) / 12, abs=0.02)
    assert all(map(env.observation_space.contains, observations[8]))
    assert (env.get_cell_indices(observations) == next_cells).all()
    assert not jnp.any(env.reset(None)[1])
