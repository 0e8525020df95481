"""Past a limit of docs/limits.md the answer is a refusal, which needs little memory and little processor time."""

import json
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

import bayesplug as bp
from bayesplug.errors import SpecError

pytest.importorskip("resource")

# One process serves all cases. The kernel ends it if any of them sets to work in earnest.
CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import bayesplug as bp
from bayesplug.errors import BayesplugError
for path in sys.argv[1:]:
    try:
        bp.fit(path, progress=False)
    except BayesplugError as error:
        print(json.dumps([path, str(error)]), flush=True)
"""
X = [f"x{i}" for i in range(40)]
BASE = {"data": {"path": "small.csv"}, "response": "y", "family": "normal"}
CHAIN = ["mu = a0", *(f"a{i} = sin(a{i + 1})" for i in range(60)), "a60 = sigma"]
CASES = {
    "spec bytes": ("#" * 1_000_001, "at most 1,000,000 bytes"),
    "spec values": ("a: [" + "1," * 100_001 + "]", "at most 100,000 values"),
    "spec depth": ("a: " + "[" * 21 + "]" * 21, "more than 20 levels"),
    "spec aliases": (
        "a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
        "aliases written out",
    ),
    "expression length": ({"structure": ["mu = " + "1 + " * 30_000 + "1"]}, "the limit is 100,000"),
    "terms of a sum": ({"structure": ["mu = " + "1 + " * 3000 + "1"]}, "3,001 terms, and the limit is 2,000"),
    "expression depth": ({"structure": ["mu = " + "-" * 3000 + "1"]}, "more than 100 operations deep"),
    "definitions": ({"structure": CHAIN}, "the limit is 50"),
    "crossed factors": ({"structure": ["mu ~ " + " * ".join(X)]}, "more than 2,000 terms"),
    "crossed effects": ({"structure": [f"mu ~ ({' * '.join(X)} | id)"]}, "more than 2,000 terms"),
    "power of a sum": ({"structure": [f"mu ~ (({' + '.join(X)})^4)^4"]}, "more than 2,000 terms"),
    "design columns": ({"data": {"path": "long.csv"}, "structure": ["mu ~ id"]}, "limits are 2,000 columns"),
    "design cells": ({"data": {"path": "long.csv"}, "structure": ["mu ~ site"]}, "100,000,000 cells"),
    "effects": ({"structure": [f"mu ~ ({' + '.join(X[:16])} | id)"]}, "the limit is 16"),
    "draws": ({"sampler": {"draws": 10**9}}, "less than or equal to 1000000"),
    "chains": ({"sampler": {"chains": 65}}, "less than or equal to 64"),
    "numbers kept": (
        {"derived": {"each": "mu * x0"}, "sampler": {"draws": 10**6, "chains": 64}},
        "the limit is 1,000,000,000",
    ),
    "memory for draws": ({"sampler": {"draws": 10**6, "chains": 16}}, "need 2.3 GB of memory"),
    "text file": ({"data": {"path": "vast.csv"}}, "the limit is 500,000,000"),
    "workbook": ({"data": {"path": "vast.xlsx"}}, "unpacked, holds 600,000,000 bytes"),
    "device": ({"data": {"path": "/dev/zero"}}, "is a device"),
    "long name": ({"family": "n" * 100_000}, "n" * 500 + "... "),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    rows = [["y", "id", *X], *([i % 7, i % 5, *(i * j % 61 for j in range(1, 41))] for i in range(60))]
    (folder / "small.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    (folder / "long.csv").write_text("y,id,site\n" + "".join(f"{i % 7},p{i},s{i % 1900}\n" for i in range(53_000)))
    with (folder / "vast.csv").open("wb") as file:
        file.truncate(600_000_000)
    with zipfile.ZipFile(folder / "vast.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.infolist()[0].file_size = 600_000_000
    for name, (spec, _) in CASES.items():
        (folder / name).write_text(spec if isinstance(spec, str) else json.dumps(BASE | spec))
    done = subprocess.run([sys.executable, "-c", CAPPED, *CASES], cwd=folder, capture_output=True, text=True)
    (folder / "vast.csv").unlink()
    assert done.returncode == 0, done.stderr
    return dict(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_under_a_memory_cap(refusals, name):
    assert CASES[name][1] in refusals[name]


def test_check_refuses_a_fit_that_would_keep_too_much():
    spec = {"response": "y", "family": "normal", "structure": ["mu ~ x"], "derived": {"each": "mu * x"}}
    data = pd.DataFrame({"x": range(60), "y": [i % 7 for i in range(60)]})
    with pytest.raises(SpecError, match="the limit is 1,000,000,000"):
        bp.check(spec | {"sampler": {"draws": 10**6, "chains": 64}}, data)
