# Each target sets up what it needs, from Python 3 with pip and venv.

UV ?= $(or $(shell command -v uv),.uv/bin/uv)
OWN_UV = $(filter .uv/bin/uv,$(UV))
RUN = "$(UV)" run --locked
# Tests in one file share compiled models, so a file stays with one worker.
PYTEST = $(RUN) pytest -n 2 --dist loadfile

.PHONY: demo test test-slow

demo: $(OWN_UV)
	$(RUN) bayesplug fit specs/tumour_growth.yaml

test: $(OWN_UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) lint-imports --no-logo
	$(RUN) mypy
	$(PYTEST)

test-slow: $(OWN_UV)
	$(PYTEST) -m slow

# From outside the project, where pyenv would obey .python-version and fail if it lacked that version.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv
