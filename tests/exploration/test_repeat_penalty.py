import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from outrider.exploration.action_history import RepeatPenalty
from outrider.exploration.return_comparison import ReturnComparison


def test_penalty_is_squared_count_times_range_of_values():
    values = RepeatPenalty(repeat_penalty=0.1).apply(jnp.array([5.0, 3, 1]), jnp.array([3, 1, 0]))
    assert_allclose(values, [5 - 0.4 * 9, 3 - 0.4, 1], rtol=1e-6)


# Each sample has a variance of 1, so the standard error of the difference is √(2 / count).
@pytest.mark.parametrize(
    ("count", "difference", "expected"),
    [(8, 1.05, True), (8, 0.95, False), (8, -5, False), (32, 0.55, True), (4, 100, False)],
)
def test_penalty_is_harmful_beyond_two_standard_errors(count, difference, expected):
    noise = jnp.tile(jnp.array([-1.0, 1]), count // 2)
    comparison = ReturnComparison.create_empty().add_episodes(
        returns=jnp.concatenate([noise + difference, noise, jnp.array([1e3])]),
        is_treated=jnp.arange(2 * count + 1) >= count,
        has_ended=jnp.arange(2 * count + 1) < 2 * count,
    )
    assert comparison.is_harmful() == expected
