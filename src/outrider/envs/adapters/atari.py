"""The adapter for Atari, through ale-py's vector environment with every option set explicitly."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from outrider.config import Config, Settings, check_setting_names, select_settings, setting
from outrider.envs.adapters.gymnasium_ids import find_registration
from outrider.envs.adapters.named_wrappers import reject_wrappers
from outrider.envs.base import EnvironmentFactory, HostVectorEnv
from outrider.envs.info import BatchInfoTracker
from outrider.envs.spaces import (
    ATARI_FRAME_SPACE,
    GymEnv,
    GymInfo,
    SpaceConfig,
    make_environment_spec,
)
from outrider.envs.vector import ALL_ENVS, write_time_step
from outrider.errors import UsageError
from outrider.specs import HostTimeStep, ScalarTimeStep, TimeStep

_ENTRY_POINTS = ("ale_py.env:AtariEnv", "ale_py:AtariEnv")
_MISSED_PRESS_PROBABILITY = 1e-6


@dataclass(frozen=True, kw_only=True)
class AtariProtocol(Config):
    """The defaults follow Machado et al. 2018, with each game's minimal set of actions."""

    repeat_action_probability: float = setting(
        0.25, "the probability of a sticky action", minimum=0, maximum=1
    )
    full_action_space: bool = setting(False, "all 18 actions")
    frameskip: int = setting(4, "frames for each action", minimum=1)
    noop_max: int = setting(30, "the maximum no-op frames at the start of a game", minimum=0)
    use_fire_reset: bool = setting(True, "press FIRE at the start of a game")
    fire_after_life_loss: bool = setting(False, "FIRE replaces the action after a lost life")
    terminal_on_life_loss: bool = setting(False, "a lost life ends the return in training")
    max_num_frames_per_episode: int = setting(108_000, "the time limit in frames", minimum=1)
    # A policy that stalls would otherwise take most of a run's steps.
    reward_timeout: int = setting(
        1_000,
        "in training, truncate a game after this many steps without a reward; 0 is off",
        minimum=0,
    )

    def compute_press_steps(self) -> int:
        """The steps to repeat an action for, so that sticky actions rarely replace every frame."""
        if not 0 < self.repeat_action_probability < 1:
            return 1
        frame_count = math.log(_MISSED_PRESS_PROBABILITY, self.repeat_action_probability)
        return math.ceil(frame_count / self.frameskip)

    def make_emulators(self, game: str, num_envs: int, *, full_screen: bool = False) -> Any:
        """ale-py's vector environment. With `full_screen`, it returns the unscaled RGB screen."""
        from ale_py import ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        options = self.get_settings()
        del options["terminal_on_life_loss"], options["fire_after_life_loss"]
        del options["reward_timeout"]
        return AtariVectorEnv(
            game,
            num_envs,
            **options,
            batch_size=0,
            continuous=False,
            autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP,
            img_height=210 if full_screen else 84,
            img_width=160 if full_screen else 84,
            grayscale=not full_screen,
            maxpool=True,
            # The agent stacks and clips, so each frame is stored once and scores stay raw.
            stack_num=1,
            reward_clipping=False,
            # Either of these would report one life as a complete game.
            episodic_life=False,
            life_loss_info=False,
        )


