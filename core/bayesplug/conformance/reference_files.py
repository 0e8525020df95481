"""Another tool's output, under that tool's names."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from bayesplug.conformance.posterior_sources import Estimate, is_mixed
from bayesplug.data.column import as_text
from bayesplug.data.grid import RawTable
from bayesplug.data.readers import read_source
from bayesplug.data.table import Table
from bayesplug.errors import DataError, listing
from bayesplug.filesystem.temporary import create_temporary_directory
from bayesplug.results.arrays import unescape
from bayesplug.results.fit import APPROXIMATE
from bayesplug.sampling.soundness import LEAST_ESS, POPULATION_R_HAT
from bayesplug.spec.schema import Data

_AS_FOUND = Data(header_row=None, separator=None)
_HEADINGS = {
    "name": ("variable", "parameter", "name", "term", "row.names"),
    "mean": ("mean", "estimate"),
    "sd": ("sd", "est.error", "stddev", "std.error"),
    "ess": ("ess_bulk", "bulk_ess", "n_eff", "ess"),
    "ess_tail": ("ess_tail", "tail_ess"),
    "r_hat": ("r_hat", "rhat"),
    "chain": (".chain", "chain", "chain__"),
    "draw": (".iteration", "iteration", "draw", ".draw"),
}
_MCMC_METHODS = ("sample", "sampling", "generate_quantities")
"""Values of `method` in the comments of a Stan CSV file. RStan writes the second."""
_APPROXIMATION_COLUMNS = ("lp_approx__", "log_g__", "log_q__")
"""The approximation's own log density, which Pathfinder, ADVI and Laplace write even into a file without comments."""
_MIN_STEP_SIZE_REPEATS = 20
"""Adaptation changes the step size in every iteration, so a value that occurs this often is an adapted one."""


class TableFile:
    """Draws with a column for each quantity, or a summary with a row for each. `approximation` names the source of
    draws that are not from MCMC."""

    def __init__(self, path: Path) -> None:
        raw, settings = _raw_table(path)
        self._cells, self._table, self._file = dict(raw.columns), Table(raw, _AS_FOUND, ()), path.name
        folded = {name.casefold(): name for name in self._cells}
        self._has = {role: folded[h] for role, given in _HEADINGS.items() for h in reversed(given) if h in folded}
        first = next(iter(self._cells))
        if _decimal(next(iter(self._cells[first]))) is None:
            self._has.setdefault("name", first)
        self.is_summary = {"name", "mean", "sd"} <= set(self._has)
        if self.is_summary:
            self.names = [as_text(cell).strip() for cell in self._cells[self._has["name"]]]
        else:
            indices = {*_HEADINGS["chain"], *_HEADINGS["draw"], "row.names"}
            self.names = [name for name in self._cells if name.casefold() not in indices]
        self.approximation = None
        if (method := settings.get("method", "sample")) not in _MCMC_METHODS:
            self.approximation = f"Stan's method {method}"
        elif columns := [name for name in _APPROXIMATION_COLUMNS if name in self.names]:
            self.approximation = f"an approximation (it has {columns[0]})"

    def draws(self, names: Collection[str]) -> dict[str, np.ndarray]:
        """As (chains, draws). Without a column for the chain, the rows are one chain."""
        chain, draw = self._has.get("chain"), self._has.get("draw")
        step_size = "stepsize__" if "stepsize__" in self._cells else None
        frame = self._table.select(dict.fromkeys([*names, *filter(None, (chain, draw, step_size))], "number")).frame
        if step_size:
            # A table exported with its warm-up has no comment that marks where that ends.
            is_adapted = frame[step_size].map(frame[step_size].value_counts()) >= _MIN_STEP_SIZE_REPEATS
            frame = frame[is_adapted] if is_adapted.any() else frame
        frame = frame.sort_values([column for column in (chain, draw) if column], kind="stable")
        lengths = frame[chain].value_counts().tolist() if chain else [len(frame)]
        if len(set(lengths)) > 1:
            raise DataError(f"the chains in {self._file} have {listing(lengths)} draws. Give chains of one length.")
        return {name: frame[name].to_numpy(float).reshape(len(lengths), -1) for name in names}

    def estimates(self, names: Collection[str]) -> tuple[dict[str, Estimate], dict[str, str], set[str]]:
        """The rows for these names; a sentence for each whose own diagnostics are bad; and those that didn't mix."""
        roles = {role: self._has[role] for role in ("mean", "sd", "ess", "ess_tail", "r_hat") if role in self._has}
        frame = self._table.select(dict.fromkeys(roles.values(), "open")).frame
        printed = list(zip(*([_decimal(c) for c in self._cells[roles[role]]] for role in ("mean", "sd")), strict=True))
        digits = max((len(x.as_tuple().digits) for row in printed for x in row if x), default=1)
        found, problems, unmixed = {}, {}, set()
        for i in (i for i, name in enumerate(self.names) if name in names):
            name, row = self.names[i], {role: float(frame[column].iloc[i]) for role, column in roles.items()}
            if name in found:
                raise DataError(f"{self._file} has more than one row for {name}. Keep one.")
            if not (np.isfinite(row["mean"]) and 0 <= row["sd"] < np.inf):
                raise DataError(f"{name} has mean {row['mean']} and sd {row['sd']} in {self._file}. Correct that row.")
            row = {role: value for role, value in row.items() if not np.isnan(value)}
            ess, r_hat = row.get("ess", LEAST_ESS), row.get("r_hat", 1.0)
            least = min(ess, row.get("ess_tail", ess))
            if r_hat > POPULATION_R_HAT or least < LEAST_ESS:
                problems[name] = f"{name} has " + (f"ESS {least:.0f}." if least < LEAST_ESS else f"R-hat {r_hat:g}.")
            if not is_mixed(r_hat, least):
                unmixed.add(name)
            mean_rounding, sd_rounding = _rounding(printed[i], digits)
            found[name] = Estimate(row["mean"], row["sd"], max(least, 1), np.nan, mean_rounding, sd_rounding)
        return found, problems, unmixed


