import numpy as np
from numpy.testing import assert_allclose

from outrider.ops.schedules import (
    compute_env_epsilon,
    compute_family_betas,
    compute_family_discounts,
    interpolate_linearly,
)


def test_linear_schedule_reaches_end_exactly_and_stays_constant():
    values = interpolate_linearly(0.4, 1.0, 1_000, np.array([0, 500, 1_000, 10**9]))
    assert_allclose(values[:2], [0.4, 0.7], rtol=1e-6)
    assert values[2:].tolist() == [1, 1]
    assert interpolate_linearly(1.0, 0.25, 0, np.int32(0)) == 0.25


def test_env_epsilons_match_r2d2():
    assert_allclose(
        compute_env_epsilon(0.4, 7, np.array([0, 3 / 7, 1])), [0.4, 0.0256, 0.00065536], 1e-5
    )


def test_policy_family_matches_never_give_up():
    betas, discounts = compute_family_betas(0.3, 32), compute_family_discounts(0.997, 0.99, 32)
    assert betas[0] == 0
    expected = [0.000027, 0.002795, 0.101773, 0.15, 0.198227, 0.299986, 0.3]
    assert_allclose(betas[[1, 8, 14, 15, 16, 30, 31]], expected, atol=1e-6)
    expected = [0.997, 0.996881, 0.994628, 0.990381, 0.99]
    assert_allclose(discounts[[0, 1, 15, 30, 31]], expected, atol=1e-6)


def test_family_of_one_has_explorer_and_family_of_two_has_both_extremes():
    assert_allclose(
        [compute_family_betas(0.3, 1), compute_family_discounts(0.997, 0.99, 1)], [[0.3], [0.99]]
    )
    assert_allclose(compute_family_betas(0.3, 2), [0, 0.3])
    assert_allclose(compute_family_discounts(1, 0.99, 2), [1, 0.99])
