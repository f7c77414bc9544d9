"""Train `ranger` or SAC until an evaluation solves the task. control.py starts it."""

import os
from types import SimpleNamespace

import gymnasium
from timing import print_result, read_request

from outrider.config import split_inline_settings
from outrider.envs.adapters.gymnasium_ids import find_registration
from outrider.envs.record import parse_literal
from outrider.experiments.control_reproductions import CONTROL_TASKS

EVALUATION_COUNT, EVALUATION_EPISODES = 10, 10  # over a whole budget; in each evaluation

# From hyperparams/sac.yml of DLR-RM/rl-baselines3-zoo. It has no maze, so those have FetchReach's
# settings with the default discount.
_GOAL_SETTINGS = {"learning_rate": 1e-3, "learning_starts": 1_000}
_GOAL_SETTINGS |= {"policy_kwargs": {"net_arch": [64, 64]}}
ZOO_SETTINGS = {
    "MountainCarContinuous": {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1}
    | {"train_freq": 32, "gradient_steps": 32, "gamma": 0.9999, "tau": 0.01, "learning_starts": 0}
    | {"use_sde": True, "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
    "Pendulum": {"learning_rate": 1e-3},
    "FetchReach": _GOAL_SETTINGS | {"gamma": 0.95},
    "PointMaze-Large": _GOAL_SETTINGS,
    "PointMaze-Medium": _GOAL_SETTINGS,
}


def train_ranger(request: SimpleNamespace) -> dict[str, float]:
    import outrider

    env, steps, solved_return, _ = CONTROL_TASKS[request.task]
    run = outrider.train(
        env,
        steps=steps,
        seed=request.seed,
        target_return=solved_return,
        eval_every=steps // EVALUATION_COUNT,
        eval_episodes=EVALUATION_EPISODES,
    )
    return {"steps": run.steps, "is_solved": run.metrics[-1]["eval_return"] >= solved_return}


def make_env(task: str) -> gymnasium.Env:
    env = CONTROL_TASKS[task][0]
    if callable(env):
        return env()
    name, texts = split_inline_settings(env)
    kwargs = {key: parse_literal(text) for key, text in texts.items()}
    return gymnasium.make(find_registration(name), **kwargs)


def train_sac(request: SimpleNamespace) -> dict[str, float]:
    import torch
    from stable_baselines3 import SAC, HerReplayBuffer
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(os.process_cpu_count())
    _, steps, solved_return, _ = CONTROL_TASKS[request.task]
    envs = [make_vec_env(lambda: make_env(request.task), seed=request.seed + i) for i in (0, 10**6)]
    settings, keys = ZOO_SETTINGS[request.task], getattr(envs[0].observation_space, "spaces", ())
    if keys:
        envs = [VecNormalize(envs[0]), VecNormalize(envs[1], training=False, norm_reward=False)]
    if "achieved_goal" in keys:
        settings = settings | {"replay_buffer_class": HerReplayBuffer}
    model = SAC("MultiInputPolicy" if keys else "MlpPolicy", envs[0], seed=request.seed, **settings)
    callback = EvalCallback(
        envs[1],
        StopTrainingOnRewardThreshold(solved_return),
        n_eval_episodes=EVALUATION_EPISODES,
        eval_freq=steps // EVALUATION_COUNT,
        verbose=0,
    )
    model.learn(steps, callback)
    return {"steps": model.num_timesteps, "is_solved": callback.best_mean_reward >= solved_return}


if __name__ == "__main__":
    request = read_request()
    train = {"ranger": train_ranger, "sac": train_sac}[request.agent]
    print_result(train(request), "jax", "stable-baselines3", "torch")