class AtariHostVectorEnv:
    """The `HostVectorEnv` of a game."""

    def __init__(
        self, emulators: Any, protocol: AtariProtocol, info_keys: Sequence[str] = ()
    ) -> None:
        self._emulators, self._protocol = emulators, protocol
        self._info_tracker = BatchInfoTracker(info_keys, emulators.num_envs)
        names = [action.name for action in emulators.ale.get_action_set()]
        self._fire_action = names.index("FIRE") if "FIRE" in names else None
        # ALE's built-in FIRE on a reset lasts one frame, which a sticky action can replace.
        press_steps = protocol.compute_press_steps()
        is_replaceable = protocol.use_fire_reset and protocol.repeat_action_probability > 0
        self._reset_fire_steps = press_steps * is_replaceable
        self._life_fire_steps = press_steps * protocol.fire_after_life_loss
        self._remaining_fire_steps = np.zeros(emulators.num_envs, int)
        self._has_ended = np.ones(emulators.num_envs, bool)
        self._lives = np.zeros(emulators.num_envs, int)
        self._steps_since_reward = np.zeros(emulators.num_envs, int)
        self._has_timed_out = np.zeros(emulators.num_envs, bool)
        self._previous_frames = np.zeros(0, np.uint8)

    def reset(self, seeds: Sequence[int], out: HostTimeStep) -> None:
        frames = self.reset_emulators(seeds)
        step: ScalarTimeStep = TimeStep((frames,), 0.0, 1.0, True, False, None)
        write_time_step(out, ALL_ENVS, step)

    def step(self, actions: np.ndarray, out: HostTimeStep) -> None:
        write_time_step(out, ALL_ENVS, self.step_emulators(actions))

    def reset_emulators(self, seeds: Sequence[int]) -> np.ndarray:
        """Returns each environment's first frame."""
        frames, info = self._emulators.reset(seed=np.array(seeds))
        self._has_ended = np.zeros_like(self._has_ended)
        self._has_timed_out[:], self._steps_since_reward[:] = False, 0
        self._remaining_fire_steps[:] = self._reset_fire_steps
        self._lives, self._previous_frames = info["lives"], frames
        return np.asarray(frames[:, 0])

    def step_emulators(self, actions: np.ndarray) -> HostTimeStep:
        actions = actions.astype(np.int64)  # a copy, since FIRE overwrites some
        if self._fire_action is not None:
            actions[self._remaining_fire_steps > 0] = self._fire_action
        frames, rewards, terminated, truncated, info = self._emulators.step(actions)
        if self._has_timed_out.any():  # the emulators reset only the games that they end
            is_continued = ~self._has_timed_out
            rewards, terminated, truncated = (
                x * is_continued for x in (rewards, terminated, truncated)
            )
            frames, info = self._emulators.reset(options={"reset_mask": self._has_timed_out})
        first, has_ended = self._has_ended, terminated | truncated
        self._steps_since_reward = np.where(first | (rewards != 0), 0, self._steps_since_reward + 1)
        timeout = self._protocol.reward_timeout or math.inf
        self._has_timed_out = (self._steps_since_reward >= timeout) & ~has_ended
        self._has_ended = has_ended | self._has_timed_out
        has_lost_life, self._lives = (info["lives"] < self._lives) & ~first, info["lives"]
        self._remaining_fire_steps -= 1
        self._remaining_fire_steps[has_lost_life] = self._life_fire_steps
        self._remaining_fire_steps[first] = self._reset_fire_steps
        if self._protocol.terminal_on_life_loss:
            terminated = terminated | has_lost_life
        if self._protocol.frameskip == 1:  # the emulator pools only within one step
            pooled = np.maximum(frames, self._previous_frames)
            pooled[first] = frames[first]
            frames, self._previous_frames = pooled, frames
        self._info_tracker.update(info, self._has_ended)
        final_info, last = self._info_tracker.end_episodes(self._has_ended), self._has_ended
        return TimeStep((frames[:, 0],), rewards, 1.0 - terminated, first, last, None, final_info)

    def close(self) -> None:
        self._emulators.close()


class AtariGymnasiumEnv(gymnasium.Env[np.ndarray, int]):
    """One game with the single-frame observations of training, for use with a saved policy."""

    metadata: ClassVar[GymInfo] = {"render_modes": ["rgb_array"], "render_fps": 15}  # type: ignore[misc]

    def __init__(self, game: str, protocol: AtariProtocol, render_mode: str | None) -> None:
        self.render_mode = render_mode
        # ale-py's vector environment cannot render, so a second emulator with the same seed and
        # actions provides the screen.
        screen_flags = [False, True] if render_mode else [False]
        emulators = [protocol.make_emulators(game, 1, full_screen=flag) for flag in screen_flags]
        protocol = replace(protocol, terminal_on_life_loss=False, reward_timeout=0)
        self._envs = [AtariHostVectorEnv(emulator, protocol) for emulator in emulators]
        self._frames: list[np.ndarray] = []
        self.observation_space = ATARI_FRAME_SPACE
        self.action_space = emulators[0].single_action_space

    def reset(
        self, *, seed: int | None = None, options: GymInfo | None = None
    ) -> tuple[np.ndarray, GymInfo]:
        super().reset(seed=seed)
        seeds = [int(self.np_random.integers(2**31 - 1))]
        self._frames = [env.reset_emulators(seeds)[0] for env in self._envs]
        return self._frames[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, GymInfo]:
        steps = [env.step_emulators(np.array([int(action)])) for env in self._envs]
        self._frames = [step.observation[0][0] for step in steps]
        terminated = not steps[0].discount[0]
        truncated = bool(steps[0].last[0]) and not terminated
        return self._frames[0], float(steps[0].reward[0]), terminated, truncated, {}

    def render(self) -> np.ndarray | None:
        return self._frames[-1] if self.render_mode else None

    def close(self) -> None:
        for env in self._envs:
            env.close()


