import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from support.inspection import make_discrete_actions, make_spec

from outrider.errors import UsageError
from outrider.networks.convolution import Convolution, ImageEncoder
from outrider.networks.heads import ValueHead
from outrider.networks.layers import Dense, layer_norm, matmul
from outrider.networks.lstm import LSTM
from outrider.networks.torso import Encoder, Torso

KEY = jax.random.key(0)
BINARY_SPACE = spaces.Discrete(2)


def sample_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def build_with_random_weights(build):
    """The module that `build` makes, with NumPy weights, which saves compiling its initialiser."""
    return jax.tree.map(lambda leaf: sample_normal(*leaf.shape), jax.eval_shape(build))


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((37, 42, 2), (8, 4, 5)),
        ((9, 12, 3), (4, 2, 4)),
        ((7, 5, 3), (3, 1, 4)),
        ((7, 5, 9), (3, 1, 4)),
        ((8, 10, 3), (4, 4, 5)),
    ],
)
def test_convolution_and_gradients_match_lax(shape, layer):
    convolution = build_with_random_weights(lambda: Convolution(shape[-1], layer, KEY))
    images = sample_normal(2, *shape)

    def convolve_with_lax(module, x):
        channels_first = x.transpose(0, 3, 1, 2), module.weight.transpose(3, 2, 0, 1)
        padding = [(0, 0), (0, 2)] if layer[0] == layer[1] else "VALID"
        strides = (layer[1], layer[1])
        result = jax.lax.conv_with_general_padding(*channels_first, strides, padding, None, None)
        return result.transpose(0, 2, 3, 1) + module.bias

    def compute_output_and_gradients(function):
        output, pullback = jax.vjp(function, convolution, images)
        return jax.tree.leaves((output, pullback(sample_normal(*output.shape))))

    results = jax.jit(
        lambda: (
            compute_output_and_gradients(Convolution.__call__),
            compute_output_and_gradients(convolve_with_lax),
        )
    )()
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-4)


def test_large_matmul_and_gradients_match_numpy():
    x = sample_normal(3, 160)
    weight = sample_normal(160, 128)
    output_gradient = sample_normal(3, 128)
    output, pullback = jax.vjp(matmul, x, weight)
    references = x @ weight, output_gradient @ weight.T, x.T @ output_gradient
    for actual, expected in zip((output, *pullback(output_gradient)), references, strict=True):
        assert_allclose(actual, expected, atol=1e-4)


def make_image_encoder(shape, frames=1, convolutions="nature"):
    (part,) = make_spec(spaces.Box(0, 255, shape, np.uint8), BINARY_SPACE).parts
    return part, jax.eval_shape(lambda: ImageEncoder(part, frames, KEY, "off", convolutions))


def test_atari_frames_use_dqn_convolutions():
    _, encoder = make_image_encoder((84, 84), frames=4)
    layers = [(layer.weight.shape, layer.stride) for layer in encoder.layers]
    assert layers == [((8, 8, 4, 32), 4), ((4, 4, 32, 64), 2), ((3, 3, 64, 64), 1)]
    assert encoder.size == 3_136


@pytest.mark.parametrize(
    "shape", [(5, 5, 1), (7, 7, 3), (16, 16, 3), (35, 35), (36, 36), (8, 300), (210, 160, 3)]
)
@pytest.mark.parametrize("convolutions", ["nature", "light"])
def test_convolutions_fit_any_image_size(shape, convolutions):
    part, encoder = make_image_encoder(shape, convolutions=convolutions)
    output = jax.eval_shape(ImageEncoder.__call__, encoder, sample_normal(2, *part.image_shape))
    assert output.shape == (2, encoder.size)
    assert 0 < encoder.size < 10_000


def test_light_convolutions_read_every_pixel():
    part, shapes = make_image_encoder((47, 38), convolutions="light")
    encoder = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), shapes)
    compute_gradient = jax.jit(jax.grad(lambda image: encoder(image).sum()))
    assert (compute_gradient(np.ones(part.image_shape, np.float32)) > 0).all()


@pytest.mark.parametrize("pooling", ["also", "only"])
def test_pooled_features_are_translation_invariant(pooling):
    (part,) = make_spec(spaces.Box(0, 1, (9, 9, 2)), BINARY_SPACE).parts
    encoder = build_with_random_weights(lambda: ImageEncoder(part, 1, KEY, pooling))
    images = np.zeros((3, 9, 9, 2), np.float32)
    images[0, 2:4, 2:4] = images[1, 5:7, 4:6] = sample_normal(2, 2, 2)
    output = np.asarray(jax.jit(ImageEncoder.__call__)(encoder, images))
    filters = len(encoder.layers[-1].bias)
    assert output.shape == (3, encoder.size)
    original, shifted, empty_image = output[:, -filters:]
    assert_allclose(original, shifted, atol=1e-5)
    assert (original >= empty_image).all() and (original > empty_image).any()
    assert np.allclose(output[0], output[1], atol=1e-5) == (pooling == "only")


