"""Two ways from one draw to the next: NumPyro's NUTS, and a trajectory of a given length."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro.infer import hmc_util
from numpyro.infer.hmc_util import IntegratorState

from bayesplug_numpyro.state import DEEPEST, Settings

_kinetic = hmc_util.euclidean_kinetic_energy
_DIVERGENCE = 1000.0
_TOLERANCE = 6.0
"""The range of the energy along a trajectory, beyond which it is made again in shorter steps."""
_MOST_HALVINGS = 5

type Potential = Callable[[Any], Any]


class Outcome(NamedTuple):
    """The momentum of `end` means nothing."""

    end: IntegratorState
    acceptance: Any
    depth: Any
    gradients: Any
    diverging: Any
    energy: Any


def no_u_turn(potential: Potential, start: IntegratorState, size: Any, key: Any, settings: Settings) -> Outcome:
    _, leapfrog = hmc_util.velocity_verlet(potential, _kinetic)
    depths = settings.max_tree_depth, DEEPEST
    tree = hmc_util.build_tree(leapfrog, _kinetic, start, settings.variances, size, key, _DIVERGENCE, depths)
    end = IntegratorState(tree.z_proposal, start.r, tree.z_proposal_pe, tree.z_proposal_grad)
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return Outcome(end, acceptance, tree.depth, tree.num_proposals, tree.diverging, tree.z_proposal_energy)


class _Walk(NamedTuple):
    """`low` and `high` are the extremes of the energy so far, and `acceptance` is summed over the steps."""

    here: IntegratorState
    energy: Any
    low: Any
    high: Any
    steps: Any
    acceptance: Any


class _Search(NamedTuple):
    end: _Walk
    halvings: Any
    backwards: Any
    gradients: Any
    acceptance: Any
    refused: Any
    done: Any


def of_length(potential: Potential, start: IntegratorState, size: Any, key: Any, settings: Settings) -> Outcome:
    """Hamiltonian Monte Carlo, for half to one and a half times the length. NUTS ends, on average, half way along
    what it has computed, so this gets about twice as far for each gradient.

    A trajectory that meets a stiff corner is made again with steps of half the size, until its energy holds. If
    longer steps would also do on the way back it is refused, which keeps the chain reversible and the posterior exact.
    """
    share, chance = jax.random.uniform(key, (2,))
    count = jnp.clip(jnp.ceil((0.5 + share) * settings.length / size), 1, 2**settings.max_tree_depth - 1).astype(int)
    energy = start.potential_energy + _kinetic(settings.variances, start.r)
    first = _Walk(start, energy, energy, energy, jnp.array(0), jnp.array(0.0))

    def attempt(search: _Search) -> _Search:
        """Forwards in ever shorter steps until one `end` is good, and then backwards from it in ever longer ones."""
        parts, is_last = 2**search.halvings, search.halvings == _MOST_HALVINGS
        origin, step = _either(search.backwards, (search.end, -size / parts), (first, size / parts))
        tolerance = jnp.where(is_last, _DIVERGENCE, _TOLERANCE)
        walk = _walk(potential, origin.here, origin.energy, step, count * parts, tolerance, settings.variances)
        holds = walk.high - walk.low <= tolerance
        refused, found = search.backwards & holds, search.backwards | holds
        return _Search(
            _either(search.backwards, search.end, walk),
            search.halvings + jnp.where(found, -1, 1),
            found,
            search.gradients + walk.steps,
            jnp.where(search.gradients == 0, walk.acceptance / count, search.acceptance),
            refused,
            refused | jnp.where(found, search.halvings == 0, is_last),
        )

    found = jax.lax.while_loop(lambda search: ~search.done, attempt, _Search(first, 0, False, 0, 0.0, False, False))
    accepted = found.backwards & ~found.refused & (jnp.log(chance) < energy - found.end.energy)
    end, depth = _either(accepted, found.end, first), jnp.ceil(jnp.log2(count + 1))
    return Outcome(end.here, found.acceptance, depth, found.gradients, ~found.backwards, end.energy)


def _walk(
    potential: Potential, start: IntegratorState, energy: Any, size: Any, count: Any, tolerance: Any, variances: Any
) -> _Walk:
    """Leapfrog steps, until there are `count` or the energy has ranged over more than the tolerance."""
    # With this drift a standard normal's energy is kept exactly, so only what tuning has left limits the step.
    drift = size / (1 + size**2 / 4) * variances

    def leap(walk: _Walk) -> _Walk:
        momentum = walk.here.r - size / 2 * walk.here.z_grad
        value, gradient = jax.value_and_grad(potential)(point := walk.here.z + drift * momentum)
        here = IntegratorState(point, momentum - size / 2 * gradient, value, gradient)
        now = value + _kinetic(variances, here.r)
        acceptance = walk.acceptance + jnp.nan_to_num(jnp.exp(jnp.minimum(energy - now, 0)))
        return _Walk(here, now, jnp.minimum(walk.low, now), jnp.maximum(walk.high, now), walk.steps + 1, acceptance)

    begun = _Walk(start, energy, energy, energy, jnp.array(0), jnp.array(0.0))
    return jax.lax.while_loop(lambda walk: (walk.steps < count) & (walk.high - walk.low <= tolerance), leap, begun)


def _either(test: Any, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(test, a, b), first, second)
