"""Seeded damage to working specs and tables: each still works or gets one of our errors, never a traceback."""

import copy
import json
import math
import random
import re
from pathlib import Path

import pytest

import bayesplug as bp
from bayesplug.errors import DataError, PluginError, SpecError
from bayesplug.spec.document import read_document

ROOT = Path(__file__).parents[2]
TABLE = "id,arm,x,day,start,y,n,died\n" + "".join(
    f"{i // 3},{'AB'[i // 3 % 2]},{i * 7 % 11 / 2},{i % 3 * 40},2024-01-{i + 1:02},{i * 5 % 7 + 1},9,{i % 4 > 0:d}\n"
    for i in range(18)
)
STEPS = {
    "path": "table.csv",
    "columns": {"dose": "x"},
    "recode": {"y": {7: 6, "NE": None}},
    "derive": {"wait": 'start - "2023-12-01"', "treated": 'arm == "B"'},
    "where": 'wait > 0 and arm != "C"',
    "missing": "drop",
    "levels": {"arm": ["B", "A"]},
}
OWN = {
    "mixed": {
        "data": STEPS,
        "response": {"value": "y", "weights": "1 + treated", "truncate": {"lower": 0}},
        "family": "normal",
        "structure": ["mu ~ arm * scale(dose) + (1 + day |p| id)", "log(sigma) ~ 1 + bs(wait, df=3) + (1 |p| id)"],
        "priors": {"mu.*": "normal(0, 5)", "sd(*)": "half_normal(2)", "cor(*)": "lkj(2)"},
        "inits": {"mu.Intercept": [1, 2]},
        "derived": {"ratio": "exp(mu.arm[A]) / sd(mu | id)", "next": "draw(gamma(2, 1))"},
        "sampler": {"chains": 2, "draws": 100},
    },
    "own family": {
        "data": {"path": "table.csv"},
        "response": {"value": "y", "event": "died", "entry": "0.5"},
        "family": {
            "name": "gompertz",
            "parameters": {"rate": "positive", "growth": "positive"},
            "log_hazard": "log(rate) + growth * y",
            "cumulative_hazard": "rate * expm1(growth * y) / growth",
        },
        "structure": ["rate = base * ifelse(x > 0, x^power, 1)"],
        "priors": {"base": "gamma(2, 1)", "power": "normal(0, 1, lower=-1)"},
    },
    "inline": {
        "data": {"values": {"y": [1, 3, 0], "n": [4, 5, 6], "arm": ["a", "b", "a"]}},
        "response": {"value": "y", "trials": "n"},
        "family": "binomial",
        "structure": ["logit(p) ~ 0 + arm + offset(log(n))"],
    },
}
VALUES = [None, True, 0, -1, 2.5, 1e308, 10**30, math.nan, math.inf, "", " ", "y", "arm", "(", "\0", [], [[]], {}, [1]]
TOKENS = [*"()[]|~=,:^*/-+<`\"'.\\\n", "", "0", "1e999", "y", "id", "arm", "mu", "sigma", "inf", "log", "mean", "draw"]
CELLS = [
    "",
    ".",
    "NA",
    "-1",
    "0",
    "1e308",
    "1e-320",
    "inf",
    "2,5",
    '"',
    "A",
    "2024-02-30",
    "9999-12-31",
    "\u0663",
    "\n",
]
TRIES = 100


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def retyped(text, chance):
    tokens = re.findall(r"\w+|\W", text) or [""]
    at = chance.randrange(len(tokens))
    tokens[at] = chance.choice([*TOKENS, *tokens]) + chance.choice(["", "", tokens[at]])
    return "".join(tokens)


def mangle(spec, chance):
    spec = copy.deepcopy(spec)
    (owner, key), (other, name) = chance.choices(list(places(spec)), k=2)
    harm = chance.choice(["delete", "replace", "swap", "rename", "retype", "retype", "retype"])
    if harm == "retype" and isinstance(owner[key], str):
        owner[key] = retyped(owner[key], chance)
    elif harm == "rename" and isinstance(key, str):
        owner[retyped(key, chance)] = owner.pop(key)
    elif harm == "delete":
        del owner[key]
    else:
        owner[key] = copy.deepcopy(other[name] if harm == "swap" else chance.choice(VALUES))
    return spec


def works(spec):
    try:
        return bool(repr(bp.check(spec)))
    except (SpecError, DataError, PluginError):
        return False
    except Exception as error:
        error.add_note(json.dumps(spec))
        raise


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "table.csv").write_text(TABLE)
    return path


def shipped(name):
    spec, _ = read_document((ROOT / "specs" / name).read_text(encoding="utf-8"), name)
    if path := spec.get("data", {}).get("path"):
        Path("short.csv").write_text("\n".join((ROOT / "specs" / path).read_text().splitlines()[:60]))
        spec["data"]["path"] = "short.csv"
    return spec


@pytest.mark.parametrize("name", [*OWN, "accrual.yaml", "emax.yaml", "segmented.yaml", "claret_bruno.yaml"])
def test_a_mangled_spec_works_or_gets_an_error(name):
    spec, chance, tries = OWN.get(name) or shipped(name), random.Random(name), TRIES if name in OWN else TRIES // 4
    assert works(spec)
    assert 0 < sum(works(mangle(spec, chance)) for _ in range(tries)) < tries


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_mangled_table_works_or_gets_an_error(table):
    chance, worked = random.Random(0), 0
    for _ in range(TRIES // 2):
        cells = re.split("([,\n])", TABLE)
        cells[chance.randrange(len(cells))] = chance.choice(CELLS)
        table.write_text("".join(cells), encoding="utf-8")
        worked += works(OWN["mixed"])
    assert 0 < worked < TRIES // 2