class NetcdfFile:
    """The posterior group of an ArviZ file. A vector's entries are named `name[label]`."""

    is_summary = False

    def __init__(self, path: Path) -> None:
        import xarray

        self._draws: dict[str, np.ndarray] = {}
        try:
            with xarray.open_datatree(path, engine="h5netcdf") as tree:
                is_approximate = str(tree.attrs.get("verdict")).startswith(APPROXIMATE)
                self.approximation = "an approximate fit" if is_approximate else None
                for name, variable in tree["posterior"].data_vars.items():
                    ordered = variable.transpose("chain", "draw", ...)
                    values, axes = ordered.to_numpy(), [ordered[d].to_numpy() for d in ordered.dims[2:]]
                    for index in np.ndindex(values.shape[2:]):
                        label = ",".join(str(axis[i]) for axis, i in zip(axes, index, strict=True))
                        self._draws[unescape(str(name)) + f"[{label}]" * bool(index)] = values[:, :, *index]
                if "sample_stats" in tree.children and "diverging" in tree["sample_stats"]:
                    self._draws["divergent__"] = tree["sample_stats"]["diverging"].to_numpy()
        except (OSError, KeyError, ValueError) as error:
            advice = "Give a netCDF file from ArviZ, with a posterior group."
            raise DataError(f"can't read {path}: {error}. {advice}") from None
        self.names = list(self._draws)

    def draws(self, names: Collection[str]) -> dict[str, np.ndarray]:
        return {name: self._draws[name].astype(float) for name in names}


def _raw_table(path: Path) -> tuple[RawTable, dict[str, str]]:
    """Return the table, and the settings in a Stan CSV file's comments. Comments and saved warm-up become empty rows,
    and R's row names get a heading."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or not path.is_file():
        return read_source(_AS_FOUND, path, ()), {}
    try:
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        raise DataError(f"can't open {path}: {error.strerror}. Check the path and the file.") from None
    top = next((i for i, line in enumerate(lines) if line and not line.startswith(b"#")), 0)
    settings = _read_stan_settings(lines[: top + 1])
    warm = next((i for i, line in enumerate(lines) if line.startswith(b"# Adaptation terminated")), None)
    if warm is None:
        warm = top + 1 + _count_saved_warmup(settings)
    kept = [b"" if line.startswith(b"#") or top < i < warm else line for i, line in enumerate(lines)]
    kept[top : top + 1] = [re.sub(rb'^(?:"")?(?=[,;\t])', b'"row.names"', line) for line in kept[top : top + 1]]
    with create_temporary_directory() as directory:
        (copy := directory / path.name).write_bytes(b"\n".join(kept))
        return read_source(_AS_FOUND, copy, ()), settings


def _read_stan_settings(lines: Sequence[bytes]) -> dict[str, str]:
    """Return the settings in the comments among `lines`, which end with the header, if Stan wrote them. Stan repeats
    some keys in later sections, and the first value counts."""
    text = b"\n".join(lines).decode(errors="replace")
    is_from_stan = "stan_version_major" in text or "lp__" in text
    return dict(reversed(re.findall(r"^#\s*(\w+) ?= ?(\S+)", text, re.MULTILINE))) if is_from_stan else {}


def _count_saved_warmup(settings: Mapping[str, str]) -> int:
    """Return the number of warm-up rows by a Stan CSV file's `settings`, if no comment marks their end."""
    if settings.get("save_warmup") not in ("1", "true") or settings.get("algorithm") == "fixed_param":
        return 0
    warmup, thin = settings.get("num_warmup", "0"), settings.get("thin", "1")
    return math.ceil(int(warmup) / max(int(thin), 1)) if warmup.isdecimal() and thin.isdecimal() else 0


def _decimal(cell: object) -> Decimal | None:
    try:
        number = Decimal(as_text(cell).replace(",", "."))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _rounding(row: Sequence[Decimal | None], digits: int) -> list[float]:
    """Half a unit in the last place. Writers drop trailing zeros, so that a number is taken to have as many decimals
    as any in its row, though no more than the `digits` significant figures that any in its table has."""
    places = min((int(x.as_tuple().exponent) for x in row if x is not None), default=0)
    return [0.5 * 10.0 ** (max(places, x.adjusted() + 1 - digits) if x else places) for x in row]
