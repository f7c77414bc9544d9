"""A custom agent: Munchausen DQN (Vieillard et al. 2020) adds α τ log π(a | x) to the reward."""

import tempfile
from dataclasses import dataclass

import jax
import jax.numpy as jnp

import outrider


@dataclass(frozen=True, kw_only=True)
class Munchausen(outrider.DQN):
    name: str = "munchausen"
    temperature: float = outrider.setting(0.03, "τ of the softmax policy", exclusive_minimum=0)
    log_policy_weight: float = outrider.setting(0.9, "α", minimum=0, maximum=1)

    def compute_soft_value(self, values, mask):
        return self.temperature * jax.nn.logsumexp(values / self.temperature, -1, where=mask)

    def learn(self, state, batch, key):
        transitions = outrider.make_transitions(batch.truncate(2), self.learner.discount)
        target, transform = state.target.bind(batch.history), batch.value_transform
        values = transform.decode(target(transitions.observation))
        next_values = transform.decode(target(transitions.bootstrap_observation))

        # τ log π(a | x) = Q(x, a) - V(x), for the softmax policy of the target network.
        value = target.head.select_value(values, transitions.action)
        log_policy = jnp.clip(value - self.compute_soft_value(values, transitions.mask), -1, 0)
        next_value = self.compute_soft_value(next_values, transitions.bootstrap_mask)
        next_value = jnp.where(jnp.isfinite(next_value), next_value, 0)  # no action is allowed
        rewards = transitions.n_step_return + self.log_policy_weight * log_policy
        targets = rewards + transitions.discount * next_value

        state, loss = self.learner.fit_targets(state, transitions, targets, transform)
        return outrider.UpdateOutput(state, jnp.abs(loss.td_error), loss.get_metrics())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        outrider.train("CartPole-v1", Munchausen, steps=20_000, temperature=0.02, out=directory)
        print(f"mean return: {outrider.evaluate(directory, agent=Munchausen).mean_return}")
    print(outrider.compare("grid", ["ddqn", Munchausen], seeds=2, steps=6_000).table())
