import itertools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_spec

from outrider.networks.preprocessing import PreprocessingConfig, Preprocessor
from outrider.replay.batch import Batch
from outrider.replay.buffer import ReplayBuffer, ReplayItem, Window
from outrider.replay.sum_tree import SumTree
from outrider.replay.transitions import make_transitions
from outrider.specs import TimeStep

KEY = jax.random.key(0)
for_each_sampler = pytest.mark.parametrize("exponent", [None, 0.6], ids=["uniform", "prioritized"])


def make_items(lengths, count):
    """[count, envs] items. Environment i's episodes are truncated after `lengths[i]` steps.

    Its item n has the observation 1000 i + n, and each step of episode e has the reward e + 1.
    """
    numbers, env_indices = np.indices((count, len(lengths)), np.int32)
    episode, time = np.divmod(numbers, np.array(lengths, np.int32) + 1)
    observations = np.float32(1000 * env_indices + numbers)[..., None]
    reward = np.float32((episode + 1) * (time > 0))
    step = TimeStep((observations,), reward, np.ones_like(reward), time == 0, time == lengths, None)
    return ReplayItem(step, numbers, None)


def make_buffer(items, window, size, exponent):
    item = jax.tree.map(lambda x: x[0, 0], items)
    return ReplayBuffer(item, np.int32(0), window, items.action.shape[1], size, exponent)


def fill_buffer(buffer, items, state=None, observe=lambda state: None):
    """The final state, and `observe` after each item, whose number is its recurrent state."""

    def insert(state, item):
        state = buffer.insert(state, item, item.action)
        return state, observe(state)

    return jax.jit(lambda state: jax.lax.scan(insert, state or buffer.init(), items))(state)


def sample_batch(buffer, state, size=1_000, importance=1.0):
    sample = jax.device_get(jax.jit(buffer.sample, static_argnums=2)(state, KEY, size, importance))
    return Batch(sample.items, sample.recurrent_state, sample.weights), sample.indices


def get_observations(items):
    return np.asarray(items.step.observation[0])[..., 0].astype(int)


@for_each_sampler
@pytest.mark.parametrize(
    "window", [Window(2), Window(4, context=3), Window(5, stride=3, context=1)], ids=str
)
def test_exactly_complete_windows_are_sampled_as_buffer_fills_and_wraps(window, exponent):
    items, capacity = make_items([2, 4, 7], 40), 12
    buffer = make_buffer(items, window, 3 * capacity, exponent)
    _, (can_sample, batches) = fill_buffer(
        buffer,
        items,
        observe=lambda state: (buffer.can_sample(state), buffer.sample(state, KEY, 600, 1.0)),
    )
    batches, observations = jax.device_get(batches), get_observations(batches.items)
    assert can_sample.tolist() == [insert_count >= window.length for insert_count in range(1, 41)]
    for insert_count in range(window.length, 41):
        complete_starts = {
            1000 * env_index + start
            for env_index, start in itertools.product(
                range(3), range(0, insert_count, window.stride)
            )
            if insert_count - capacity <= start - window.context
            and start + window.length <= insert_count
            if window.stride > 1 or not items.step.last[start, env_index]
        }
        windows = observations[insert_count - 1]
        starts = windows[:, window.context]
        assert set(starts) == complete_starts, f"after {insert_count} items"
        offsets = np.arange(-window.context, window.length)
        exists = starts[:, None] % 1000 + offsets >= 0
        assert (windows == starts[:, None] + offsets)[exists].all()
        assert (batches.recurrent_state[insert_count - 1] == starts % 1000).all()
        assert (batches.weights[insert_count - 1] == 1).all()


@for_each_sampler
def test_returns_stop_at_truncation_and_bootstrap_from_last_observation(exponent):
    items = make_items([2], 20)
    buffer = make_buffer(items, Window(4), 10, exponent)
    batch, _ = sample_batch(buffer, fill_buffer(buffer, items)[0])
    transitions = jax.jit(make_transitions, static_argnums=1)(batch, 0.5)
    actual = np.column_stack(
        [
            transitions.observation[0],
            transitions.n_step_return,
            transitions.discount,
            transitions.bootstrap_observation[0],
        ]
    )
    # Items 10 to 19 remain. Episodes start at items 9, 12 and 15, with rewards 4, 5 and 6.
    assert np.unique(actual, axis=0).tolist() == [
        [10, 4, 0.5, 11],
        [12, 7.5, 0.25, 14],
        [13, 5, 0.5, 14],
        [15, 9, 0.25, 17],
        [16, 6, 0.5, 17],
    ]
    assert (transitions.next_observation[0] == transitions.observation[0] + 1).all()
    assert (transitions.action == transitions.observation[0][:, 0]).all()


