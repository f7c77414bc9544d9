"""The adapters for the environments of JAX suites."""

from collections.abc import Callable

from outrider.config import Settings
from outrider.envs.adapters.compiled_env import CompiledEnvFactory
from outrider.envs.base import EnvironmentFactory
from outrider.envs.compiled import CompiledEnv
from outrider.envs.record import NON_LITERAL, format_literals
from outrider.envs.spaces import SpaceConfig
from outrider.envs.suites.gymnax_style import GymnaxEnv, has_gymnax_interface
from outrider.envs.suites.named import SUITES
from outrider.envs.vector import make_construction_error
from outrider.errors import OutriderError


def open_suite_env(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """Matches `SUITE/ID`."""
    if not isinstance(env, str):
        return None
    suite_name, separator, env_id = env.partition("/")
    if not (separator and suite_name in SUITES):
        return None
    suite_env = _construct_env(lambda: SUITES[suite_name](env_id, **kwargs))
    literals = format_literals(kwargs)
    # Runs with equal keys share their compiled functions.
    cache_key = None if NON_LITERAL in literals.values() else (env, *literals.items())
    factory = CompiledEnvFactory(suite_env, space_config, cache_key)
    factory.packages = (suite_name,)
    return factory


def open_gymnax_env(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """Matches an environment, or the pair (environment, params) that `gymnax.make` returns."""
    arguments = env if isinstance(env, tuple) and len(env) == 2 else (env,)
    if not has_gymnax_interface(arguments[0]):
        return None
    return CompiledEnvFactory(_construct_env(lambda: GymnaxEnv(*arguments, **kwargs)), space_config)


def _construct_env(constructor: Callable[[], CompiledEnv]) -> CompiledEnv:
    try:
        return constructor()
    except OutriderError:
        raise
    except Exception as error:
        raise make_construction_error(error) from error
