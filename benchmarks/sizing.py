"""The rates that size a cluster: one actor, the learner and Ray's transfers, each in isolation."""

import os
import time
from collections.abc import Callable

import jax
import numpy as np

from outrider.api.planning import RunPlan, plan_run
from outrider.distributed.actor_pool import ActorPool
from outrider.distributed.driver import get_rollout_functions
from outrider.distributed.ray_cluster import connect_cluster
from outrider.distributed.rollout_worker import Rollout, RolloutWorker, VersionedPolicy, WorkerState
from outrider.runtime.pytree import copy_to_host, count_tree_bytes
from outrider.training.config import RayConfig, make_config
from outrider.training.step import StepCounters

CASES = [("CartPole-v1", "scout"), ("MiniGrid-DoorKey-8x8-v0", "ngu"), ("ALE/Pong-v5", "ngu")]
SETTINGS = {"actors": 1, "num_envs": 1, "learning_starts": 100, "replay_size": 10_000}
DURATION_SECONDS = 3


def measure_call_rate(function: Callable[[], object]) -> float:
    for _ in range(5):  # compiles, and fills the replay buffer up to learning_starts
        function()
    started, call_count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < DURATION_SECONDS:
        function()
        call_count += 1
    return call_count / seconds


def measure_transfer_rate(rollout: Rollout, policy: VersionedPolicy) -> float:
    """Through a Ray actor that does no work, with a new policy for each rollout."""
    pool = ActorPool(lambda rollout: lambda policy: rollout, RayConfig())
    pool.start_actor(0, rollout)

    def request_rollout() -> None:
        pool.submit(0, pool.put(policy))
        pool.wait_for_result(timeout=60)

    rate = measure_call_rate(request_rollout)
    pool.close()
    return rate


def measure_plan(plan: RunPlan) -> list[float]:
    state, zeros = plan.compiled_step.init(np.uint32(0)), np.zeros(1, np.int32)
    functions, config = get_rollout_functions(plan.compiled_step), plan.config
    counters = StepCounters(np.uint32(0), np.int32(0), zeros, zeros)
    worker_state = WorkerState(counters, jax.tree.leaves(copy_to_host(state.actors)))
    worker = RolloutWorker(config.agent, plan.env_factory, config.run, worker_state)
    policy = VersionedPolicy(0, jax.tree.leaves(copy_to_host(functions.get_policy_state(state))))
    rollout = worker(policy, 0, False)

    def consume_rollout() -> None:
        nonlocal state
        state, offset = functions.consume_rollout(
            state, rollout.packed, zeros, np.int32(0), np.int32(10**9)
        )
        offset.block_until_ready()

    step_count = config.run.chunk_steps
    return [
        step_count * measure_call_rate(lambda: worker(policy, 0, False)),
        step_count * measure_call_rate(consume_rollout),
        step_count * measure_transfer_rate(rollout, policy),
        count_tree_bytes(rollout.packed) / step_count,
        count_tree_bytes(policy.leaves) / 1e3,
    ]


def main() -> None:
    print("| | Actor, steps/s | Learner, steps/s | Ray, steps/s | Bytes per step | Weights, kB |")
    print("|---|--:|--:|--:|--:|--:|")
    with connect_cluster(RayConfig()):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # before JAX starts its threads
        for env, agent in CASES:
            with plan_run(env, None, make_config(agent, 1, SETTINGS)) as plan:
                cells = " | ".join(f"{value:,.0f}" for value in measure_plan(plan))
            print(f"| `{agent}`, {env} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
