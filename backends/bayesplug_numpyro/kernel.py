"""The JAX functions to compile for a target: its log density, and a stretch of a chain.

Every number is an argument, so that one compiled program serves all runs of a kind.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from numpyro.infer import hmc_util
from numpyro.infer.util import log_density

from bayesplug.backend import Target
from bayesplug_numpyro.source import model_source
from bayesplug_numpyro.state import STRETCH, Settings, State
from bayesplug_numpyro.transitions import no_u_turn, of_length


def potential_of(target: Target) -> Callable[[Any, Any], Any]:
    """Minus the log density, as a function of a point and the data."""
    module: dict[str, Any] = {}
    exec(compile(model_source(target), "<numpyro model>", "exec"), module)

    def potential(point: Any, data: Any) -> Any:
        values = {node.value: point[where if node.level else where.start] for node, where in target.slices.items()}
        with numpyro.validation_enabled(False):
            return -log_density(module["model"], (data,), {}, values)[0]

    return potential


def density(target: Target) -> Callable[..., Any]:
    potential = potential_of(target)
    return jax.value_and_grad(lambda point, data: -potential(point, data))


def advance(target: Target, has_length: bool) -> Callable[..., Any]:
    """Makes `settings.transitions`, at most STRETCH, and gives the new state, the points and their statistics."""
    potential, travel = potential_of(target), of_length if has_length else no_u_turn
    # With the usual gain the step size swings so widely in a short warm-up that its average ends far too small.
    _, average = hmc_util.dual_averaging(gamma=0.2)

    def stretch(state: State, settings: Settings, data: Any) -> Any:
        def transition(i: Any, carried: Any) -> Any:
            (point, value, gradient, key, averaging), points, statistics = carried
            key, momentum_key, travel_key = jax.random.split(key, 3)
            momentum = jax.random.normal(momentum_key, point.shape) / jnp.sqrt(settings.variances)
            size = jnp.exp(jnp.where(settings.adapt, averaging[0], averaging[1]))
            # A step that is as long as the trajectory would leave the length no room to vary.
            size = jnp.minimum(size, settings.length / 4) if has_length else size
            start = hmc_util.IntegratorState(point, momentum, value, gradient)
            end, accepted, *rest = travel(lambda point: potential(point, data), start, size, travel_key, settings)
            averaging = jnp.where(
                settings.adapt, jnp.stack(average(settings.target_accept - accepted, averaging)), averaging
            )
            row = jnp.stack([-end.potential_energy, accepted, size, *rest])
            state = State(end.z, end.potential_energy, end.z_grad, key, averaging)
            return state, points.at[i].set(end.z), statistics.at[i].set(row)

        empty = jnp.zeros((STRETCH, target.dimension)), jnp.zeros((STRETCH, 7))
        state = state._replace(key=jax.random.wrap_key_data(state.key, impl="threefry2x32"))
        state, points, statistics = jax.lax.fori_loop(0, settings.transitions, transition, (state, *empty))
        return tuple(state._replace(key=jax.random.key_data(state.key))), points, statistics

    return stretch
