"""One measurement of Outrider, through its public functions. speed.py starts it."""

import time
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
from gymnasium import spaces
from timing import SEED, compute_training_metrics, measure_acting, print_result, read_request

import outrider


class RandomWalk(outrider.CompiledEnv):
    """A walk on a plane, which never terminates before its time limit."""

    observation_space = spaces.Box(-1e6, 1e6, (2,))
    action_space = spaces.Discrete(4)

    def __init__(self, length: int) -> None:
        self.max_steps = length

    def reset(self, key):
        return jnp.zeros(2), jnp.zeros(2)

    def step(self, state, action, key):
        state += jnp.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[action]
        return state, state, jnp.sin(state).mean(), False


class ConstantImage(RandomWalk):
    """Atari's observations and Pong's actions, at almost no cost."""

    observation_space = spaces.Box(0, 255, (84, 84), "uint8")
    action_space = spaces.Discrete(6)

    def reset(self, key):
        return 0, jnp.ones((84, 84), "uint8")

    def step(self, state, action, key):
        return *self.reset(key), 0.0, False


class DelayedCartPole(gymnasium.Wrapper):
    """CartPole, with 10 ms of latency in each step."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


def time_training(request: SimpleNamespace) -> dict[str, float]:
    samples: list[tuple[int, float]] = []

    def record_progress(progress) -> bool:
        if progress.steps >= request.warmup_steps:
            samples.append((progress.steps, time.perf_counter() - started))
        return bool(samples) and progress.steps >= samples[0][0] + request.steps

    train, started = outrider.train, time.perf_counter()  # the lazy import is not timed
    settings = request.settings | {"seed": SEED, "steps": 100_000_000}
    if request.env.startswith("ALE/"):
        # No evaluation falls in the timed steps. This only shortens the one that ends the run.
        settings |= {"eval_max_steps": 10, "eval_episodes": 1}
    name, _, length = request.env.rpartition("-")
    custom_envs = {"delayed": DelayedCartPole, "constant-image": ConstantImage(1_000)}
    env = (
        RandomWalk(int(length))
        if name == "random-walk"
        else custom_envs.get(request.env, request.env)
    )
    run = train(env, request.agent, out="run", callback=record_progress, **settings)
    (first_steps, first_time), (last_steps, last_time) = samples[0], samples[-1]
    metrics = compute_training_metrics(
        samples[0], (last_steps - first_steps, last_time - first_time)
    )
    if run.agent.learning_starts > 1_000:  # steps that only fill the replay are far cheaper
        del metrics["start_up"]
    metrics["updates"] = metrics["value"] / run.agent.learn_every
    return metrics | {"value": metrics["value"] * (request.samples_per_step or 1)}


def time_comparison(request: SimpleNamespace) -> dict[str, float]:
    """The rate over all seeds. Start-up is the rest of the call, with scoring and the report."""
    total_steps, started = request.warmup_steps + request.steps, time.perf_counter()
    settings = request.settings | {"first_seed": SEED, "steps": total_steps, "out": "study"}
    runs = outrider.compare(request.env, request.agent, **settings).runs
    seconds = time.perf_counter() - started
    first, *_, last = runs[0].metrics
    steps_per_second = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    return {
        "value": len(runs) * steps_per_second,
        "start_up": seconds - total_steps / steps_per_second,
    }


def time_matrix_products(request: SimpleNamespace) -> dict[str, float]:
    """The maximum rate of float32 matrix products, over two sizes."""
    rates = []
    for size in (512, 1_024):
        matrix, multiply = jnp.ones((size, size)), jax.jit(jnp.matmul)
        for _ in range(request.steps):
            started = time.perf_counter()
            multiply(matrix, matrix).block_until_ready()
            rates.append(2e-9 * size**3 / (time.perf_counter() - started))
    return {"value": max(rates)}


def time_acting(request: SimpleNamespace) -> dict[str, float]:
    outrider.train(request.env, steps=10, out="run", agent="ddqn", eval_every=0, **request.settings)
    policy = outrider.load("run")
    return measure_acting(policy.act_batch if request.act_batch_size else policy.act, request)


if __name__ == "__main__":
    request = read_request()
    jobs = {
        "train": time_training,
        "compare": time_comparison,
        "act": time_acting,
        "products": time_matrix_products,
    }
    metrics = jobs[request.job](request)
    print_result(
        metrics, "outrider", "jax", "gymnasium", **{"JAX on": jax.devices()[0].device_kind}
    )
