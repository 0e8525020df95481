"""A posterior from another tool, under our names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesplug.conformance.posterior_sources import Draws, Summaries
from bayesplug.conformance.reference_files import NetcdfFile, TableFile
from bayesplug.conformance.reference_names import comparable, explain_unmatched_names, match_names
from bayesplug.errors import DataError, listing
from bayesplug.model.model import Model

type File = str | os.PathLike[str]
_DIVERGENT = "divergent__"


@dataclass(frozen=True)
class Reference:
    """`matched` has our name for each of theirs, `unmatched` the rest of theirs, and `absent` the population
    parameters that they lack. `derived` are the quantities compared that are not parameters. `mismatch` says why
    the unmatched names rule out agreement, if they do."""

    files: tuple[str, ...]
    posterior: Draws | Summaries
    matched: Mapping[str, str]
    unmatched: tuple[str, ...]
    absent: tuple[str, ...]
    derived: tuple[str, ...]
    mismatch: str | None


def read_reference(files: File | Sequence[File], model: Model, rename: Mapping[str, str] | None = None) -> Reference:
    """Several files are the chains of one run, as CmdStan writes them."""
    paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise DataError("a reference file is given twice, which would count its draws twice. Give each once.")
    first, *others = read = [NetcdfFile(path) if path.suffix.lower() == ".nc" else TableFile(path) for path in paths]
    if others and any(file.is_summary or file.names != first.names for file in read):
        raise DataError("several reference files must be chains of one run, with the same columns. Give just one.")
    for path, file in zip(paths, read, strict=True):
        if file.approximation:
            raise DataError(
                f"{path.name} holds the output of {file.approximation}, and a reference needs MCMC draws or a summary "
                "of them. Run the sampler, and give its output."
            )
    theirs = [name for name in dict.fromkeys(first.names) if not name.endswith("__") and name != "lprior"]
    matched, kinds = match_names(theirs, model, rename or {}), comparable(model)
    parameters = [name for name, kind in kinds.items() if kind == "parameter"]
    if not matched:
        raise DataError(
            f"no name in {paths[0].name} is one of the model's. It has {listing(theirs, 8)}, and the model has "
            f"{listing(parameters, 8)}. Pair them with --rename THEIRS=OURS. A summary needs columns of names, of "
            "means (mean or Estimate) and of sds (sd or Est.Error)."
        )
    effects = {our for our in matched.values() if kinds[our] == "effect"}
    posterior: Draws | Summaries
    if isinstance(first, TableFile) and first.is_summary:
        rows, problems, unmixed = first.estimates(matched)
        population = [their for their, our in matched.items() if our not in effects]
        posterior = Summaries(
            {matched[their]: rows[their] for their in population},
            {our: rows[their] for their, our in matched.items() if our in effects},
            tuple(problems[their] for their in population if their in problems),
            unmixed.isdisjoint(population),
        )
    else:
        wanted = [*matched, *[_DIVERGENT] * (_DIVERGENT in first.names)]
        parts = [file.draws(wanted) for file in read]
        if len(set(lengths := [part[wanted[0]].shape[1] for part in parts])) > 1:
            raise DataError(f"the reference's files have {listing(lengths)} draws a chain. Give chains of one length.")
        draws = {name: np.vstack([part[name] for part in parts]) for name in wanted}
        with np.errstate(all="ignore"):
            divergences = int(np.sum(draws.get(_DIVERGENT, 0)))
            posterior = Draws.of_arrays({our: draws[their] for their, our in matched.items()}, effects, divergences)
    return Reference(
        files=tuple(path.name for path in paths),
        posterior=posterior,
        matched=matched,
        unmatched=tuple(name for name in theirs if name not in matched),
        absent=tuple(name for name in parameters if name not in posterior.population),
        derived=tuple(name for name in posterior.population if kinds[name] != "parameter"),
        mismatch=explain_unmatched_names(theirs, matched, model),
    )
