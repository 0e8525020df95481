"""The user's JAX, Numba, platform and conda settings neither break a fit nor change its draws."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import jax
import numpy as np
import pytest

from bayesplug.api import target_of
from bayesplug.backend import Run
from bayesplug.errors import BackendError
from bayesplug_numpyro import compiled
from bayesplug_numpyro.configuration import configure_jax
from bayesplug_stan import engine, toolchain
from bayesplug_stan.processes import Outcome

SPEC = {"data": {"values": {"y": [1.0, 2.0, 4.0]}}, "response": "y", "family": "normal", "priors": {"sigma": "1"}}
SAMPLE_SCRIPT = f"""
import json, sys
import numpy as np
import bayesplug as bp
from bayesplug.api import target_of
from bayesplug.backend import Run
target = target_of({SPEC!r})
messages = []
program = bp.backends()[sys.argv[1]].load().compile(target, messages.append)
chains = program.sample(target.data, Run(np.zeros((1, 1)), (1,), warmup=10, draws=5))
print(json.dumps([bool(messages), chains.points.tolist()]))
"""


def run_python(*arguments, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def sample_in_process(backend, cache_directory, **variables):
    """Return whether the backend compiled, and its draws."""
    process = run_python("-c", SAMPLE_SCRIPT, backend, BAYESPLUG_CACHE=cache_directory, **variables)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.slow
def test_numpyro_draws_do_not_depend_on_jax_settings(tmp_path):
    _, expected_draws = sample_in_process("numpyro", tmp_path / "default")
    variables = {
        "JAX_COMPILATION_CACHE_DIR": tmp_path / "jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
        "JAX_PLATFORMS": "tpu",
        "JAX_THREEFRY_PARTITIONABLE": 0,
        "JAX_RANDOM_NORMAL_MODE": "high",
        "JAX_LEGACY_RANDOM_UNIFORM": 0,
        "JAX_NUMPY_DTYPE_PROMOTION": "strict",
        "JAX_DEBUG_NANS": 1,
    }
    # The second run would get its executables from JAX's cache, and the third loads what the second stored.
    results = [sample_in_process("numpyro", tmp_path / name, **variables) for name in ("first", "second", "second")]
    assert results == [[True, expected_draws], [True, expected_draws], [False, expected_draws]]


def test_jax_settings_are_fixed_only_within_a_fit():
    def draw_uniform():
        return jax.random.uniform(jax.random.key(1), (3,)).tolist()

    with configure_jax():
        expected_draws = draw_uniform()
    with jax.threefry_partitionable(False):
        with configure_jax():
            assert draw_uniform() == expected_draws
            assert not jax.config.jax_enable_compilation_cache
        assert not jax.config.jax_threefry_partitionable and jax.config.jax_enable_compilation_cache


@pytest.mark.parametrize(("platforms", "expected_platforms"), [("cuda", "cuda,cpu"), ("tpu", "cpu")])
def test_cpu_is_enabled_when_jax_platforms_lacks_it(platforms, expected_platforms):
    script = (
        "import jax; from bayesplug_numpyro.configuration import get_cpu_device; "
        "print(get_cpu_device().platform, jax.config.jax_platforms)"
    )
    assert run_python("-c", script, JAX_PLATFORMS=platforms).stdout.split() == ["cpu", expected_platforms]


def test_cached_executable_loads_when_the_default_backend_is_not_the_cpu(tmp_path, monkeypatch):
    target = target_of(SPEC)
    arguments = (np.zeros(1), dict(target.data))
    get_devices = jax.devices
    with configure_jax():
        expected_value, _ = compiled._compile(("density",), target, arguments, tmp_path / "entry", print)(*arguments)
        monkeypatch.setattr(jax, "devices", lambda backend=None: get_devices(backend or "cuda"))
        assert compiled._load(tmp_path / "entry")(*arguments)[0] == expected_value


@pytest.mark.slow
def test_damaged_numba_code_is_compiled_again(tmp_path):
    variables = {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path / 'pytensor'}"}
    _, expected_draws = sample_in_process("pymc", tmp_path / "cache", **variables)
    code_paths = list(tmp_path.rglob("*.nbc"))
    assert code_paths
    for path in code_paths:
        # The pickle stays valid, and the object file inside it is overwritten after its header.
        content = bytearray(path.read_bytes())
        start = content.index(b"\x7fELF" if sys.platform == "linux" else b"\xcf\xfa\xed\xfe") + 64
        content[start : start + 256] = b"\xcc" * 256
        path.write_bytes(content)
    next((tmp_path / "pytensor").rglob("*.nbi")).write_bytes(b"damaged")
    results = [sample_in_process("pymc", tmp_path / "cache", **variables) for _ in range(2)]
    assert results == [[True, expected_draws], [False, expected_draws]]


@pytest.fixture
def recorded_commands(monkeypatch):
    commands = []

    def record_command(command):
        commands.append(command)
        return Outcome(2, ())

    monkeypatch.setattr(toolchain, "run_one", record_command)
    return commands


def test_windows_builds_with_the_make_of_rtools(recorded_commands, tmp_path, monkeypatch):
    from cmdstanpy.utils import cmdstan

    make_path = tmp_path / "mingw32-make"
    make_path.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("MAKE", raising=False)
    monkeypatch.setattr(cmdstan.platform, "system", lambda: "Windows")
    toolchain.CmdStan(tmp_path, "2.39.0").build(tmp_path / "model.exe", "")
    assert recorded_commands[0].arguments[0] == "mingw32-make"


def test_windows_runs_stan_with_tbb_on_path(tmp_path, monkeypatch):
    executable = tmp_path / "stan"
    executable.write_text('#!/bin/sh\necho "PATH=$PATH"; exit 1\n')
    executable.chmod(0o755)
    target = target_of(SPEC)
    monkeypatch.delenv("STAN_TBB", raising=False)
    monkeypatch.setattr(toolchain, "find", lambda: toolchain.CmdStan(Path("/cmdstan"), "2.39.0"))
    monkeypatch.setattr(toolchain, "sys", type("sys", (), {"platform": "win32"}))
    monkeypatch.setattr(engine, "executable_for", lambda source, announce: executable)
    program = engine.StanEngine().compile(target)
    expected_message = "PATH=/cmdstan/stan/lib/stan_math/lib/tbb:"
    with pytest.raises(BackendError, match=expected_message):
        program.log_density(target.data, np.zeros((1, 1)))
    with pytest.raises(BackendError, match=expected_message):
        program.sample(target.data, Run(np.zeros((1, 1)), (1,), warmup=0, draws=2))


def test_macos_without_command_line_tools_is_refused_before_the_download(recorded_commands, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "sys", type("sys", (), {"platform": "darwin"}))
    with pytest.raises(BackendError, match="xcode-select --install"):
        toolchain.prepare(toolchain.CmdStan(tmp_path / "home", "2.39.0", tmp_path), print)
    assert [command.arguments[0] for command in recorded_commands] == ["xcode-select"]


def test_cmdstan_is_installed_from_the_configured_channel(tmp_path):
    record = {"name": "cmdstan", "version": "2.39.0", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "marker", "path_type": "hardlink"}]}
    members = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(paths), "marker": "from the mirror"}
    subdirectory = tmp_path / "mirror" / "noarch"
    subdirectory.mkdir(parents=True)
    with tarfile.open(subdirectory / "cmdstan-2.39.0-0.tar.bz2", "w:bz2") as archive:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    (subdirectory / "repodata.json").write_text(json.dumps({"packages": {"cmdstan-2.39.0-0.tar.bz2": record}}))
    prefix = tmp_path / "prefix"
    prefix.mkdir()
    channel_url = subdirectory.parent.as_uri()
    process = run_python("-m", "bayesplug_stan.download", "cmdstan", prefix, BAYESPLUG_CONDA_CHANNEL=channel_url)
    assert process.returncode == 0, process.stdout
    assert (prefix / "marker").read_text() == "from the mirror"
