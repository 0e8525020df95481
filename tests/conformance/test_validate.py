"""`validate` from end to end, with NumPyro under several names, some with a planted fault."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

import bayesplug as bp
from bayesplug.cli import app
from bayesplug.conformance.validation import validate
from bayesplug.registry.registry import default_registry
from bayesplug_numpyro.engine import NumPyroEngine

OPTIONS = {"target": 350, "planned_duration": 1095, "confidence": 0.5, "enrolled": 39, "elapsed": 239}
SPEC = {"model": "accrual", "options": OPTIONS}
HOSTILE = "<script>alert(1)</script>"


def crash(points):
    raise RuntimeError(HOSTILE)


FAULTS = {
    "twin": lambda x: x,
    "shifted": lambda x: x + 0.5 * x.std(),
    "wide": lambda x: x.mean() + 1.5 * (x - x.mean()),
    "crashing": crash,
}


class Planted(NumPyroEngine):
    def __init__(self, fault):
        self.fault = fault

    def compile(self, target, announce=lambda message: None):
        program, fault = super().compile(target, announce), FAULTS[self.fault]

        class Spoilt:
            log_density = program.log_density

            def sample(self, data, run):
                chains = program.sample(data, run)
                return replace(chains, points=fault(chains.points))

        return Spoilt()


@pytest.fixture(autouse=True)
def planted():
    bp.register(*(bp.Backend(name, "NumPyro, changed.", partial(Planted, name)) for name in FAULTS))
    yield
    default_registry.cache_clear()


def run(backends, spec=SPEC, density=False, **options):
    with ThreadPoolExecutor(1) as pool:
        return validate(spec, backends=backends, density=density, scheduler=pool, progress=False, **options)


def test_correct_backends_agree_from_streams_of_their_own():
    found = run("numpyro,twin", density=True)
    assert found.layers == {"density": "agree", "posterior": "agree"}
    ours, twins = (found.posteriors[name].population["rate"] for name in ("numpyro", "twin"))
    assert (ours != twins).all()
    assert json.loads(json.dumps(found.as_dict(), allow_nan=False))["verdict"] == "agree"


@pytest.mark.parametrize(("backend", "statistic"), [("shifted", "mean"), ("wide", "sd")])
def test_with_the_density_layer_off_a_planted_fault_is_traced_to_its_backend(backend, statistic):
    found = run(["numpyro", backend, "twin"])
    assert found.verdict == "disagree"
    assert [(d.layer, d.subject, d.backend) for d in found.disagreements] == [("posterior", "rate", backend)]
    assert statistic in {d.statistic for d in found.comparison.with_verdict("disagree")}
    assert f"posterior layer, rate: {backend} is the odd one out" in repr(found)


def test_more_draws_are_taken_while_the_verdict_is_inconclusive():
    found = run("numpyro,twin", tolerance=0.07)
    assert found.verdict == "agree"
    assert found.attempts[-1].draws > found.attempts[0].draws
    assert len({attempt.seed for attempt in found.attempts}) == len(found.attempts)


def test_a_failed_fit_is_counted_and_shown_as_text_and_prevents_agreement(tmp_path):
    found = run("numpyro,twin,crashing")
    assert (found.verdict, found.as_dict()["failed_fits"]) == ("inconclusive", 1)
    page = found.save(tmp_path / "page.html").read_text()
    assert "The fit on crashing failed: RuntimeError: &lt;script&gt;" in page
    assert found.fingerprint in page
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 1
    assert "<script" not in page


@pytest.mark.parametrize(("shift", "expected"), [(0, "agree"), (0.6, "disagree")])
def test_one_backend_is_compared_with_the_closed_form_as_a_reference(tmp_path, shift, expected):
    shape, rate = 175 + 39, 547.5 + 239
    sd = shape**0.5 / rate
    rows = [f"lambda,{shape / rate + shift * sd},{sd}", f"mean_wait,{rate / (shape - 1)},{rate / 213 / 212**0.5}"]
    (tmp_path / "exact.csv").write_text("\n".join(["name,mean,sd", *rows, "other,1,1"]))
    found = run("numpyro", reference=tmp_path / "exact.csv", rename={"lambda": "rate"})
    assert found.layers == {"truth": expected}
    assert {d.name for d in found.comparison.differences} == {"rate", "mean_wait"}
    assert found.as_dict()["reference"]["unmatched"] == ["other"]


def command(tmp_path, *arguments, spec=SPEC):
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    return app.run(["validate", str(tmp_path / "spec.json"), "--no-density", *arguments])


def test_30_draws_fixed_by_the_user_are_inconclusive_and_exit_3(tmp_path, capsys):
    spec = SPEC | {"sampler": {"draws": 30, "cores": 1}}
    assert command(tmp_path, "--backends", "numpyro,twin", "--json", spec=spec) == 3
    found = json.loads(capsys.readouterr().out)
    assert (found["verdict"], [fit["draws"] for fit in found["fits"]]) == ("inconclusive", [30, 30])


def test_a_fault_of_the_spec_that_only_the_workers_meet_exits_2_with_its_line(tmp_path, capsys):
    spec = {"data": {"values": {"y": [1, 2]}}, "response": "y", "family": "normal", "prior_only": True}
    spec |= {"priors": {"mu": "flat()"}, "sampler": {"cores": 1}}
    assert command(tmp_path, "--backends", "numpyro,twin", spec=spec) == 2
    assert "spec.json:1 prior_only: mu has a flat prior" in capsys.readouterr().err


def test_a_disagreement_exits_1_and_is_filed(tmp_path, capsys):
    arguments = ["--backends", "numpyro,shifted", "--tolerance", "0.2,25%", "--output", str(tmp_path / "page.html")]
    assert command(tmp_path, *arguments, spec=SPEC | {"sampler": {"cores": 1}}) == 1
    assert "rate: numpyro and shifted differ" in capsys.readouterr().out
    assert "DISAGREE" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--backends numpyro", "nothing to compare"),
        ("--backends numpyro,numpyro", "listed twice"),
        ("--backends numpyro,stann", "Did you mean stan"),
        ("--tolerance 0.1,0.2,0.3", "such as 0.25,20%"),
        ("--tolerance 0.25,20", "Give a fraction"),
        ("--rename a=b", "no reference"),
        ("--reference absent.csv", "can't open"),
        ("--output fit.nc", "ends in .html"),
    ],
)
def test_bad_options_are_refused_before_any_fit(tmp_path, capsys, arguments, message):
    assert command(tmp_path, *arguments.split()) == 2
    assert message in capsys.readouterr().err
