"""A bonus's network with outputs for each action."""

import equinox as eqx
from jax import Array

from outrider.action_spec import ActionSpec
from outrider.networks.convolution import Convolutions
from outrider.networks.torso import Perceptron
from outrider.ops.action_basis import ANCHOR_BASIS
from outrider.ops.action_values import select_action_values
from outrider.specs import EnvironmentSpec


class ActionPredictor(Perceptron):
    """It has `width` outputs for each coefficient of `ANCHOR_BASIS`."""

    actions: ActionSpec = eqx.field(static=True)

    def __init__(
        self,
        spec: EnvironmentSpec,
        hidden: tuple[int, ...],
        width: int,
        key: Array,
        convolutions: Convolutions = "nature",
    ) -> None:
        output_size = width * ANCHOR_BASIS.count_coefficients(spec.actions)
        super().__init__(spec, hidden, output_size, key, convolutions)
        self.actions = spec.actions

    def expand_anchors(self, x: Array) -> Array:
        return ANCHOR_BASIS.expand(self.actions, x)

    def select_value(self, values: Array, action: Array) -> Array:
        return select_action_values(self.actions, values, action)
