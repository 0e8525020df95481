import contextlib
import json
import random

import pytest
from pydantic import ValidationError

from bayesplug import Strict
from bayesplug.errors import DataError, SpecError
from bayesplug.spec.source import explain, load_spec, located

SPEC = """\
data:
  path: trial.csv
  columns: {y: NO, on: off}
  recode:
    y: {NOT EVALUABLE: null, 0: 2}
  levels: {site: [007, 2024-01-31, no]}
response: y
family: normal
structure:
  - mu ~ 1 + on
  - sigma = 2 * tau
priors:
  tau: half_normal(3)
inits: {tau: 1e-3}
derived:
"""
ALIASES = "options:\n  a0: &a0 [1, 1]\n" + "".join(f"  a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))
BAD = [
    ("family: normal\npriros: {}", r"s.yaml:2 priros: .*Did you mean priors\?"),
    ("data:\n  pth: a.csv", r"s.yaml:2 data.pth: .*Did you mean path\?"),
    ("chains: 2", "It belongs under sampler"),
    ("family:\n  name: f\n  paramters: {}", r"s.yaml:3 family.paramters: .*Did you mean parameters\?"),
    ("family:\n  name: f\n  parameters: {a: postive}", r"s.yaml:3 family.parameters.a: .*'positive'.*'postive'"),
    ("family: {name: f, parameters: {}}", "family: give either log_density"),
    ("family: [normal]", r"expected text or keys with values, but found \['normal'\]"),
    ("response: {value: t, evnt: d}", r"response.evnt: .*Did you mean event\?"),
    ("inits:\n  tau: [1, x]", r"s.yaml:2 inits.tau\[2\]: expected a number, but found 'x'"),
    ("sampler:\n  chains: 0", "s.yaml:2 sampler.chains: .*greater than or equal to 1, but found 0"),
    ("priors:\n  a: flat()\n  a: flat()", "s.yaml:3 priors.a: this key is also on line 2"),
    ("data:\n\tpath: a.csv", "s.yaml:2: this line has a tab"),
    ("priors: {a: normal(0, 1)}", r"s.yaml:1 priors.a: 'normal\(0' was cut at its comma"),
    ("structure: [mu = max(a, b)]", "cut at its comma"),
    ("inits: {tau: 0,16}", "'16' has no value"),
    ("structure:\n  - a = 1\n  - mu ~ x: z", r"s.yaml:3 structure\[2\]: .*YAML reads ': ' as a key"),
    ("structure: mu = 1", "expected a list"),
    ('data:\n  path: "C:\\data\\q.csv"', "s.yaml:2: a backslash"),
    ("model: !!python/object/apply:print [1]", "can't use the YAML tag"),
    ("model: a\n---\nmodel: b", "second document"),
    ("# nothing\n", "the file is empty"),
    ("- a\n", "keys with values"),
    ("options: &a {b: *a}", "alias of itself"),
    ("options: " + "[" * 5000, "nested more than"),
    ("options: " + "{a: " * 5000, "nested more than"),
    (ALIASES, "aliases written out"),
    ("model: &a " + "x" * 20_000 + "\nstructure: [" + "*a, " * 60 + "]", "over 1,000,000 characters"),
    ("#" * 1_000_001, "at most 1,000,000 bytes"),
]


@pytest.fixture
def load(tmp_path):
    def load(text, name="s.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return load_spec(tmp_path / name)

    return load


def test_y_on_and_no_are_names_and_1e_3_is_a_number(load):
    spec = load(SPEC)
    assert spec.data.columns == {"y": "NO", "on": "off"}
    assert spec.inits == {"tau": 0.001}
    assert spec.data.levels == {"site": ["007", "2024-01-31", "no"]}
    assert spec.data.recode == {"y": {"NOT EVALUABLE": None, 0: 2}}


def test_the_data_path_is_taken_from_the_folder_of_the_spec(load, tmp_path):
    assert load(SPEC).data.path == str(tmp_path / "trial.csv")


def test_other_ways_of_saving_a_spec_give_the_same_spec(load):
    clean = load(SPEC).model_dump()
    assert load(SPEC.replace("\n", "\r\n"), encoding="utf-8-sig").model_dump() == clean
    assert load(SPEC.replace(": ", ":\u00a0")).model_dump() == clean
    assert load_spec(clean).model_dump() == clean


def test_json_may_be_indented_with_tabs(load):
    assert load(json.dumps({"inits": {"a": 1e-05}}, indent="\t"), "s.json").inits == {"a": 0.00001}


def test_a_key_replaces_one_that_was_merged_in(load):
    assert load("priors: &p {a: 1, b: 2}\nderived: {<<: *p, b: 3}").derived == {"a": "1", "b": "3"}


@pytest.mark.parametrize(("text", "message"), BAD, ids=[text[:30] for text, _ in BAD])
def test_a_bad_spec_gets_its_message(load, text, message):
    with pytest.raises(SpecError, match=message):
        load(text)


def test_a_spec_that_is_absent_or_not_utf8_is_refused(load, tmp_path):
    with pytest.raises(SpecError, match="can't open"):
        load_spec(tmp_path / "absent.yaml")
    with pytest.raises(SpecError, match=r"s\.yaml:2: this is not UTF-8"):
        load("model: a\nresponse: größe", encoding="cp1252")


@pytest.mark.parametrize(("key", "place"), [(("structure", 1), ":11"), (("priors", "other"), ":12"), ((), "")])
def test_a_later_error_gets_the_line_of_its_key(load, key, place):
    with pytest.raises(DataError) as caught, located(load(SPEC)):
        raise DataError("wrong", key)
    assert caught.value.place == f"s.yaml{place}"


def test_options_are_explained_under_their_prefix():
    class Options(Strict):
        target: int

    with pytest.raises(ValidationError) as caught:
        Options.model_validate({"targt": 3})
    error = explain(caught.value, Options, ("options",))
    assert str(error) == "options.targt: there is no such key. Did you mean target?"


def test_a_mangled_spec_loads_or_is_a_spec_error(load):
    chance, loaded = random.Random(1), 0
    for _ in range(150):
        text = list(SPEC)
        for _ in range(chance.randint(1, 3)):
            text[chance.randrange(len(text))] = chance.choice([*"{}[]:,-&*!|>'\"%@`#?\t\n\0 1", ""])
        with contextlib.suppress(SpecError):
            loaded += bool(load("".join(text)))
    assert 0 < loaded < 150
