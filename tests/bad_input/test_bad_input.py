"""Each spec in this folder is refused with the message in its last line, where ... stands for any text."""

import re
from pathlib import Path

import pytest

from bayesplug.cli.app import run


@pytest.mark.parametrize("spec", sorted(Path(__file__).parent.glob("*.yaml")), ids=lambda path: path.stem)
def test_bad_input_gets_its_message_and_exit_code_2_before_any_sampling(spec, tmp_path, monkeypatch, capsys):
    expected = spec.read_text(encoding="utf-8").splitlines()[-1].removeprefix("# ")
    monkeypatch.chdir(tmp_path)
    status = run(["fit", str(spec)])
    out, err = capsys.readouterr()
    assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), err.strip()), err
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
