import os
import platform
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from outrider.runtime import compilation, cpu


@pytest.mark.parametrize("user_value", [None, "3"])
def test_single_thread_sharding_leaves_devices_and_environment_unchanged(monkeypatch, user_value):
    monkeypatch.setattr(os, "environ", {"PJRT_NPROC": user_value} if user_value else {})
    devices, initial_environment = jax.devices(), dict(os.environ)
    (device,) = cpu.get_single_thread_sharding.__wrapped__().device_set
    assert device not in devices
    assert (jax.devices(), os.environ) == (devices, initial_environment)
    assert jnp.ones(1).device == devices[0]


def test_single_threaded_function_accepts_and_returns_arrays_for_any_device():
    double = compilation.jit(lambda x: 2 * x, single_threaded=True)
    for x in (np.ones(2, np.float32), jnp.ones(2), double(np.full(2, 0.5, np.float32))):
        assert (double(x) + jnp.ones(2)).tolist() == [3, 3]


requires_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a CPU workaround")


@requires_cpu
@pytest.mark.parametrize("has_pixels", [False, True])
def test_xla_accepts_compiler_options(has_pixels):
    options = cpu.get_compiler_options(has_pixels)
    assert ("xla_cpu_experimental_ynn_fusion_type" in options) == has_pixels
    assert ("xla_disable_hlo_passes" in options) != has_pixels
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_cpu_removed_option"):
        jax.jit(lambda x: x + 1, compiler_options=options | {"xla_cpu_removed_option": 1})(1)


@pytest.mark.parametrize(
    ("libc", "max_mmap_threshold", "expected"),
    [
        ("glibc", 2**30, {-3: 2**29, -1: 2**29}),
        ("glibc", 2**25, {-3: 2**25, -1: 2**29}),
        ("glibc", 0, {}),
        ("", 2**30, {}),
    ],
)
def test_retain_freed_memory_sets_trim_threshold_only_after_mmap_threshold(
    monkeypatch, libc, max_mmap_threshold, expected
):
    """In mallopt(3), M_MMAP_THRESHOLD is -3 and M_TRIM_THRESHOLD is -1."""
    accepted = {}

    def mallopt(parameter, value):
        if parameter == -3 and value > max_mmap_threshold:
            return 0
        accepted[parameter] = value
        return 1

    library = SimpleNamespace(mallopt=mallopt)
    monkeypatch.setattr(platform, "libc_ver", lambda: (libc, ""))
    monkeypatch.setattr(cpu, "ctypes", SimpleNamespace(CDLL=lambda _: library))
    cpu.retain_freed_memory()
    assert accepted == expected


@pytest.mark.parametrize("actions", [2, [0, 3], [-1, 3]], ids=["scalar", "batch", "callback"])
def test_force_synchronous_dispatch_returns_actions_unchanged(actions):
    assert jax.jit(cpu.force_synchronous_dispatch)(np.int32(actions)).tolist() == actions


@requires_cpu
def test_force_synchronous_dispatch_completes_computation_before_returning():
    @jax.jit
    def select_action(matrix):
        product = jax.lax.fori_loop(0, 20, lambda _, x: jnp.tanh(x @ matrix), matrix)
        return cpu.force_synchronous_dispatch(product.argmax())

    matrix = jnp.eye(256).block_until_ready()
    assert all(select_action(matrix).is_ready() for _ in range(3))
