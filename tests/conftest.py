import os
import tempfile

from outrider.runtime.cache import enable_compilation_cache

# Set before pygame and JAX are imported: no test needs a display, and a GPU's default matmul
# precision is too low for the reference values.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Most of the tests' time is compilation, which this halves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
# Otherwise Ray finds this machine's IP address by connecting to a public DNS server.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# Test processes share one compilation cache, separate from the user's.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache_directory = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache_directory.name
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(10**9)  # with a limit, JAX takes a lock
enable_compilation_cache()
