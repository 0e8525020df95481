"""Runs a compiled program. cmdstanpy composes the sampler's commands, but the processes are started here, since
`CmdStanModel.sample` gives no way to stop them, nor to follow their progress."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute
from cmdstanpy.cmdstan_args import CmdStanArgs, SamplerArgs

from bayesplug.backend import STATISTICS, BackendError, Chains, Run, create_temporary_directory
from bayesplug_stan.processes import Command, Runner, run_all, run_one
from bayesplug_stan.writer import Source

# Enough to write any double exactly.
_DIGITS = 17
# CmdStan's first columns, lp__ to energy__, under ArviZ's names.
_COLUMNS = ("lp", "acceptance_rate", "step_size", "tree_depth", "n_steps", "diverging", "energy")


@dataclass(frozen=True)
class StanProgram:
    """`environment` has the variables that `executable` runs with. None stands for this process's own."""

    source: Source
    executable: Path
    environment: Mapping[str, str] | None = None

    def log_density(self, data: Mapping[str, np.ndarray], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point that Stan rejects, as it does for a negative scale, gets -inf and a gradient of NaN."""
        points = np.asarray(points, float)
        table = np.full((len(points), 1 + points.shape[1]), np.nan)
        with self._workspace(data) as folder:
            done = 0
            while done < len(points):
                file, output = _write(folder / "points.json", {"params_r": points[done:].tolist()}), folder / "out.csv"
                method = ["log_prob", f"unconstrained_params={file}", "data", f"file={folder / 'data.json'}"]
                arguments: list[str | Path] = [
                    self.executable,
                    *method,
                    "output",
                    f"file={output}",
                    f"sig_figs={_DIGITS}",
                ]
                outcome = run_one(Command(arguments, environment=self.environment))
                rejected = any("Error during log_prob calculation" in line for line in outcome.lines)
                if outcome.status and not rejected:
                    raise BackendError(f"Stan {outcome.describe()}")
                done += _read(output, table[done:])
                if rejected:
                    table[done, 0] = -np.inf
                    done += 1
                elif done < len(points):
                    raise _cut_short(folder)
        return table[:, 0], table[:, 1:]

    def sample(self, data: Mapping[str, np.ndarray], run: Run) -> Chains:
        chains, dimension = run.starts.shape
        table = np.empty((chains, run.draws, len(_COLUMNS) + dimension))
        with self._workspace(data) as folder:
            jobs = [partial(self._chain, run, chain, folder, table[chain]) for chain in range(chains)]
            run_all(jobs, run.cores)
        statistics: dict[str, np.ndarray] = {n: table[..., _COLUMNS.index(n)].astype(t) for n, t in STATISTICS.items()}
        return Chains(table[..., len(_COLUMNS) :], statistics)

    def _chain(self, run: Run, chain: int, folder: Path, table: np.ndarray, runner: Runner) -> None:
        def listen(line: str) -> None:
            if match := re.match(r"Iteration: *(\d+)", line):
                run.progress(chain, int(match[1]))

        start = _write(folder / f"start-{chain}.json", self.source.start(np.asarray(run.starts[chain], float)))
        output = folder / f"draws-{chain}.csv"
        # Every chain has the same id, so that its seed alone decides its random numbers.
        arguments = CmdStanArgs(
            model_name="bayesplug",
            model_exe=str(self.executable),
            chain_ids=[1],
            method_args=_sampler(run),
            data=str(folder / "data.json"),
            seed=int(run.seeds[chain]),
            inits=str(start),
            sig_figs=_DIGITS,
            refresh=max(1, min(20, (run.warmup + run.draws) // 50)),
        )
        outcome = runner(
            Command(arguments.compose_command(0, str(output)), environment=self.environment, listen=listen)
        )
        if outcome.status:
            raise BackendError(f"Stan's chain {chain + 1} {outcome.describe()}")
        if _read(output, table) < run.draws:
            raise _cut_short(folder)
        output.unlink()

    @contextmanager
    def _workspace(self, data: Mapping[str, np.ndarray]) -> Iterator[Path]:
        try:
            with create_temporary_directory() as folder:
                _write(folder / "data.json", self.source.data(data))
                yield folder
        except OSError as error:
            raise BackendError(f"Stan couldn't run: {error}. Its working files go in {gettempdir()}.") from error


def _sampler(run: Run) -> SamplerArgs:
    adaptation: dict[str, Any] = {"adapt_delta": float(run.target_accept)} if run.warmup else {"adapt_engaged": False}
    if run.adapt_metric and 20 <= run.warmup < 150:
        # Left alone, Stan would keep only a tenth of so short a warm-up to fit the step size to the new metric.
        first, last = run.warmup * 15 // 100, run.warmup * 35 // 100
        adaptation |= {
            "adapt_init_phase": first,
            "adapt_metric_window": run.warmup - first - last,
            "adapt_step_size": last,
        }
    return SamplerArgs(
        iter_warmup=run.warmup,
        iter_sampling=run.draws,
        max_treedepth=run.max_tree_depth,
        metric_type="diag_e" if run.adapt_metric else "unit_e",
        step_size=float(run.step_size),
        **adaptation,
    )


def _write(file: Path, values: Mapping[str, Any]) -> Path:
    file.touch(0o600)
    file.write_text(json.dumps(values))
    return file


def _read(file: Path, table: np.ndarray) -> int:
    """Fill the table from CmdStan's output, a row at a time, and count the whole rows found."""
    count = 0
    with file.open(encoding="utf-8", errors="replace") as lines:
        rows = (line[:-1] for line in lines if line.endswith("\n") and not line.startswith(("#", "lp__", "\n")))
        for count, row in enumerate(rows, 1):
            fields = pyarrow.compute.split_pattern(pyarrow.scalar(row), ",").values
            table[count - 1] = fields.cast(pyarrow.float64()).to_numpy()
    return count


def _cut_short(folder: Path) -> BackendError:
    return BackendError(f"Stan's output was cut short. Is the disk that holds {folder.parent} full?")
