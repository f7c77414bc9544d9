import jax.numpy as jnp

from outrider.exploration.stalls import StallCounters, StallRecovery
from outrider.specs import TimeStep


def test_counters_restart_at_a_reward_a_bonus_or_a_new_episode():
    counters, history = StallCounters.create_empty(), []
    for first, reward, bonus in [(0, 0, 0), (0, 0, 1), (0, 0, 0), (0, -1, 0), (0, 0, 0), (1, 0, 0)]:
        step = TimeStep(None, jnp.float32(reward), None, jnp.bool_(first), None, None)
        counters = counters.update(step, jnp.float32(bonus))
        history.append(tuple(map(int, counters)))
    assert history == [(1, 1), (2, 0), (3, 1), (0, 0), (1, 1), (0, 0)]


def test_recovery_starts_after_its_thresholds():
    recovery = StallRecovery(explore_after=2, randomize_after=3)
    counters = StallCounters(jnp.arange(13), jnp.arange(13))
    assert recovery.should_explore(counters, 1.0).tolist() == [False] * 3 + [True] * 10
    assert not recovery.should_explore(counters, -1.0).any()
    assert not StallRecovery().should_explore(counters, 1.0).any()
    actions = recovery.select_action(counters, action=0, random_action=1, previous_action=2)
    assert actions.tolist() == [0] * 3 + [1] + [2] * 7 + [1, 2]