class AtariFactory(EnvironmentFactory):
    # One game may last 27,000 steps, so evaluations are short and infrequent.
    default_settings: ClassVar[Settings] = {"frames": 4, "rewards": "clip", "eval_episodes": 10}
    min_eval_period = 50_000
    packages = ("ale-py",)

    def __init__(self, game: str, protocol: AtariProtocol, info_keys: tuple[str, ...] = ()) -> None:
        self._game, self._protocol = game, protocol
        self.max_steps = -(-protocol.max_num_frames_per_episode // protocol.frameskip)
        with contextlib.closing(self.make()) as env:
            spec = make_environment_spec(ATARI_FRAME_SPACE, env.action_space, SpaceConfig())
        self.spec = replace(spec, is_atari=True, info_keys=info_keys)

    def make(self, render: bool = False) -> GymEnv:
        return AtariGymnasiumEnv(self._game, self._protocol, "rgb_array" if render else None)

    def make_vector_env(self, num_envs: int, workers: int | None) -> HostVectorEnv:
        emulators = self._protocol.make_emulators(self._game, num_envs)
        return AtariHostVectorEnv(emulators, replace(self._protocol, reward_timeout=0))

    def make_training_env(self, num_envs: int, workers: int | None) -> HostVectorEnv:
        emulators = self._protocol.make_emulators(self._game, num_envs)
        return AtariHostVectorEnv(emulators, self._protocol, self.spec.info_keys)


def open_atari_env(
    env: object, kwargs: Settings, space_config: SpaceConfig
) -> EnvironmentFactory | None:
    """Matches the id of an ale-py game, unless its observation is the RAM."""
    if not isinstance(env, str) or not (registration := find_registration(env)):
        return None
    arguments = registration.kwargs | kwargs
    if not _is_atari(registration) or arguments.get("obs_type") == "ram":
        return None
    reject_wrappers(space_config, "Atari's vector environment")
    if "frames" in kwargs:
        raise UsageError("frames is a setting of the agent, as in --frames 4, not of Atari.")
    if "obs_type" in kwargs:
        raise UsageError("Atari's obs_type can only be ram. Omit it for the screen.")
    check_setting_names(AtariProtocol, kwargs, "Atari")
    for key in ("mode", "difficulty", "continuous"):
        if value := registration.kwargs.get(key):
            raise UsageError(
                f"{env} is registered with {key}={value}, which ale-py's vector "
                "environment does not support. Pass a function that constructs it, as in "
                "lambda: AtariPreprocessing(gymnasium.make(ID, frameskip=1))."
            )
    # A registered frameskip only says whether a wrapper is to skip frames, as the protocol does.
    registered = {
        key: value
        for key, value in select_settings(AtariProtocol, registration.kwargs).items()
        if key != "frameskip" and value is not None
    }
    protocol = AtariProtocol(**(registered | kwargs))
    return AtariFactory(arguments["game"], protocol, space_config.log_info)


def _is_atari(registration: EnvSpec) -> bool:
    entry_point: object = registration.entry_point
    if isinstance(entry_point, type):
        entry_point = f"{entry_point.__module__}:{entry_point.__name__}"
    return entry_point in _ENTRY_POINTS and "game" in registration.kwargs
