"""The recurrent core."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from outrider.networks.layers import Dense, sample_uniform_weights
from outrider.runtime.compilation import optimization_barrier

# The scale, bias and offset of each gate. A forget bias of 1 retains the cell from the start of
# training (Jozefowicz et al. 2015).
_GATE_COEFFICIENTS = ((0.5, 0.5, 1, 0.5), (0, 1, 0, 0), (0.5, 0.5, 0, 0.5))

type LSTMState = tuple[Array, Array]
"""The output and the cell, each [..., size]."""

type _Unrolled = tuple[Array, LSTMState]
type _Residuals = tuple[Array, ...]


class LSTM(eqx.Module):
    input_layer: Dense
    recurrent_weight: Array

    def __init__(self, input_size: int, size: int, key: Array) -> None:
        input_key, recurrent_key = jax.random.split(key)
        self.input_layer = Dense(input_size, 4 * size, input_key)
        self.recurrent_weight = sample_uniform_weights(recurrent_key, (size, 4 * size), size)

    def init_state(self) -> LSTMState:
        size = len(self.recurrent_weight)
        return jnp.zeros(size), jnp.zeros(size)

    def step(self, x: Array, first: Array, state: LSTMState) -> LSTMState:
        """The state after one step. It is reset before an episode's `first` observation."""
        return _update_state(self.recurrent_weight, self.input_layer(x), first, state)

    def unroll(self, x: Array, first: Array, state: LSTMState) -> tuple[Array, LSTMState]:
        """The outputs for `x` [time, batch, input_size], and the final state."""
        return _unroll(self.recurrent_weight, self.input_layer(x), first, state)


def _update_state(weight: Array, gate_inputs: Array, first: Array, state: LSTMState) -> LSTMState:
    output, cell = _reset_state(first, state)
    return _apply_gates(gate_inputs + output @ weight, cell)


def _reset_state(first: Array, state: LSTMState) -> LSTMState:
    return jnp.where(first[..., None], 0, state[0]), jnp.where(first[..., None], 0, state[1])


def _apply_gates(gate_inputs: Array, cell: Array) -> LSTMState:
    # sigmoid(x) = (tanh(x / 2) + 1) / 2, so one vectorized kernel activates all four gates.
    scale, bias, offset = np.repeat(np.float32(_GATE_COEFFICIENTS), cell.shape[-1], axis=1)
    gates = scale * optimization_barrier(jnp.tanh(scale * (gate_inputs + bias))) + offset
    input_gate, forget_gate, candidate, output_gate = jnp.split(gates, 4, axis=-1)
    cell = forget_gate * cell + input_gate * candidate
    return output_gate * jnp.tanh(cell), cell


def _unroll_forward(
    weight: Array, gate_inputs: Array, first: Array, state: LSTMState
) -> tuple[_Unrolled, _Residuals]:
    def step(state: LSTMState, inputs: tuple[Array, Array]) -> tuple[LSTMState, tuple[Array, ...]]:
        output, cell = _reset_state(inputs[1], state)
        total_inputs = inputs[0] + output @ weight
        state = _apply_gates(total_inputs, cell)
        return state, (state[0], output, cell, total_inputs)

    state, saved = jax.lax.scan(step, state, (gate_inputs, first))
    return (saved[0], state), (weight, first, *saved[1:])


@jax.custom_vjp
def _unroll(weight: Array, gate_inputs: Array, first: Array, state: LSTMState) -> _Unrolled:
    """Its weight's gradient is one large product, and not one for each step."""
    return _unroll_forward(weight, gate_inputs, first, state)[0]


def _unroll_backward(
    residuals: _Residuals, output_gradient: _Unrolled
) -> tuple[Array, Array, None, LSTMState]:
    weight, first, previous_outputs, previous_cells, total_inputs = residuals
    transposed_weight = optimization_barrier(weight.T)  # once, and not at each step

    def step(gradient: LSTMState, inputs: tuple[Array, ...]) -> tuple[LSTMState, Array]:
        from_above, is_first, cell, total_input = inputs
        _, pullback = jax.vjp(_apply_gates, total_input, cell)
        gate_gradient, cell_gradient = pullback((gradient[0] + from_above, gradient[1]))
        gradient = gate_gradient @ transposed_weight, cell_gradient
        return _reset_state(is_first, gradient), gate_gradient

    inputs = output_gradient[0], first, previous_cells, total_inputs
    state_gradient, gate_gradient = jax.lax.scan(step, output_gradient[1], inputs, reverse=True)
    weight_gradient = jnp.einsum("tbi,tbo->io", previous_outputs, gate_gradient)
    return weight_gradient, gate_gradient, None, state_gradient


_unroll.defvjp(_unroll_forward, _unroll_backward)
