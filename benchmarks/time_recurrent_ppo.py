"""Train sb3-contrib's RecurrentPPO until a deadline, and score it. time_to_solve.py starts it."""

import os
import statistics
import time
from types import SimpleNamespace

import gymnasium
import torch
from minigrid.wrappers import ImgObsWrapper
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from timing import print_result, read_request

# `minigrid-defaults` in hyperparams/ppo.yml of DLR-RM/rl-baselines3-zoo, with `normalize: true`.
NUM_ENVS = 8
ZOO_SETTINGS = {
    "n_steps": 128,
    "batch_size": 64,
    "n_epochs": 10,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "ent_coef": 0.0,
    "learning_rate": 2.5e-4,
    "clip_range": 0.2,
}


def flatten_image(env: gymnasium.Env) -> gymnasium.Env:
    """The zoo's FlatObsWrapper also encodes the mission, which is constant and only costs time."""
    return gymnasium.wrappers.FlattenObservation(ImgObsWrapper(env))


def make_envs(name: str, seed: int) -> VecEnv:
    return make_vec_env(name, NUM_ENVS, seed, wrapper_class=flatten_image)


def compute_success_rate(model: RecurrentPPO, request: SimpleNamespace, is_greedy: bool) -> float:
    envs = VecNormalize(make_envs(request.env, request.seed + NUM_ENVS), training=False)
    envs.obs_rms = model.get_vec_normalize_env().obs_rms
    returns, _ = evaluate_policy(  # the raw returns, from the Monitor wrapper
        model, envs, request.episodes, deterministic=is_greedy, return_episode_rewards=True
    )
    return statistics.fmean(x > 0 for x in returns)


def time_training(request: SimpleNamespace) -> dict[str, float]:
    torch.set_num_threads(os.process_cpu_count())
    envs = VecNormalize(make_envs(request.env, request.seed))
    model = RecurrentPPO("MlpLstmPolicy", envs, seed=request.seed, **ZOO_SETTINGS)
    training_started = time.time()
    model.learn(10**12, lambda *_: time.time() < request.started + request.seconds)
    ended = time.time()
    return {
        "seconds": ended - request.started,
        "training_seconds": ended - training_started,
        "steps": model.num_timesteps,
        # A greedy PPO policy can loop where a sampled one does not, so the better one counts.
        "success_rate": max(compute_success_rate(model, request, x) for x in (True, False)),
    }


if __name__ == "__main__":
    print_result(time_training(read_request()), "sb3-contrib", "torch")
