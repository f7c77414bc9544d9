"""Policies with random weights, which need no compiled training step."""

import jax
import numpy as np

from outrider.agents.registry import make_agent, resolve_agent
from outrider.envs.registry import open_env
from outrider.envs.vector import AutoresetEnv, write_time_step
from outrider.inference.actor import Actor, PolicyState
from outrider.inference.policy import Policy
from outrider.networks.downscaling import downscale_step


def make_random_policy(env, agent, seed=1, **settings):
    """Its input statistics come from random steps in `env`."""
    factory, _ = open_env(env)
    spec, generator = factory.spec, np.random.default_rng(seed)
    actor = Actor(resolve_agent(make_agent(agent, **settings), spec, factory.max_steps), spec)

    def sample_leaf(leaf):
        if leaf.dtype == np.float32 and leaf.ndim > 1:
            # Without their mean, the weights would favor one action for every input.
            weights = generator.normal(size=leaf.shape) * 3 / np.sqrt(leaf.shape[-2])
            return np.float32(weights - weights.mean(-2, keepdims=True))
        if leaf.dtype == np.float32 and leaf.ndim:
            return np.float32(generator.uniform(0, 0.1, leaf.shape))
        return np.ones(leaf.shape, leaf.dtype)

    def add_step(normalizer, step):
        step = jax.tree.map(lambda x: x[None], downscale_step(actor.agent_spec, step))
        return actor.preprocessor.update(normalizer, step, np.True_), None

    instance = AutoresetEnv(factory.make(), spec)
    instance.env.reset(seed=0)
    stacked = spec.make_time_step(60)
    for time in range(60):  # the first step resets
        write_time_step(stacked, time, instance.step(spec.actions.sample(generator)))
    normalizer = jax.jit(lambda x: jax.lax.scan(add_step, actor.preprocessor.init(), x)[0])(stacked)
    params = jax.tree.map(sample_leaf, actor.get_policy_shapes().params)
    return Policy(actor, PolicyState(params, jax.device_get(normalizer)))


def record_episodes(policy, env, seeds):
    """For each episode, a list of (observation, last reward, mask, action)."""
    episodes = []
    for seed in seeds:
        (observation, info), reward, is_last = env.reset(seed=seed), 0.0, False
        episodes.append([])
        policy.reset()
        while not is_last:
            action = policy.act(observation, reward, info.get("action_mask"))
            episodes[-1].append((observation, reward, info.get("action_mask"), action))
            observation, reward, terminated, truncated, info = env.step(action)
            is_last = terminated or truncated
    return episodes
