"""Migrations of a saved fit's JSON contents from each earlier format to the current one."""

from collections.abc import Callable
from typing import Any

type Contents = dict[str, Any]


def _migrate_format_1(contents: Contents) -> None:
    record = contents["record"]
    # Format 1 conditioned delayed entry and truncation on the group effects.
    record["learned"]["selection"] = "conditional"
    # Its derived sums count each row once, whatever the row's weight.
    record["learned"]["reductions"] = "unweighted"
    # It has default priors only in the description. Those of a family's vector elements used the other defaults.
    record["learned"]["priors"] = {
        name: prior["exact_text"]
        for prior in record["description"]["priors"]
        for name in prior["names"]
        if prior["origin"] == "default" or (prior["origin"] == "family" and name.endswith("]"))
    }
    warnings = [remark for remark in record["remarks"] if "DON'T RELY ON THIS FIT" in remark]
    record["unsound_columns"] = [warning.partition(" is each ")[0] for warning in warnings]
    # It recorded every run as NUTS, though the NumPyro backend ran static HMC when it was given a length.
    for run in record["runs"]:
        run["algorithm"] = "hmc" if record["backend"] == "numpyro" and run["length"] is not None else "nuts"
        run["jumps"] = False
        record["method"] = run["algorithm"]
    # It has the paths in the spec, but not that of a table which replaced the spec's.
    spec = record["resolved"]["spec"]
    sections = [part.get("data", {}) for part in (spec, *spec.get("responses", {}).values())]
    joins = [join for section in sections for join in section.get("from_fit", {}).values()]
    for layout in contents["tables"].values():
        layout["input_paths"] = [source["path"] for source in (*sections, *joins) if source.get("path")]


_MIGRATIONS: dict[int, Callable[[Contents], None]] = {1: _migrate_format_1}
FORMAT = max(_MIGRATIONS) + 1


def migrate_contents(contents: Contents, format_version: int) -> Contents:
    """Update `contents`, decoded from a file of `format_version`, in place to `FORMAT`, and return it."""
    for version in range(format_version, FORMAT):
        _MIGRATIONS[version](contents)
    return contents
