"""Fits whose draws depend on the names of the parameters alone, so that two spellings of a model can share them."""

import zlib

import numpy as np

from bayesplug.api import model_of
from bayesplug.model.readout import leaves_from, read_out
from bayesplug.results.assembly import assemble
from bayesplug.sampling.session import Posterior
from bayesplug.sampling.soundness import Soundness

SHAPE = (2, 10)


def draw_parameter(name):
    """Draws in (0.3, 0.9), which suits any support, or centred at 0 for a group's effect."""
    values = np.random.default_rng(zlib.crc32(name.encode())).uniform(0.3, 0.9, SHAPE)
    return 3 * (values - 0.6) if name.startswith("effect(") else values


def construct_fit(spec, table, renames=(), draw=draw_parameter):
    """`renames` maps parts of this spelling's names to those under which `draw` knows them."""

    def draw_renamed(name):
        for old, new in dict(renames).items():
            name = name.replace(old, new)
        return draw(name)

    model = model_of(spec, table)
    draws = {q.name: draw_renamed(q.name) for q in model.quantities if q.kind == "parameter"}
    for quantity in (q for q in model.quantities if q.kind == "effect"):
        draws[quantity.name] = np.dstack([draw_renamed(f"{quantity.name}[{label}]") for label in quantity.labels])
    draws = read_out(model, model.quantities, leaves_from(model, draws), SHAPE[0], np.random.default_rng(0))
    posterior = Posterior(draws, {}, Soundness(divergences=0, r_hat=1, ess=1e3, group_r_hat=1, problems=()), {}, (), ())
    return assemble(model, posterior, "numpyro", {})


def get_draws(fit, name):
    return fit[name].reshape(-1, 1)


def assert_same_estimates(actual, expected, rtol=1e-9):
    columns = [name for name in ("mean", "sd", "lower", "probability", "rope_upper", "inside") if name in expected]
    assert len(expected) and np.isfinite(expected[columns].to_numpy()).all()
    np.testing.assert_allclose(actual[columns].to_numpy(), expected[columns].to_numpy(), rtol=rtol, atol=1e-12)
