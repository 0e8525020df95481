"""JAX settings that a fit depends on. The user's own settings neither change a fit nor are changed by it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import jax

from bayesplug.backend import BackendError

_FIXED_OPTIONS = {
    # These change the random numbers of a seed.
    "jax_threefry_partitionable": True,
    "jax_random_normal_mode": "low",
    "jax_legacy_random_uniform": True,
    "jax_accurate_erf_inv": True,
    # These change the last digits of a density, and so its draws.
    "jax_accurate_logistic": False,
    "jax_cpu_flush_subnormals": True,
    # Other values reject valid programs. NaN and infinity are how a program reports a divergence.
    "jax_numpy_rank_promotion": "allow",
    "jax_numpy_dtype_promotion": "standard",
    "jax_disable_jit": False,
    "jax_debug_nans": False,
    "jax_debug_infs": False,
    # An executable from JAX's persistent cache lacks its machine code when it is serialised again.
    "jax_enable_compilation_cache": False,
    "jax_enable_x64": True,
}


@contextmanager
def configure_jax() -> Iterator[None]:
    """Run JAX on the CPU, in float64 and with `_FIXED_OPTIONS`, in this thread alone."""
    with ExitStack() as stack:
        # JAX exports a thread-local context manager for only some options, and may drop one in a patch release.
        for name in _FIXED_OPTIONS.keys() & jax.config._value_holders.keys():
            stack.enter_context(jax.config._value_holders[name](_FIXED_OPTIONS[name]))
        stack.enter_context(jax.transfer_guard("allow"))
        stack.enter_context(jax.default_device(get_cpu_device()))
        yield


def get_cpu_device() -> Any:
    """Return JAX's first CPU device, enabling the CPU platform if JAX_PLATFORMS leaves it out."""
    platforms = jax.config.jax_platforms
    if not platforms or "cpu" in platforms.split(","):
        return jax.devices("cpu")[0]
    # The user's platform stays first, and so the default, unless it cannot be initialised on this machine.
    for candidate in (f"{platforms},cpu", "cpu"):
        jax.config.update("jax_platforms", candidate)
        with suppress(RuntimeError):
            return jax.devices("cpu")[0]
    jax.config.update("jax_platforms", platforms)
    raise BackendError(
        f"NumPyro runs on the CPU, and JAX has already started with JAX_PLATFORMS={platforms}. "
        f"Set JAX_PLATFORMS={platforms},cpu and start Python again."
    )
