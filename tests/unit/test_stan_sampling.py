"""Sampling, the cache and the clean-up, on one small program whose names are as awkward as can be."""

import json
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bayesplug.backend import STATISTICS, BackendError, Call, Node, Run, Target, Term
from bayesplug.graph.node import constant
from bayesplug_stan import compiler, toolchain
from bayesplug_stan.engine import StanEngine

ENGINE = StanEngine()
AWKWARD = ["target", "real", "lambda", "größe", "a\nb", "a b", "*/ x /*", "#include <x>", "ETIME", "errno", "x_lupdf"]
AWKWARD += ["lp__", "1", "", "身長", "normal_lpdf", "exp", "class", "log_prob", "larger", "sd(ks | id)", "x\\", "n_v"]


def normal_target(size=2, note="a\n}\r#include <x> */"):
    level = "}\n//"
    x, y = Node("parameter", (), level, "rate.race[WHITE]"), Node("parameter", (), None, "target")
    mean, scale = Node("data", (), level, "mean"), Node("data", (), None, "scale")
    zeros = [Node("data", (), None, name) for name in AWKWARD]
    location = sum(zeros, mean)
    numbers = dict.fromkeys(AWKWARD, np.array(0.0)) | {"mean": np.arange(size) + 1.0, "scale": np.array(2.0)}
    terms = [
        Term(note, x, Call("normal", "log_density", x, {"mu": location, "sigma": scale})),
        Term("#include y", y, Call("normal", "log_density", y, {"mu": constant(0), "sigma": constant(1)})),
    ]
    return Target((x, y), tuple(terms), numbers, {level: size}, {location: "real"}, {n: n for n in AWKWARD})


TARGET = normal_target()
RUN = Run(starts=np.array([[0.1, 0.2, 0.3], [1 / 3, -2.0, 1e-7]]), seeds=(1, 2**31 - 1), warmup=100, draws=50)


@pytest.fixture(scope="module")
def program():
    return ENGINE.compile(TARGET)


@pytest.fixture
def scratch(program, tmp_path, monkeypatch):
    folder = tmp_path / "temporary files"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def chains_using(folder):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if str(folder).encode() in file.read_bytes():
                found.append(int(file.parent.name))
        except OSError:
            continue
    return found


@pytest.mark.parametrize("adapt_metric", [True, False])
def test_draws_follow_the_target(program, scratch, capfd, adapt_metric):
    chains = program.sample(TARGET.data, replace(RUN, draws=2000, adapt_metric=adapt_metric))
    assert chains.points.shape == (2, 2000, 3)
    np.testing.assert_allclose((chains.points.mean(axis=(0, 1)) - [1, 2, 0]) / [2, 2, 1], 0, atol=0.1)
    np.testing.assert_allclose(chains.points.std(axis=(0, 1)), [2, 2, 1], rtol=0.1)
    lp = stats.norm.logpdf(chains.points, [1, 2, 0], [2, 2, 1]).sum(axis=2)
    np.testing.assert_allclose(chains.statistics["lp"], lp, rtol=1e-14)
    assert {n: (v.dtype, v.shape) for n, v in chains.statistics.items()} == {
        name: (np.dtype(kind), (2, 2000)) for name, kind in STATISTICS.items()
    }
    assert (chains.statistics["energy"] > -lp).all()
    assert capfd.readouterr() == ("", "")
    assert not list(scratch.iterdir())


def test_a_chain_depends_on_its_seed_and_start_alone(program):
    both = program.sample(TARGET.data, RUN).points
    assert (program.sample(TARGET.data, replace(RUN, cores=2)).points == both).all()
    assert (
        program.sample(TARGET.data, replace(RUN, starts=RUN.starts[1:], seeds=RUN.seeds[1:])).points == both[1]
    ).all()
    assert (program.sample(TARGET.data, replace(RUN, seeds=(0, 3))).points != both).all()


def test_without_warm_up_chains_start_exactly_where_they_are_told(program):
    chains = program.sample(TARGET.data, replace(RUN, warmup=0, draws=1, step_size=1e6))
    assert chains.statistics["diverging"].all()
    assert (chains.statistics["step_size"] == 1e6).all()
    assert (chains.points[:, 0] == RUN.starts).all()


def test_the_samplers_settings_are_honoured(program):
    def statistic(name, **settings):
        return program.sample(TARGET.data, replace(RUN, **settings)).statistics[name]

    assert statistic("step_size", target_accept=0.99).max() < statistic("step_size", target_accept=0.6).min()
    assert statistic("tree_depth", warmup=0, step_size=0.001, max_tree_depth=3).max() == 3


def test_the_metric_is_adapted_only_on_request(program):
    wide = TARGET.data | {"scale": np.array(100.0)}
    fixed, adapted = (program.sample(wide, replace(RUN, warmup=300, adapt_metric=a)) for a in (False, True))
    assert fixed.statistics["n_steps"].mean() > 5 * adapted.statistics["n_steps"].mean()


