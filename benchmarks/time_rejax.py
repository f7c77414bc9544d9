"""One measurement of rejax. speed.py starts it with the peers' Python."""

import time

import jax
from rejax import DQN
from timing import SEED, compute_training_metrics, print_result, read_request

if __name__ == "__main__":
    request = read_request()
    settings, num_envs = request.settings, request.settings.get("num_envs", 1)
    assert settings["hidden"] == [64, 64], "rejax has no other network"
    dqn = DQN.create(
        env=request.env,
        agent_kwargs={"activation": "relu"},
        total_timesteps=request.steps,
        eval_freq=request.steps,
        skip_initial_evaluation=True,
        num_envs=num_envs,
        num_epochs=num_envs // settings["learn_every"],
        batch_size=settings["batch_size"],
        buffer_size=settings["replay_size"],
        fill_buffer=settings["learning_starts"],
        target_update_freq=settings["target_period"],
        polyak=0.0,
        eps_start=settings["epsilon_start"],
        eps_end=settings["epsilon_end"],
    ).replace(eval_callback=lambda *_: ())
    train = jax.jit(lambda state: dqn.train(train_state=state)[0])
    state, spans = dqn.init_state(jax.random.PRNGKey(SEED)), []
    for _ in range(3):  # the second call may compile again, since the first changes weak types
        started = time.perf_counter()
        state = jax.block_until_ready(train(state))
        spans.append((request.steps, time.perf_counter() - started))
    print_result(compute_training_metrics(spans[0], spans[-1]), "rejax", "jax")
