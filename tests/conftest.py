"""Settings and fixtures for every test: float64 by default, and no implicit rank promotion."""

import os
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).resolve().parents[1]

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 4)  # for the tests of sharding

# Most test time is compilation. Entries are keyed by the program and by JAX's version, so none goes stale.
jax.config.update("jax_compilation_cache_dir", str(ROOT / ".jax_cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
# Unoptimised code compiles in half the time. Set this variable to 0 to test optimised code.
if "JAX_DISABLE_MOST_OPTIMIZATIONS" not in os.environ:
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True, scope="module")
def unload_programs():
    """Each compiled kernel holds memory maps, and Linux ends a process that has about 65000 of them."""
    yield
    jax.clear_caches()


@pytest.fixture
def float32_mode():
    """Turns x64 off, as a new user has it."""
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of published data sets, whose licences keep them out of the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data beside the checkout")
    return folder
