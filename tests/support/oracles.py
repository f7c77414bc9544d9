"""The papers' equations, implemented directly in float64."""

import numpy as np


def rescale_value(z):
    return np.sign(z) * (np.sqrt(np.abs(z) + 1) - 1) + 1e-3 * z


def invert_rescaling(z):
    root = (np.sqrt(1 + 4e-3 * (np.abs(np.float64(z)) + 1 + 1e-3)) - 1) / 2e-3
    return np.sign(z) * (root**2 - 1)


def compute_n_step_return(trajectory, t, n):
    should_bootstrap = n == 1 or trajectory.last[t] or t + 1 == len(trajectory.last)
    next_return = (
        trajectory.next_values[t]
        if should_bootstrap
        else compute_n_step_return(trajectory, t + 1, n - 1)
    )
    return trajectory.rewards[t] + trajectory.discounts[t] * next_return


def compute_retrace_return(trajectory, t, next_q, next_traces):
    next_return = trajectory.next_values[t]
    if not trajectory.last[t] and t + 1 < len(trajectory.last):
        next_return += next_traces[t] * (
            compute_retrace_return(trajectory, t + 1, next_q, next_traces) - next_q[t]
        )
    return trajectory.rewards[t] + trajectory.discounts[t] * next_return


def compute_epsilon_greedy_policy(values, mask, epsilon):
    policy = epsilon * mask / mask.sum()
    policy[np.where(mask, values, -np.inf).argmax()] += 1 - epsilon
    return policy


def compute_episodic_rewards(
    embeddings, is_first, *, k, capacity, epsilon, xi=0.008, c=0.001, s_m=8
):
    """Never Give Up's Algorithm 1, for each embedded step. It is 0 for an empty memory."""
    memory, all_distances, rewards = [], [], []
    for embedding, first in zip(np.float64(embeddings), is_first, strict=True):
        memory = [] if first else memory[-capacity:]
        distances = sorted(np.sum((embedding - entry) ** 2) for entry in memory)[:k]
        all_distances += distances
        clustered = [max(d / np.mean(all_distances) - xi, 0) for d in distances]
        similarity = np.sqrt(sum(epsilon / (d + epsilon) for d in clustered)) + c
        rewards.append(1 / similarity if memory and similarity <= s_m else 0)
        memory.append(embedding)
    return np.array(rewards)