def test_progress_counts_every_chain_to_the_end(program):
    seen = []
    program.sample(TARGET.data, replace(RUN, progress=lambda *step: seen.append(step)))
    assert seen == sorted(seen)
    assert {(0, 150), (1, 150)} < set(seen)


def test_a_start_with_no_density_is_a_clear_error(program):
    with pytest.raises(BackendError, match=r"(?s)chain 1 failed.*Scale parameter is -1"):
        program.sample(TARGET.data | {"scale": np.array(-1.0)}, RUN)


@pytest.mark.skipif(not Path("/proc").exists(), reason="finds processes through /proc")
@pytest.mark.parametrize("victim", ["python", "chain"])
def test_an_interrupted_run_leaves_no_process_or_file(program, scratch, victim):
    once = iter([True])

    def stop(chain, done):
        if next(once, False):
            os.kill(
                *((os.getpid(), signal.SIGINT) if victim == "python" else (chains_using(scratch)[0], signal.SIGKILL))
            )

    endless = replace(RUN, starts=np.zeros((3, 3)), seeds=(1, 2, 3), warmup=5_000_000, cores=2, progress=stop)
    with pytest.raises(KeyboardInterrupt) if victim == "python" else pytest.raises(BackendError, match="signal 9"):
        program.sample(TARGET.data, endless)
    assert chains_using(scratch) == []
    assert not list(scratch.iterdir())


def test_new_sizes_numbers_and_labels_compile_nothing(program):
    larger = normal_target(size=5, note="another label")
    again = ENGINE.compile(larger, announce=pytest.fail)
    assert again.executable == program.executable
    values, _ = again.log_density(larger.data, np.zeros((1, 6)))
    assert values == pytest.approx(stats.norm.logpdf(0, [1, 2, 3, 4, 5, 0], [2] * 5 + [1]).sum())


def test_the_code_comes_with_its_data_on_request():
    assert list(ENGINE.code(TARGET)) == ["model.stan"]
    files = ENGINE.code(TARGET, with_data=True)
    assert "target += normal_lpdf(rate_race_WHITE | real_3, scale);" in files["model.stan"]
    assert "functions" not in files["model.stan"]
    assert json.loads(files["data.json"])["mean"] == [1, 2]


def test_a_corrupt_entry_is_rebuilt_once_by_two_runs_together(program, tmp_path, monkeypatch):
    builds = []

    def build(self, executable, flags):
        builds.append(executable.suffix)
        executable.write_bytes(program.executable.read_bytes())
        executable.chmod(0o755)
        return toolchain.Outcome(0, ())

    monkeypatch.setattr(compiler, "cache_folder", lambda name: tmp_path / name)
    monkeypatch.setattr(toolchain.CmdStan, "build", build)
    ENGINE.compile(TARGET).executable.write_bytes(b"corrupt")
    with ThreadPoolExecutor(2) as pool:
        programs = list(pool.map(ENGINE.compile, [TARGET] * 2))
    assert builds.count(".hpp") == 2
    assert [p.executable.read_bytes() for p in programs] == [program.executable.read_bytes()] * 2


@pytest.fixture
def no_cmdstan(tmp_path, monkeypatch):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BAYESPLUG_CACHE", str(tmp_path / "the cache"))


def test_the_users_newest_cmdstan_is_preferred(no_cmdstan, tmp_path):
    for version in ("2.38.0", "2.100.0"):
        home = tmp_path / ".cmdstan" / f"cmdstan-{version}"
        (home / "bin").mkdir(parents=True)
        (home / "bin" / "stanc").touch()
        (home / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    assert ENGINE.versions()["cmdstan"] == "2.100.0"


def test_a_wrong_cmdstan_setting_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(tmp_path))
    with pytest.raises(BackendError, match="holds no CmdStan"):
        ENGINE.compile(TARGET)


def test_a_failed_download_is_a_clear_error_and_leaves_no_half_install(no_cmdstan, monkeypatch):
    prefix, messages = toolchain.find().prefix, []
    (prefix / "left by an interrupted install").mkdir(parents=True)
    monkeypatch.setattr(toolchain, "run_one", lambda command: toolchain.Outcome(1, ("no route",)))
    with pytest.raises(BackendError, match=r"(?s)no route.*Check the network"):
        ENGINE.compile(TARGET, messages.append)
    assert messages[0].startswith("Installing CmdStan")
    assert not prefix.exists()


def test_a_cache_that_cannot_be_written_is_a_clear_error(no_cmdstan, tmp_path):
    (tmp_path / "the cache").write_text("a file")
    with pytest.raises(BackendError, match="set BAYESPLUG_CACHE"):
        ENGINE.compile(TARGET)


@pytest.mark.slow
def test_cmdstan_installs_into_a_path_with_spaces(no_cmdstan):
    assert ENGINE.compile(TARGET).sample(TARGET.data, RUN).points.shape == (2, 50, 3)
