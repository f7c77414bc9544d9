"""One measurement of Stable-Baselines3 or SBX. speed.py starts it with the peers' Python."""

import time
from types import SimpleNamespace

import gymnasium
import torch
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack
from timing import SEED, compute_training_metrics, measure_acting, print_result, read_request


class GridFeatures(BaseFeaturesExtractor):
    """Outrider's convolution for small grids."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        channels, height, width = space.shape
        super().__init__(space, 16 * (height - 2) * (width - 2))
        self.convolution = torch.nn.Conv2d(channels, 16, 3)

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        return self.convolution(grids).relu().flatten(1)


def make_model(request: SimpleNamespace):
    if request.library == "sbx":
        from sbx import DQN
    else:
        from stable_baselines3 import DQN

    if request.threads:
        torch.set_num_threads(request.threads)
    settings = request.settings
    num_envs, learn_every = settings.get("num_envs", 1), settings["learn_every"]
    policy, policy_kwargs = "MlpPolicy", {"net_arch": settings["hidden"]}
    if request.env.startswith("ALE/"):
        policy, policy_kwargs = "CnnPolicy", {}  # the Nature network
        env = make_atari(request.env, num_envs)
    elif request.env.startswith("MiniGrid"):
        from minigrid.wrappers import ImgObsWrapper

        env = make_vec_env(request.env, num_envs, wrapper_class=ImgObsWrapper)
        policy_kwargs["features_extractor_class"] = GridFeatures
    else:
        env = make_vec_env(request.env, num_envs)
    return DQN(
        policy,
        env,
        policy_kwargs=policy_kwargs,
        batch_size=settings["batch_size"],
        buffer_size=settings["replay_size"],
        learning_starts=settings["learning_starts"],
        train_freq=max(1, learn_every // num_envs),
        gradient_steps=max(1, num_envs // learn_every),
        target_update_interval=settings["target_period"] * learn_every,
        exploration_initial_eps=settings["epsilon_start"],
        exploration_final_eps=settings["epsilon_end"],
        seed=SEED,
    )


def make_atari(name: str, num_envs: int):
    import ale_py  # noqa: F401 (registers the ids)

    # The wrapper skips frames itself, so the emulator must not skip them too.
    return VecFrameStack(make_atari_env(name, num_envs, seed=SEED, env_kwargs={"frameskip": 1}), 4)


def time_training(request: SimpleNamespace) -> dict[str, float]:
    model, spans = make_model(request), []
    for steps in (request.warmup_steps, request.steps):
        initial_steps, started = model.num_timesteps, time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        spans.append((model.num_timesteps - initial_steps, time.perf_counter() - started))
    return compute_training_metrics(*spans)


def time_acting(request: SimpleNamespace) -> dict[str, float]:
    model = make_model(request)
    return measure_acting(
        lambda observation: model.predict(observation, deterministic=True), request
    )


if __name__ == "__main__":
    request = read_request()
    libraries = {"sb3": ("stable-baselines3", "torch"), "sbx": ("sbx-rl", "jax")}
    jobs = {"train": time_training, "act": time_acting}
    print_result(jobs[request.job](request), *libraries[request.library])
