"""Equinox modules inside a user's bonus."""

from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from support.runs import train_small_run

import outrider


@dataclass(frozen=True, kw_only=True)
class PredictorBonus(outrider.Bonus):
    def init(self, task, key):
        keys = jax.random.split(key)
        predictor = eqx.nn.MLP(2, 1, 8, 1, activation=lambda x: jnp.tanh(x), key=keys[0])
        return outrider.BonusWeights(predictor, (eqx.nn.MLP(2, 1, 8, 1, key=keys[1]), key))

    def replay_reward(self, weights, batch, td_error):
        (features,) = batch.next_observation.fixed
        return jax.vmap(lambda x: (weights.trained(x) - weights.kept[0](x))[0] ** 2)(features)

    def loss(self, weights, batch):
        loss = self.replay_reward(weights, batch, None).mean()
        return loss, {"predictor_loss": loss}

    def track(self, weights, memories, steps):
        return outrider.BonusWeights(weights.trained, weights.kept)


def test_bonus_with_an_mlp_and_a_key_learns_saves_and_resumes(tmp_path):
    train_small_run(out=tmp_path, steps=200, bonus=PredictorBonus())
    run = outrider.resume(tmp_path, steps=400, bonus=PredictorBonus())
    assert run.metrics[-1]["predictor_loss"] < run.metrics[0]["predictor_loss"] / 2
    explorer = outrider.load(tmp_path, policy="explorer", bonus=PredictorBonus())
    expected = run.policy.get_variant("explorer").q_values([1, 1])
    assert (explorer.q_values([1, 1]) == expected).all()


@pytest.mark.parametrize("setting", ["hidden", "bonus.hidden"])
def test_empty_hidden_sizes_are_rejected(setting):
    with pytest.raises(outrider.UsageError, match="hidden must have at least one value"):
        outrider.make_agent("scout", **{setting: ()})
