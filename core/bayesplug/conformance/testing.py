"""The conformance suite as pytest tests."""

from collections.abc import Callable, Sequence

import pytest

from bayesplug.conformance.suite import Case, suite_cases


def conformance_tests(
    plugin: str | None = None, backends: Sequence[str] | None = None, seed: int = 1
) -> Callable[[Case], None]:
    """A test with a parameter for each case. In a test file: `test_conformance = conformance_tests("my_plugin")`."""

    @pytest.mark.parametrize("case", suite_cases(plugin, backends, seed), ids=lambda case: case.name)
    def test_conformance(case: Case) -> None:
        # Not `case.run()`: an error is more use to a plugin's author with its traceback.
        if failures := [str(check) for check in case.checks() if not check.passed]:
            pytest.fail("\n".join(failures), pytrace=False)

    return test_conformance
