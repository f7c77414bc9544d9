"""`jax.jit` with the compiler options that suit many small updates."""

import functools
from collections.abc import Callable
from typing import cast

import jax
import loky

from outrider.runtime import cpu

_GPU_OPTIONS: cpu.CompilerOptions = {
    # Otherwise a GPU adds scattered gradients in any order, and a seed does not reproduce a run.
    "xla_gpu_deterministic_ops": True,
    # With WHILE, a whole loop is one CUDA graph. Without it the calling thread launches each
    # iteration and reads its condition, and so cannot step the environments meanwhile.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE,"
    "DYNAMIC_SLICE_FUSION,CONVOLUTION",
    "xla_gpu_graph_min_graph_size": 1,
}


def jit[**Parameters, Result](
    function: Callable[Parameters, Result],
    *,
    donate_first: bool = False,
    has_pixels: bool = False,
    single_threaded: bool = False,
) -> Callable[Parameters, Result]:
    """Compile `function`.

    Args:
        donate_first: Reuse the buffers of the first argument for the result.
        has_pixels: Use the CPU options for networks on large images.
        single_threaded: On a CPU, run it on one thread, along with whatever takes its results.
    """
    backend, sharding = jax.default_backend(), None
    options = {"cpu": cpu.get_compiler_options(has_pixels), "gpu": _GPU_OPTIONS}.get(backend)
    if has_pixels:
        cpu.retain_freed_memory()
        # XLA partitions kernels by core count, so the persistent cache's key must contain it.
        function = cast("Callable[Parameters, Result]", functools.partial(function))
        function.__name__ = f"pixels_on_{loky.cpu_count()}_cores"
    if single_threaded and backend == "cpu" and loky.cpu_count() > 1:
        sharding = cpu.get_single_thread_sharding()
    shardings = {"in_shardings": sharding, "out_shardings": sharding} if sharding else {}
    donated = (0,) if donate_first else ()
    return jax.jit(function, donate_argnums=donated, compiler_options=options, **shardings)  # type: ignore[call-overload, no-any-return]


def optimization_barrier[Tree](tree: Tree) -> Tree:
    """`tree`, which XLA must materialize and may not fuse into its consumers."""
    result: Tree = jax.lax.optimization_barrier(tree)  # type: ignore[no-untyped-call]
    return result
