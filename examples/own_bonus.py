"""A custom bonus: the explorer's reward is the prediction error of a learned forward model."""

from dataclasses import dataclass

import jax.numpy as jnp

import outrider
from outrider.networks.torso import Perceptron


@dataclass(frozen=True, kw_only=True)
class Surprise(outrider.Bonus):
    def init(self, task, key):
        output_size = task.num_actions * task.parts[0].size
        return outrider.BonusWeights(trained=Perceptron(task, (64,), output_size, key))

    def compute_error(self, weights, batch):
        (next_features,) = batch.next_observation.fixed
        batch_size, feature_count = next_features.shape
        by_action = weights.trained(batch.observation.fixed).reshape(batch_size, -1, feature_count)
        predictions = by_action[jnp.arange(batch_size), batch.action]
        return jnp.square(predictions - next_features).mean(-1)

    def replay_reward(self, weights, batch, td_error):
        return self.compute_error(weights, batch)

    def loss(self, weights, batch):
        loss = self.compute_error(weights, batch).mean()
        return loss, {"model_loss": loss}


if __name__ == "__main__":
    agents = {"td-error": "edqn", "surprise": outrider.make_agent("edqn", bonus=Surprise())}
    print(outrider.compare("grid", agents, seeds=2, steps=6_000).table())
