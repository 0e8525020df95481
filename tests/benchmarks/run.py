"""The benchmark: whole processes, beside hand-written programs for the same posterior. Run it on an idle machine.

    uv run python tests/benchmarks/run.py [CASE ...] [--backends numpyro,pymc,stan] [--peers numpyro,pymc] [--seeds 3]

It prints Markdown tables: of the fits, with medians over the seeds, and then of what follows a fit. The case oak
needs BAYESPLUG_REFERENCE_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES, HERE

import bayesplug as bp
from bayesplug.backend import cache_folder

FOLLOWED = ["emax", "oak", "stein_fojo_7000"]
# What follows a fit, as a command and in Python.
AFTERWARDS = {
    "load": ("summary fit.nc", "bp.load('fit.nc').summary()"),
    "predict": ("predict fit.nc --rows table.csv --output out.csv", "bp.load('fit.nc').predict('table.csv')"),
    "LOO": ("loo fit.nc", "bp.load('fit.nc').loo()"),
    "compare": ("compare fit.nc other.nc", "bp.compare({name: bp.load(name + '.nc') for name in ('fit', 'other')})"),
    "report": ("report fit.nc --output out.html", "bp.load('fit.nc').report(output='out.html')"),
    "check": ("check spec.json", "bp.check('spec.json')"),
    "validate": ("validate spec.json", "bp.validate('spec.json')"),
}


def measure(command, folder, **environment):
    """Standard output, seconds, and the peak memory in MB of the largest process. Exit code 3 is a result too."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=log, cwd=folder, env=os.environ | environment
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 3):
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-2000:]}")
    return output, time.perf_counter() - began, usage.ru_maxrss / 1024


def write(case, folder):
    spec, tables = CASES[case][0]()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    sources = {name: {"data": {"path": f"{name}.csv"}} for name in tables}
    spec |= sources.get("table") or ({"responses": sources} if sources else {})
    (folder / "spec.json").write_text(json.dumps(spec))


def empty_cache(folder):
    """With no compiled model in it, but with CmdStan."""
    (cache := folder / "cache").mkdir()
    cache_folder("cmdstan").mkdir(parents=True, exist_ok=True)
    (cache / "cmdstan").symlink_to(cache_folder("cmdstan"))
    return {"BAYESPLUG_CACHE": str(cache)}


def ours(folder, backend, seed, cache):
    command = ["bayesplug", "fit", "spec.json", "--backend", backend, "--seed", seed, "--json", "--output", "fit.nc"]
    output, seconds, memory = measure(command, folder, **cache)
    return json.loads(output), seconds, memory


def by_hand(folder, library, model, *settings):
    output, seconds, memory = measure([sys.executable, HERE / "by_hand.py", library, model, ".", *settings], folder)
    return {"parameters": json.loads(output)}, seconds, memory


def row(case, program, runs, summary, cold=""):
    """`summary` is one of our own fits: the last column shows that all have one posterior."""
    kinds, figures = bp.load(summary.parent / "fit.nc").record.kinds, []
    reference = json.loads(summary.read_text())["parameters"]
    for result, seconds, memory in runs:
        found = {name: x for name, x in result["parameters"].items() if kinds[name] == "parameter"}
        ess = min(x["ess_bulk"] for x in found.values())
        apart = max(abs(x["mean"] - reference[name]["mean"]) / reference[name]["sd"] for name, x in found.items())
        figures.append((seconds, memory, ess, ess / seconds, apart))
    seconds, memory, ess, rate, apart = np.median(figures, axis=0)
    program += " (not converged)" * any(result.get("converged") is False for result, *_ in runs)
    print(f"| {case} | {program} | {cold} | {seconds:.1f} | {memory:.0f} | {ess:.0f} | {rate:.3g} | {apart:.2f} |")


def fits(case, folder, args):
    cache, seeds, summary = empty_cache(folder), range(1, args.seeds + 1), folder / "summary.json"
    for backend in filter(None, args.backends.split(",")):
        cold = "" if args.warm else f"{ours(folder, backend, 1, cache)[1]:.1f}"
        runs = [ours(folder, backend, seed, {} if args.warm else cache) for seed in seeds]
        if not summary.exists():
            summary.write_text(json.dumps(runs[0][0]))
        row(case, f"bayesplug on {backend}", runs, summary, cold)
    for library in filter(None, args.peers.split(",")) if (model := CASES[case][1]) else ():
        # PyTensor keeps what it has compiled, so a few draws fill its cache.
        if library == "pymc":
            by_hand(folder, library, model, 0, 5)
        row(case, f"{library} by hand", [by_hand(folder, library, model, seed) for seed in seeds], summary)


def afterwards(case, folder, steps):
    (folder / "other.nc").hardlink_to(folder / "fit.nc")
    for step in steps:
        command, call = AFTERWARDS[step]
        ways = ["bayesplug", *command.split()], [sys.executable, "-c", f"import bayesplug as bp; {call}"]
        (_, typed, memory), (_, called, more) = (measure(way, folder) for way in ways)
        yield f"| {case} | {step} | {typed:.1f} | {called:.1f} | {max(memory, more):.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--backends", default="numpyro,pymc,stan")
    parser.add_argument("--peers", default="numpyro,pymc")
    parser.add_argument("--afterwards", default=",".join(AFTERWARDS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="use your own cache, and make no cold run")
    args, later = parser.parse_args(), []
    sys.stdout.reconfigure(line_buffering=True)
    print("| Case | Program | Cold, s | Warm, s | Peak MB | ESS | ESS/s | Means apart, sds |\n" + "|---" * 8 + "|")
    for case in args.cases:
        with tempfile.TemporaryDirectory() as name:
            write(case, folder := Path(name))
            fits(case, folder, args)
            if case in FOLLOWED:
                later += afterwards(case, folder, filter(None, args.afterwards.split(",")))
    print("\n| Case | Step | Command line, s | Python, s | Peak MB |\n" + "|---" * 5 + "|", *later, sep="\n")


if __name__ == "__main__":
    main()
