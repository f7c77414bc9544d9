"""The built-in environments by name."""

import re
from pathlib import Path

from outrider.config import Settings, check_setting_names
from outrider.envs.adapters.compiled_env import CompiledEnvFactory
from outrider.envs.adapters.gymnasium_view import GymnasiumView
from outrider.envs.base import EnvironmentFactory
from outrider.envs.builtin.base import BuiltinEnv
from outrider.envs.builtin.deep_sea import DeepSea, StochasticDeepSea
from outrider.envs.builtin.disco_maze import DiscoMaze
from outrider.envs.builtin.grid_world import GridWorld, NoisyReward, NoisyTV
from outrider.envs.builtin.map_file import parse_map, read_map_text
from outrider.envs.builtin.random_coin import RandomCoin
from outrider.envs.builtin.registration import MAP_NAMES
from outrider.envs.spaces import SpaceConfig
from outrider.errors import UsageError

BUILTIN_ENVS = {
    "grid": "the eDQN paper's 10 x 10 grid, with exit rewards of 10, 2 and -5",
    "four-rooms": "the eDQN paper's four rooms: one exit with reward 10, three nearer ones with 1",
    "big-rooms": "the same at 19 x 19, with one-hot observations",
    "noisy-reward": "four-rooms with zero-mean reward noise in a region near the start",
    "noisy-tv": "four-rooms with an extra action that fills part of the observation with noise",
    "deep-sea-N": "bsuite's Deep Sea: one of 2^N paths is rewarded",
    "stochastic-deep-sea-N": "the same with moves that may fail, and noisy rewards at the bottom",
    "disco-maze-N": "NGU's maze, new each episode: no reward, and terminal walls that change color",
    "random-coin": "Agent57's empty room, with the agent and one coin at random positions",
}
_SIZED_CLASSES: dict[str, type[BuiltinEnv]] = {
    "deep-sea": DeepSea,
    "stochastic-deep-sea": StochasticDeepSea,
    "disco-maze": DiscoMaze,
}
_NOISY_CLASSES: dict[str, type[GridWorld]] = {"noisy-reward": NoisyReward, "noisy-tv": NoisyTV}


def open_builtin_env(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """The adapter that matches the names in `BUILTIN_ENVS`."""
    builtin_env = make_builtin_env(env, kwargs) if isinstance(env, str) else None
    return CompiledEnvFactory(builtin_env, space_config) if builtin_env else None


def make_map_env(
    map_text: str, name: str, settings: Settings, env_class: type[GridWorld] = GridWorld
) -> GridWorld:
    check_setting_names(env_class, settings, name)
    return env_class(map=parse_map(map_text, name), name=name, **settings)


def make_builtin_env(name: str, settings: Settings) -> BuiltinEnv | None:
    name = name.lower()
    if name in MAP_NAMES:
        map_name = "four-rooms" if name in _NOISY_CLASSES else name
        map_text = read_map_text(Path(__file__).parent / f"maps/{map_name}.toml")
        return make_map_env(map_text, name, settings, _NOISY_CLASSES.get(name, GridWorld))
    if name == "random-coin":
        check_setting_names(RandomCoin, settings, name)
        return RandomCoin(**settings)
    match = re.fullmatch(r"(.+?)(?:-(-?\d+|n))?", name)
    if not match or match[1] not in _SIZED_CLASSES:
        return None
    base_name, size = match.groups()
    if size in (None, "n") and "size" not in settings:
        raise UsageError(f"{base_name} needs a size, as in {base_name}-11.")
    check_setting_names(_SIZED_CLASSES[base_name], settings, name)
    settings = {"size": size, **settings}
    return _SIZED_CLASSES[base_name](**settings)


def make_gymnasium_view(
    env_name: str, render_mode: str | None = None, **settings: object
) -> GymnasiumView:
    """The entry point of the `outrider/...` ids."""
    if env := make_builtin_env(env_name, settings):
        return GymnasiumView(env, render_mode)
    if "path" not in settings:
        raise UsageError('Name the map, as in gymnasium.make("outrider/map-v0", path="my.toml").')
    path = Path(str(settings.pop("path"))).expanduser()
    return GymnasiumView(make_map_env(read_map_text(path), str(path), settings), render_mode)


make_gymnasium_view.metadata = GymnasiumView.metadata  # type: ignore[attr-defined]
