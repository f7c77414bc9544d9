"""JAX's persistent compilation cache. Importing this module must not import JAX."""

import os
import sys
import warnings

import platformdirs

_MAX_CACHE_BYTES = 256 * 10**6
_MIN_COMPILE_SECONDS = 0.2
# On some Intel processors XLA logs a spurious error for each entry (openxla/xla#44565).
_XLA_LOG_LEVEL = 3


def enable_compilation_cache() -> None:
    """Enable the cache in this process. What the user has configured takes precedence."""
    jax = sys.modules.get("jax")
    if jax and jax.config.jax_compilation_cache_dir:
        return
    options: dict[str, str | float] = {
        "jax_persistent_cache_min_compile_time_secs": _MIN_COMPILE_SECONDS
    }
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        directory = platformdirs.user_cache_dir("outrider", appauthor=False)
        # JAX evicts any entry to meet a limit, so none is set for a directory that the user chose.
        # A limit also makes JAX take a lock.
        options["jax_compilation_cache_max_size"] = _MAX_CACHE_BYTES
        options["jax_compilation_cache_dir"] = directory
    options = {name: value for name, value in options.items() if name.upper() not in os.environ}
    if jax:  # it read the environment variables when it was imported
        from jaxlib.utils import absl_set_min_log_level

        for name, value in options.items():
            jax.config.update(name, value)
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":  # JAX's import sets it to 1
            absl_set_min_log_level(_XLA_LOG_LEVEL)
    else:
        os.environ.update({name.upper(): str(value) for name, value in options.items()})
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", str(_XLA_LOG_LEVEL))
    # An unusable cache only causes recompilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
