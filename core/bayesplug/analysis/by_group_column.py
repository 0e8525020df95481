"""The first half of a two-stage analysis: a saved fit's summary for each id, for another model's table."""

from pathlib import Path

import numpy as np

from bayesplug.analysis.by_group import group_draws, grouping
from bayesplug.analysis.expressions import Draws
from bayesplug.data.joining import Lookup
from bayesplug.errors import BayesplugError, DataError, Key, listing
from bayesplug.results.fit import Fit
from bayesplug.results.storage import read
from bayesplug.spec.schema import FromFit


def lookup(wanted: FromFit, key: Key) -> Lookup:
    try:
        return _lookup(wanted)
    except BayesplugError as error:
        # Any key that it has is one of the saved fit's spec, not of the spec that the user is running.
        error.key = key
        raise


def _lookup(wanted: FromFit) -> Lookup:
    fit, source = Fit(*read(wanted.path)), Path(wanted.path).name
    if (doubt := _doubt(fit)) and not wanted.allow_unsound:
        raise DataError(f"{source} {doubt}. Use a sound fit, or set `allow_unsound: true` here for a trial run.")
    draws = Draws(fit)
    node = draws.node(wanted.value)
    if node.level is None:
        raise DataError(f"{wanted.value} is the same for every group in {source}. Name something that differs.")
    factor = grouping(draws.model, {wanted.value: node}, wanted.group)
    flat = group_draws(draws, node, factor).reshape(-1, len(factor.labels))
    with np.errstate(all="ignore"):
        values = flat.std(axis=0, ddof=1) if wanted.summary == "sd" else getattr(np, wanted.summary)(flat, axis=0)
    if not (finite := np.isfinite(values)).all():
        ids = listing(np.array(factor.labels)[~finite])
        raise DataError(f"{wanted.value} has no finite {wanted.summary} for {factor.level} {ids}. Change it.")
    origin = (
        f"each {factor.level}'s posterior {wanted.summary} of {wanted.value} in {source} (fingerprint "
        f"{fit.fingerprint[:12]}). It is treated as known, so the intervals leave out its uncertainty."
    )
    warning = f" DON'T RELY ON THIS FIT: {source} {doubt}." if doubt else ""
    by_id = dict(zip(factor.labels, values.tolist(), strict=True))
    return Lookup(by_id, wanted.id or factor.level, source, origin + warning, is_unsound=bool(doubt))


def _doubt(fit: Fit) -> str:
    if fit.description.prior_only:
        return "has draws from the prior alone"
    if fit.approximate:
        return "is only an approximate fit"
    if fit.record.unsound_columns:
        return "rests on an unsound fit"
    return "" if fit.converged else "has not converged"
