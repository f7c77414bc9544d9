"""Each adapter, against its suite's own functions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.inspection import SMALL_SETTINGS

import outrider
from outrider.api.reopening import reopen_env
from outrider.envs.registry import open_env
from outrider.training.run_directory import RunRecord


def run_episode(env, select_action, **kwargs):
    """The factory, and the states of one episode."""
    factory, _ = open_env(env, kwargs)
    jax_env = factory.jax_env
    states, step = (
        [jax.jit(jax_env.reset_unbatched)(jax.random.key(0))],
        jax.jit(jax_env.step_unbatched),
    )
    while not states[-1].time_step.last:
        action = np.int32(select_action(states[-1]))
        states.append(step(states[-1], action, jax.random.key(len(states))))
    return factory, states


def test_pgx_terminates_when_no_move_is_legal(tmp_path):
    _, states = run_episode("pgx/2048", lambda state: np.argmax(state.time_step.mask))
    for state in states[:-1]:
        assert (state.time_step.mask == state.state.native.legal_action_mask).all()
        assert state.time_step.reward == state.state.native.rewards[0] >= 0  # -1 if illegal
    assert states[-1].time_step.discount == 0 and states[-1].time_step.observation[0].sum() == 16
    run = outrider.train(
        "pgx/2048", "ddqn", steps=100, out=tmp_path, eval_every=0, **SMALL_SETTINGS
    )
    assert "pgx" in run.record.versions
    assert outrider.resume(tmp_path, steps=150).steps == 150


@pytest.mark.parametrize(
    "env", ["xminigrid/MiniGrid-Empty-5x5", "navix/Navix-Empty-5x5-v0"], ids=["xminigrid", "navix"]
)
def test_a_grid_terminates_at_its_goal_and_is_truncated_at_its_limit(env):
    forward, turn_right = (0, 1) if env.startswith("xminigrid") else (2, 1)
    route = [forward, forward, turn_right, forward, forward]
    _, states = run_episode(env, lambda state: route[state.step_count], max_steps=7)
    assert (len(states), states[-1].time_step.discount) == (6, 0)
    assert states[-1].time_step.reward > 0
    _, states = run_episode(env, lambda _: turn_right, max_steps=7)
    assert (len(states), states[-1].time_step.discount) == (8, 1)
    final_observation, earlier_observation = (states[i].time_step.observation[0] for i in (7, 3))
    assert (final_observation == earlier_observation).all()  # four turns earlier, and not a reset


def test_jumanji_has_component_masks_and_truncates_as_it_declares():
    factory, states = run_episode("jumanji/LevelBasedForaging-v0", lambda _: 0, time_limit=3)
    assert (len(states), states[-1].time_step.discount) == (4, 1)
    mask_index = [part.path for part in factory.spec.parts].index(("action_mask",))
    for state in states:
        component_masks = state.time_step.observation[mask_index]
        assert (state.time_step.mask == np.outer(*component_masks).ravel()).all()
    _, states = run_episode("jumanji/Maze-v0", lambda x: np.argmax(x.time_step.mask), time_limit=2)
    assert (len(states), states[-1].time_step.discount) == (3, 0)


@dataclasses.dataclass(frozen=True)
class Params:
    max_steps_in_episode: int = 4
    goal: float = 2.5


@dataclasses.dataclass
class GymnaxBox:
    low: float
    high: float
    shape: tuple
    dtype: type = jnp.float32


class LegacyGymnaxEnv:
    """A walk to `goal`, whose `done` includes the time limit."""

    default_params = Params()

    def action_space(self, params):
        return GymnaxBox(0, 1, ())

    def reset(self, key, params):
        return jnp.zeros(1), (jnp.zeros(1), 0)

    def step_env(self, key, state, action, params):
        position, time = state[0] + action, state[1] + 1
        done = (position[0] > params.goal) | (time >= params.max_steps_in_episode)
        return position, (position, time), action, done, {}

    def step(self, key, state, action, params):
        raise AssertionError("it would return the next episode's observation")


class GymnaxEnv(LegacyGymnaxEnv):
    def is_truncated(self, state, params):
        return state[1] >= params.max_steps_in_episode

    def step(self, key, state, action, params):
        final_observation, state, reward, done, _ = self.step_env(key, state, action, params)
        terminated, truncated = final_observation[0] > params.goal, self.is_truncated(state, params)
        observation, state = jax.tree.map(
            lambda *pair: jnp.where(done, *pair),
            self.reset(key, params),
            (final_observation, state),
        )
        info = {"final_observation": final_observation}
        return observation, state, reward, terminated, truncated, info


@pytest.mark.parametrize("env_class", [LegacyGymnaxEnv, GymnaxEnv])
def test_a_gymnax_environment_keeps_its_final_observation(env_class):
    for env, kwargs, position, discount in [
        (env_class(), {}, 3, 0),
        (env_class(), {"goal": 9}, 4, 1),
        ((env_class(), Params(2)), {}, 2, 1),
    ]:
        final_step = run_episode(env, lambda _: [40], **kwargs)[1][-1].time_step
        assert (final_step.observation[0], final_step.discount) == (position, discount)


def test_a_gymnax_run_keeps_its_arguments(tmp_path):
    settings = {"env_kwargs": {"max_steps_in_episode": 2}, "eval_every": 0, **SMALL_SETTINGS}
    outrider.train(GymnaxEnv(), "ddqn", steps=30, out=tmp_path, **settings)
    factory, _ = reopen_env(RunRecord.read(tmp_path), (GymnaxEnv(), Params()), None)
    assert factory.max_steps == 2


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("pgx/tic_tac_toe", "2 players"),
        ("pgx/2049", "Did you mean '2048'"),
        ("xminigrid/XLand-MiniGrid-R1-9x9", "without a ruleset"),
        ("navix/Navix-Empty-5x5-v0:observation_fn=set_radius", "must be one of"),
    ],
)
def test_an_unusable_environment_is_refused(env, message):
    with pytest.raises(outrider.UsageError, match=message):
        open_env(env)
