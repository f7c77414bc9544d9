"""The suites whose environments have a name: `pgx/ID`, `xminigrid/ID`, `navix/ID`, `jumanji/ID`."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from outrider.envs.suites.base import (
    DEFAULT_MAX_STEPS,
    SuiteEnv,
    SuiteStep,
    check_env_id,
    import_suite,
)
from outrider.errors import UsageError
from outrider.runtime.pytree import PyTree, map_leaves

_NAVIX_OBSERVATIONS = tuple(
    kind + view for kind in ("categorical", "symbolic", "rgb") for view in ("", "_first_person")
)


class PgxEnv(SuiteEnv):
    def __init__(self, env_id: str, max_steps: int = DEFAULT_MAX_STEPS, **kwargs: Any) -> None:
        pgx = import_suite("pgx")
        if env_id not in (ids := pgx.available_envs()):
            check_env_id("pgx", env_id, (x for x in ids if x.startswith(("2048", "minatar"))))
        game = pgx.make(env_id)
        self._game = type(game)(**kwargs) if kwargs else game  # `make` takes no arguments
        if game.num_players > 1:
            raise UsageError(f"pgx/{env_id} has {game.num_players} players. Outrider trains one.")
        self.action_space, self.max_steps = spaces.Discrete(self._game.num_actions), max_steps
        super().__init__()

    def reset_native(self, key: Array) -> tuple[PyTree, PyTree]:
        state = self._game.init(key)
        return state, state.observation

    def step_native(self, native: PyTree, action: PyTree, key: Array) -> SuiteStep:
        state = self._game.step(native, action, key)
        return SuiteStep(state, state.observation, state.rewards, state.terminated, state.truncated)

    def action_mask(self, state: PyTree) -> Array:
        return jnp.asarray(state.native.legal_action_mask)


class XMiniGridEnv(SuiteEnv):
    def __init__(self, env_id: str, **kwargs: Any) -> None:
        xminigrid = import_suite("xminigrid")
        check_env_id("xminigrid", env_id, xminigrid.registered_environments())
        self._env, self._params = xminigrid.make(env_id, **kwargs)
        if hasattr(self._params, "ruleset") and "ruleset" not in kwargs:
            raise UsageError(
                f"xminigrid/{env_id} has no goal without a ruleset. Pass one from a benchmark of "
                'xminigrid, as in env_kwargs={"ruleset": benchmark.get_ruleset(0)}.'
            )
        self.action_space = spaces.Discrete(self._env.num_actions(self._params))
        self.max_steps = self._params.max_steps
        super().__init__()

    def reset_native(self, key: Array) -> tuple[PyTree, PyTree]:
        step = self._env.reset(self._params, key)
        return step, step.observation

    def step_native(self, native: PyTree, action: PyTree, key: Array) -> SuiteStep:
        step = self._env.step(self._params, native, action)
        return SuiteStep(step, step.observation, step.reward, step.discount == 0, step.last())

    def render(self, state: PyTree) -> np.ndarray:
        return np.asarray(self._env.render(self._params, state.native))


class NavixEnv(SuiteEnv):
    def __init__(self, env_id: str, **kwargs: Any) -> None:
        navix = import_suite("navix")
        check_env_id("navix", env_id, navix.registry())
        if isinstance(name := kwargs.get("observation_fn"), str):
            if name not in _NAVIX_OBSERVATIONS:
                raise UsageError(f"observation_fn must be one of {', '.join(_NAVIX_OBSERVATIONS)}.")
            kwargs["observation_fn"] = getattr(navix.observations, name)
        self._env = navix.make(env_id, **kwargs).replace(disable_autoreset=True)
        self._render_state = navix.observations.rgb
        self.action_space = spaces.Discrete(len(self._env.action_set))
        self.max_steps = self._env.max_steps
        super().__init__()

    def reset_native(self, key: Array) -> tuple[PyTree, PyTree]:
        step = self._env.reset(key)
        return step, step.observation

    def step_native(self, native: PyTree, action: PyTree, key: Array) -> SuiteStep:
        step = self._env.step(native, action)
        return SuiteStep(
            step, step.observation, step.reward, step.is_termination(), step.is_truncation()
        )

    def render(self, state: PyTree) -> np.ndarray:
        return np.asarray(self._render_state(map_leaves(jnp.asarray, state.native.state)))


class JumanjiEnv(SuiteEnv):
    """With several agents, one policy acts for all of them and maximizes their total reward."""

    def __init__(self, env_id: str, max_steps: int | None = None, **kwargs: Any) -> None:
        jumanji = import_suite("jumanji")
        check_env_id("jumanji", env_id, jumanji.registered_environments())
        self._env = jumanji.make(env_id, **kwargs)
        self.action_space = jumanji.specs.jumanji_specs_to_gym_spaces(self._env.action_spec)
        self.max_steps = max_steps or getattr(self._env, "time_limit", DEFAULT_MAX_STEPS)
        super().__init__()

    def reset_native(self, key: Array) -> tuple[PyTree, PyTree]:
        state, step = self._env.reset(key)
        return state, _convert_to_dicts(step.observation)

    def step_native(self, native: PyTree, action: PyTree, key: Array) -> SuiteStep:
        state, step = self._env.step(native, action)
        terminated = step.last() & (step.discount == 0).all()
        observation = _convert_to_dicts(step.observation)
        return SuiteStep(state, observation, step.reward.sum(), terminated, step.last())


SUITES: dict[str, type[PgxEnv | XMiniGridEnv | NavixEnv | JumanjiEnv]] = {
    "pgx": PgxEnv,
    "xminigrid": XMiniGridEnv,
    "navix": NavixEnv,
    "jumanji": JumanjiEnv,
}


def _convert_to_dicts(node: Any) -> PyTree:
    """Jumanji's observations are named tuples and dataclass mappings."""
    fields = node._asdict() if hasattr(node, "_asdict") else node
    if not isinstance(fields, Mapping):
        return node
    return {name: _convert_to_dicts(value) for name, value in fields.items()}
