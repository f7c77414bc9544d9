"""An embedding of the controllable part of an observation, learned by predicting actions."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.exploration.bonus import Metrics
from outrider.networks.layers import Dense
from outrider.networks.torso import Encoder
from outrider.ops.action_basis import ANCHOR_BASIS
from outrider.ops.action_values import map_groups, reduce_components, select_action_values
from outrider.replay.transitions import Transitions
from outrider.specs import EnvironmentSpec

_CLASSIFIER_WIDTH = 128


class InverseModel(eqx.Module):
    """One embedding f for both observations, and p(a | f(x), f(x')) with one hidden layer."""

    embedding: Encoder
    hidden: Dense
    output: Dense
    actions: ActionSpec = eqx.field(static=True)

    def __init__(self, spec: EnvironmentSpec, embedding_size: int, key: Array) -> None:
        embedding_key, hidden_key, output_key = jax.random.split(key, 3)
        self.embedding = Encoder(spec, embedding_size, embedding_key)
        self.hidden = Dense(2 * embedding_size, _CLASSIFIER_WIDTH, hidden_key)
        output_size, self.actions = ANCHOR_BASIS.count_coefficients(spec.actions), spec.actions
        self.output = Dense(_CLASSIFIER_WIDTH, output_size, output_key)

    def compute_loss(self, batch: Transitions, weight_decay: float) -> tuple[Array, Metrics]:
        embeddings = [self.embedding(x.fixed) for x in (batch.observation, batch.next_observation)]
        outputs = self.output(jax.nn.relu(self.hidden(jnp.concatenate(embeddings, -1))))
        logits = ANCHOR_BASIS.expand(self.actions, outputs)
        log_probabilities = map_groups(self.actions, lambda x, _: jax.nn.log_softmax(x), logits)
        weights = batch.weights / jnp.maximum(batch.weights.sum(), 1e-8)
        loss = -(
            weights * select_action_values(self.actions, log_probabilities, batch.action)
        ).sum()
        predictions = reduce_components(self.actions, jnp.argmax, logits)
        accuracy = weights @ (predictions == batch.action.reshape(predictions.shape)).mean(-1)
        penalty = weight_decay * sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(self))
        return loss + penalty, {"inverse_loss": loss, "inverse_accuracy": accuracy}
