"""`bayesplug init` and the starter specs that it writes."""

import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import bayesplug as bp
from bayesplug.api import spec_of
from bayesplug.cli.initialising import commands
from bayesplug.errors import PluginError, StorageError
from bayesplug.registry.registry import default_registry
from bayesplug.scaffold.starter import write_starter
from bayesplug.scaffold.starter_text import starter_text
from bayesplug.spec.document import read_document
from bayesplug.spec.resolve import resolve
from bayesplug_models import bayesplug_models

MODELS = {model.name: model for model in bayesplug_models()}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def priors(description):
    return {name: prior.exact_text for prior in description.priors for name in prior.names}


@pytest.mark.parametrize("name", MODELS)
def test_a_starter_is_the_models_example_and_its_commented_lines_can_be_switched_on(name):
    spec, *_ = write_starter(name)
    expected, found = bp.check(MODELS[name].example()), bp.check(spec)
    assert (found.rows, priors(found)) == (expected.rows, priors(expected))
    text = spec.read_text()
    head, heading, rest = text.partition("\nresponses:" if "\nresponses:" in text else "## What was observed.")
    spec.write_text(head + heading + re.sub(r"(?m)^( *)# ", r"\1", rest))
    resolved = resolve(spec_of(spec), default_registry())
    assert list(resolved.spec.priors.values()) == list(resolved.base.priors.values())
    assert {line.origin for line in resolved.lines.values()} == {"spec"}
    assert bp.check(spec).rows == expected.rows


def test_options_come_with_their_meaning_choices_and_default():
    text = write_starter("claret_bruno")[0].read_text()
    assert "a constant sigma. One of: proportional, additive.\n  # error: proportional\n" in text
    assert "\n  time_unit: years\n" in text


def test_the_command_writes_a_spec_that_fits_from_another_folder():
    Path("my trial").mkdir()
    result = CliRunner().invoke(commands, ["emax", "--output", "my trial/a: #1.yaml"])
    assert "bayesplug fit 'my trial/a: #1.yaml'" in result.output
    fit = bp.fit("my trial/a: #1.yaml", progress=False)
    assert fit.converged
    assert fit["e0.baseline"].mean() == pytest.approx(0.51, abs=0.1)


@pytest.mark.parametrize("taken", ["emax.yaml", "emax_example.csv"])
def test_nothing_is_overwritten_or_left_behind(taken):
    Path(taken).write_text("mine")
    with pytest.raises(StorageError, match=f"{taken} exists already"):
        write_starter("emax")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {taken: "mine"}


@pytest.mark.parametrize(
    ("name", "output", "error", "message"),
    [
        ("emx", None, PluginError, "Did you mean emax"),
        ("emax", Path("absent/spec.yaml"), StorageError, "a folder that exists"),
        ("emax", Path("spec.json"), StorageError, "ends in .yaml"),
    ],
)
def test_a_bad_request_is_refused(name, output, error, message):
    with pytest.raises(error, match=message):
        write_starter(name, output)
    assert not list(Path().iterdir())


def test_a_plugins_text_stays_in_comments():
    model = bp.RegistryModel("mine", "First line.\nprior_only: true\x07", dict, dict)
    text = starter_text(model, {"priors": {"sd(*)": "half_normal(1)"}}, {"structure": ["mu = a +\n b"]})
    content, _ = read_document(text, "mine.yaml")
    assert content == {"model": "mine", "structure": None, "priors": {"sd(*)": "half_normal(1)"}}
