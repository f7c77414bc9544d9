import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from outrider.networks.quantization import Quantizer, SymbolEncoder


def fit_quantizer(values):
    """`values` is [steps, envs, cells, channels], from one episode."""

    def add_step(quantizer, inputs):
        step_values, index = inputs
        first = jnp.full(len(step_values), index == 0)
        return quantizer.add(step_values, first, index + 1.0), None

    inputs = jnp.asarray(values, jnp.float32), jnp.arange(len(values))
    return jax.lax.scan(add_step, Quantizer.create_empty(*values.shape[2:]), inputs)[0]


def test_noisy_levels_get_one_symbol_each():
    generator = np.random.default_rng(0)
    levels = generator.choice([1, 2, 5], (4, 30, 1))
    values = levels + generator.normal(0, 0.1, (100, *levels.shape))
    quantizer = fit_quantizer(values)
    assert_allclose(np.sort(quantizer.centers[0])[:4], [1, 2, 5, np.inf], atol=0.02)
    symbols = np.asarray(quantizer.quantize(values))
    assert (symbols == symbols[0]).all()


def test_integers_stay_distinct_and_clock_is_ignored():
    integers = np.random.default_rng(0).integers(6, size=100)
    values = np.stack([integers, np.arange(100) / 7], -1)[:, None, None]
    symbols = np.asarray(fit_quantizer(values).quantize(values))[:, 0, 0]
    assert len(set(zip(symbols[:, 0], integers, strict=True))) == len(set(symbols[:, 0])) == 6
    assert not symbols[:, 1].any()


def test_batched_embedding_equals_sum_over_channels():
    encoder = SymbolEncoder((5, 5, 2), 1, jax.random.key(0))
    symbols = np.random.default_rng(0).integers(16, size=(20, 5, 5, 2))
    table = np.asarray(encoder.embeddings)
    expected = np.maximum(table[0][symbols[..., 0]] + table[1][symbols[..., 1]], 0).reshape(20, -1)
    assert_allclose(encoder(symbols), expected, atol=1e-6)
    assert_allclose(encoder(symbols[0]), expected[0], atol=1e-6)
