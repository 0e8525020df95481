"""A fit: draws by their real names, the verdict on them, and all that they came from."""

from __future__ import annotations

import copy
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesplug.data.rows import Rows
from bayesplug.errors import BayesplugError, SpecError, reason, suggest
from bayesplug.language.syntax import spelling
from bayesplug.results import storage
from bayesplug.results.arrays import Arrays
from bayesplug.results.description import Description
from bayesplug.results.page import Page, Paragraph, Shown
from bayesplug.results.record import ALGORITHM_NAMES, Record
from bayesplug.results.summary import COLUMNS, summarise, summary_table

if TYPE_CHECKING:
    from xarray import DataTree

    from bayesplug.model.model import Model
    from bayesplug.spec.resolve import Resolved

type Names = str | Iterable[str] | None
NOT_CONVERGED = "NOT CONVERGED"
APPROXIMATE = "APPROXIMATE"


class _Analysis:
    """A method that is the function of the same name in a module of `bayesplug.analysis`, imported on first use."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fit: Fit | None, owner: type) -> Callable[..., Any]:
        return getattr(import_module(f"bayesplug.analysis.{self._module}"), self._name).__get__(fit, owner)


class Fit(Shown):
    """`groups` has ArviZ's groups under real names, and `tables` the rows used, for each response."""

    predict = _Analysis("prediction")
    survival = _Analysis("survival")
    dynamic = _Analysis("dynamic")
    by_group = _Analysis("by_group")
    probability = _Analysis("decisions")
    contrast = _Analysis("contrasts")
    rope = _Analysis("equivalence")
    sensitivity = _Analysis("sensitivity")
    loo = _Analysis("loo")
    kfold = _Analysis("kfold")
    plot = _Analysis("plots")
    report = _Analysis("report")

    def __init__(
        self, record: Record, groups: Mapping[str, Arrays], tables: Mapping[str, Rows], model: Model | None = None
    ) -> None:
        self.record, self.groups, self.tables, self._model = record, groups, tables, model
        self._posterior = groups["posterior"]
        for name, rows in tables.items():
            # pandas carries attrs over to slices and copies, by which `predict` knows a frame that is prepared already.
            rows.frame.attrs["prepared_for"] = f"{record.fingerprint} {name}"

    @property
    def converged(self) -> bool:
        """Whether it is a sound fit by MCMC. An approximate fit never is."""
        return not self.record.problems and not self.approximate

    @property
    def approximate(self) -> bool:
        return self.record.method == "approximate"

    @property
    def problems(self) -> list[str]:
        """A sentence for each diagnostic that breaks the rule for a sound fit."""
        return self.record.problems

    @property
    def remarks(self) -> list[str]:
        return self.record.remarks

    @property
    def backend(self) -> str:
        return self.record.backend

    @property
    def seed(self) -> int:
        return self.record.seed

    @property
    def versions(self) -> dict[str, str]:
        return self.record.versions

    @property
    def fingerprint(self) -> str:
        """A hash of the spec, the rows used, the backend, the method and the version of bayesplug."""
        return self.record.fingerprint

    @property
    def description(self) -> Description:
        """What `check` shows."""
        return self.record.description

    @property
    def rows(self) -> int:
        """How many rows were used. `tables` has the rows themselves."""
        return self.description.rows

    @property
    def divergences(self) -> int:
        return int(np.sum(self.groups["sample_stats"].values.get("diverging", 0)))

    @property
    def names(self) -> list[str]:
        """Every quantity that has draws."""
        return list(self._posterior.values)

    @property
    def priors(self) -> pd.DataFrame:
        """Each parameter's prior, as shown and in full precision, and who gave it."""
        found = {name: (p.text, p.exact_text, p.origin) for p in self.description.priors for name in p.names}
        return pd.DataFrame.from_dict(found, "index", columns=["prior", "exact", "origin"]).rename_axis("name")

    @property
    def starts(self) -> pd.DataFrame:
        """Where each chain started: a row for each chain, and a column for each population parameter."""
        return pd.DataFrame(self.record.starts).rename_axis("chain")

    @property
    def runs(self) -> pd.DataFrame:
        """The settings of each run. The draws are from the last that doesn't continue another, and those after it."""
        return pd.DataFrame(self.record.runs).rename_axis("run")

    @cached_property
    def resolved(self) -> Resolved:
        """The spec with its registry model's part and its families."""
        from bayesplug.spec.resolve import Resolved

        return Resolved.model_validate(self.record.resolved)

    @property
    def model(self) -> Model:
        """After loading, it is built again on first use, with no need of a plugin or a backend."""
        if self._model is None:
            from bayesplug.model.build import build

            self._model = build(self.resolved, self.tables, copy.deepcopy(self.record.learned))
        return self._model

    @cached_property
    def draws(self) -> DataTree:
        """For ArviZ. `log_likelihood`, `posterior_predictive` and `log_prior` are computed when they are read. A name
        that netCDF can't hold is percent-encoded here: `mu.dose[10 mg%2Fkg]`."""
        import xarray

        from bayesplug.results.lazy_groups import build_lazy_groups, convert_limits_to_coordinates

        groups = {name: xarray.Dataset(group.variables(), group.coordinates()) for name, group in self.groups.items()}
        groups["observed_data"] = convert_limits_to_coordinates(groups["observed_data"])
        try:
            groups |= build_lazy_groups(self, groups["observed_data"])
        except (BayesplugError, ValueError) as error:
            # The stored groups need no model, so they stay readable when the saved spec is no longer valid.
            message = f"draws has only {', '.join(groups)}, because the model can't be built: {reason(error)}"
            warnings.warn(message, stacklevel=3)
        attributes = storage.attributes(self.record)
        groups["/"] = xarray.Dataset()
        return xarray.DataTree.from_dict({name: group.assign_attrs(attributes) for name, group in groups.items()})

    def labels(self, name: str) -> list[str]:
        """The labels of a quantity's last axis, such as the patients' ids. A scalar has none."""
        return [str(label) for d in self._posterior.dimensions[name][2:] for label in self._posterior.labels[d]]

    def __contains__(self, name: str) -> bool:
        return self._find(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> np.ndarray:
        """Draws of shape (chains, draws), or (chains, draws, labels) for a quantity with a value for each group."""
        if (found := self._find(name)) is None:
            raise self._unknown(name)
        return found[1]

    def __getstate__(self) -> dict[str, Any]:
        """A fit can come back from a worker process. The model stays behind, since it can be built again."""
        return {**{key: value for key, value in vars(self).items() if key != "draws"}, "_model": None}

    def summary(self, names: Names = None, prob: float = 0.95) -> pd.DataFrame:
        """By default, of every quantity with a single value. `names` takes names, terms such as `rate.race`,
        wildcards such as `sd(*)`, and `ks` or `ks[588]` for groups' values. `lower` and `upper` bound the
        equal-tailed interval. That of an unsound fit is headed NOT CONVERGED and has a further column that says so."""
        if names is None:
            chosen = {name: values for name, values in self._posterior.values.items() if values.ndim == 2}
        else:
            chosen = dict(pair for key in ([names] if isinstance(names, str) else names) for pair in self.scalars(key))
        summary = summarise(chosen, prob)
        summary.attrs["converged"] = self.converged
        if self.approximate:
            # Its draws are independent by construction, so diagnostics of chains would only flatter it.
            summary[["mcse_mean", "ess_bulk", "ess_tail", "r_hat"]] = np.nan
            return summary.assign(approximate=True).rename_axis(columns=APPROXIMATE)
        return summary if self.converged else summary.assign(converged=False).rename_axis(columns=NOT_CONVERGED)

    def as_dict(self, names: Names = None, prob: float = 0.95) -> dict[str, Any]:
        """What `--json` prints. A number that isn't finite is None."""
        chains, draws = self.shape
        rows = self.summary(names, prob)[list(COLUMNS)].to_dict("index")
        return {
            "backend": self.backend,
            "method": self.record.method,
            "rows": self.rows,
            "statuses": self.description.get_statuses(),
            "converged": self.converged,
            "divergences": self.divergences,
            "parameters": {n: {k: x if math.isfinite(x) else None for k, x in row.items()} for n, row in rows.items()},
            "prob": prob,
            "chains": chains,
            "draws": draws,
            "seed": self.seed,
            "prior_only": self.description.prior_only,
            "dropped": sum(sum(response.dropped.values()) for response in self.description.responses),
            "problems": self.problems,
            "remarks": self.remarks,
            "fingerprint": self.fingerprint,
        }

    def page(self, names: Names = None, prob: float = 0.95) -> Page:
        chains, draws = self.shape
        verdict = Paragraph("Converged.", "good")
        if self.approximate:
            verdict = Paragraph(f"{APPROXIMATE}. This is a quick look. Run the full fit before relying on it.", "bad")
        elif not self.converged:
            verdict = Paragraph(
                "\n  ".join([f"{NOT_CONVERGED}. Don't rely on these estimates.", *self.problems]), "bad"
            )
        facts = [f"{self.rows:,} rows", *(f"{g.size:,} groups of {g.name}" for g in self.description.groups)]
        facts += [f"{n:,} dropped ({why})" for part in self.description.responses for why, n in part.dropped.items()]
        source = "an approximation" if self.approximate else f"{self.backend} ({ALGORITHM_NAMES[self.record.method]})"
        sampling = f"{chains} x {draws:,} draws from {source}, seed {self.seed}"
        if len(self.record.runs) > 1:
            sampling += f", after {len(self.record.runs)} runs"
        return [
            verdict,
            *([Paragraph("These are draws from the prior alone.")] if self.description.prior_only else []),
            Paragraph(f"{', '.join(facts)}.\n{sampling}."),
            *(Paragraph(line) for line in self.description.format_statuses()),
            summary_table(self.summary(names, prob), prob),
            *(Paragraph(f"Note: {remark}") for remark in self.remarks),
        ]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one netCDF file, which holds the rows used too. If that fails, any earlier file is left as it was."""
        return storage.write(path, self.record, self.groups, self.tables)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of chains, and of draws in each."""
        return next(iter(self._posterior.values.values())).shape[:2]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {spelling(name): name for name in self.names}

    def _name(self, key: str) -> str | None:
        return key if key in self._posterior.values else self._spellings.get(spelling(key))

    def _find(self, key: str) -> tuple[str, np.ndarray] | None:
        if name := self._name(key):
            return name, self._posterior.values[name]
        for name, label in self._splits(key):
            if label in (labels := self.labels(name)):
                return f"{name}[{label}]", self._posterior.values[name][..., labels.index(label)]
        return None

    def _splits(self, key: str) -> Iterator[tuple[str, str]]:
        """The ways to read `key` as a quantity and a label. Either may hold brackets of its own."""
        for bracket in re.finditer(r"\[(?=.*\]\Z)", key, re.DOTALL):
            if name := self._name(key[: bracket.start()]):
                yield name, key[bracket.end() : -1]

    def scalars(self, key: str) -> Iterator[tuple[str, np.ndarray]]:
        """The name and the (chains, draws) of each single value that a name, a term or a wildcard covers."""
        if found := self._find(key):
            matches = [found]
        else:
            pattern = re.compile(".*".join(map(re.escape, spelling(key).split("*"))) + r"(\[.*)?")
            matches = [
                (name, values)
                for name, values in self._posterior.values.items()
                if pattern.fullmatch(spelling(name)) and (values.ndim == 2 or "*" not in key)
            ]
        if not matches:
            raise self._unknown(key)
        for name, values in matches:
            if values.ndim == 2:
                yield name, values
            else:
                yield from ((f"{name}[{label}]", values[..., i]) for i, label in enumerate(self.labels(name)))

    def _unknown(self, key: str) -> SpecError:
        for name, label in self._splits(key):
            return SpecError(f"{name} has no value for {label}.{suggest(label, self.labels(name))}")
        return SpecError(f"the fit has no quantity called {key}.{suggest(key, self.names)}")