def test_category_lookup_equals_one_hot_product():
    space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-9, 9, (2,)), BINARY_SPACE])
    encoder = build_with_random_weights(lambda: Encoder(make_spec(space, BINARY_SPACE), 4, KEY))
    vector, one_hot = sample_normal(2), np.array([0, 1, 0, 0, 1, 1, 0])
    output = jax.jit(Encoder.__call__)(encoder, (np.array([1, 2]), vector, np.array([0])), None)
    expected = one_hot @ encoder.table + vector @ encoder.dense.weight + encoder.dense.bias
    assert_allclose(output, expected, atol=1e-5)


def test_dueling_head_centers_each_row():
    head = build_with_random_weights(
        lambda: ValueHead(6, make_discrete_actions(4), KEY, dueling=True)
    )
    rows = sample_normal(5, 6)
    value = rows[:, :3] @ head.value.weight + head.value.bias
    advantage = rows[:, 3:] @ head.advantage.weight + head.advantage.bias
    expected = [v + a - a.mean() for v, a in zip(value, advantage, strict=True)]
    assert_allclose(jax.jit(ValueHead.__call__)(head, rows), expected, atol=1e-5)


def test_layer_norm_normalizes_each_row():
    result = jax.jit(layer_norm)(np.float32([[1, 3], [500, 100]]))
    assert_allclose(result, [[-1, 1], [1, -1]], atol=1e-4)


def test_noise_is_factorized_and_requires_key():
    layer = jax.jit(lambda: Dense(4, 3, KEY, sigma=0.5))()
    assert (layer.weight_sigma == 0.25).all() and (layer.bias_sigma == 0.25).all()
    assert np.abs(layer.weight).max() <= 0.5
    inputs = np.vstack([np.zeros(4), np.eye(4)]).astype(np.float32)
    noiseless = inputs @ np.asarray(layer.weight) + np.asarray(layer.bias)
    assert_allclose(layer(inputs), noiseless, atol=1e-6)

    noisy = jax.jit(jax.vmap(lambda key: layer(inputs, key)))(jax.random.split(KEY, 4_000))
    noise = (np.asarray(noisy) - noiseless) / 0.25
    bias_noise, weight_noise = noise[:, 0], noise[:, 1:] - noise[:, :1]
    # Each row of the weights' noise is a multiple of the bias's, and E f(e)² = E |e| = √(2/π).
    assert_allclose(np.cross(weight_noise, bias_noise[:, None]), 0, atol=1e-4)
    assert np.mean(bias_noise**2) == pytest.approx(np.sqrt(2 / np.pi), abs=0.03)
    assert np.mean(weight_noise**2) == pytest.approx(2 / np.pi, abs=0.03)


def test_encoder_with_non_vector_output_raises_usage_error():
    def make_encoder(task, key):
        return eqx.nn.Lambda(lambda x: x[None])

    with pytest.raises(UsageError, match=r"must return a vector, not shape \(1, 3\)"):
        Torso(make_spec(spaces.Box(0, 1, (3,)), BINARY_SPACE), (4,), KEY, encoder=make_encoder)


def test_lstm_and_gradients_match_reference_scan():
    lstm, x = build_with_random_weights(lambda: LSTM(3, 4, KEY)), sample_normal(6, 2, 3)
    first, start = np.zeros((6, 2), bool), tuple(sample_normal(2, 2, 4))
    first[0, 0] = first[3, 1] = True

    def unroll_with_scan(lstm, x, first, state):
        def step(state, inputs):
            output, cell = (part * ~inputs[1][:, None] for part in state)
            gates = (
                inputs[0] @ lstm.input_layer.weight
                + lstm.input_layer.bias
                + output @ lstm.recurrent_weight
            )
            input_gate, forget_gate, candidate, output_gate = gates.reshape(2, 4, 4).swapaxes(0, 1)
            cell = jax.nn.sigmoid(forget_gate + 1) * cell + jax.nn.sigmoid(
                input_gate
            ) * jax.nn.tanh(candidate)
            output = jax.nn.sigmoid(output_gate) * jax.nn.tanh(cell)
            return (output, cell), output

        return jax.lax.scan(step, state, (x, first))[::-1]

    def compute_output_and_gradients(unroll):
        output, pullback = jax.vjp(lambda net, x, s: unroll(net, x, first, s), lstm, x, start)
        return jax.tree.leaves(
            (output, pullback(jax.tree.map(lambda y: sample_normal(*y.shape), output)))
        )

    results = jax.jit(
        lambda: (
            compute_output_and_gradients(LSTM.unroll),
            compute_output_and_gradients(unroll_with_scan),
        )
    )()
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=1e-4)
