"""Workarounds for XLA's CPU backend. All use of its private APIs is here."""

import ctypes
import functools
import os
import platform
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from jaxlib.xla_client import make_cpu_client

type CompilerOptions = dict[str, str | int | bool]

_OPTIONS: CompilerOptions = {
    # The default scheduler distributes a step's many small kernels over threads, which costs more
    # than the kernels. This one runs them in order; large kernels still use every core.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or weights are copied at each update
}
# Both passes also dispatch small programs to other threads: the first partitions hashing kernels,
# and the second hoists independent kernels out of a loop.
_SMALL_NETWORK_OPTIONS: CompilerOptions = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,while-loop-invariant-code-motion"
}
# YNNPACK's convolutions take about twice as long as those that XLA otherwise uses.
_PIXEL_OPTIONS: CompilerOptions = {"xla_cpu_experimental_ynn_fusion_type": ""}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
_MAX_RETAINED_BYTES = 2**29
_MAX_OLD_MMAP_THRESHOLD = 2**25  # glibc 2.34 and older reject more


def get_compiler_options(has_pixels: bool) -> CompilerOptions:
    return _OPTIONS | (_PIXEL_OPTIONS if has_pixels else _SMALL_NETWORK_OPTIONS)


@functools.cache
def get_single_thread_sharding() -> jax.sharding.Sharding:
    """A device of a separate CPU client, since a client's thread count is fixed at creation."""
    previous_value = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"
    try:
        client: Any = make_cpu_client(num_devices=1)
        (device,) = client.devices()
        return jax.sharding.make_single_device_sharding(device)  # type: ignore[no-untyped-call, no-any-return]
    finally:
        del os.environ["PJRT_NPROC"]
        if previous_value is not None:
            os.environ["PJRT_NPROC"] = previous_value


def retain_freed_memory() -> None:
    """XLA frees its scratch buffers after each call, and glibc would return them to the kernel.

    The resulting page faults take a quarter of the time of an update on large images.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Setting the trim threshold alone would freeze the mmap threshold at 128 KB.
        thresholds = (_MAX_RETAINED_BYTES, _MAX_OLD_MMAP_THRESHOLD)
        if any(mallopt(_M_MMAP_THRESHOLD, threshold) for threshold in thresholds):
            mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)


def force_synchronous_dispatch(actions: Array) -> Array:
    """`actions`, unchanged. On a CPU, JAX runs a function with a callback on the calling thread.

    Any other function is dispatched to another thread, which takes longer than a small network.
    No action is negative, so the callback is never invoked.
    """
    if jax.default_backend() != "cpu":
        return actions

    def copy_buffer(_: object, output: object, value: object) -> None:
        np.asarray(output)[...] = np.asarray(value)

    callback = buffer_callback(copy_buffer, jax.eval_shape(lambda: actions))
    result: Array = jax.lax.cond(actions.ravel()[0] < 0, callback, lambda x: x, actions)
    return result