def test_frame_stacks_exclude_other_episodes_and_overwritten_items():
    items = make_items([4], 14)
    buffer = make_buffer(items, Window(2, context=2), 10, None)
    batch, _ = sample_batch(buffer, fill_buffer(buffer, items)[0])
    config = PreprocessingConfig(frames=3, standardize=False, rewards="raw")
    preprocessor = Preprocessor(make_spec(spaces.Box(0, 99, (1,)), spaces.Discrete(2)), config)
    observations = jax.jit(jax.vmap(lambda steps: preprocessor(preprocessor.init(), steps)))(
        batch.items.step
    )
    # Items 4 to 13 remain, and episodes start at items 5 and 10.
    assert np.unique(observations.observation.scaled[0], axis=0).tolist() == [
        [[5, 5, 6], [5, 6, 7]],
        [[5, 6, 7], [6, 7, 8]],
        [[6, 7, 8], [7, 8, 9]],
        [[10, 10, 10], [10, 10, 11]],
        [[10, 10, 11], [10, 11, 12]],
        [[10, 11, 12], [11, 12, 13]],
    ]


@for_each_sampler
def test_truncate_episodes_affects_only_selected_environment(exponent):
    items = make_items([9, 9], 6)
    buffer = make_buffer(items, Window(3), 20, exponent)
    state, _ = fill_buffer(buffer, jax.tree.map(lambda x: x[:3], items))
    state = jax.jit(buffer.truncate_episodes)(state, np.array([0]))
    state, _ = fill_buffer(buffer, jax.tree.map(lambda x: x[3:], items), state)
    transitions = jax.jit(make_transitions, static_argnums=1)(sample_batch(buffer, state)[0], 0.5)
    actual = np.column_stack(
        [transitions.observation[0], transitions.discount, transitions.bootstrap_observation[0]]
    )
    truncated, untruncated = [[0, 0.25, 2], [1, 0.5, 2], [3, 0.25, 5]], range(1000, 1004)
    assert np.unique(actual, axis=0).tolist() == truncated + [[n, 0.25, n + 2] for n in untruncated]


@pytest.fixture(scope="module")
def four_windows():
    """A full buffer with α = 0.5, whose windows start in slots 1 to 4. Slot 4 is its last."""
    items = make_items([99], 6)
    buffer = make_buffer(items, Window(2), 5, 0.5)
    return buffer, fill_buffer(buffer, items)[0], jax.jit(buffer.update_priorities)


def test_sampling_is_proportional_to_priority_with_inverse_weights(four_windows):
    buffer, state, update_priorities = four_windows
    state = update_priorities(state, np.arange(1, 5), np.float32([1, 4, 9, 16]))
    batch, indices = sample_batch(buffer, state, importance=0.5)
    assert_allclose(np.bincount(indices) / 1_000, [0, 0.1, 0.2, 0.3, 0.4], atol=0.002)
    assert_allclose(batch.weights, indices**-0.5, rtol=1e-5)


def test_new_window_gets_unrounded_max_priority(four_windows):
    buffer, state, update_priorities = four_windows
    state = update_priorities(state, np.arange(1, 5), np.float32([1, 1, 2.25, 1]))
    state, _ = fill_buffer(buffer, make_items([99], 1), state)
    assert_allclose(state.priorities.levels[0][0, :5], [1.5, 0, 1, 1.5, 1], rtol=1e-6)


@pytest.mark.parametrize("priorities", [[np.nan, np.inf, -1e-5, -np.inf], [0, 0, 0, 0]])
def test_priorities_stay_finite_and_positive(four_windows, priorities):
    buffer, state, update_priorities = four_windows
    state = update_priorities(state, np.arange(1, 5), np.float32(priorities))
    stored = np.asarray(state.priorities.levels[0])[0, 1:5]
    assert (stored > 0).all() and np.isfinite([*stored, state.max_priority]).all()
    batch, indices = sample_batch(buffer, state)
    assert set(indices) <= {1, 2, 3, 4}
    assert ((batch.weights > 0) & (batch.weights <= 1)).all()


def test_sum_tree_total_equals_leaf_sum_after_updates_with_duplicate_indices():
    rng = np.random.default_rng(0)
    indices = rng.integers(300, size=(20_000, 32))
    values = rng.uniform(0.1, 5, indices.shape) * 10.0 ** rng.integers(8, size=(20_000, 1))
    values[-200:] = rng.uniform(0.1, 5, (200, 32))  # any residue of the large ones would show
    tree, _ = jax.lax.scan(
        lambda t, x: (t.set_leaves(*x), None), SumTree.create_empty(300), (indices, values)
    )
    leaves = np.asarray(tree.levels[0], float)
    assert leaves.max() <= 5
    assert float(tree.total) == pytest.approx(leaves.sum(), rel=1e-6)


@pytest.mark.parametrize("filled", [[17, 255, 256, 600], [0, 1, 998, 999]])
def test_sum_tree_never_finds_zero_leaves(filled):
    @jax.jit
    def find_leaves(leaves, fractions):
        return (
            SumTree.create_empty(1_000)
            .set_leaves(leaves, np.float32([0.1, 0.2, 0.3, 0.4]))
            .find_leaves(fractions)
        )

    fractions = np.float32([0, 0.09, 0.11, 0.29, 0.31, 0.59, 0.61, 1 - 1e-7, 1, 1 + 1e-6])
    indices, values = find_leaves(np.array(filled), fractions)
    order = np.array([0, 0, 1, 1, 2, 2, 3, 3, 3, 3])
    assert indices.tolist() == np.array(filled)[order].tolist()
    assert_allclose(values, (order + 1) / 10, rtol=1e-6)
